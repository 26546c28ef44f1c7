import copy
import json
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from agentskills._internal.batching import marks
from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.errors import (
    ConfigurationError,
    InvalidSkillError,
    SkillNotFoundError,
    VersionConflictError,
)
from agentskills.messages import Message
from agentskills.registry import _usage
from agentskills.registry._base import Release, VersionedRepository, split_version
from agentskills.registry._contents import HashedSkill, load_contents, pack
from agentskills.registry._database import RegistryDatabase, Transaction
from agentskills.registry._history import Author, SkillHistory, as_version
from agentskills.registry._models import SkillUsage, SkillVersion, VersionChange
from agentskills.registry._schema import key_of
from agentskills.registry._store import VersionStore
from agentskills.repositories._base import as_batch, exists_error
from agentskills.sessions import Session

_MAX_AUTHOR_CHARS, _MAX_NOTE_CHARS, _MAX_RESULTS_CHARS = 255, 4000, 2**20
_VERSIONS = """SELECT s.canary, s.share, s.stable, v.number, v.state, v.digest, v.origin, v.metadata
    FROM {skills} s JOIN {versions} v ON v.skill_key = s.skill_key"""


class SkillRegistry(VersionedRepository):
    """A repository that keeps every version of each skill, and serves the live ones.

    Args:
        address: A SQLite file, or a `postgresql://` or `mysql://` address. Those take the options
            of `PostgresSkillRepository` and `MySQLSkillRepository`.
        create_tables: On a server, create the database and the tables if they are missing.
        timeout: The seconds that one operation may take.
        tls: True, or a context of your own, to connect with TLS and verify the server.

    Attributes:
        tenant: Whose skills these are. None for the shared ones.
    """

    source = "registry"

    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        create_tables: bool = False,
        pool_size: int = 10,
        timeout: float = 30,
        tls: ssl.SSLContext | bool = False,
    ) -> None:
        self._database = RegistryDatabase(
            address, create_tables=create_tables, pool_size=pool_size, timeout=timeout, tls=tls
        )
        self.tenant = self._database.tenant
        self._store = VersionStore(self._database, self.tenant)
        self._owns_database = True

    def for_tenant(self, tenant: object) -> Self:
        """The skills of `str(tenant)` alone. It uses this registry's connections."""
        if tenant is None:
            raise ConfigurationError("None is no tenant.")
        own = copy.copy(self)
        store = VersionStore(self._database, str(tenant))
        vars(own).update(tenant=str(tenant), diagnostics=(), _store=store, _owns_database=False)
        return own

    async def propose(
        self,
        skill: AgentSkill,
        *,
        by: str,
        note: str = "",
        based_on: int | None = None,
        session_id: str | None = None,
        max_drafts: int | None = None,
        max_drafts_per_user: int | None = None,
    ) -> SkillVersion:
        """Add a draft, which nobody gets until it is published.

        Args:
            based_on: The version that `skill` changes. Defaults to the stable one.
            session_id: The session whose agent wrote it.
            max_drafts: Refuse if this many drafts from sessions await a review already.
            max_drafts_per_user: The same, counting only those of `by`.
        """
        author, [packed] = _author(by, note), await self._pack([skill])

        async def propose(history: SkillHistory) -> int:
            if max_drafts is not None or max_drafts_per_user is not None:
                await self._check_room(history.db, by, max_drafts, max_drafts_per_user)
            base = history.stable if based_on is None else based_on
            return await history.add_draft(packed, author, base, session_id)

        return await self._change(skill.name, propose)

    async def publish(
        self,
        name: str,
        number: int,
        *,
        by: str,
        share: float = 1.0,
        reason: str = "",
        if_live: Collection[int] | None = None,
    ) -> SkillVersion:
        """Make a version live for this share of the users. Call it again to change the share.

        Raises `VersionConflictError` if the live version is no longer the one that it is based on.

        Args:
            if_live: The numbers of the live versions that the person saw. If others are live by
                now, nothing is changed. `roll_back` and `delete` take it too.
        """
        if not (isinstance(share, int | float) and 0 < share <= 1):
            raise ConfigurationError(f"share is above 0 and at most 1, such as 0.1; not {share!r}.")
        author = _author(by, reason)

        async def publish(history: SkillHistory) -> int:
            history.check_live(if_live)
            await history.publish(number, share, author)
            return number

        return await self._change(name, publish)

    async def reject(self, name: str, number: int, *, by: str, reason: str = "") -> SkillVersion:
        """Close a draft for good."""
        author = _author(by, reason)

        async def reject(history: SkillHistory) -> int:
            await history.reject(number, author)
            return number

        return await self._change(name, reject)

    async def roll_back(
        self,
        name: str,
        *,
        by: str,
        reason: str = "",
        to: int | None = None,
        if_live: Collection[int] | None = None,
    ) -> SkillVersion | None:
        """End the canary if there is one; else restore the version that the live one replaced.

        With `to`, restore that retired version for everyone. Returns the version that is live
        now: None if the canary was the skill's only live version.
        """
        author = _author(by, reason)

        async def roll_back(histories: list[SkillHistory]) -> SkillVersion | None:
            [history] = histories
            history.check_live(if_live)
            await history.roll_back(to, author)
            return await history.version(history.stable) if history.stable else None

        return await self._store.change([name], roll_back)

    async def save(
        self,
        skills: AgentSkill | Iterable[AgentSkill],
        force: bool = False,
        *,
        by: str = "host",
        note: str = "",
    ) -> None:
        """Propose and publish in one step. Content that is live already makes no new version."""
        author, batch = _author(by, note), await self._pack(as_batch(skills))

        async def save(histories: list[SkillHistory]) -> None:
            if not force and (taken := [h.name for h in histories if h.stable or h.canary]):
                raise exists_error(taken)
            for history, packed in zip(histories, batch, strict=True):
                await history.replace_live(packed, author)

        await self._store.change([packed.skill.name for packed in batch], save)

    async def delete(
        self,
        name: str,
        *,
        by: str = "host",
        reason: str = "",
        if_live: Collection[int] | None = None,
    ) -> bool:
        """Retire the live versions. The history stays, and `roll_back(to=...)` restores one."""
        author = _author(by, reason)

        async def delete(histories: list[SkillHistory]) -> bool:
            [history] = histories
            history.check_live(if_live)
            was_live = bool(history.stable or history.canary)
            await history.withdraw(author)
            return was_live

        return bool(await self.versions(name)) and await self._store.change([name], delete)

    async def versions(self, name: str | None = None) -> list[SkillVersion]:
        """A skill's versions, oldest first. Without a name: all live, draft and newest ones."""
        if name is None:
            await self._store.sync(None)
            which = "s.owner_key = ? AND (v.state IN ('live', 'draft') OR v.number = s.latest)"
            sql, owner = f"{_VERSIONS} WHERE {which}", self._store.owner_key
            rows = await self._database.read(lambda db: db.query(sql, owner))
        else:
            sql = f"{_VERSIONS} WHERE s.skill_key = ?"
            rows = await self._store.read(name, lambda each: each.db.query(sql, each.key))
        return sorted((as_version(*row) for row in rows), key=lambda v: (v.name, v.number))

    async def get_version(self, name: str, number: int) -> AgentSkill:
        """The content of any version, live or not."""
        return await self._store.read(name, lambda history: history.skill(number))

    async def get_skill(self, name: str) -> AgentSkill:
        """The stable version: the one that users outside a canary get."""

        async def get(history: SkillHistory) -> AgentSkill:
            if history.stable is None:
                raise SkillNotFoundError(f"There is no live skill named {name!r} in the registry.")
            return await history.skill(history.stable)

        return await self._store.read(name, get)

    async def list_summaries(self) -> list[SkillSummary]:
        return [release.summary for release in await self._list_releases() if release.share == 1]

    async def _list_releases(self) -> list[Release]:
        releases = await self._store.releases()
        self.diagnostics = self._store.diagnostics
        return releases

    async def log(self, name: str) -> list[VersionChange]:
        """Each change of a version's state or share, oldest first."""
        sql = "SELECT record FROM {changes} WHERE skill_key = ? ORDER BY position"
        rows = await self._store.read(name, lambda each: each.db.query(sql, each.key))
        return [VersionChange(**json.loads(record)) for (record,) in rows]

    async def attach_results(
        self, name: str, number: int, results: Mapping[str, Any], *, by: str
    ) -> None:
        """Keep the `summary()` of a test report with the version that was tested."""
        _author(by, "")
        record = json.dumps({**results, "by": by, "at": time.time()}, allow_nan=False)
        if len(record) > _MAX_RESULTS_CHARS:
            raise ConfigurationError("Test results may be 1 MiB of JSON at most.")

        async def attach(history: SkillHistory) -> int:
            await history.version(number)
            row = {"skill_key": history.key, "number": number}
            sql = "SELECT COUNT(*) FROM {results} WHERE skill_key = ? AND number = ?"
            [(position,)] = await history.db.query(sql, *row.values())
            await history.db.insert("results", **row, position=position, record=record)
            return number

        await self._change(name, attach)

    async def results(self, name: str, number: int) -> list[dict[str, Any]]:
        """The test results of a version, oldest first, each with its `by` and `at`."""

        async def read(history: SkillHistory) -> Sequence[Any]:
            await history.version(number)
            sql = "SELECT record FROM {results} WHERE skill_key = ? AND number = ?"
            return await history.db.query(f"{sql} ORDER BY position", history.key, number)

        return [json.loads(record) for (record,) in await self._store.read(name, read)]

    async def usage(
        self,
        name: str | None = None,
        *,
        by: Iterable[Literal["tenant", "day"]] = (),
        days: int | None = None,
    ) -> list[SkillUsage]:
        """For each version of a skill, oldest first. Without a name: all live or used versions.

        Args:
            by: Split each version's usage by "tenant", "day" or both. Unused ones are then left
                out; otherwise they have zeros.
            days: Count only this many days, today included.
        """
        split = sorted({by} if isinstance(by, str) else set(by))
        if not set(split) <= {"tenant", "day"} or not (days is None or days >= 1):
            raise ConfigurationError('by takes "tenant" and "day", and days is at least 1.')
        await self._store.sync(name)
        return await self._database.read(
            lambda db: _usage.read_usage(db, self.tenant, name, split, days)
        )

    async def add_usage(self, usage: Iterable[SkillUsage]) -> None:
        """Add to the counters, as `SkillUsageHook` does. A `day` of None is today."""
        rows = list(usage)
        await self._database.write(lambda db: _usage.add_usage(db, rows))

    async def rate(
        self, session: Session, answer: Message, rating: Literal["up", "down"] | None
    ) -> None:
        """Count the user's verdict on an answer for the versions that its call used.

        It replaces any earlier rating of that answer. None takes the rating back.
        """
        if rating not in ("up", "down", None):
            raise ConfigurationError(f'A rating is "up", "down" or None, not {rating!r}.')
        await self._database.write(lambda db: _usage.set_rating(db, session, answer, rating))

    async def ratings(self, session: Session) -> dict[str, Literal["up", "down"]]:
        """The session's ratings, by the id of the answer."""
        return await self._database.read(lambda db: _usage.read_ratings(db, session))

    async def aclose(self) -> None:
        if self._owns_database:  # A tenant's only borrows the connections.
            await self._database.pool.aclose()

    def __repr__(self) -> str:
        return f"<SkillRegistry{f' of {self.tenant}' if self.tenant else ''}>"

    async def _get_bodies(self, names: Sequence[str]) -> dict[str, str]:
        async def read(db: Transaction) -> dict[str, str]:
            rows = await db.query(
                "SELECT s.name, v.body FROM {skills} s JOIN {versions} v "
                "ON v.skill_key = s.skill_key AND v.number = COALESCE(s.stable, s.canary) "
                f"WHERE s.skill_key IN ({marks(names)})",
                *(key_of(self.tenant, name) for name in names),
            )
            contents = await load_contents(db, [body for _, body in rows])
            return {json.loads(name): contents[body].decode() for name, body in rows}

        return await self._database.read(read)

    async def _change(
        self, name: str, work: Callable[[SkillHistory], Awaitable[int]]
    ) -> SkillVersion:
        """Returns the version whose number `work` returned."""

        async def change(histories: list[SkillHistory]) -> SkillVersion:
            return await histories[0].version(await work(histories[0]))

        return await self._store.change([name], change)

    async def _pack(self, skills: Sequence[AgentSkill]) -> list[HashedSkill]:
        for skill in skills:
            if not isinstance(skill, AgentSkill):
                raise InvalidSkillError("Give an AgentSkill, as from AgentSkill.from_directory().")
            if split_version(skill.name)[1] is not None:
                raise InvalidSkillError(f"The name {skill.name!r} would be read as a version.")
            self._store.check_storable(skill)
        return [await pack(skill) for skill in skills]

    async def _check_room(
        self, db: Transaction, by: str, most: int | None, most_per_user: int | None
    ) -> None:
        # No skill has an empty name, so this lock is one for all of the tenant's proposals.
        await SkillHistory.lock(db, self.tenant, "")
        sql = f"{_VERSIONS} WHERE s.owner_key = ? AND v.state = 'draft'"
        drafts = [as_version(*row) for row in await db.query(sql, self._store.owner_key)]
        authors = [draft.by for draft in drafts if draft.session_id is not None]
        for count, limit in ((authors.count(by), most_per_user), (len(authors), most)):
            if limit is not None and count >= limit:
                raise VersionConflictError(
                    f"{count} drafts await a review already, which is the limit. "
                    "A person must publish or reject some first."
                )


def _author(by: str, reason: str) -> Author:
    if not (isinstance(by, str) and by.strip() and len(by) <= _MAX_AUTHOR_CHARS):
        raise ConfigurationError(f"by names who does this, in 1 to {_MAX_AUTHOR_CHARS} characters.")
    if not (isinstance(reason, str) and len(reason) <= _MAX_NOTE_CHARS):
        raise ConfigurationError(f"A note or reason is text of up to {_MAX_NOTE_CHARS} characters.")
    return Author(by, reason)
