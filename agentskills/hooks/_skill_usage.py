import asyncio
import contextvars
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from agentskills._internal.concurrency import PerLoop, cancel_and_join, uninterrupted
from agentskills.bus import EventBus, Priority
from agentskills.errors import ConfigurationError, RepositoryError
from agentskills.events import (
    ErrorEvent,
    PostActingEvent,
    PostCallEvent,
    SkillActivatedEvent,
    UsageEvent,
)
from agentskills.registry._base import VERSIONS_USED, VersionedRepository, VersionKey
from agentskills.sessions import Session
from agentskills.skillbox._versions import SessionVersions

if TYPE_CHECKING:
    from agentskills.registry import SkillRegistry

_logger = logging.getLogger("agentskills")
_HAS_FAILED = "counted as failed"  # In `run_state`. A run that failed can be resumed.
_ROWS_AT_ONCE = 200


class SkillUsageHook:
    """Counts loads, runs, failures and tokens for each of the registry's versions, by tenant.

    It stores numbers only. They are written in the background, and when the agent is closed.

    Args:
        flush_seconds: How long counts gather before they are written.
    """

    def __init__(self, registry: "SkillRegistry", *, flush_seconds: float = 2) -> None:
        if not (isinstance(registry, VersionedRepository) and flush_seconds > 0):
            raise ConfigurationError("Give a SkillRegistry, and flush_seconds above zero.")
        self._registry = registry
        self._flush_seconds = flush_seconds
        self._counts: dict[tuple[VersionKey, str | None], Counter[str]] = defaultdict(Counter)
        self._writer: asyncio.Task[None] | None = None
        self._writing = PerLoop(asyncio.Lock)

    def register(self, bus: EventBus) -> None:
        """Subscribe to the agent's events. The agent calls this for each plugin in `hooks=`."""
        bus.subscribe(SkillActivatedEvent, self._on_load, observer=True)
        bus.subscribe(UsageEvent, self._on_request, observer=True)
        bus.subscribe(PostActingEvent, self._on_result, Priority.EARLY, observer=True)
        # After the hooks that may replace the answer.
        bus.subscribe(PostCallEvent, self._on_answer, Priority.SAVE - 1, observer=True)
        bus.subscribe(ErrorEvent, self._on_error, observer=True)

    async def flush(self) -> None:
        """Write what has been counted so far. After a `RepositoryError`, the counts are kept."""
        async with self._writing.get():
            for _ in range(0, len(self._counts), _ROWS_AT_ONCE):
                await uninterrupted(self._write_some())

    async def aclose(self) -> None:
        """Write the counts that still wait, and close the registry."""
        writer, self._writer = self._writer, None
        if writer and not writer.done():
            await cancel_and_join([writer])
        await self._flush_or_warn()
        await self._registry.aclose()  # Writing may have opened it again after the box closed it.

    def _on_load(self, event: SkillActivatedEvent) -> None:
        for counts in self._use(event.session, [event.skill.name]):
            counts["loads"] += 1

    def _on_request(self, event: UsageEvent) -> None:
        for counts in self._use(event.session, event.skills) if event.skills else ():
            counts["input_tokens"] += event.usage.input_tokens
            counts["output_tokens"] += event.usage.output_tokens

    def _on_result(self, event: PostActingEvent) -> None:
        if event.skill and event.result.is_error:
            for counts in self._use(event.session, [event.skill]):
                counts["failed_scripts"] += 1

    def _on_answer(self, event: PostCallEvent) -> None:
        used = event.session.run_state.get(VERSIONS_USED)
        if used and event.stop_reason != "awaiting_approval":
            self._count_run(event.session, failed=event.stop_reason == "max_iters")
            # So that a rating reaches these versions, whichever are live by then.
            metadata = {**event.message.metadata, VERSIONS_USED: used}
            event.message = replace(event.message, metadata=metadata)

    def _on_error(self, event: ErrorEvent) -> None:
        if VERSIONS_USED in event.session.run_state and not event.cancelled:
            self._count_run(event.session, failed=True)
            event.session.run_state[_HAS_FAILED] = True

    def _count_run(self, session: Session, *, failed: bool) -> None:
        """A run counts once, with the outcome of its latest try."""
        used, had_failed = session.run_state[VERSIONS_USED], _HAS_FAILED in session.run_state
        for version in used["versions"]:
            counts = self._counts_of(VersionKey(*version), used["tenant"])
            counts["runs"] += not had_failed
            counts["failed_runs"] += failed - had_failed

    def _use(self, session: Session, names: Iterable[str]) -> list[Counter[str]]:
        """Notes that the run uses those skills that have versions, and returns their counts."""
        versions, found = SessionVersions.of(session), []
        for name in names:
            if versions and (key := versions.key(name, session)):
                used = session.run_state.get(VERSIONS_USED)
                if used is None:
                    used = {"tenant": versions.tenant(session), "versions": []}
                    session.run_state[VERSIONS_USED] = used
                if list(key) not in used["versions"]:
                    used["versions"].append(list(key))
                found.append(self._counts_of(key, used["tenant"]))
        return found

    def _counts_of(self, key: VersionKey, tenant: str | None) -> Counter[str]:
        if self._writer is None or self._writer.done():
            # The writer serves every call, so it carries no call's context variables.
            self._writer = asyncio.create_task(self._write_soon(), context=contextvars.Context())
        return self._counts[key, tenant]

    async def _write_soon(self) -> None:
        while self._counts:
            try:
                await asyncio.sleep(self._flush_seconds)
            finally:  # Also when the event loop ends with the agent still open.
                await self._flush_or_warn()

    async def _flush_or_warn(self) -> None:
        try:
            await self.flush()
        except RepositoryError as error:
            _logger.warning("The skills' usage is not written yet: %s", error)

    async def _write_some(self) -> None:
        from agentskills.registry import SkillUsage

        taken = {key: self._counts.pop(key) for key in list(islice(self._counts, _ROWS_AT_ONCE))}
        rows = [
            SkillUsage(name=name, number=number, owner=owner, tenant=tenant, day=None, **counts)
            for ((owner, name, number), tenant), counts in taken.items()
        ]
        try:
            await self._registry.add_usage(rows)
        except RepositoryError:
            for key, counts in taken.items():
                self._counts[key].update(counts)
            raise
