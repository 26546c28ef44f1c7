from dataclasses import dataclass

from agentskills.messages import Message, StopReason, Usage


@dataclass(frozen=True, slots=True)
class Reply:
    """The outcome of one call.

    Attributes:
        message: The answer.
        messages: All that the call added to the history, from the input to the answer.
        usage: The tokens of all the call's requests.
    """

    message: Message
    messages: tuple[Message, ...]
    usage: Usage
    stop_reason: StopReason

    @property
    def text(self) -> str:
        return self.message.text

    def __str__(self) -> str:
        return self.text
