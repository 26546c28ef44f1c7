from dataclasses import dataclass

from agentskills.messages import Message, StopReason, Usage
from agentskills.sessions import ApprovalRequest


@dataclass(frozen=True, slots=True)
class Reply:
    """The outcome of one call.

    Attributes:
        message: The answer.
        messages: All that the call added to the history, from the input to the answer.
        usage: The tokens of all the call's requests.
        pending: What awaits a decision, if the stop reason is "awaiting_approval".
    """

    message: Message
    messages: tuple[Message, ...]
    usage: Usage
    stop_reason: StopReason
    pending: tuple[ApprovalRequest, ...] = ()

    @property
    def text(self) -> str:
        return self.message.text

    def __str__(self) -> str:
        return self.text
