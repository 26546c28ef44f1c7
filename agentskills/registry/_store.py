"""The skills of one owner in the database, kept in step with the tables of AgentScope Java.

Java's tables hold each stable version, written in the transaction that makes it stable. What
someone else writes there becomes a new version, so that the two never disagree for long.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from anyio import to_thread

from agentskills._internal.batching import batched, marks
from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.errors import InvalidSkillError
from agentskills.registry._base import Release, VersionKey
from agentskills.registry._database import RegistryDatabase, Transaction
from agentskills.registry._history import Author, SkillHistory
from agentskills.registry._schema import key_of
from agentskills.repositories._sql.tables import check_tenant

T = TypeVar("T")
_FOUND = Author("database", "Found in the skills table.")
_SKILLS_AT_ONCE = 250


class VersionStore:
    def __init__(self, database: RegistryDatabase, owner: str | None) -> None:
        check_tenant(owner)
        self.database, self.owner, self.owner_key = database, owner, key_of(owner)
        self.diagnostics: list[Diagnostic] = []
        java = None if database.read_only else database.java_tables
        self._java = java.for_tenant(owner) if java else None
        self._summaries: dict[tuple[str, int], SkillSummary] = {}
        self._unreadable: dict[str, Diagnostic] = {}  # By revision, so each is fetched once.

    def check_storable(self, skill: AgentSkill) -> None:
        if self._java:
            self._java.check_storable(skill)

    async def read(self, name: str, work: Callable[[SkillHistory], Awaitable[T]]) -> T:
        async def read(db: Transaction) -> list[T]:
            history = await SkillHistory.read(db, self.owner, name)
            is_current = await self._java_revision(history) == history.mirrored
            return [await work(history)] if is_current else []

        await self._prepare()
        found = await self.database.read(read)
        return found[0] if found else await self.change([name], lambda each: work(each[0]))

    async def change(
        self, names: Sequence[str], work: Callable[[list[SkillHistory]], Awaitable[T]]
    ) -> T:
        """Run `work` on these skills, as one transaction that has them to itself."""

        async def change(db: Transaction) -> T:
            for name in sorted(names):  # In one order, so that writers cannot deadlock.
                await SkillHistory.lock(db, self.owner, name)
            histories = [await SkillHistory.read(db, self.owner, name) for name in names]
            for history in histories:
                await self._follow_java(history)
            before = [history.stable for history in histories]
            result = await work(histories)
            for history, stable in zip(histories, before, strict=True):
                if history.stable != stable:
                    await self._write_java(history)
                await history.write()
            return result

        await self._prepare()
        return await self.database.write(change)

    async def releases(self) -> list[Release]:
        """An unchanged skill costs one short row, and one more in Java's tables."""
        await self._prepare()
        releases, changed = await self.database.read(self._list)
        for name in changed:
            await self.change([name], _nothing)
        return (await self.database.read(self._list))[0] if changed else releases

    async def sync(self, name: str | None) -> None:
        """Take in what is new in Java's tables, for one skill or for all."""
        if self._java:
            await (self.releases() if name is None else self.read(name, _nothing))

    async def _prepare(self) -> None:
        if self._java:
            await self._java.prepare()

    async def _list(self, db: Transaction) -> tuple[list[Release], list[str]]:
        """The releases, and the names of the skills that someone has changed in Java's tables."""
        rows = await db.query(
            "SELECT skill_key, stable, canary, share, name, mirrored FROM {skills} "
            "WHERE owner_key = ? AND (stable > 0 OR canary > 0)",
            self.owner_key,
        )
        shares = {(key, stable): 1 for key, stable, *_ in rows if stable}
        shares |= {(key, canary): share for key, _, canary, share, *_ in rows if canary}
        known = {each: self._summaries[each] for each in shares.keys() & self._summaries.keys()}
        known |= await self._read_summaries(db, list(shares.keys() - known.keys()))
        self._summaries = known
        releases = [
            Release(known[each], VersionKey(self.owner, known[each].name, each[1]), share)
            for each, share in shares.items()
        ]
        mirrored = {json.loads(name): revision for *_, name, revision in rows if revision}
        return sorted(releases, key=lambda each: each.key), await self._changed(db, mirrored)

    async def _read_summaries(
        self, db: Transaction, wanted: list[tuple[str, int]]
    ) -> dict[tuple[str, int], SkillSummary]:
        summaries: dict[tuple[str, int], SkillSummary] = {}
        for keys in batched([key for key, _ in wanted], _SKILLS_AT_ONCE):
            rows = await db.query(
                "SELECT s.skill_key, v.number, s.source, v.digest, v.metadata FROM {skills} s "
                "JOIN {versions} v ON v.skill_key = s.skill_key "
                f"WHERE v.number IN (s.stable, s.canary) AND s.skill_key IN ({marks(keys)})",
                *keys,
            )
            summaries |= await to_thread.run_sync(partial(_as_summaries, rows))
        return summaries

    async def _changed(self, db: Transaction, mirrored: dict[str, str]) -> list[str]:
        if not self._java:
            return []
        found = await self._java.summaries(db.connection)
        now = {each.name: each.revision for each in found if isinstance(each, SkillSummary)}
        self.diagnostics = [each for each in found if isinstance(each, Diagnostic)]
        self.diagnostics += filter(None, map(self._unreadable.get, now.values()))
        changed = [name for name in now if now[name] != mirrored.get(name)]
        changed = [name for name in changed if now[name] not in self._unreadable]
        for name in mirrored.keys() - now.keys():  # A row that is only invalid is no deletion.
            if await self._java.id_of(name, db.connection) is None:
                changed.append(name)
        return changed

    async def _java_revision(self, history: SkillHistory) -> str | None:
        """The revision of the skill's row. A row that is no usable skill counts as unchanged."""
        if not self._java:
            return history.mirrored
        if (found := await self._java.summary(history.name, history.db.connection)) is None:
            return None
        if isinstance(found, Diagnostic) or found.revision in self._unreadable:
            return history.mirrored
        return found.revision

    async def _follow_java(self, history: SkillHistory) -> None:
        if self._java and (revision := await self._java_revision(history)) != history.mirrored:
            try:
                skill = await self._java.get(history.name, history.db.connection)
            except InvalidSkillError as error:
                self._unreadable[str(revision)] = Diagnostic.from_error(error)
            else:
                await history.adopt(skill, _FOUND)
                history.mirrored = revision

    async def _write_java(self, history: SkillHistory) -> None:
        if self._java:
            connection = history.db.connection
            if history.stable:
                await self._java.save([await history.skill(history.stable)], True, connection)
            else:
                await self._java.delete(history.name, connection)
            history.mirrored = await self._java_revision(history)


async def _nothing(histories: object) -> None:
    pass


def _as_summaries(rows: Sequence[Any]) -> dict[tuple[str, int], SkillSummary]:
    summaries = {}
    for key, number, source, digest, metadata in rows:
        fields = json.loads(metadata)
        summaries[key, number] = SkillSummary(
            name=fields["name"],
            description=fields["description"],
            metadata=fields,
            source=json.loads(source),
            revision=digest,
        )
    return summaries
