"""What surrounds the loop: checking a call's arguments, and holding its session meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from agentskills.agent._loop import Loop, LoopParts
from agentskills.agent._reply import Reply
from agentskills.errors import ConfigurationError
from agentskills.events import Event
from agentskills.messages import Message
from agentskills.sessions import Session


@dataclass(frozen=True, slots=True)
class Call:
    parts: LoopParts
    session: AbstractAsyncContextManager[Session]
    messages: list[Message]
    skills: list[str]
    deps: object
    decisions: Mapping[str, bool] | None

    async def run(
        self,
        stream: Callable[[Event], Awaitable[object] | None] | None = None,
        reader: asyncio.Task[Any] | None = None,
    ) -> Reply:
        async with self.session as session:
            session._begin_call(self.deps)
            try:
                loop = Loop(self.parts, session, self.decisions, reader)
                if stream:
                    self.parts.bus._streams[session] = stream
                return await loop.run(self.messages, self.skills)
            finally:
                self.parts.bus._streams.pop(session, None)
                session._end_call()


def as_messages(message: str | Message | Sequence[Message] | None) -> list[Message]:
    if isinstance(message, str):
        if not message.strip():
            raise ConfigurationError("The message is empty.")
        return [Message("user", message)]
    messages: list[Any] = list(message) if isinstance(message, Sequence) else [message]
    if not messages or not all(isinstance(item, Message) for item in messages):
        raise ConfigurationError("A call takes a string, a Message or a list of Messages.")
    return messages
