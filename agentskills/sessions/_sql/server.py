"""What the stores on a database server share: the pool, and tables that may not be ours to make."""

import asyncio
import errno
import logging
import random
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any
from weakref import WeakValueDictionary

from agentskills._internal.concurrency import PerLoop
from agentskills._internal.sql_pool import Connection, DatabaseError, Pool
from agentskills.errors import RepositoryError, SessionBusyError, SessionStoreError
from agentskills.sessions._entries import Entry, SessionKey
from agentskills.sessions._sql import schema
from agentskills.sessions._sql.base import Purpose, Renewal, SQLSessionStore, T, Work
from agentskills.sessions._sql.word_index import FullText, WordIndex

_logger = logging.getLogger("agentskills")
_MIGRATE = "run `agentskills migrate --store ADDRESS` as a user who may create tables"
_CLAIM_LOCK_TIMEOUT = 1
_MIGRATION_SECONDS = 3600


class _UnreachableError(SessionStoreError):
    """The server may well be back soon. What it was asked may or may not have been committed."""


class ServerSessionStore(SQLSessionStore):
    _full_text: FullText

    _skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, pool: Pool, create_tables: bool, claim_seconds: float) -> None:
        super().__init__(claim_seconds)
        self._pool = pool
        pool.reserved = 1  # For renewals.
        self._create = create_tables
        self._has_tables = self._is_migrated = False
        self._preparing = PerLoop(asyncio.Lock)
        self._turns: PerLoop[WeakValueDictionary[SessionKey, asyncio.Lock]] = PerLoop(
            WeakValueDictionary
        )

    @abstractmethod
    def _translate(self, sql: str) -> str:
        """From the shared statements to this server's dialect."""

    @abstractmethod
    async def _tables_and_indexes(self, connection: Connection) -> Collection[str]:
        """The names of those that this user can see."""

    @abstractmethod
    async def _migrate(self, connection: Connection) -> None:
        """Add what is missing. Others may be doing the same, or have stopped half-way."""

    async def _word_index(self) -> WordIndex | None:
        if not self._is_migrated:
            self._has_tables = False  # To look again, since someone else may have migrated.
            await self.check()
        index = WordIndex(self._full_text, self._list_infos, self._transact)
        return index if self._is_migrated else None

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def write(
        self,
        key: SessionKey,
        entries: Sequence[Entry],
        *,
        fence: int | None = None,
        title: str | None = None,
    ) -> bool:
        """The holder of a claim keeps trying while it may last, so a restart cuts off no tool."""
        give_up, is_repeated = time.monotonic() + self.claim_seconds, False
        while True:
            try:
                if await super().write(key, entries, fence=fence, title=title):
                    return True
                return is_repeated and await self._was_written(key, entries, fence)
            except _UnreachableError:
                if fence is None or time.monotonic() > give_up:
                    raise
            is_repeated = True
            await asyncio.sleep(random.uniform(0.1, 0.5))

    async def _update_all(self, sql: str) -> None:
        """The statement reads every session, so it has a migration's time limit."""
        statement = self._translate(sql)
        await self._require_logs()
        try:
            await self._pool.run(lambda db: db.execute(statement), timeout=_MIGRATION_SECONDS)
        except DatabaseError as error:
            raise SessionStoreError(str(error)) from None

    async def _renew_all(self, renewals: list[Renewal]) -> list[bool]:
        try:
            return await super()._renew_all(renewals)
        except _UnreachableError:
            raise
        except SessionStoreError:  # Before MySQL 8 and MariaDB 10.6, there is no SKIP LOCKED.
            return [False] * len(renewals)  # So each is renewed by itself.

    async def _was_written(
        self, key: SessionKey, entries: Sequence[Entry], fence: int | None
    ) -> bool:
        """Whether a write was refused only because its earlier try, whose answer was lost, took."""
        if not (fence and (new := next((entry for entry in entries if entry.only_new), None))):
            return False
        found = [(e.position, e.text) for e in await self.read(key, new.log, new.position, 1)]
        # Only while the claim stands can no other worker have written the same text.
        return found == [(new.position, new.text)] and await super().write(key, [], fence=fence)

    async def _run(
        self, work: Work[T], purpose: Purpose, key: SessionKey | None = None, *, alone: bool = False
    ) -> T:
        async def translated(connection: Connection) -> T:
            return await work(_Translating(connection, self._translate))

        try:
            # At each claim on old tables, so that a migration by someone else is noticed.
            if not self._has_tables or (purpose == "claim" and not self.has_logs):
                await self._prepare()
            if purpose == "read":
                return await self._pool.run(translated)
            # One at a time for each session, so that a locked one cannot use the pool up.
            turn = self._turns.get().setdefault(key, asyncio.Lock()) if key else None
            return await self._pool.transact(
                translated,
                turn=turn,
                # A renewal skips locked rows, which MariaDB cannot do if it may not wait for locks.
                lock_timeout={"claim": _CLAIM_LOCK_TIMEOUT, "renew": None}.get(
                    purpose, self._pool.timeout
                ),
                # So a frozen worker's locks end no later than its claim does.
                idle_seconds=self.claim_seconds * 2 / 3,
                urgent=purpose == "renew",
                alone=alone,
            )
        except RepositoryError as error:
            kind = error.kind if isinstance(error, DatabaseError) else "other"
            if key and kind == "locked" and purpose == "claim":
                raise SessionBusyError(f"Another worker is writing to session {key.id}.") from None
            failure = _UnreachableError if kind == "unreachable" else SessionStoreError
            self._may_be_full |= kind == "full"
            cause = OSError(errno.ENOSPC, "The database has no room") if kind == "full" else None
            raise failure(str(error)) from cause

    async def _require_logs(self) -> None:
        if not (self._has_tables and self.has_logs):
            await self._run(lambda db: db.query("SELECT 1"), "claim")
        if not self.has_logs:
            raise SessionStoreError(
                f"This needs the table {schema.LOGS}, which an earlier release did not have. "
                f"To add it, {_MIGRATE}."
            )

    async def _prepare(self) -> None:
        found = await self._pool.run(self._tables_and_indexes)
        is_usable = schema.SESSIONS in found and schema.RECORDS in found
        if self._create and not schema.is_complete(found):
            async with self._preparing.get():
                await self._try_to_migrate(is_usable)
            found = await self._pool.run(self._tables_and_indexes)
        elif not is_usable:
            raise SessionStoreError(
                f"The session tables are missing in {self._pool.name}, or closed to this user. "
                f"To create them, add ?create_tables=true to the address, or {_MIGRATE}."
            )
        self._has_tables, self.has_logs = True, schema.LOGS in found
        self._is_migrated = schema.is_complete(found)

    async def _try_to_migrate(self, is_usable: bool) -> None:
        try:
            if self._create and not schema.is_complete(
                await self._pool.run(self._tables_and_indexes)
            ):
                await self._pool.run(self._migrate, timeout=_MIGRATION_SECONDS)
        except DatabaseError as error:
            if not (is_usable and error.kind == "denied"):
                raise
            self._create = False
            _logger.warning(
                "The session tables stay as they are (%s). To update them, %s.", error, _MIGRATE
            )


class _Translating:
    def __init__(self, connection: Connection, translate: Callable[[str], str]) -> None:
        self._connection = connection
        self._translate = translate

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        return await self._connection.query(self._translate(sql), *values)

    async def execute(self, sql: str, *values: object) -> int:
        return await self._connection.execute(self._translate(sql), *values)
