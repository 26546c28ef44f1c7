"""Each tenant's own skills: read on first use, watched while in use, and dropped when idle."""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from anyio import to_thread

from agentskills._internal.callbacks import awaited
from agentskills._internal.concurrency import PerLoop, cancel_and_join
from agentskills.errors import ConfigurationError, HookError
from agentskills.repositories import AgentSkillRepository, FileSystemSkillRepository
from agentskills.sessions import Session
from agentskills.skillbox._callbacks import as_repositories, blame, refuse_awaitable
from agentskills.skillbox._connections import Connections
from agentskills.skillbox._library import Library
from agentskills.skillbox._tenant_repository import guarded

_Repositories: TypeAlias = Iterable[AgentSkillRepository]
TenantOf: TypeAlias = Callable[[Session], Hashable | None]
TenantRepositories: TypeAlias = Callable[[Any], _Repositories | Awaitable[_Repositories]]

_READINGS_PER_SECOND = 20  # The limit for all tenants together.
_MAX_READINGS = 64
# In a path, such a name is the folder of all tenants, or reaches another's.
# A SKILL.md stands for the folder that it is in.
_NO_NAME = re.compile(r"\A[\s./\\]*\Z|(?:\A|[/\\])(?:\.\.|skill\.md)(?:\Z|[/\\])", re.IGNORECASE)


@dataclass(slots=True, eq=False)
class Tenant:
    name: Hashable
    library: Library | None = None
    repositories: Sequence[AgentSkillRepository] = ()
    read_in: int | None = None  # The round of `Tenants`, which `expire` moves on.
    used_at: float = 0
    opening: PerLoop[asyncio.Lock] = field(default_factory=lambda: PerLoop(asyncio.Lock))


class Tenants:
    def __init__(
        self,
        tenant_of: TenantOf,
        repositories_of: TenantRepositories,
        *,
        shared: Library,
        max_open: int,
        idle_seconds: float,
    ) -> None:
        refuse_awaitable(tenant_of, "tenant")
        if not (max_open >= 1 and idle_seconds > 0):
            raise ConfigurationError("max_tenants and tenant_idle_seconds must be above zero.")
        self._tenant_of = tenant_of
        self._repositories_of = repositories_of
        self._shared = shared
        self._shared_folders = _folders(shared.repositories)
        self._max_open = max_open
        self._idle_seconds = idle_seconds
        self._connections = Connections(shared.repositories)
        self._open: OrderedDict[Hashable, Tenant] = OrderedDict()  # The latest used last.
        self._round = 0

    def name_of(self, session: Session) -> Hashable | None:
        try:
            name = self._tenant_of(session)
            is_open = name in self._open
        except Exception as error:
            blame("tenant", error)
        if not is_open:
            refuse_awaitable(name, "tenant")
        return name

    def if_open(self, name: Hashable | None) -> Library | None:
        tenant = self._open.get(name)
        return tenant.library if tenant else None

    async def open(self, name: Hashable, *, read_again: bool = False) -> Library:
        if (tenant := self._open.get(name)) is None:
            if _NO_NAME.search(str(name)):
                raise HookError(f"{name!r} is no name for a tenant. For no tenant, return None.")
            tenant = self._open[name] = Tenant(name)
        self._open.move_to_end(name)
        tenant.used_at = time.monotonic()
        if tenant.library and tenant.read_in == self._round and not read_again:
            return tenant.library
        self._drop_unused()
        began_in, is_first = self._round, tenant.read_in is None
        async with tenant.opening.get():
            tenant.library = tenant.library or await self._library_of(tenant)
        await tenant.library.refresh(only_unread=is_first and not read_again)
        tenant.read_in = began_in
        # If it was dropped meanwhile, nothing would ever drop the view that its call now makes.
        self._open.setdefault(name, tenant)
        return tenant.library

    def expire(self) -> None:
        """Have each tenant's next call read its repositories first."""
        self._round += 1

    async def watch(self, interval: float | None, *, poll: bool) -> None:
        """Each reading is a task of its own, so a slow one holds up no other."""
        readings: set[asyncio.Task[None]] = set()
        try:
            while True:
                await asyncio.sleep(min(interval or 1, self._idle_seconds, 1))
                self._drop_unused()
                for name in list(reversed(self._open)) if poll else ():
                    library = self.if_open(name)
                    for read in library.due_readings(interval) if library else ():
                        while len(readings) >= _MAX_READINGS:
                            await asyncio.wait(readings, return_when=asyncio.FIRST_COMPLETED)
                        readings.add(task := asyncio.create_task(read()))
                        task.add_done_callback(readings.discard)
                        await asyncio.sleep(1 / _READINGS_PER_SECOND)
        finally:
            await cancel_and_join(list(readings))

    async def aclose(self) -> None:
        while self._open:
            self._drop_oldest()
        await self._connections.aclose()

    async def _library_of(self, tenant: Tenant) -> Library:
        try:
            given = await awaited(self._repositories_of(tenant.name))
        except Exception as error:
            blame("tenant_repositories", error)
        tenant.repositories = as_repositories(given, "The result of tenant_repositories")
        if (own := _folders(tenant.repositories)) and self._shared_folders:
            await to_thread.run_sync(_check_apart, own, self._shared_folders)
        repositories = [guarded(each, self._connections) for each in tenant.repositories]
        return self._shared.for_tenant(tenant.name, repositories)

    def _drop_unused(self) -> None:
        long_ago = time.monotonic() - self._idle_seconds
        while self._open and (
            len(self._open) > self._max_open or next(iter(self._open.values())).used_at < long_ago
        ):
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        """A call that is running keeps what it has."""
        name, tenant = self._open.popitem(last=False)
        self._shared.snapshot.forget_tenant(name)
        if tenant.library:
            tenant.library.forget_all()
        for repository in tenant.repositories:
            self._connections.close(repository)


def _folders(repositories: _Repositories) -> list[Path]:
    return [each.path for each in repositories if isinstance(each, FileSystemSkillRepository)]


def _check_apart(own: list[Path], shared: list[Path]) -> None:
    """A folder is read to any depth. This blocks."""
    for folder in shared:
        if any(folder.resolve() in each.resolve().parents for each in own):
            raise ConfigurationError(
                f"Tenants' folders are inside the shared {folder}, so everyone gets their skills. "
                "Move them out of it."
            )
