"""Listing the skills so that an unchanged one costs one short row."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from agentskills._internal.batching import batched
from agentskills._internal.sql_pool import Connection
from agentskills.bundle import Diagnostic, SkillSummary
from agentskills.errors import InvalidSkillError
from agentskills.repositories._sql.rows import decode_metadata

_BATCH = 500


@dataclass(frozen=True, slots=True)
class _Known:
    stamp: object
    outcome: SkillSummary | Diagnostic


class SummaryReader:
    def __init__(
        self, skills: str, resources: str, default_source: str, hash: str, matches: str
    ) -> None:
        self._skills = skills
        self._resources = resources
        self._default_source = default_source
        self._hash = hash.format
        self._matches = matches
        self._known: dict[int, _Known] = {}

    async def read(
        self, connection: Connection, stamps: dict[int, object], metadata: str
    ) -> list[SkillSummary | Diagnostic]:
        known = {
            id: old for id, old in self._known.items() if old.stamp and old.stamp == stamps.get(id)
        }
        changed = [id for id in stamps if id not in known]
        for ids in batched(changed, _BATCH):
            skills, files = await self._hashed(connection, ids, metadata)
            for id, outcome in (await to_thread.run_sync(self._summarise, skills, files)).items():
                known[id] = _Known(stamps[id], outcome)
        self._known = known
        return [entry.outcome for entry in known.values()]

    async def one(
        self, connection: Connection, id: int, metadata: str
    ) -> SkillSummary | Diagnostic:
        return self._summarise(*await self._hashed(connection, [id], metadata))[id]

    async def revision(self, connection: Connection, id: int, metadata: str) -> str:
        [(_, *columns)], files = await self._hashed(connection, [id], metadata)
        return _revision(id, columns, [file for _, *file in files])

    async def _hashed(
        self, connection: Connection, ids: Sequence[int], metadata: str
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        """The rows of both tables. The server hashes the bodies, so none crosses the network."""
        listed = ",".join(str(int(id)) for id in ids)
        skills = await connection.query(
            f"""SELECT id, name, description, source, {metadata}, {self._hash("skill_content")},
                skill_content {self._matches} '[^[:space:]]'
            FROM {self._skills} WHERE id IN ({listed})"""
        )
        files = await connection.query(
            f"""SELECT id, resource_path, {self._hash("resource_content")}
            FROM {self._resources} WHERE id IN ({listed})"""
        )
        return skills, files

    def _summarise(
        self, skills: Sequence[Any], files: Sequence[Any]
    ) -> dict[int, SkillSummary | Diagnostic]:
        hashes = defaultdict(list)
        for id, *file in files:
            hashes[id].append(file)
        outcomes: dict[int, SkillSummary | Diagnostic] = {}
        for id, *columns in skills:
            name, description, source, metadata, _, has_body = columns
            try:
                if not has_body:
                    raise InvalidSkillError("The skill has no skill_content.")
                outcomes[id] = SkillSummary(
                    name=name,
                    description=description,
                    metadata=decode_metadata(metadata),
                    source=source if source.strip() else self._default_source,
                    revision=_revision(id, columns, hashes[id]),
                )
            except InvalidSkillError as error:
                error.file = f"{self._default_source}/{name}"
                outcomes[id] = Diagnostic.from_error(error)
        return outcomes


def _revision(id: int, columns: list[Any], files: list[list[Any]]) -> str:
    return hashlib.sha256(ascii([id, columns, sorted(files)]).encode()).hexdigest()
