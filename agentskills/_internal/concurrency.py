"""Task ownership that holds under both kinds of cancellation.

Callers cancel with `Task.cancel()` (once, or again during clean-up) and with anyio scopes (at
every await). An anyio shield stops only the second kind, so clean-up runs in a task of its own.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
)
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from anyio.lowlevel import current_token

if TYPE_CHECKING:
    from anyio.abc import AsyncBackend

T = TypeVar("T")
_SECONDS_BETWEEN_BREAKS = 0.005
_SECONDS_BETWEEN_TURNS = 0.001
_next_turn = 0.0


async def raise_if_cancelled(*, surely: bool = False) -> None:
    """Deliver a cancellation that is on its way, or a time-out that is due.

    A turn of the loop is costly, so unless `surely` it looks for a time-out once a millisecond.
    """
    global _next_turn
    is_due = time.monotonic() > _next_turn or (surely and _has_a_due_timer() is not False)
    if is_due or ((task := asyncio.current_task()) and task.cancelling()):
        if _has_a_due_timer():  # asyncio runs it at the end of the next turn, after this task.
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        _next_turn = time.monotonic() + _SECONDS_BETWEEN_TURNS
    else:  # In a turn, an anyio scope delivers its own.
        await _anyio_backend().checkpoint_if_cancelled()


def _has_a_due_timer() -> bool | None:
    """asyncio's own loop keeps its timers in a heap. Of any other loop, nothing is known."""
    loop = asyncio.get_running_loop()
    timers = getattr(loop, "_scheduled", None)
    return None if timers is None else bool(timers) and timers[0].when() <= loop.time()


@cache
def _anyio_backend() -> type[AsyncBackend]:
    """It is always asyncio's, and finding that out costs several times as much as using it."""
    return current_token().backend_class


async def join(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Wait for `tasks` to end. A cancellation that arrives meanwhile is raised afterwards."""
    cancellation: asyncio.CancelledError | None = None
    for task in list(tasks):
        while not task.done():
            ended = task.get_loop().create_future()
            task.add_done_callback(partial(_settle, ended))
            with _anyio_backend().create_cancel_scope(shield=True):
                try:
                    await ended
                except asyncio.CancelledError as error:
                    cancellation = error
        # This marks a failure as seen; the owner reads it if it still matters. A cancelled task
        # drops its traceback here, which would keep its frames until a garbage collection.
        with suppress(asyncio.CancelledError):
            task.exception()
    if cancellation:
        try:
            raise cancellation
        finally:
            del cancellation  # Its traceback holds this frame, which would make a cycle.


def _settle(waiter: asyncio.Future[None], _: object) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def cancel_and_join(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await join(tasks)


async def uninterrupted(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to its end even if the caller is cancelled."""
    task = asyncio.create_task(coroutine)
    await join([task])
    return task.result()


async def run_together(
    jobs: Collection[Callable[[], Awaitable[None]]], owner: asyncio.Task[Any] | None = None
) -> None:
    """Run concurrently. The first failure cancels the rest and is raised as it is.

    No job starts once another has failed or the caller has been cancelled. `owner` is a task that
    cancels the caller when it is cancelled itself.
    """
    caller = asyncio.current_task()
    assert caller is not None
    earlier_cancellations = caller.cancelling()
    failures: list[BaseException] = []
    running = len(jobs)

    async def run(job: Callable[[], Awaitable[None]]) -> None:
        nonlocal running
        try:
            if owner and owner.cancelling():
                await asyncio.sleep(0)  # Its turn to pass that on.
            if not failures and caller.cancelling() <= earlier_cancellations:
                await job()
        except BaseException as error:
            failures.append(error)
            raise
        finally:
            running -= 1
            if (failures or not running) and not settled.done():
                settled.set_result(None)

    loop = caller.get_loop()
    settled = loop.create_future()
    tasks = [loop.create_task(run(job)) for job in jobs]
    try:
        if tasks:  # The caller runs again in the jobs' first turn, in which many of them end.
            await asyncio.sleep(0)
            await settled
    finally:
        if running or failures:
            await cancel_and_join(tasks)
    if failures:
        raise failures[0]


async def first_to_end(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run concurrently until one ends, and cancel the rest. A failure is raised as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_join(tasks)
    for task in ended:
        task.result()


def with_breaks(items: Iterable[T]) -> Iterator[T]:
    """For a thread's long loop over short system or numpy calls.

    Each of those lets go of the GIL and takes it back at once. The event loop never wakes in time
    to get it, and since it was let go, the interpreter never steps in.
    """
    due = time.monotonic() + _SECONDS_BETWEEN_BREAKS
    for item in items:
        yield item
        if time.monotonic() > due:
            time.sleep(0.0002)
            due = time.monotonic() + _SECONDS_BETWEEN_BREAKS


class PerLoop(Generic[T]):
    """One value for each event loop, since asyncio's locks and sockets belong to one."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, T] = {}

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._values:
            self._values = {key: v for key, v in self._values.items() if not key.is_closed()}
            self._values[loop] = self._make()
        return self._values[loop]


@dataclass(slots=True)
class _Slot(Generic[T]):
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    held: tuple[T, AsyncGenerator[T, None]] | None = None
    users: int = 0
    close_wanted: bool = False


class LoopResource(Generic[T]):
    """A resource that is opened on first use, once per event loop.

    `hold` is an async generator that yields it once. A loop closes such generators as it shuts
    down, so a program that never calls `aclose` still ends cleanly.
    """

    def __init__(self, hold: Callable[[], AsyncGenerator[T, None]]) -> None:
        self._hold = hold
        self._slots: PerLoop[_Slot[T]] = PerLoop(_Slot)

    async def get(self) -> T:
        slot = self._slots.get()
        if slot.held is None:
            async with slot.opening:
                if slot.held is None:
                    holder = self._hold()
                    slot.held = (await anext(holder), holder)
        return slot.held[0]

    def retain(self) -> None:
        """Until the matching `release`, closing waits: it would cut this user off."""
        self._slots.get().users += 1

    async def release(self, *, close: bool = False) -> None:
        (slot := self._slots.get()).users -= 1
        if close or slot.close_wanted:
            await self.aclose()

    async def aclose(self) -> None:
        slot = self._slots.get()
        slot.close_wanted = slot.users > 0
        if slot.held and not slot.users:
            await self.discard(slot.held[0])

    async def discard(self, resource: T) -> None:
        """Close it whoever is using it, unless it has been replaced already."""
        slot = self._slots.get()
        if slot.held and slot.held[0] is resource:
            holder, slot.held = slot.held[1], None
            await uninterrupted(_close(holder))


async def _close(holder: AsyncGenerator[Any, None]) -> None:
    if not getattr(holder, "ag_running", False):  # Else the loop is closing it already.
        await holder.aclose()
