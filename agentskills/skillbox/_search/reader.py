"""Reading skills' bodies into their index in the background, each version of a skill once."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import math
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

from anyio import to_thread

from agentskills._internal.batching import batched
from agentskills._internal.concurrency import PerLoop, cancel_and_join
from agentskills.bundle import AgentSkill
from agentskills.repositories import AgentSkillRepository
from agentskills.skillbox._view import SkillEntry

if TYPE_CHECKING:
    from agentskills.skillbox._search.index import Index

_logger = logging.getLogger("agentskills")
_BATCH = 32
_FIRST_INSTALMENT = 1024  # Search gets the bodies so far at this many, and at each doubling.
_STALL_SECONDS = 1
_RETRY_SECONDS = 60


@dataclass(slots=True)
class _Reading:
    task: asyncio.Task[None] = field(init=False)
    began: float = field(default_factory=time.monotonic)
    advanced: float = field(default_factory=time.monotonic)
    done: int = 0
    total: int = 0
    retry_at: float = 0  # Infinite once every body is in.

    def may_end_by(self, deadline: float) -> bool:
        now = time.monotonic()
        pace = (self.advanced - self.began) / self.done if self.done >= 4 * _BATCH else 0
        is_stalled = now - self.advanced > _STALL_SECONDS
        return not is_stalled and now + pace * (self.total - self.done) < deadline


class BodyReader:
    """Each index has a task of its own, so one tenant's slow repository holds up no other."""

    def __init__(self) -> None:
        self._digests: weakref.WeakKeyDictionary[SkillEntry, bytes] = weakref.WeakKeyDictionary()
        self._readings: weakref.WeakKeyDictionary[Index, _Reading] = weakref.WeakKeyDictionary()
        self._tasks: PerLoop[set[asyncio.Task[None]]] = PerLoop(set)
        self._pauses = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def start(self, index: Index) -> _Reading:
        """Start reading the index's bodies, unless that is under way or not needed."""
        reading, tasks = self._readings.get(index), self._tasks.get()
        if reading is None or (reading.task not in tasks and time.monotonic() >= reading.retry_at):
            reading = self._readings[index] = _Reading()
            # The task serves every caller, so it carries no caller's context variables.
            work = self._read(weakref.ref(index), reading)
            reading.task = asyncio.create_task(work, context=contextvars.Context())
            reading.task.add_done_callback(tasks.discard)
            tasks.add(reading.task)
        return reading

    async def wait(self, indexes: Sequence[Index], seconds: float) -> None:
        """For the bodies, but only while they look like arriving within `seconds`."""
        deadline = time.monotonic() + seconds
        for reading in [self.start(index) for index in indexes]:
            while not reading.task.done() and (seconds == math.inf or reading.may_end_by(deadline)):
                await asyncio.wait([reading.task], timeout=0.1)

    async def aclose(self) -> None:
        await cancel_and_join(list(self._tasks.get()))

    async def _read(self, weak_index: weakref.ref[Index], reading: _Reading) -> None:
        """Reading ends early if the index is dropped, as an idle tenant's or an outdated one is."""
        entries = index.entries if (index := weak_index()) else ()
        del index
        batches = await to_thread.run_sync(self._batches, entries)
        reading.total, instalment = sum(map(len, batches)), _FIRST_INSTALMENT
        failed: set[int] = set()
        for batch in batches:
            while self._pauses and reading.total >= _FIRST_INSTALMENT:  # noqa: ASYNC110  Any loop.
                await asyncio.sleep(0.05)
            if weak_index() is None:
                return
            origin = batch[0].origin
            if id(origin) not in failed and not await self._digest(batch, len(entries)):
                failed.add(id(origin))
            reading.done += len(batch)
            reading.advanced = time.monotonic()
            if reading.done >= instalment:
                instalment *= 2
                await to_thread.run_sync(self._publish, weak_index)
        if missing := await to_thread.run_sync(self._publish, weak_index):
            _logger.warning("%d skills are searched without their bodies for now.", missing)
        reading.retry_at = time.monotonic() + _RETRY_SECONDS if missing else math.inf

    def _batches(self, entries: Sequence[SkillEntry]) -> list[Sequence[SkillEntry]]:
        """The unread skills in batches. A batch comes from one repository, or from none."""

        def repository_of(entry: SkillEntry) -> int:
            return 0 if isinstance(entry.origin, AgentSkill) else id(entry.origin)

        unread = sorted((each for each in entries if each not in self._digests), key=repository_of)
        groups = [list(group) for _, group in groupby(unread, repository_of)]
        return [batch for group in groups for batch in batched(group, _BATCH)]

    async def _digest(self, batch: Sequence[SkillEntry], among: int) -> bool:
        """Returns whether its repository is worth asking again."""
        from agentskills.skillbox._search.bodies import digests  # Building the index imported it.

        if not (batch := [entry for entry in batch if entry not in self._digests]):
            return True  # The reading for an earlier index has got there meanwhile.
        bodies = await _bodies_of(batch)
        read = [entry for entry in batch if entry.summary.name in bodies]
        texts = [bodies[entry.summary.name] for entry in read]
        self._digests.update(
            zip(read, await to_thread.run_sync(digests, texts, among), strict=True)
        )
        return bool(read)

    def _publish(self, weak_index: weakref.ref[Index]) -> int:
        """Returns how many bodies are missing."""
        if (index := weak_index()) is None:
            return 0
        found = [self._digests.get(entry) for entry in index.entries]
        index.set_bodies([each or b"" for each in found])
        return found.count(None)


async def _bodies_of(batch: Sequence[SkillEntry]) -> dict[str, str]:
    if not isinstance(origin := batch[0].origin, AgentSkillRepository):
        skills = [entry.origin for entry in batch if isinstance(entry.origin, AgentSkill)]
        return {skill.name: skill.skill_content for skill in skills}
    try:
        return await origin._get_bodies([entry.summary.name for entry in batch])
    except Exception as error:
        _logger.info("The bodies in %r cannot be read: %s", origin, error)
        return {}
