"""Keeps a box's snapshot up to date with its repositories and its registered skills."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from anyio import to_thread

from agentskills._internal.concurrency import PerLoop, run_together
from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.errors import AgentSkillsError, RepositoryError
from agentskills.registry._base import Release, VersionedRepository, list_releases
from agentskills.repositories import AgentSkillRepository
from agentskills.skillbox._catalogue import render_entry
from agentskills.skillbox._search.searcher import Searcher
from agentskills.skillbox._snapshot import Snapshot
from agentskills.skillbox._view import Budget, Identity, SkillEntry

_logger = logging.getLogger("agentskills")
_MANY = 10_000
_FEW = 100  # Comparing so few costs less than handing them to a thread.
_REST_FACTOR = 10  # However many skills there are, polling takes at most a tenth of the time.


@dataclass(slots=True)
class _Source:
    """One repository and its last good listing. `entries` is None until there has been one."""

    repository: AgentSkillRepository
    entries: dict[Hashable, SkillEntry] | None = None
    failure: Exception | None = None
    read_at: float = 0
    took: float = 0
    reading: PerLoop[asyncio.Lock] = field(default_factory=lambda: PerLoop(asyncio.Lock))

    def wait(self, override: float | None) -> float:
        """The seconds until it is due to be read again."""
        interval = override or self.repository.poll_interval or math.inf
        return self.read_at + max(interval, self.took * _REST_FACTOR) - time.monotonic()


class Library:
    def __init__(
        self,
        repositories: Sequence[AgentSkillRepository],
        *,
        with_metadata: bool,
        budget: Budget,
        searcher: Searcher,
        on_status: Callable[[AgentSkillRepository, Exception | None], Awaitable[None]],
        on_gone: Callable[[list[SkillEntry]], None],
        tenant: Hashable | None = None,
    ) -> None:
        self.repositories = repositories
        self._sources = [_Source(repository) for repository in repositories]
        self._with_metadata = with_metadata
        self._budget = budget
        self._searcher = searcher
        self._on_status = on_status
        self._on_gone = on_gone
        self.tenant = tenant
        self._identity = Identity()
        self._installed: Snapshot | None = None
        self._registered: dict[str, SkillEntry] = {}
        self._removed: set[str] = set()
        self._snapshot: Snapshot | None = None
        self._changes = 0
        self._is_read = False
        self._logged: set[Diagnostic] = set()

    @property
    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._install(self._build())
        assert self._snapshot is not None
        return self._snapshot

    @property
    def is_read(self) -> bool:
        # Once read, always read: a failure keeps the last good listing.
        self._is_read = self._is_read or all(s.entries is not None for s in self._sources)
        return self._is_read

    @property
    def diagnostics(self) -> list[Diagnostic]:
        found = [d for source in self._sources for d in source.repository.diagnostics]
        for source in self._sources:
            if source.failure:
                remedy = "Its last good listing is in use."
                found.append(Diagnostic(str(source.failure), remedy, severity="error"))
        return found + self.snapshot.diagnostics

    def for_tenant(self, tenant: Hashable, repositories: Sequence[AgentSkillRepository]) -> Self:
        return type(self)(
            repositories,
            with_metadata=self._with_metadata,
            budget=self._budget,
            searcher=self._searcher,
            on_status=self._on_status,
            on_gone=self._on_gone,
            tenant=tenant,
        )

    def entry_for(
        self, listed: SkillSummary | Release, origin: AgentSkill | AgentSkillRepository
    ) -> SkillEntry:
        summary, release = (
            (listed.summary, listed) if isinstance(listed, Release) else (listed, None)
        )
        xml = render_entry(summary, with_metadata=self._with_metadata)
        return SkillEntry(summary, origin, xml, summary.model_invocable, self.tenant, release)

    def forget_all(self) -> None:
        if self._installed:
            installed = self._installed
            self._on_gone([*installed.everything.entries.values(), *installed.canaries.values()])

    def register(self, skill: AgentSkill) -> None:
        self._registered[skill.name] = self.entry_for(skill.summary(), skill)
        self._changed()

    def remove(self, key: str) -> None:
        """Unregister a skill, and leave any repository's of this name or id out from now on."""
        self._registered.pop(key, None)
        self._removed.add(key)
        self._changed()

    def name_of(self, key: str) -> str | None:
        if key in self._registered:  # Without a snapshot, which set-up would build again and again.
            return key
        entry = self.snapshot.everything.find(key)
        return entry.summary.name if entry else None

    async def refresh(self, *, only_unread: bool = False) -> None:
        """Raises for a repository that has never been read, as there is nothing to fall back on."""
        await run_together([partial(self._read, source, only_unread) for source in self._sources])
        for source in self._sources:
            if source.failure and source.entries is None:
                raise source.failure

    async def watch(self, override: float | None) -> None:
        """Poll each repository by itself, so a slow one holds up no other."""

        async def poll(source: _Source) -> None:
            while True:
                await asyncio.sleep(source.wait(override))
                await self._read(source, False)

        polled = [source for source in self._sources if source.wait(override) < math.inf]
        await run_together([partial(poll, source) for source in polled])

    def due_readings(
        self, override: float | None
    ) -> list[Callable[[], Coroutine[None, None, None]]]:
        """What `watch` would start now, for one who watches many libraries."""
        due = [s for s in self._sources if s.wait(override) <= 0 and not s.reading.get().locked()]
        return [partial(self._read, source, False) for source in due]

    async def _read(self, source: _Source, only_unread: bool) -> None:
        earlier_failure = source.failure
        async with source.reading.get():
            # Calls that queued behind a first reading share its outcome, good or bad.
            if only_unread and (
                source.entries is not None or source.failure is not earlier_failure
            ):
                return
            was_failing, started = source.failure is not None, time.monotonic()
            was_read, is_large = source.entries is not None, len(source.entries or ()) >= _MANY
            try:
                with self._searcher.paused() if is_large else nullcontext():
                    await self._update(source, await _listing_of(source.repository))
            except Exception as error:
                source.failure = _as_our_error(source.repository, error)
            else:
                source.failure = None
            source.read_at = time.monotonic()
            is_typical = source.failure is None and was_read
            source.took = source.read_at - started if is_typical else 0
        if source.entries is not None:
            self._log_new_diagnostics()
            if was_failing != (source.failure is not None):
                await self._on_status(source.repository, source.failure)

    async def _update(self, source: _Source, listing: Sequence[SkillSummary | Release]) -> None:
        def entries_now() -> dict[Hashable, SkillEntry] | None:
            known = source.entries or {}
            entries: dict[Hashable, SkillEntry] = {}
            for listed in listing:
                key = listed.key if isinstance(listed, Release) else listed.name
                old = known.get(key)
                before = old and (old.release or old.summary)
                unchanged = before is listed or before == listed
                entries[key] = (
                    old if old and unchanged else self.entry_for(listed, source.repository)
                )
            return None if entries == source.entries else entries

        if (
            source.entries is not None
            and len(listing) == len(source.entries) <= _FEW
            and [entry.release or entry.summary for entry in source.entries.values()] == listing
        ):
            return
        if (entries := await to_thread.run_sync(entries_now)) is None:
            return
        # Calls keep getting the old snapshot until the new one is ready.
        while True:
            changes = self._changes
            snapshot = await to_thread.run_sync(self._build, source, entries)
            if source.entries is not None:
                await self._searcher.prepare(snapshot.everything)
            if changes == self._changes:
                break
        source.entries = entries
        self._changed()
        self._install(snapshot)

    def _install(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        earlier, self._installed = self._installed, snapshot
        if earlier:
            earlier.forget_views()
            old, now = earlier.everything.entries, snapshot.everything.entries
            gone = [entry for name, entry in old.items() if now.get(name) is not entry]
            self._on_gone([*gone, *{*earlier.canaries.values()} - {*snapshot.canaries.values()}])
        self._log_new_diagnostics()

    def _build(
        self,
        updated: _Source | None = None,
        entries: dict[Hashable, SkillEntry] | None = None,
    ) -> Snapshot:
        listings = [(entries if s is updated else s.entries) or {} for s in self._sources]
        layers = [[entry for entry in one.values() if self._is_kept(entry)] for one in listings]
        return Snapshot([*layers, list(self._registered.values())], self._budget, self._identity)

    def _is_kept(self, entry: SkillEntry) -> bool:
        return not self._removed or self._removed.isdisjoint(
            (entry.summary.name, entry.summary.skill_id)
        )

    def _changed(self) -> None:
        self._changes += 1
        self._snapshot = None

    def _log_new_diagnostics(self) -> None:
        current = self.diagnostics
        for diagnostic in current:
            if diagnostic not in self._logged:
                level = logging.WARNING if diagnostic.severity == "error" else logging.INFO
                _logger.log(level, "%s", diagnostic)
        self._logged = set(current)


async def _listing_of(repository: AgentSkillRepository) -> Sequence[SkillSummary | Release]:
    if isinstance(repository, VersionedRepository):
        return await list_releases(repository)
    return await repository.list_summaries()


def _as_our_error(repository: AgentSkillRepository, error: Exception) -> Exception:
    if isinstance(error, AgentSkillsError):
        return error
    wrapped = RepositoryError(f"{repository!r} failed: {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
