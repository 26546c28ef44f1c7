"""PostgreSQL through asyncpg."""

import asyncio
import itertools
import math
import os
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from anyio import to_thread

from agentskills._internal.address import Address, parse_address
from agentskills._internal.extras import import_extra
from agentskills._internal.postgres_binding import proven_certificate
from agentskills._internal.postgres_tls import VARIABLES, PostgresTLS, check_choices
from agentskills._internal.sql_pool import Connection, Kind, Pool
from agentskills.errors import ConfigurationError

_KINDS: dict[object, Kind] = {
    "23505": "conflict",  # A duplicate key.
    "40001": "conflict",  # The row has changed meanwhile.
    "40P01": "conflict",  # A deadlock.
    "55P03": "locked",
    "42501": "denied",
    "53100": "full",
    "53300": "unreachable",  # Too many connections.
    "25006": "unreachable",  # The server is read-only, as after a failover.
    "08": "unreachable",  # The whole class: a connection has failed.
    "57": "unreachable",  # The whole class: it is stopping or starting.
}
_OPTIONS = ("connect_timeout", "application_name", "options", "target_session_attrs", "pgbouncer")
_MIGRATION_LOCK = int.from_bytes(b"agentskl")


def parse_postgres_address(url: str, options: Sequence[str]) -> Address:
    address = parse_address(
        url,
        schemes=("postgresql", "postgres", "postgresql+asyncpg"),
        port=5432,
        options=("create_tables", "tls", *options, *VARIABLES, *_OPTIONS),
        example="postgresql://user:password@host:5432/database",
    )
    check_choices(address.options)
    if not re.fullmatch("[0-9]{1,9}", address.options.get("connect_timeout", "0")):
        raise ConfigurationError("connect_timeout is a whole number of seconds.")
    return address


