import asyncio
import errno
import os
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from anyio import to_thread

from agentskills._internal.concurrency import join
from agentskills._internal.sqlite_pool import use_write_ahead_log
from agentskills.errors import SessionStoreError
from agentskills.sessions._entries import SessionKey
from agentskills.sessions._sql import schema
from agentskills.sessions._sql.base import Purpose, SQLSessionStore, T, Work
from agentskills.sessions._sql.reserve import DiskReserve, is_out_of_room
from agentskills.sessions._sql.word_index import FullText, WordIndex

_BUSY_SECONDS = 10
_MAX_BATCH = 100
_FTS = f"{schema.WORDS}_fts"
# The + has SQLite walk the user's index by age, instead of reading and sorting all matches.
_FULL_TEXT = FullText(f"+id IN (SELECT rowid FROM {_FTS}(?))", '"{}"*')
_WORD_INDEX = [
    schema.words_table("TEXT", "id INTEGER PRIMARY KEY"),
    # Unique, or the planner would prefer the key's index and read each session's long row.
    *(f"CREATE UNIQUE INDEX IF NOT EXISTS {n} ON {on}" for n, on in schema.WORD_INDEXES.items()),
    f"""CREATE VIRTUAL TABLE IF NOT EXISTS {_FTS}
        USING fts5(words, content={schema.WORDS}, content_rowid=id, detail=none, columnsize=0)""",
    f"""CREATE TRIGGER IF NOT EXISTS {_FTS}_add AFTER INSERT ON {schema.WORDS}
        BEGIN INSERT INTO {_FTS} (rowid, words) VALUES (new.id, new.words); END""",
    f"""CREATE TRIGGER IF NOT EXISTS {_FTS}_drop AFTER DELETE ON {schema.WORDS} BEGIN
        INSERT INTO {_FTS} ({_FTS}, rowid, words) VALUES ('delete', old.id, old.words); END""",
]


class _Job(NamedTuple):
    work: Work[Any]
    purpose: Purpose
    outcome: asyncio.Future[Any]


class SQLiteSessionStore(SQLSessionStore):
    """Sessions in a file, which the processes of one machine can share."""

    def __init__(self, path: str | os.PathLike[str], *, claim_seconds: float = 15) -> None:
        super().__init__(claim_seconds)
        self.path = Path(os.path.expanduser(path))
        self._reserve: DiskReserve | None = DiskReserve(self.path)
        self._thread = ThreadPoolExecutor(1, "agentskills-sessions")
        self._queue: deque[_Job] = deque()
        self._is_summoned = False  # Whether the thread is yet to look at the queue.
        self._database: sqlite3.Connection | None = None

    async def _word_index(self) -> WordIndex:
        """Its tables are made at the first search, so that nothing else needs FTS5."""
        if not await self._query("SELECT 1 FROM sqlite_master WHERE name = ?", _FTS):
            await self._transact(*((sql,) for sql in _WORD_INDEX))
        return WordIndex(_FULL_TEXT, self._list_infos, self._transact)

    async def aclose(self) -> None:
        await join([asyncio.wrap_future(self._thread.submit(self._close))])

    async def check_room(self) -> None:
        if self._reserve:
            is_nearly_full = await to_thread.run_sync(self._reserve.is_disk_nearly_full)
            self._may_be_full |= is_nearly_full
        await super().check_room()

    async def _run(
        self, work: Work[T], purpose: Purpose, key: SessionKey | None = None, *, alone: bool = False
    ) -> T:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(_Job(work, purpose, outcome))
        if not self._is_summoned:
            self._is_summoned = True
            self._thread.submit(self._run_queued)
        return await outcome

    def _run_queued(self) -> None:
        """Those that wait share a commit. One by one, they would outwait their claims."""
        self._is_summoned = False
        for left in range(len(self._queue), 0, -_MAX_BATCH):
            queued = [self._queue.popleft() for _ in range(min(left, _MAX_BATCH))]
            if jobs := [job for job in queued if not job.outcome.cancelled()]:
                self._settle(jobs)

    def _settle(self, jobs: list[_Job], *, made_room: bool = False) -> None:
        try:
            results = self._commit(jobs)
        except Exception as error:
            is_locked = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
            if len(jobs) > 1 and not is_locked:  # So that only the one at fault fails.
                for job in jobs:
                    self._settle([job])
            elif self._reserve and is_out_of_room(error) and not made_room:
                self._reserve.spend(self._database)
                self._settle(jobs, made_room=True)
            else:
                _answer(jobs, [self._explain(error) for _ in jobs])
        else:
            _answer(jobs, results)

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        database = self._database = self._database or self._open()
        purposes = {job.purpose for job in jobs}
        if purposes == {"read"}:
            return [_finish(job.work, database) for job in jobs]
        if self._reserve:
            self._reserve.guard(database, adding="add" in purposes)
        with database:
            database.execute("BEGIN IMMEDIATE")
            results = [_finish(job.work, database) for job in jobs]
            self._tidy(database)
        return results

    def _explain(self, error: Exception) -> SessionStoreError:
        cause = str(error)
        if is_out_of_room(error):
            cause += ". If the disk is full, free some of it or delete sessions."
            self._may_be_full = True
            error.__cause__ = OSError(errno.ENOSPC, "The database has no room")
        failure = SessionStoreError(f"Cannot use the sessions in {self.path}: {cause}")
        failure.__cause__ = error
        return failure

    def _close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()

    def _open(self) -> sqlite3.Connection:
        database = self._connect()
        weakref.finalize(self, database.close)
        try:
            database.create_function("now", 0, time.time)
            use_write_ahead_log(database)
            database.execute("PRAGMA foreign_keys = ON")
            self._migrate(database)
        except BaseException:
            database.close()
            raise
        return database

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)  # Conversations are private.
        return sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _migrate(self, database: sqlite3.Connection) -> None:
        done = "SELECT 1 FROM sqlite_master WHERE name = ?"
        if not database.execute(done, [list(schema.INDEXES)[-1]]).fetchall():
            indexes = [
                f"CREATE INDEX IF NOT EXISTS {n} ON {on}" for n, on in schema.INDEXES.items()
            ]
            with database:
                for sql in [
                    "BEGIN IMMEDIATE",
                    *schema.tables("TEXT"),
                    schema.TAG_PENDING,
                    *indexes,
                ]:
                    database.execute(sql)

    def _tidy(self, database: sqlite3.Connection) -> None:
        pass


class _Immediate:
    """The database as the shared statements use it. Nothing here ever waits for the event loop."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        return self._database.execute(sql.replace("NOW", "now()"), values).fetchall()

    async def execute(self, sql: str, *values: object) -> int:
        return self._database.execute(sql.replace("NOW", "now()"), values).rowcount


def _finish(work: Work[Any], database: sqlite3.Connection) -> Any:
    try:
        next(work(_Immediate(database)).__await__())
    except StopIteration as end:
        return end.value
    raise AssertionError("Work on SQLite may await nothing but the database.")


def _answer(jobs: list[_Job], results: list[Any]) -> None:
    """Each loop is woken once."""

    def answer(loop: asyncio.AbstractEventLoop) -> None:
        for (_, _, outcome), result in zip(jobs, results, strict=True):
            if outcome.get_loop() is not loop or outcome.cancelled():
                continue
            if isinstance(result, SessionStoreError):
                outcome.set_exception(result)
            else:
                outcome.set_result(result)

    for loop in {job.outcome.get_loop() for job in jobs}:
        with suppress(RuntimeError):  # It has closed.
            loop.call_soon_threadsafe(answer, loop)
