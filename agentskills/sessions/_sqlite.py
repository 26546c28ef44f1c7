import os
import sqlite3
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyio import CapacityLimiter, to_thread

from agentskills._concurrency import PerLoop, uninterrupted
from agentskills.errors import SessionNotFoundError, SessionStoreError
from agentskills.sessions._store import (
    INFO,
    SessionInfo,
    SessionStore,
    Statement,
    _key,
    schema,
    to_info,
)

_BUSY_SECONDS = 10


class SQLiteSessionStore(SessionStore):
    """Sessions in a file, which the processes of one machine can share."""

    _insert_if_new = "ON CONFLICT DO NOTHING"

    def __init__(self, path: str | os.PathLike[str], *, claim_seconds: float = 15) -> None:
        super().__init__(claim_seconds)
        self.path = Path(os.path.expanduser(path))
        self._lock = threading.Lock()
        self._one_thread = PerLoop(lambda: CapacityLimiter(1))
        self._database: sqlite3.Connection | None = None

    async def aclose(self) -> None:
        def close() -> None:
            with self._lock:
                if self._database:
                    self._database.close()
                self._database = None

        await uninterrupted(to_thread.run_sync(close))

    async def _transact(self, *statements: Statement) -> list[Sequence[Any]]:
        return await to_thread.run_sync(self._run, statements, limiter=self._one_thread.get())

    def _run(self, statements: Sequence[Statement]) -> list[Sequence[Any]]:
        try:
            with self._lock:
                database = self._database = self._database or self._prepare(self._connect())
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    rows: list[Sequence[Any]] = [
                        database.execute(sql.replace("NOW", "now()"), values).fetchall()
                        for sql, *values in statements
                    ]
                    self._tidy(database)
                    return rows
        except (sqlite3.Error, OSError) as error:
            raise SessionStoreError(f"Cannot use the sessions in {self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)  # Conversations are private.
        return sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _prepare(self, database: sqlite3.Connection) -> sqlite3.Connection:
        weakref.finalize(self, database.close)
        database.create_function("now", 0, time.time)
        # In this mode a commit survives the process's death; a power cut may undo the last ones.
        pragmas = ["journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"]
        for statement in [*(f"PRAGMA {pragma}" for pragma in pragmas), *schema("TEXT")]:
            database.execute(statement).fetchall()
        return database

    def _tidy(self, database: sqlite3.Connection) -> None:
        pass


class MemorySessionStore(SQLiteSessionStore):
    """Sessions in this process's memory. Past either limit, the longest idle are dropped."""

    def __init__(self, *, max_sessions: int = 10_000, max_bytes: int = 256 * 2**20) -> None:
        super().__init__("memory")
        self._max_sessions = max_sessions
        self._max_bytes = max_bytes
        self._dropped: deque[SessionInfo] = deque(maxlen=max(10_000, max_sessions))

    async def expire(self, idle_seconds: float) -> list[SessionInfo]:
        """Also returns those that were dropped for room since the last time, and are still gone."""
        gone = await super().expire(idle_seconds)
        for info in [self._dropped.popleft() for _ in range(len(self._dropped))]:
            try:
                await self.load(info.id, info.user_id)
            except SessionNotFoundError:
                gone.append(info)
        return gone

    async def aclose(self) -> None:
        """The sessions stay for as long as the store does."""

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)

    def _prepare(self, database: sqlite3.Connection) -> sqlite3.Connection:
        super()._prepare(database).execute("CREATE INDEX age ON agentskills_sessions (updated_at)")
        return database

    def _tidy(self, database: sqlite3.Connection) -> None:
        def number(sql: str) -> int:
            return int(database.execute(sql).fetchone()[0])

        def is_over() -> bool:
            pages = number("PRAGMA page_count") - number("PRAGMA freelist_count")
            too_many = number("SELECT COUNT(*) FROM agentskills_sessions") > self._max_sessions
            return too_many or pages * number("PRAGMA page_size") > self._max_bytes

        oldest = f"{INFO} WHERE claimed_until < now() ORDER BY updated_at LIMIT 1"
        while is_over() and (row := database.execute(oldest).fetchone()):
            self._dropped.append(info := to_info(row))
            drop = "DELETE FROM agentskills_sessions WHERE session_key = ?"
            database.execute(drop, [_key(info.id, info.user_id)])
