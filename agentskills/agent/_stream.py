import asyncio
from collections import deque
from collections.abc import Awaitable
from typing import Self

from agentskills._concurrency import cancel_and_join
from agentskills.agent._loop import Loop, LoopParts
from agentskills.agent._reply import Reply
from agentskills.errors import ConfigurationError
from agentskills.events import ErrorEvent, Event, PostActingEvent, PostCallEvent, PreEvent
from agentskills.messages import Message
from agentskills.sessions import Session

_MAX_BUFFERED = 64
# Waiting on these would let a reader who leaves lose a result that already exists.
_NEVER_WAITED_ON = (PostActingEvent, PostCallEvent, ErrorEvent)


class EventStream:
    """The events of one call. Enter it with `async with`; leaving early cancels the call.

    The call waits at each pre-event until the reader asks for the next one, so a reader who leaves
    there knows that the step never began. Chunks run at most 64 ahead of the reader.
    """

    def __init__(
        self,
        parts: LoopParts,
        messages: list[Message],
        session: Session | None,
        skills: list[str],
        deps: object,
    ) -> None:
        self._parts = parts
        self._messages = messages
        self._skills = skills
        self._deps = deps
        self._owns_session = session is None
        self._session = session or Session()
        self._task: asyncio.Task[Reply] | None = None
        self._reader: asyncio.Task[object] | None = None
        self._buffer: deque[Event] = deque()
        self._readable = asyncio.Event()
        self._drained = asyncio.Event()

    @property
    def reply(self) -> Reply:
        """The outcome, once the events have been read to their end."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise ConfigurationError("There is no reply until the stream has been read to its end.")
        return self._task.result()

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigurationError("A stream runs once. Call agent.stream() again.")
        self._session._begin_call(self._deps)
        self._parts.bus._streams[self._session] = self._put
        loop = Loop(self._parts, self._session, asyncio.current_task())
        self._task = asyncio.create_task(loop.run(self._messages, self._skills))
        # A callback, because a task that is cancelled before its first step runs no `finally`.
        self._task.add_done_callback(self._release)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._task is not None
        try:
            await cancel_and_join([self._task])
        finally:
            self._release()
            if self._owns_session:
                await self._session.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._task is None:
            raise ConfigurationError("Enter the stream first: async with agent.stream(...) as s.")
        self._reader = asyncio.current_task()
        while not self._buffer:
            if self._task.done():
                self._release()
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._drained.set()
            self._readable.clear()
            await self._readable.wait()
        return self._buffer.popleft()

    def _put(self, event: Event) -> Awaitable[object] | None:
        self._buffer.append(event)
        self._readable.set()
        full = len(self._buffer) >= _MAX_BUFFERED and not isinstance(event, _NEVER_WAITED_ON)
        # A reader who publishes events of its own cannot wait for itself.
        if (full or isinstance(event, PreEvent)) and asyncio.current_task() is not self._reader:
            self._drained.clear()
            return self._drained.wait()
        return None

    def _release(self, _: object = None) -> None:
        streams = self._parts.bus._streams
        if streams.get(self._session) == self._put:
            del streams[self._session]
            self._session._end_call()
            self._readable.set()
