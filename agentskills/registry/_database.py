"""A registry's database: which kind an address names, and its tables."""

import asyncio
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from agentskills._internal.batching import marks
from agentskills._internal.concurrency import PerLoop
from agentskills._internal.postgres_pool import take_turn
from agentskills._internal.sql_pool import Connection, DatabaseError, Pool
from agentskills._internal.sqlite_pool import SQLitePool
from agentskills.errors import ConfigurationError, ReadOnlyRepositoryError, RepositoryError
from agentskills.registry._schema import TABLES
from agentskills.repositories._sql.mysql import MySQLTables
from agentskills.repositories._sql.postgres import PostgresTables
from agentskills.repositories._sql.tables import SkillTables

T = TypeVar("T")
_PREFIX = "agentskills_registry_"


class Transaction:
    """A connection in whose statements {skills} and the like stand for the registry's tables."""

    def __init__(self, connection: Connection, names: dict[str, str]) -> None:
        self.connection = connection
        self._names = names

    async def query(self, sql: str, *values: object) -> Sequence[Any]:
        return await self.connection.query(sql.format_map(self._names), *values)

    async def execute(self, sql: str, *values: object) -> int:
        return await self.connection.execute(sql.format_map(self._names), *values)

    async def insert(self, table: str, **row: object) -> None:
        """If another writer has just added the same key, the transaction is tried again."""
        sql = f"INSERT INTO {{{table}}} ({', '.join(row)}) VALUES ({marks(list(row))})"
        await self.execute(sql, *row.values())


class RegistryDatabase:
    """Shared by a registry and those of its tenants.

    Attributes:
        java_tables: Where AgentScope Java reads skills. None on SQLite.
        tenant: The one that the address names.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        create_tables: bool,
        pool_size: int,
        timeout: float,
        tls: ssl.SSLContext | bool,
    ) -> None:
        address = os.fspath(address).strip()
        self.java_tables: SkillTables | None = None
        if re.match(r"postgres[\w+]*:", address):
            self.java_tables = PostgresTables(address, create_tables, pool_size, timeout, tls)
        elif re.match(r"(mysql|mariadb)[\w+]*:", address):
            self.java_tables = MySQLTables(address, create_tables, pool_size, timeout, tls)
        elif not (path := address.removeprefix("sqlite:///")) or re.match(r"[\w+]{2,}:/|:m", path):
            raise ConfigurationError(
                "A registry is in a SQLite file, or at a postgresql:// or mysql:// address."
            )
        java = self.java_tables
        self.pool: Pool = java.pool if java else SQLitePool(Path(path).expanduser(), 4, timeout)
        self.tenant = java.tenant if java else None
        self.read_only = bool(java and java.read_only)
        self._may_create = java.may_create if java else True
        self._names = {t: java.qualified(_PREFIX + t) if java else _PREFIX + t for t in TABLES}
        self._is_ready = False
        self._preparing = PerLoop(asyncio.Lock)

    async def read(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        await self._prepare()
        return await self.pool.snapshot(lambda each: work(Transaction(each, self._names)))

    async def write(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        if self.read_only:
            raise ReadOnlyRepositoryError("The registry was opened as read-only.")
        await self._prepare()
        return await self.pool.transact(lambda each: work(Transaction(each, self._names)))

    async def _prepare(self) -> None:
        if self._is_ready:
            return
        async with self._preparing.get():
            if self.java_tables:
                await self.java_tables.prepare()  # This also creates the database and the schema.
            if not (self._is_ready or await self._has_tables()):
                if not self._may_create:
                    raise RepositoryError(
                        f"The registry's tables are missing in {self.pool.name}, or closed to "
                        "this user. To create them, add ?create_tables=true to the address."
                    )
                if self.java_tables:  # So that no worker needs the right to create tenants' tables.
                    await self.java_tables.for_tenant("any").prepare()
                await self.pool.transact(self._create_tables)
            self._is_ready = True

    async def _has_tables(self) -> bool:
        last = [*self._names.values()][-1]
        with suppress(DatabaseError):
            await self.pool.run(lambda each: each.query(f"SELECT 1 FROM {last} WHERE 1 = 0"))
            return True
        await self.pool.run(lambda each: each.query("SELECT 1"))  # Raises if it is an outage.
        return False

    async def _create_tables(self, connection: Connection) -> None:
        is_mysql = isinstance(self.java_tables, MySQLTables)
        if isinstance(self.java_tables, PostgresTables):
            await take_turn(connection)
        for table, columns in TABLES.items():
            await connection.execute(
                f"CREATE TABLE IF NOT EXISTS {self._names[table]} "
                f"({columns.format(text='LONGTEXT' if is_mysql else 'TEXT')})"
                + (" ENGINE = InnoDB CHARSET ascii" if is_mysql else "")
            )
