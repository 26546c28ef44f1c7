"""Task ownership that holds under both kinds of cancellation.

Callers cancel with `Task.cancel()` (once, or again during clean-up) and with anyio scopes (at
every await). An anyio shield stops only the second kind, so clean-up runs in a task of its own.
"""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, TypeVar

import anyio

T = TypeVar("T")


async def join(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Wait for `tasks` to end. A cancellation that arrives meanwhile is raised afterwards."""
    cancellation: asyncio.CancelledError | None = None
    while not all(task.done() for task in tasks):
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as error:
                cancellation = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Marks it as seen: the owner reads it if it still matters.
    if cancellation:
        raise cancellation


async def cancel_and_join(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await join(tasks)


async def uninterrupted(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to its end even if the caller is cancelled."""
    task = asyncio.create_task(coroutine)
    await join([task])
    return task.result()


async def run_together(jobs: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """Run concurrently. The first failure cancels the rest and is raised as it is.

    No job starts once another has failed or the caller has been cancelled.
    """
    caller = asyncio.current_task()
    assert caller is not None
    earlier_cancellations = caller.cancelling()
    failures: list[BaseException] = []

    async def run(job: Callable[[], Awaitable[None]]) -> None:
        if failures or caller.cancelling() > earlier_cancellations:
            return
        try:
            await job()
        except BaseException as error:
            failures.append(error)
            raise

    tasks = [asyncio.create_task(run(job)) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        await cancel_and_join(tasks)
    if failures:
        raise failures[0]


class LoopResource(Generic[T]):
    """A resource that is opened on first use, once per event loop.

    It is held by a suspended async generator. A loop closes those as it shuts down, so a program
    that never calls `aclose` still ends cleanly.
    """

    def __init__(self, open_resource: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open_resource = open_resource
        self._held: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[T, None]]] = {}
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            self._locks = {key: lock for key, lock in self._locks.items() if not key.is_closed()}
            async with self._locks.setdefault(loop, asyncio.Lock()):
                if loop not in self._held:
                    holder = self._hold(loop)
                    self._held[loop] = (await anext(holder), holder)
        return self._held[loop][0]

    async def aclose(self) -> None:
        if held := self._held.pop(asyncio.get_running_loop(), None):
            await uninterrupted(held[1].aclose())

    async def _hold(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        async with self._open_resource() as resource:
            try:
                yield resource
            finally:
                self._held.pop(loop, None)


class SharedResource(Generic[T]):
    """A resource that is open for exactly as long as anyone is using it."""

    def __init__(self, open_resource: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open_resource = open_resource
        self._resource = LoopResource(open_resource)
        self._users = 0

    @asynccontextmanager
    async def use(self) -> AsyncIterator[T]:
        self._users += 1
        try:
            yield await self._resource.get()
        finally:
            self._users -= 1
            if not self._users:
                await self.reset()

    async def reset(self) -> None:
        """Close it now. The next user opens it again."""
        closing, self._resource = self._resource, LoopResource(self._open_resource)
        await closing.aclose()
