"""The two tables in which AgentScope Java keeps skills. The caller brings the transaction."""

import copy
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from anyio import to_thread

from agentskills._internal.address import Address
from agentskills._internal.batching import marks
from agentskills._internal.sql_pool import Connection, Pool
from agentskills.bundle import AgentSkill, Diagnostic, SkillSummary
from agentskills.bundle._diagnostic import reading
from agentskills.bundle._limits import check_markdown_size, check_size
from agentskills.bundle._skill import with_revision
from agentskills.errors import ConfigurationError, RepositoryError, SkillExistsError
from agentskills.repositories._base import exists_error
from agentskills.repositories._sql import rows
from agentskills.repositories._sql.summaries import SummaryReader

_logger = logging.getLogger("agentskills")
OPTIONS = ("read_only", "skills_table", "resources_table", "tenant")
JAVA_NAMES = ("agentscope_skills", "agentscope_skill_resources")
_MAX_TENANT_BYTES = 255
_MAX_SEARCHED_CHARS = 20_000


class SkillTables(ABC):
    """Tenants have a second pair of tables, so Java finds only shared skills in the first."""

    _hash: str  # SQL for the SHA-256 of the column {}.
    _matches: str  # The operator for a regular expression.
    _text_may_hold_nul = True

    def __init__(
        self, pool: Pool, address: Address, names: tuple[str, str], place: str, may_create: bool
    ) -> None:
        """The address's options outrank `names`. `place` begins the source."""
        options = address.options
        self.pool = pool
        self.may_create = may_create
        self.read_only = address.flag("read_only")
        self._shared_tables = [
            options.get("skills_table", names[0]),
            options.get("resources_table", names[1]),
        ]
        self.source = f"{place}_{self._shared_tables[0]}"
        self.turn_to(options.get("tenant"))

    def for_tenant(self, tenant: str | None) -> Self:
        (own := copy.copy(self)).turn_to(tenant)
        return own

    def turn_to(self, tenant: str | None) -> None:
        check_tenant(tenant)
        self.tenant = tenant
        self._tables = [table + ("_tenants" if tenant else "") for table in self._shared_tables]
        self._skills, self._resources = map(self.qualified, self._tables)
        # The condition on the skills' table, and its values.
        self._is_ours, self._ours = ("tenant = ?", [tenant]) if tenant else ("TRUE", [])
        self._summaries = SummaryReader(
            self._skills, self._resources, self.source, self._hash, self._matches
        )
        self._has_metadata = False

    @abstractmethod
    def qualified(self, table: str) -> str: ...

    @abstractmethod
    async def _columns(self, connection: Connection) -> set[str] | None:
        """Those of the skills' table. None unless both tables are there."""

    @abstractmethod
    async def _create_tables(self, connection: Connection) -> None: ...

    @abstractmethod
    async def _stamps(self, connection: Connection) -> dict[int, object]:
        """For each id, a value that changes when the skill does, or None if that is not sure."""

    @abstractmethod
    def check_storable(self, skill: AgentSkill) -> None: ...

    async def prepare(self) -> None:
        """Find the tables, or create them."""
        if not self._has_metadata:  # Each time on the old schema, so its upgrade is noticed.
            if self.tenant and self.may_create:
                # A box reads the shared tables too, perhaps with no right to create.
                await self.for_tenant(None).prepare()
            await self.pool.run(self._inspect)

    async def summaries(self, connection: Connection) -> list[SkillSummary | Diagnostic]:
        stamps = await self._stamps(connection)
        return await self._summaries.read(connection, stamps, self._metadata)

    async def summary(self, name: str, connection: Connection) -> SkillSummary | Diagnostic | None:
        id = await self.id_of(name, connection)
        return None if id is None else await self._summaries.one(connection, id, self._metadata)

    async def get(self, name: str, connection: Connection) -> AgentSkill | None:
        def build(columns: Sequence[Any], files: Sequence[Any], revision: str) -> AgentSkill:
            description, body, source, metadata = columns
            resources, fields = rows.decode_resources(files), rows.decode_metadata(metadata)
            source = source if source.strip() else self.source
            skill = AgentSkill(name, description, body, resources, fields, source)
            return with_revision(skill, revision)

        with reading(f"{self.source}/{name}"):
            found = await self._read(name, connection)
            return await to_thread.run_sync(build, *found) if found else None

    async def bodies(self, names: Sequence[str], connection: Connection) -> dict[str, str]:
        found = await connection.query(
            f"SELECT name, LEFT(skill_content, {_MAX_SEARCHED_CHARS}) FROM {self._skills} "
            f"WHERE {self._is_ours} AND name IN ({', '.join(['?'] * len(names))})",
            *(*self._ours, *names),
        )
        return {name.strip(): body for name, body in found}

    async def id_of(self, name: str, connection: Connection, lock: str = "") -> int | None:
        # MySQL's = ignores case and accents, so the name that it returns is compared too.
        sql = f"SELECT id, name FROM {self._skills} WHERE {self._is_ours} AND name = ?{lock}"
        found = await connection.query(
            sql, *self._ours, name.encode(errors="replace").decode().replace("\0", "?")
        )
        return next((id for id, stored in found if stored.strip() == name), None)

    async def save(self, batch: list[AgentSkill], force: bool, connection: Connection) -> None:
        for skill in batch:
            sql = (
                f"SELECT id, name FROM {self._skills} WHERE {self._is_ours} AND name = ? FOR UPDATE"
            )
            for id, stored in await connection.query(sql, *self._ours, skill.name):
                if stored.strip() != skill.name:
                    raise SkillExistsError(
                        f"The database cannot tell {skill.name!r} from {stored!r}. Rename one."
                    )
                if not force:
                    raise exists_error([skill.name])
                await connection.execute(f"DELETE FROM {self._skills} WHERE id = ?", id)
            await self._insert(skill, connection)

    async def delete(self, name: str, connection: Connection) -> bool:
        if (id := await self.id_of(name, connection, " FOR UPDATE")) is not None:
            await connection.execute(f"DELETE FROM {self._skills} WHERE id = ?", id)
        return id is not None

    @property
    def _metadata(self) -> str:
        return "metadata_json" if self._has_metadata else "NULL"

    async def _inspect(self, connection: Connection) -> None:
        if columns := await self._columns(connection):
            self._has_metadata = "metadata_json" in columns
        elif self.may_create:
            await self._create_tables(connection)
            await self._inspect(connection)
        else:
            raise RepositoryError(
                f"The tables {self._skills} and {self._resources} are missing, or closed to this "
                "user. To create them, add ?create_tables=true to the address."
            )

    async def _read(self, name: str, connection: Connection) -> tuple[Any, Any, str] | None:
        if (id := await self.id_of(name, connection)) is None:
            return None
        skill, files = f"FROM {self._skills} WHERE id = ?", f"FROM {self._resources} WHERE id = ?"
        [(body_bytes, count, stored_bytes)] = await connection.query(
            f"SELECT (SELECT OCTET_LENGTH(skill_content) {skill}), COUNT(*), "
            f"SUM(OCTET_LENGTH(resource_content)) {files}",
            *(id, id),
        )
        check_markdown_size(body_bytes)
        check_size(count, int(stored_bytes or 0) * 2 // 3)  # Base64 adds a third.
        [columns] = await connection.query(
            f"SELECT description, skill_content, source, {self._metadata} {skill}", id
        )
        contents = await connection.query(f"SELECT resource_path, resource_content {files}", id)
        return columns, contents, await self._summaries.revision(connection, id, self._metadata)

    async def _insert(self, skill: AgentSkill, connection: Connection) -> None:
        values = {"name": skill.name, "description": skill.description, "source": skill.source}
        values["skill_content"] = skill.skill_content
        if self.tenant:
            values["tenant"] = self.tenant
        if self._has_metadata:
            values["metadata_json"] = json.dumps(skill.metadata, ensure_ascii=False)
        elif len(skill.metadata) > 2:
            _logger.warning(
                "Only the name and the description of %s's metadata are saved. To keep the rest: "
                "ALTER TABLE %s ADD metadata_json LONGTEXT NULL",
                *(skill.name, self._skills),
            )
        sql = f"INSERT INTO {self._skills} ({', '.join(values)}) VALUES ({marks(list(values))})"
        await connection.execute(sql, *values.values())
        if skill.resources:
            id = await self.id_of(skill.name, connection)
            files = await to_thread.run_sync(rows.encode_resources, skill, self._text_may_hold_nul)
            for file in files:
                await self._insert_file(connection, skill.name, (id, *file))

    async def _insert_file(self, connection: Connection, name: str, row: Sequence[Any]) -> None:
        columns = "id, resource_path, resource_content"
        await connection.execute(
            f"INSERT INTO {self._resources} ({columns}) VALUES (?, ?, ?)", *row
        )


def check_tenant(tenant: str | None) -> None:
    if tenant is not None and not (
        tenant.isprintable() and 0 < len(tenant.encode()) <= _MAX_TENANT_BYTES
    ):
        raise ConfigurationError(f"A tenant's name is 1 to {_MAX_TENANT_BYTES} bytes of text.")
