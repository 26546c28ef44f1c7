import asyncio
import hashlib
import json
from typing import Generic, TypeVar

from agentskills.bus import EventBus
from agentskills.events import ActingChunkEvent, Event
from agentskills.messages import ToolUseBlock
from agentskills.sessions import Session
from agentskills.tools._clock import Clock

Deps = TypeVar("Deps")


class ToolContext(Generic[Deps]):
    """A tool gets this through any parameter of this type. The model never sees it."""

    __slots__ = (
        "_bus",
        "_clock",
        "_hook_failure",
        "_response_id",
        "approved",
        "deps",
        "session",
        "skill",
        "tool_call",
    )

    def __init__(
        self,
        session: Session,
        tool_call: ToolUseBlock,
        bus: EventBus | None = None,
        *,
        approved: bool = False,
    ) -> None:
        self.session = session
        self.tool_call = tool_call
        self.approved = approved  # Whether a person approved these very arguments.
        self.skill: str | None = None  # For `PostActingEvent.skill`.
        # Copied, because a thread that outlives its call must not see the next call's.
        self.deps: Deps = session.deps
        self._bus = bus or EventBus()
        self._clock: Clock | None = None
        self._hook_failure: Exception | None = None
        self._response_id = ""

    @property
    def idempotency_key(self) -> str:
        """The same in every try of this tool call, in any process, and no other call's."""
        names = self.session.user_id, self.session.id, self._response_id, self.tool_call.id
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]

    def _stop_clock(self) -> None:
        if self._clock:
            self._clock.pause()

    async def emit(self, text: str, channel: str = "output") -> None:
        """Stream progress as an `ActingChunkEvent`. It is not part of the result."""
        await self.publish(ActingChunkEvent(self.session, self.tool_call, text, channel))

    async def publish(self, event: Event) -> None:
        """Publish on the agent's bus. A hook that fails fails the call, not only this tool."""
        # The tool's clock stops meanwhile: a slow reader is not a slow tool.
        clock = self._clock
        if clock and clock.is_due:
            await asyncio.sleep(0)  # Time is up, and a generator may never await anything else.
        if not self._bus.has_listeners(type(event), event.session):
            return
        if clock:
            clock.pause()
        try:
            await self._bus.publish(event)
        except Exception as error:
            self._hook_failure = error
            raise
        finally:
            if clock:
                clock.resume()
