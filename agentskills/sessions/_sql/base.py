"""The store's methods as SQL, for any dialect."""

import json
import secrets
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from agentskills._internal.batching import Batcher, batched, marks
from agentskills._internal.concurrency import PerLoop
from agentskills.errors import SessionStoreError
from agentskills.sessions._entries import JOURNAL, Entry, SessionInfo, SessionKey, checked_key
from agentskills.sessions._sql.listing import ListingTables
from agentskills.sessions._sql.schema import LOGS, RECORDS, SESSIONS
from agentskills.sessions._sql.statements import (
    EXISTS,
    INFO,
    IS_KEPT,
    IS_MINE,
    Statement,
    activity,
    new_row,
    rows_of,
    taken,
    to_info,
    user_key,
)
from agentskills.sessions._sql.word_index import WordIndex
from agentskills.sessions._store import SessionStore

T = TypeVar("T")
Purpose: TypeAlias = Literal["read", "claim", "renew", "change", "add"]
"""What work does. "claim" gives up soon on a lock, "renew" goes first, and "add" needs room."""
Place: TypeAlias = tuple[SessionKey, str, int]

_SWEEP_SECONDS, _SWEEP_ROWS = 10, 200
_NO_LIMIT = 2**31 - 1
_PROBE_BYTES = 30_000  # Twice this, in hexadecimal, fits a TEXT column of MySQL.
_ROWS_AT_ONCE = 400  # SQLite joins at most 500 selections in a statement.


class Database(Protocol):
    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        """Returns the rows."""

    async def execute(self, sql: str, *values: object) -> int:
        """Returns how many rows it matched."""


Work: TypeAlias = Callable[[Database], Awaitable[T]]


class Renewal(NamedTuple):
    digest: str
    fence: str
    seconds: float