def quoted(identifier: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", identifier):
        raise ConfigurationError("A database or table name is up to 63 letters, digits, _ and -.")
    return f'"{identifier}"'


async def take_turn(connection: Connection) -> None:
    """Lock until the transaction ends. Despite IF NOT EXISTS, two creators of a table collide."""
    await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")


class _PostgresConnection(Connection):
    def __init__(self, raw: Any, errors: tuple[type[Exception], ...]) -> None:
        self._raw = raw
        self._errors = errors

    @property
    def is_closed(self) -> bool:
        return bool(self._raw.is_closed())

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        return [tuple(row) for row in await self._raw.fetch(_numbered(sql), *values)]

    async def execute(self, sql: str, *values: object) -> int:
        count = (await self._raw.execute(_numbered(sql), *values)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def begin(
        self, *, idle_seconds: float, wait_for_locks: bool = True, snapshot: bool = False
    ) -> None:
        # Local to the transaction, so that a pooler such as PgBouncer can stand between.
        await self._raw.execute(
            f"BEGIN ISOLATION LEVEL {'REPEATABLE READ' if snapshot else 'READ COMMITTED'}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {math.ceil(idle_seconds * 1000)}; "
            f"SET LOCAL lock_timeout = {0 if wait_for_locks else 50}"
        )

    async def commit(self) -> None:
        await self._raw.execute("COMMIT")

    async def is_alive(self) -> bool:
        with suppress(*self._errors):
            await self._raw.execute("SELECT 1")
            return True
        return False

    def abort(self) -> None:
        self._raw.terminate()


class PostgresPool(Pool):
    product = "PostgreSQL"

    def __init__(
        self,
        address: Address,
        size: int,
        timeout: float,
        tls: ssl.SSLContext | bool,
        *,
        create: bool,
    ) -> None:
        super().__init__(address, size, timeout, tls)
        self.user = address.user or "postgres"
        self.database = address.path or self.user
        self._create = create
        self._connect_seconds = int(address.options.get("connect_timeout", 0)) or None
        self._has_pooler = address.flag("pgbouncer") or None  # None until it is known.
        self._bound_tls: ssl.SSLContext | None = None

    async def _import_driver(self) -> Any:
        return await import_extra("asyncpg", "PostgreSQL", "postgres")

    def _make_tls(self) -> ssl.SSLContext | None:
        self._rules = PostgresTLS(self._address.options, insist=bool(self._tls))
        if isinstance(self._tls, ssl.SSLContext):
            return self._tls
        return None if self._rules.mode == "disable" else self._rules.context()

    async def _connect(self, driver: Any, tls: ssl.SSLContext | None) -> Connection:
        try:
            return await self._log_in(driver, tls, self.database)
        except driver.InvalidCatalogNameError:
            if not self._create:
                raise
        helper = await self._log_in(driver, tls, "postgres")
        try:
            with suppress(driver.DuplicateDatabaseError, driver.UniqueViolationError):
                await helper.execute(
                    f"CREATE DATABASE {quoted(self.database)} ENCODING 'UTF8' TEMPLATE template0"
                )
        finally:
            helper.abort()
        return await self._log_in(driver, tls, self.database)

    async def _log_in(self, driver: Any, tls: ssl.SSLContext | None, database: str) -> Connection:
        has_pooler = self._has_pooler
        raw = await self._reach(driver, tls, database, cache=not has_pooler)
        if has_pooler is None:
            # A pooler such as PgBouncer makes up the process id that it gives at the login. It may
            # send each statement to another process, which would not know a prepared statement.
            try:
                same = await raw.execute(f"SELECT WHERE pg_backend_pid() = {raw.get_server_pid()}")
            except BaseException:
                raw.terminate()
                raise
            self._has_pooler = same != "SELECT 1"
            if self._has_pooler:
                raw.terminate()
                raw = await self._reach(driver, tls, database, cache=False)
        return _PostgresConnection(raw, _errors(driver))

    async def _reach(
        self, driver: Any, tls: ssl.SSLContext | None, database: str, *, cache: bool
    ) -> Any:
        address, options = self._address, self._address.options
        password = address.password or os.environ.get("PGPASSWORD", "")
        settings = {"application_name": "agentskills"}
        settings |= {name: options[name] for name in (*settings, "options") if name in options}

        async def connect(context: ssl.SSLContext | None) -> Any:
            return await driver.connect(
                host=address.host,
                port=address.port,
                user=self.user,
                password=password,
                database=database,
                ssl=context or False,
                direct_tls=False,
                server_settings=settings,
                target_session_attrs=options.get("target_session_attrs"),
                statement_cache_size=100 if cache else 0,
            )

        async def connect_bound(context: ssl.SSLContext) -> Any:
            if self._bound_tls:
                # The server may have a new certificate.
                with suppress(ssl.SSLCertVerificationError):
                    return await connect(self._bound_tls)
            login = {"user": self.user, "database": database, **settings}
            certificate = await proven_certificate(address, context, login, password)
            # A caller's own context may hold a client certificate, which cannot be copied.
            if not (context is self._tls and context.check_hostname):
                context = await to_thread.run_sync(self._rules.context, certificate)
            self._bound_tls = context
            return await connect(context)

        try:
            async with asyncio.timeout(self._connect_seconds):
                return await (
                    connect_bound(tls) if tls and self._rules.needs_binding else connect(tls)
                )
        except TimeoutError:
            raise ConnectionAbortedError(
                "no connection was made in time (connect_timeout)"
            ) from None
        except ConnectionError as error:
            is_declined = type(error) is ConnectionError  # The network's own are subclasses.
            if tls and is_declined and self._rules.mode == "prefer":
                return await self._reach(driver, None, database, cache=cache)
            raise

    def _explain(self, driver: Any, error: Exception) -> tuple[str, Kind] | None:
        if not isinstance(error, _errors(driver)):
            return None
        # An error without a state is not the server's: the connection has failed.
        state = getattr(error, "sqlstate", None) or "08"
        return str(error) or repr(error), _KINDS.get(state) or _KINDS.get(state[:2], "other")


def _errors(driver: Any) -> tuple[type[Exception], ...]:
    own = driver.PostgresError, driver.InterfaceError, driver.InternalClientError
    return *own, OSError, EOFError


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
