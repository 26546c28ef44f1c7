"""Batches: a long list in slices, and many callers' questions as one request."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from agentskills._internal.concurrency import cancel_and_join

Q = TypeVar("Q")
A = TypeVar("A")


def batched(items: Sequence[A], size: int) -> list[Sequence[A]]:
    """Slices of at most `size` items. `itertools.batched` needs Python 3.12."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def marks(values: Sequence[object]) -> str:
    """An SQL placeholder for each value, as in `IN (?, ?)`."""
    return ", ".join("?" * len(values))


@dataclass(slots=True)
class _Batch(Generic[Q, A]):
    questions: list[Q] = field(default_factory=list)
    askers: int = 0
    task: asyncio.Task[Sequence[A]] = field(init=False)


class Batcher(Generic[Q, A]):
    """Answers one batch at a time. Questions that arrive meanwhile make up the next."""

    def __init__(self, answer_all: Callable[[list[Q]], Awaitable[Sequence[A]]]) -> None:
        self._answer_all = answer_all
        self._next: _Batch[Q, A] | None = None
        self._turn = asyncio.Lock()

    async def ask(self, question: Q) -> A:
        if (batch := self._next) is None:
            batch = self._next = _Batch()
            batch.task = asyncio.create_task(self._answer(batch))
        index = len(batch.questions)
        batch.questions.append(question)
        batch.askers += 1
        try:
            await asyncio.wait([batch.task])
            return batch.task.result()[index]
        finally:
            batch.askers -= 1
            if not batch.askers:  # The askers own the task together, and the last one ends it.
                if self._next is batch:
                    self._next = None
                await cancel_and_join([batch.task])

    async def _answer(self, batch: _Batch[Q, A]) -> Sequence[A]:
        async with self._turn:
            self._next = None
            return await self._answer_all(batch.questions)


def until_tick(period: float) -> float:
    """The seconds to the clock's next multiple of `period`. Tasks that sleep so wake together."""
    # Timers may fire a little early, which must not count as a tick that is still to come.
    early = min(0.005, period / 10)
    return period - (asyncio.get_running_loop().time() + early) % period + early