class SQLSessionStore(SessionStore):
    works_on_any_loop = True
    _next_sweep = 0.0
    _may_be_full = False
    _skip_locked = ""

    def __init__(self, claim_seconds: float) -> None:
        super().__init__(claim_seconds)
        self._renewals = PerLoop(lambda: Batcher(self._renew_all))

    @abstractmethod
    async def _run(
        self, work: Work[T], purpose: Purpose, key: SessionKey | None = None, *, alone: bool = False
    ) -> T:
        """Unless it only reads, as one transaction that is run again if another came between.

        With `alone`, each statement may be a transaction of its own, which saves round trips.
        """

    def _upsert(self, table: str, key: str, columns: str, rows: str) -> str:
        return f"REPLACE INTO {table} ({key}, {columns}) {rows}"

    @abstractmethod
    async def _word_index(self) -> WordIndex | None:
        """None on a database that awaits its migration."""

    async def _require_logs(self) -> None:
        pass

    async def claim(self, key: SessionKey, seconds: float) -> int | None:
        async def work(db: Database) -> int | None:
            # No lock is taken to find it busy, so nobody queues behind a holder that has stalled.
            [(now, last, until)] = await db.query(
                f"SELECT NOW, MAX(claim), MAX(claimed_until) FROM {SESSIONS} WHERE session_key = ?",
                key.digest,
            )
            if until is not None and until >= now:
                return None
            # From the clock, so that it goes on rising after the row is deleted.
            fence = max(int(now * 1_000_000), _fence_in(last) + 1)
            if last is None:
                await db.execute(*new_row(key, str(fence), float(now) + seconds))
                return fence
            count = await db.execute(
                f"UPDATE {SESSIONS} SET claim = ?, claimed_until = NOW + ? "
                "WHERE session_key = ? AND claim = ? AND claimed_until < NOW",
                *(str(fence), seconds, key.digest, last),
            )
            return fence if count else None

        return await self._run(work, "claim", key)

    async def renew(self, key: SessionKey, fence: int, seconds: float) -> bool:
        if await self._renewals.get().ask(Renewal(key.digest, str(fence), seconds)):
            return True
        # The claim is lost, or its row is locked. Only this one waits for the lock.
        sql = f"UPDATE {SESSIONS} SET claimed_until = NOW + ? WHERE {IS_MINE}"
        values = seconds, key.digest, str(fence)
        return bool(await self._run(lambda db: db.execute(sql, *values), "renew", alone=True))

    async def release(self, key: SessionKey, fence: int) -> None:
        mine = key.digest, str(fence)
        await self._transact(
            (f"DELETE FROM {SESSIONS} WHERE {IS_MINE} AND updated_at = 0", *mine),
            (f"UPDATE {SESSIONS} SET claimed_until = 0 WHERE {IS_MINE}", *mine),
            key=key,
        )

    async def write(
        self,
        key: SessionKey,
        entries: Sequence[Entry],
        *,
        fence: int | None = None,
        title: str | None = None,
    ) -> bool:
        checked_key(*key)
        if any(entry.log != JOURNAL for entry in entries):
            await self._require_logs()
        if time.monotonic() > self._next_sweep and any(entry.keep_seconds for entry in entries):
            await self._sweep()
        return await self._write(key, entries, fence, title)

    async def read(
        self, key: SessionKey, log: str, start: int = 0, limit: int | None = None
    ) -> list[Entry]:
        if log != JOURNAL:
            await self._require_logs()
        rows, values = rows_of(key.digest, log)
        sql = f"SELECT position, record, {'NULL' if log == JOURNAL else 'tag'} FROM {rows}"
        if start < 0:
            found = await self._query(f"{sql} ORDER BY position DESC LIMIT 1", *values)
        else:
            sql += " AND position >= ? ORDER BY position LIMIT ?"
            found = await self._query(sql, *values, start, _NO_LIMIT if limit is None else limit)
        return [Entry(log, *row) for row in found]

    async def find(
        self, tag: str, limit: int = 100, *, after: tuple[SessionKey, Entry] | None = None
    ) -> list[tuple[SessionKey, Entry]]:
        await self._require_logs()
        last = (after[0].digest, after[1].log, after[1].position) if after else ("", "", 0)
        rows = await self._query(
            f"SELECT session_id, user_id, log, position, record FROM {LOGS} l "
            f"JOIN {SESSIONS} s ON s.session_key = l.session_key WHERE tag = ? AND {IS_KEPT} "
            "AND (l.session_key, log, position) > (?, ?, ?) "
            "ORDER BY l.session_key, log, position LIMIT ?",
            *(tag, *last, max(0, limit)),
        )
        return [
            (SessionKey(json.loads(id), json.loads(user_id)), Entry(log, position, text, tag))
            for id, user_id, log, position, text in rows
        ]

    async def info(self, key: SessionKey) -> SessionInfo | None:
        rows = await self._query(f"{INFO} WHERE session_key = ? AND {EXISTS}", key.digest)
        return to_info(rows[0]) if rows else None

    async def list_sessions(
        self, user_id: str | None = None, limit: int = 100, *, after: SessionInfo | None = None
    ) -> list[SessionInfo]:
        sql = f"{INFO} WHERE user_key = ? AND {EXISTS}"
        values: list[object] = [user_key(user_id)]
        if after:
            sql += " AND updated_at <= ? AND (updated_at < ? OR session_key < ?)"
            values += [after.updated_at, after.updated_at, SessionKey(after.id, user_id).digest]
        sql += " ORDER BY updated_at DESC, session_key DESC LIMIT ?"
        return list(map(to_info, await self._query(sql, *values, min(max(0, limit), _NO_LIMIT))))

    async def find_claimed(self, keys: Sequence[SessionKey]) -> set[SessionKey]:
        digests, found = {key.digest: key for key in keys}, set()
        for some in batched(list(digests), _ROWS_AT_ONCE):
            sql = f"SELECT session_key FROM {SESSIONS} WHERE session_key IN ({marks(some)})"
            rows = await self._query(f"{sql} AND claimed_until >= NOW", *some)
            found |= {digests[digest] for (digest,) in rows}
        return found

    async def has_entries(self, places: Sequence[Place]) -> list[bool]:
        await self._require_logs()
        found: set[int] = set()
        for some in batched(range(len(places)), _ROWS_AT_ONCE):
            selections, values = [], list[object]()
            for n in some:
                key, log, position = places[n]
                rows, owner = rows_of(key.digest, log)
                selections.append(f"SELECT {n} FROM {rows} AND position = ?")
                values += *owner, position
            found.update(n for (n,) in await self._query(" UNION ALL ".join(selections), *values))
        return [n in found for n in range(len(places))]

    async def list_idle(self, seconds: float) -> list[SessionInfo]:
        await self._sweep()
        # With the rows of workers that died before a first write: claiming those clears them.
        sql = f"{INFO} WHERE updated_at < NOW - ? AND ({EXISTS} OR claimed_until < NOW)"
        return list(map(to_info, await self._query(sql, min(seconds, time.time()))))

    async def remove(self, key: SessionKey, fence: int) -> bool:
        sql = f"DELETE FROM {SESSIONS} WHERE {IS_MINE}"
        return bool(await self._update(key, sql, key.digest, str(fence)))

    async def check_room(self) -> None:
        if not self._may_be_full:
            return
        key, filling = SessionKey(secrets.token_hex(16)), secrets.token_hex(_PROBE_BYTES)

        async def work(db: Database) -> None:
            await db.execute(*new_row(key))
            row = "WHERE session_key = ?"
            await db.execute(f"UPDATE {SESSIONS} SET title = ? {row}", filling, key.digest)
            await db.execute(f"DELETE FROM {SESSIONS} {row}", key.digest)

        await self._run(work, "add")
        self._may_be_full = False

    def _listing(self) -> ListingTables:
        return ListingTables(self._word_index, self._update, self._update_all)

    async def _update(self, key: SessionKey, sql: str, *values: object) -> int:
        return await self._run(lambda db: db.execute(sql, *values), "change", key)

    async def _update_all(self, sql: str) -> None:
        await self._transact((sql,))

    async def _transact(
        self, *statements: Statement, key: SessionKey | None = None
    ) -> list[Sequence[Any]]:
        """Run all or none, and return the rows of each."""

        async def work(db: Database) -> list[Sequence[Any]]:
            return [await db.query(*statement) for statement in statements]

        return await self._run(work, "change", key)

    async def _list_infos(self, rest: str, *values: object) -> list[SessionInfo]:
        return list(map(to_info, await self._query(f"{INFO} {rest}", *values)))

    async def _query(self, sql: str, *values: object) -> Sequence[Any]:
        return await self._run(lambda db: db.query(sql, *values), "read")

    async def _write(
        self, key: SessionKey, entries: Sequence[Entry], fence: int | None, title: str | None
    ) -> bool:
        digest = key.digest
        change, values = activity(title)
        update = f"UPDATE {SESSIONS} SET {change} WHERE "

        async def work(db: Database) -> bool:
            if places := [entry for entry in entries if entry.only_new]:
                # The lock on the session's row puts its writers in order.
                lock = f"UPDATE {SESSIONS} SET title = title WHERE session_key = ?"
                if await db.execute(lock, digest):
                    if await db.query(*taken(digest, places)):
                        return False
                elif fence is None:
                    await db.execute(*new_row(key))
            if fence is not None:
                if not await db.execute(update + IS_MINE, *values, digest, str(fence)):
                    return False
            elif not await db.execute(update + "session_key = ?", *values, digest):
                await db.execute(*new_row(key))
                await db.execute(update + "session_key = ?", *values, digest)
            for entry in entries:
                await db.execute(*self._put(digest, entry))
            return True

        return await self._run(work, purpose_of(entries), key)

    def _put(self, digest: str, entry: Entry, condition: str = "") -> Statement:
        if entry.text is None:
            rows, owner = rows_of(digest, entry.log, kept="TRUE")
            sql = f"DELETE FROM {rows} AND position = ? AND {condition or 'TRUE'}"
            return sql, *owner, entry.position
        source = f"SELECT {{}} WHERE {condition}" if condition else "VALUES ({})"
        if entry.log == JOURNAL:
            sql = self._upsert(RECORDS, "session_key, position", "record", source.format("?, ?, ?"))
            return sql, digest, entry.position, entry.text
        key, columns = "session_key, log, position", "tag, expires_at, record"
        sql = self._upsert(LOGS, key, columns, source.format("?, ?, ?, ?, NOW + ?, ?"))
        return sql, digest, entry.log, entry.position, entry.tag, entry.keep_seconds, entry.text

    async def _renew_all(self, renewals: list[Renewal]) -> list[bool]:
        renewed: set[Renewal] = set()
        for seconds in {renewal.seconds for renewal in renewals}:
            alike = [each for each in renewals if each.seconds == seconds]
            for some in batched(alike, _ROWS_AT_ONCE):
                claims = await self._renew_unlocked({each[:2] for each in some}, seconds)
                renewed.update(Renewal(digest, fence, seconds) for digest, fence in claims)
        return [renewal in renewed for renewal in renewals]

    async def _renew_unlocked(
        self, claims: set[tuple[str, str]], seconds: float
    ) -> Sequence[tuple[str, str]]:
        """Returns those that it renewed. It skips locked rows, so that none holds the rest up."""
        digests = [digest for digest, _ in claims]

        async def work(db: Database) -> Sequence[tuple[str, str]]:
            rows = await db.query(
                f"SELECT session_key, claim FROM {SESSIONS} WHERE claimed_until > 0 "
                f"AND session_key IN ({marks(digests)}) {self._skip_locked}",
                *digests,
            )
            if mine := [row for row in rows if row in claims]:
                sql = f"UPDATE {SESSIONS} SET claimed_until = NOW + ? WHERE session_key IN "
                await db.execute(f"{sql}({marks(mine)})", seconds, *(row[0] for row in mine))
            return mine

        return await self._run(work, "renew")

    async def _sweep(self) -> None:
        """Delete some entries that are past their time. If more are, the next write goes on."""
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS

        async def work(db: Database) -> bool:
            rows = await db.query(
                f"SELECT session_key, log FROM {LOGS} WHERE expires_at < NOW LIMIT {_SWEEP_ROWS}"
            )
            for row in sorted(set(map(tuple, rows))):
                sql = f"DELETE FROM {LOGS} WHERE session_key = ? AND log = ? AND expires_at < NOW"
                await db.execute(sql, *row)
            return len(rows) == _SWEEP_ROWS

        with suppress(SessionStoreError):
            if self.has_logs and await self._run(work, "claim"):
                self._next_sweep = 0


def purpose_of(entries: Sequence[Entry]) -> Purpose:
    return "add" if any(entry.text for entry in entries) else "change"


def listing_tables(store: SessionStore) -> ListingTables | None:
    """None for a store that is not in SQL."""
    return store._listing() if isinstance(store, SQLSessionStore) else None


def _fence_in(claim: str | None) -> int:
    """The first release wrote 32 random hexadecimal digits there."""
    return int(claim) if claim and len(claim) < 32 else 0
