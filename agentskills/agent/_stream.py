import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, Self, TypeAlias

from agentskills._internal.concurrency import cancel_and_join, raise_if_cancelled
from agentskills.agent._context import Listener
from agentskills.agent._reply import Output, Reply
from agentskills.errors import ConfigurationError
from agentskills.events import (
    ErrorEvent,
    Event,
    PostActingEvent,
    PostCallEvent,
    PreActingEvent,
    PreEvent,
    PreReasoningEvent,
    ReasoningChunkEvent,
    SubAgentEvent,
)
from agentskills.sessions import Session

_Running: TypeAlias = Coroutine[Any, Any, Reply[Any]]
_MAX_BUFFERED = 256
# The call does not wait for the reader at these events. A reader who left then would lose a result
# that already exists.
_NEVER_WAITED_ON = (PostActingEvent, PostCallEvent, ErrorEvent)


class EventStream(Generic[Output]):
    """The events of one call. Enter it with `async with`; leaving early cancels the call.

    The call waits at each pre-event until the reader asks for the next one, so a reader who leaves
    there knows that the step never began. Chunks run at most 256 ahead of the reader.
    """

    def __init__(
        self,
        call: Callable[[Listener, asyncio.Task[Any] | None], _Running],
        own_session: Session | None,
    ) -> None:
        self._own_session = own_session
        self._call = call
        self._task: asyncio.Task[Reply[Output]] | None = None
        self._reader: asyncio.Task[object] | None = None
        self._buffer: deque[Event] = deque()
        self._holds_a_tool = False
        self._readers: list[asyncio.Future[None]] = []
        self._writers: list[asyncio.Future[None]] = []

    @property
    def reply(self) -> Reply[Output]:
        """The outcome, once the events have been read to their end."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise ConfigurationError("There is no reply until the stream has been read to its end.")
        return self._task.result()

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise ConfigurationError("A stream runs once. Call agent.stream() again.")
        self._reader = asyncio.current_task()
        running = self._call(self._put, self._reader)
        self._task = asyncio.create_task(running)
        self._task.add_done_callback(lambda _: _wake(self._readers))
        try:
            if not self._buffer:  # An eager task has published already.
                await self._wait_for_more()
            # The call never began, for example because the session is busy.
            if self._task.done() and not self._buffer:
                self._task.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._task is not None
        try:
            await cancel_and_join([self._task])
        finally:
            if self._own_session:
                await self._own_session.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._buffer:
            if self._task is None:
                raise ConfigurationError("Enter the stream first: async with agent.stream(...).")
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            if self._holds_a_tool:  # A cancelled reader must not let the tool start.
                self._holds_a_tool = False
                await raise_if_cancelled()
            else:
                await self._wait_for_more()
        return self._buffer.popleft()

    def _wait_for_more(self) -> Awaitable[None]:
        self._reader = asyncio.current_task()
        _wake(self._writers)
        return _waiter(self._readers)

    def _put(self, event: Event) -> Awaitable[object] | None:
        if type(event) is ReasoningChunkEvent and len(self._buffer) < _MAX_BUFFERED - 1:
            self._buffer.append(event)
            if self._readers:
                _wake(self._readers)
            return None
        step = event.event if type(event) is SubAgentEvent else event
        if type(step) is PreReasoningEvent and step.recheck:  # A recheck is for the hooks only.
            return None
        self._buffer.append(event)
        _wake(self._readers)
        is_full = len(self._buffer) >= _MAX_BUFFERED
        must_wait = isinstance(step, PreEvent) or (
            is_full and not isinstance(step, _NEVER_WAITED_ON)
        )
        # A reader who publishes events of its own cannot wait for itself.
        if must_wait and asyncio.current_task() is not self._reader:
            self._holds_a_tool |= isinstance(step, PreActingEvent)
            return _waiter(self._writers)
        return None


def _waiter(waiters: list[asyncio.Future[None]]) -> asyncio.Future[None]:
    waiters.append(asyncio.get_running_loop().create_future())
    return waiters[-1]


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    while waiters:
        if not (waiter := waiters.pop(0)).done():
            waiter.set_result(None)
