"""MySQL through aiomysql.

Its public API can neither insist on TLS nor close a connection that is half open, so four private
names are used. pyproject.toml bounds its version for that, and tests/repositories covers each.
"""

import math
import re
import ssl
from collections.abc import Sequence
from typing import Any

from agentskills._internal.address import Address, parse_address
from agentskills._internal.extras import import_extra
from agentskills._internal.sql_pool import Connection, DatabaseError, Kind, Pool
from agentskills.errors import ConfigurationError, RepositoryError

CHARSET = "CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci"
DUPLICATE = 1062
_KINDS: dict[object, Kind] = {
    DUPLICATE: "conflict",
    1213: "conflict",  # A deadlock.
    1020: "conflict",  # The row has changed meanwhile.
    1205: "locked",
    1044: "denied",
    1142: "denied",
    1021: "full",
    1114: "full",
    1040: "unreachable",  # Too many connections.
    1053: "unreachable",  # The server is shutting down.
    1290: "unreachable",  # The server is read-only, as after a failover.
    1927: "unreachable",  # The connection was killed.
    2003: "unreachable",  # These three are the client's, for a connection that fails.
    2006: "unreachable",
    2013: "unreachable",
}
_PACKET_OVERHEAD = 1024
_COUNT_MATCHED_ROWS, _OFFERS_TLS = 1 << 1, 1 << 11
# Strict, so that nothing is cut to fit. No notes, which the driver would raise as warnings.
_SESSION = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_notes = 0, time_zone = '+00:00'"
)


def parse_mysql_address(url: str, options: Sequence[str]) -> Address:
    return parse_address(
        url,
        schemes=("mysql", "mysql+aiomysql", "mariadb"),
        port=3306,
        options=("create_tables", "tls", *options),
        example="mysql://user:password@host:3306/database",
    )


def quoted(identifier: str) -> str:
    # Wider than Java's rule only by hyphens and leading digits, which hosted databases have.
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", identifier):
        raise ConfigurationError("A database or table name is up to 64 letters, digits, _ and -.")
    return f"`{identifier}`"


async def create_database(connection: Connection, name: str) -> None:
    # Asked first, since even a conditional CREATE needs the right to create.
    known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?"
    if not await connection.query(known, name):
        await connection.execute(f"CREATE DATABASE IF NOT EXISTS {quoted(name)} {CHARSET}")


class _MySQLConnection(Connection):
    def __init__(self, raw: Any, errors: type[Exception]) -> None:
        self._raw = raw
        self._errors = errors
        self._max_packet = 2**20
        self._isolation = "READ COMMITTED"
        self._shortest_lock_wait = 1

    @property
    def is_closed(self) -> bool:
        reader = self._raw._reader
        return reader is None or bool(reader.eof_received or reader.exception())

    async def open(self) -> None:
        await self._raw._connect()  # As `connect` does, but so that a cancelled one can be closed.
        settings = "('max_allowed_packet', 'log_bin', 'binlog_format', 'version')"
        server = dict(await self.query(f"SHOW VARIABLES WHERE variable_name IN {settings}"))
        self._max_packet = int(server["max_allowed_packet"])
        self._shortest_lock_wait = 0 if "MariaDB" in server["version"] else 1
        # Without the gap locks of the stricter level, writers of different rows never meet. But a
        # server that logs statements refuses all writes at the other.
        if (server.get("log_bin"), server.get("binlog_format")) == ("ON", "STATEMENT"):
            self._isolation = "REPEATABLE READ"

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        return await (await self._send(sql, values)).fetchall() or ()

    async def execute(self, sql: str, *values: object) -> int:
        cursor = await self._send(sql, values)
        matched: int = cursor.rowcount
        await cursor.close()  # Reads the answers to any further statements.
        return matched

    async def begin(
        self, *, idle_seconds: float, wait_for_locks: bool = True, snapshot: bool = False
    ) -> None:
        idle = math.ceil(idle_seconds)
        isolation = "REPEATABLE READ" if snapshot else self._isolation
        await self.execute(
            f"SET wait_timeout = {idle}, net_read_timeout = {idle}, innodb_lock_wait_timeout = "
            f"{'DEFAULT' if wait_for_locks else self._shortest_lock_wait}; "
            f"SET TRANSACTION ISOLATION LEVEL {isolation}; "
            f"START TRANSACTION {'WITH CONSISTENT SNAPSHOT' if snapshot else ''}"
        )

    async def commit(self) -> None:
        await self.execute("COMMIT; SET wait_timeout = DEFAULT, innodb_lock_wait_timeout = DEFAULT")

    async def is_alive(self) -> bool:
        try:
            await self._raw.ping(reconnect=False)
        except (self._errors, OSError):
            return False
        return True

    def abort(self) -> None:
        if self._raw._writer:  # A polite end to TLS waits for the server; the loop may end first.
            self._raw._writer.transport.abort()
        self._raw.close()

    async def _send(self, sql: str, values: Sequence[object]) -> Any:
        cursor = await self._raw.cursor()
        statement = cursor.mogrify(sql.replace("?", "%s"), values) if values else sql
        # The server would drop the connection, with no word on why.
        if len(statement) * 4 > self._max_packet - _PACKET_OVERHEAD < len(statement.encode()):
            raise RepositoryError(
                f"A value is too large for the server's max_allowed_packet of {self._max_packet:,}."
            )
        await cursor.execute(statement)
        return cursor


class MySQLPool(Pool):
    product = "MySQL"

    async def _import_driver(self) -> Any:
        return await import_extra("aiomysql", "MySQL", "mysql")

    async def _connect(self, driver: Any, tls: ssl.SSLContext | None) -> Connection:
        address = self._address
        raw = driver.Connection(
            host=address.host,
            port=address.port,
            user=address.user or "root",
            # The driver encodes it as Latin-1, where servers expect UTF-8.
            password=address.password.encode().decode("latin-1"),
            charset="utf8mb4",
            autocommit=True,
            client_flag=_COUNT_MATCHED_ROWS,
            ssl=tls,
            init_command=_SESSION,
        )
        if tls:
            self._insist_on_tls(raw)
        connection = _MySQLConnection(raw, driver.Error)
        try:
            await connection.open()
        except BaseException:
            connection.abort()
            raise
        return connection

    def _explain(self, driver: Any, error: Exception) -> tuple[str, Kind] | None:
        if not isinstance(error, driver.Error | OSError | EOFError):
            return None
        cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
        detail = str(cause.args[-1] if cause.args else repr(cause))
        if not isinstance(error, driver.Error):
            return detail, "unreachable"
        return detail, _KINDS.get(error.args[0], "other") if error.args else "other"

    def _insist_on_tls(self, raw: Any) -> None:
        """If the server's greeting offers no TLS, the driver would log in and go on without."""
        log_in = raw._request_authentication

        async def log_in_over_tls() -> None:
            if not raw.server_capabilities & _OFFERS_TLS:
                raise DatabaseError(f"{self.name} does not offer TLS.")
            await log_in()

        raw._request_authentication = log_in_over_tls
