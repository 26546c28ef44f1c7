import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from anyio import to_thread

from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.errors import RepositoryError
from agentskills.registry._base import Release, VersionedRepository, list_releases
from agentskills.repositories import AgentSkillRepository, FileSystemSkillRepository
from agentskills.skillbox._connections import Connections

if TYPE_CHECKING:
    from agentskills.registry import SkillVersion

_READING_SECONDS = 60


class TenantRepository(AgentSkillRepository):
    """A tenant's repository as its library reads it: for a limited time, and then closable."""

    def __init__(self, given: AgentSkillRepository, connections: Connections) -> None:
        self.given = given
        self.source = given.source
        self.poll_interval = given.poll_interval
        self._connections = connections

    def __repr__(self) -> str:
        return repr(self.given)

    async def list_summaries(self) -> list[SkillSummary]:
        try:
            async with self._reading():
                summaries = await self.given.list_summaries()
        except RepositoryError:
            if not await to_thread.run_sync(self._is_a_folder_yet_to_be_made):
                raise
            summaries = []
        self.diagnostics = self.given.diagnostics
        return summaries

    async def get_skill(self, name: str) -> AgentSkill:
        async with self._reading():
            return await self.given.get_skill(name)

    async def _get_bodies(self, names: Sequence[str]) -> dict[str, str]:
        async with self._reading():
            return await self.given._get_bodies(names)

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_READING_SECONDS), self._connections.using(self.given):
                yield
        except TimeoutError as error:
            raise RepositoryError(f"{self!r} did not answer in time.") from error

    def _is_a_folder_yet_to_be_made(self) -> bool:
        """Most tenants have no skills of their own. If the parent is missing too, it is a fault."""
        given = self.given
        if not isinstance(given, FileSystemSkillRepository):
            return False
        return not os.path.lexists(given.path) and os.access(given.path.parent, os.X_OK)


class _TenantRegistry(TenantRepository, VersionedRepository):
    def __init__(self, given: VersionedRepository, connections: Connections) -> None:
        super().__init__(given, connections)
        self.tenant = given.tenant
        self._registry = given

    async def _list_releases(self) -> list[Release]:
        async with self._reading():
            releases = await list_releases(self._registry)
        self.diagnostics = self.given.diagnostics
        return releases

    async def versions(self, name: str) -> "list[SkillVersion]":
        async with self._reading():
            return await self._registry.versions(name)

    async def get_version(self, name: str, number: int) -> AgentSkill:
        async with self._reading():
            return await self._registry.get_version(name, number)


def guarded(given: AgentSkillRepository, connections: Connections) -> TenantRepository:
    if isinstance(given, VersionedRepository):
        return _TenantRegistry(given, connections)
    return TenantRepository(given, connections)
