from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from agentskills.messages import Block, Message, StopReason, Usage
from agentskills.tools import Tool

DeltaHandler: TypeAlias = Callable[[str, str], Awaitable[None]]
"""Takes the next piece of the answer and the next piece of reasoning; one may be empty."""


@dataclass(slots=True)
class ModelRequest:
    """`settings` override the model's own, under the names of OpenAI's chat API."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class ModelResponse:
    content: Sequence[Block]
    usage: Usage = field(default_factory=Usage)
    stop_reason: StopReason = "completed"


class ChatModel(ABC):
    """What an agent needs of a model. One instance serves any number of calls at once."""

    @abstractmethod
    async def generate(
        self, request: ModelRequest, on_delta: DeltaHandler | None = None
    ) -> ModelResponse:
        """Return the whole response, awaiting `on_delta` for each piece on the way."""

    async def aclose(self) -> None:  # noqa: B027  Most models hold nothing.
        """Release what is open. The model opens it again if it is used again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
