"""Connections to a database server, each use with a deadline.

The drivers' own pools are not used: aiomysql's does not wake its waiters when a cancelled query
closes a connection, and asyncpg's waits for a server that may have stopped answering.
"""

import asyncio
import random
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from anyio import to_thread

from agentskills._internal.address import Address, hide
from agentskills._internal.concurrency import LoopResource
from agentskills.errors import AgentSkillsError, RepositoryError

T = TypeVar("T")
Kind: TypeAlias = Literal["conflict", "locked", "denied", "unreachable", "full", "other"]
_ATTEMPTS = 15
_MAX_IDLE_SECONDS = 60  # Firewalls drop idle connections without a word.
_TRUSTED_SECONDS = 1  # A connection that has just answered is not pinged.


class DatabaseError(RepositoryError):
    """After a "conflict" with another writer, the same work may well succeed.

    If the server was "unreachable", the work may or may not have been committed.
    """

    def __init__(self, message: str, kind: Kind = "other") -> None:
        super().__init__(message)
        self.kind = kind


class Connection(ABC):
    """In its statements, ? marks a value."""

    idle_since = 0.0

    @property
    def is_closed(self) -> bool:
        """Whether the server is known to have hung up."""
        return False

    @abstractmethod
    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        """Returns the rows."""

    @abstractmethod
    async def execute(self, sql: str, *values: object) -> int:
        """Returns how many rows it matched."""

    @abstractmethod
    async def begin(
        self, *, idle_seconds: float, wait_for_locks: bool = True, snapshot: bool = False
    ) -> None:
        """Start a transaction, which the server ends if it hears nothing for `idle_seconds`."""

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    async def is_alive(self) -> bool: ...

    @abstractmethod
    def abort(self) -> None:
        """Close at once. The server rolls back."""


@dataclass(slots=True)
class _Open:
    driver: Any
    tls: ssl.SSLContext | None
    slots: asyncio.Semaphore
    ordinary_slots: asyncio.Semaphore
    answered_at: float = 0
    idle: list[Connection] = field(default_factory=list)
    closed: bool = False

    def seconds_left(self, started: float, timeout: float) -> float:
        return max(started, self.answered_at) + timeout - time.monotonic()


