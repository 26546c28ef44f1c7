import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyio import CapacityLimiter, to_thread

from agentskills._concurrency import PerLoop, uninterrupted
from agentskills.errors import SessionStoreError
from agentskills.sessions._store import SessionStore, Statement, schema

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
            self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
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

        idle = "SELECT rowid FROM agentskills_sessions WHERE claimed_until < now()"
        drop = (
            f"DELETE FROM agentskills_sessions WHERE rowid = ({idle} ORDER BY updated_at LIMIT 1)"
        )
        while is_over() and database.execute(drop).rowcount:
            pass
