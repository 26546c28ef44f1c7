"""Connections to MySQL, each use with a deadline.

aiomysql's own pool does not wake its waiters when a cancelled query closes a connection.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from anyio import to_thread

from agentskills._concurrency import LoopResource
from agentskills.errors import AgentSkillsError, RepositoryError
from agentskills.repositories._address import Address, hide
from agentskills.repositories._extras import import_extra

T = TypeVar("T")
_MAX_IDLE_SECONDS = 60  # Firewalls drop idle connections without a word.
_PACKET_OVERHEAD = 1024
# Strict, so that nothing is cut to fit. No notes, which the driver would raise as warnings.
_SESSION = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_notes = 0, time_zone = '+00:00'"
)


class DatabaseError(RepositoryError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    def __init__(self, driver_connection: Any) -> None:
        self.raw = driver_connection
        self.max_packet = 2**20
        self.idle_since = time.monotonic()

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        cursor = await self.raw.cursor()
        statement = cursor.mogrify(sql, values or None)
        # The server would drop the connection, with no word on why.
        if len(statement) * 4 > self.max_packet - _PACKET_OVERHEAD < len(statement.encode()):
            raise RepositoryError(
                f"A value is too large for the server's max_allowed_packet of {self.max_packet:,}."
            )
        await cursor.execute(statement)
        return await cursor.fetchall() or ()


@dataclass(slots=True)
class _Open:
    driver: Any
    tls: ssl.SSLContext | None
    slots: asyncio.Semaphore
    idle: list[Connection] = field(default_factory=list)
    closed: bool = False


class Pool:
    def __init__(
        self, address: Address, size: int, timeout: float, tls: ssl.SSLContext | bool
    ) -> None:
        self._address = address
        self._size = size
        self._timeout = timeout
        self._tls = tls
        self._open = LoopResource(self._hold)

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """If `work` fails in any way, its connection is closed, which rolls it back."""
        pool = await self._open.get()
        try:
            async with asyncio.timeout(self._timeout), pool.slots:
                connection = await self._take(pool)
                try:
                    result = await work(connection)
                except BaseException:
                    connection.raw.close()
                    raise
                connection.idle_since = time.monotonic()
                if pool.closed:
                    connection.raw.close()
                else:
                    pool.idle.append(connection)
                return result
        except AgentSkillsError:
            raise
        except TimeoutError:
            failure = DatabaseError(f"{self._name} did not answer in {self._timeout:g} s.")
        except (pool.driver.Error, OSError, EOFError) as error:
            code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
            detail = hide(
                str(error.args[-1] if error.args else repr(error)), self._address.password
            )
            failure = DatabaseError(f"{self._name}: {detail}", code)
        raise failure

    async def aclose(self) -> None:
        await self._open.aclose()

    @property
    def _name(self) -> str:
        return f"MySQL at {self._address.netloc}"

    async def _take(self, pool: _Open) -> Connection:
        while pool.idle:
            connection, alive = pool.idle.pop(), False
            try:
                if time.monotonic() - connection.idle_since < _MAX_IDLE_SECONDS:
                    await connection.raw.ping(reconnect=False)
                    alive = True
                    return connection
            except (pool.driver.Error, OSError):
                pass
            finally:
                if not alive:
                    connection.raw.close()
        return await self._connect(pool)

    async def _connect(self, pool: _Open) -> Connection:
        address = self._address
        raw = pool.driver.Connection(
            host=address.host,
            port=address.port,
            user=address.user or "root",
            # The driver encodes it as Latin-1, where servers expect UTF-8.
            password=address.password.encode().decode("latin-1"),
            charset="utf8mb4",
            autocommit=True,
            ssl=pool.tls,
            init_command=_SESSION,
        )
        try:
            await raw._connect()  # As `connect` does, but so that a cancelled one can be closed.
            connection = Connection(raw)
            await connection.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            [(connection.max_packet,)] = await connection.query("SELECT @@max_allowed_packet")
        except BaseException:
            raw.close()
            raise
        return connection

    async def _hold(self) -> AsyncGenerator[_Open, None]:
        driver = await import_extra("aiomysql", "The MySQL repository", "mysql")
        tls = (
            await to_thread.run_sync(ssl.create_default_context) if self._tls is True else self._tls
        )
        pool = _Open(driver, tls or None, asyncio.Semaphore(self._size))
        try:
            yield pool
        finally:
            pool.closed = True
            for connection in pool.idle:
                connection.raw.close()
            await asyncio.sleep(0)  # Sockets close on the next turn of the loop.