class Pool(ABC):
    """`timeout` is for one operation. Its wait for a connection counts only while none succeeds.

    Attributes:
        reserved: How many of the connections only urgent work may use. Set it before any use.
    """

    product: str
    reserved = 0

    def __init__(
        self, address: Address, size: int, timeout: float, tls: ssl.SSLContext | bool
    ) -> None:
        self.timeout = timeout
        self._address = address
        self._size = size
        self._tls = tls
        self._open = LoopResource(self._hold)

    @abstractmethod
    async def _import_driver(self) -> Any: ...

    @abstractmethod
    async def _connect(self, driver: Any, tls: ssl.SSLContext | None) -> Connection: ...

    @abstractmethod
    def _explain(self, driver: Any, error: Exception) -> tuple[str, Kind] | None:
        """None for an error that is neither the driver's nor the network's."""

    def _make_tls(self) -> ssl.SSLContext | None:
        if isinstance(self._tls, ssl.SSLContext):
            return self._tls
        return ssl.create_default_context() if self._tls else None

    @property
    def name(self) -> str:
        return f"{self.product} at {self._address.netloc}"

    async def run(
        self,
        work: Callable[[Connection], Awaitable[T]],
        *,
        timeout: float | None = None,
        urgent: bool = False,
    ) -> T:
        """If `work` fails in any way, its connection is closed, which rolls it back.

        Urgent work goes ahead of all other work that waits for a connection.
        """
        pool = await self._open.get()
        return await self._run(pool, work, time.monotonic(), timeout or self.timeout, urgent)

    async def snapshot(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """For reads that must all see the same moment."""

        async def transaction(connection: Connection) -> T:
            await connection.begin(idle_seconds=self.timeout, snapshot=True)
            result = await work(connection)
            await connection.commit()
            return result

        return await self.run(transaction)

    async def transact(
        self,
        work: Callable[[Connection], Awaitable[T]],
        *,
        turn: asyncio.Lock | None = None,
        lock_timeout: float | None = None,
        idle_seconds: float | None = None,
        urgent: bool = False,
        alone: bool = False,
    ) -> T:
        """As one transaction, which is tried again if another writer came between.

        Args:
            turn: Is acquired first.
            lock_timeout: Wait this long for others' locks, and do it without holding a connection.
            idle_seconds: The server takes this worker for dead after so long a silence.
            alone: Each statement of `work` stands alone, so it needs no BEGIN and no COMMIT.
        """
        pool, started = await self._open.get(), time.monotonic()

        async def transaction(connection: Connection) -> T:
            idle = min(idle_seconds or self.timeout, self.timeout)
            await connection.begin(idle_seconds=idle, wait_for_locks=lock_timeout is None)
            result = await work(connection)
            await connection.commit()
            return result

        with ExitStack() as held:
            if turn:
                await self._acquire(pool, turn, started, self.timeout)
                held.callback(turn.release)
            attempt = 0
            while True:
                attempt += 1
                try:
                    whole = work if alone else transaction
                    return await self._run(pool, whole, started, self.timeout, urgent)
                except DatabaseError as error:
                    is_patient = time.monotonic() - started < (lock_timeout or 0)
                    may_wait = error.kind == "locked" and is_patient
                    if not (may_wait or (error.kind == "conflict" and attempt < _ATTEMPTS)):
                        raise
                await asyncio.sleep(random.random() * min(0.01 * 2**attempt, 0.5))

    async def aclose(self) -> None:
        await self._open.aclose()

    async def _run(
        self,
        pool: _Open,
        work: Callable[[Connection], Awaitable[T]],
        started: float,
        timeout: float,
        urgent: bool,
    ) -> T:
        try:
            with ExitStack() as held:
                for slots in (pool.slots,) if urgent else (pool.ordinary_slots, pool.slots):
                    await self._acquire(pool, slots, started, timeout)
                    held.callback(slots.release)
                async with asyncio.timeout(pool.seconds_left(started, timeout)):
                    connection = await self._take(pool)
                    try:
                        result = await work(connection)
                    except BaseException:
                        connection.abort()
                        raise
                pool.answered_at = connection.idle_since = time.monotonic()
                if pool.closed:
                    connection.abort()
                else:
                    pool.idle.append(connection)
                return result
        except AgentSkillsError:
            raise
        except TimeoutError:
            failure = self._silence(timeout)
        except Exception as error:
            if (cause := self._explain(pool.driver, error)) is None:
                raise
            failure = DatabaseError(
                f"{self.name}: {hide(cause[0], self._address.password)}", cause[1]
            )
            if failure.kind != "unreachable":
                pool.answered_at = time.monotonic()
        raise failure

    async def _acquire(
        self, pool: _Open, lock: asyncio.Lock | asyncio.Semaphore, started: float, timeout: float
    ) -> None:
        """Wait in line for as long as the server keeps answering others."""
        if not lock.locked():
            await lock.acquire()
            return
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if (left := pool.seconds_left(started, timeout)) > 0:
                timer = loop.call_later(left, look)
            else:
                limit.reschedule(0)

        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                timer = loop.call_later(pool.seconds_left(started, timeout), look)
                try:
                    await lock.acquire()
                    return
                finally:
                    timer.cancel()
        raise self._silence(timeout)

    def _silence(self, timeout: float) -> DatabaseError:
        return DatabaseError(f"{self.name} did not answer in {timeout:g} s.", "unreachable")

    async def _take(self, pool: _Open) -> Connection:
        while pool.idle:
            connection, alive = pool.idle.pop(), False
            try:
                age = time.monotonic() - connection.idle_since
                is_usable = age < _MAX_IDLE_SECONDS and not connection.is_closed
                if alive := is_usable and (age < _TRUSTED_SECONDS or await connection.is_alive()):
                    return connection
            finally:
                if not alive:
                    connection.abort()
        return await self._connect(pool.driver, pool.tls)

    async def _hold(self) -> AsyncGenerator[_Open, None]:
        driver = await self._import_driver()
        tls = await to_thread.run_sync(self._make_tls)
        ordinary = max(1, self._size - self.reserved)
        pool = _Open(driver, tls, asyncio.Semaphore(self._size), asyncio.Semaphore(ordinary))
        try:
            yield pool
        finally:
            pool.closed = True
            for connection in pool.idle:
                connection.abort()
            await asyncio.sleep(0)  # Sockets close on the next turn of the loop.
