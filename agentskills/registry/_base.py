"""What a skill box needs to know of a registry. Importing this loads no database code."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.repositories import AgentSkillRepository

if TYPE_CHECKING:
    from agentskills.registry._models import SkillVersion

# In `run_state`, then in the answer's metadata: the tenant, and the `VersionKey`s used.
VERSIONS_USED = "agentskills.versions"


class VersionKey(NamedTuple):
    """Names one version in a registry. `owner` is the tenant whose skill it is; None if shared."""

    owner: str | None
    name: str
    number: int


class Release(NamedTuple):
    """A version as a box lists it. With a `share` below 1 it is a canary."""

    summary: SkillSummary
    key: VersionKey
    share: float = 1


class VersionedRepository(AgentSkillRepository):
    tenant: str | None

    @abstractmethod
    async def _list_releases(self) -> list[Release]: ...

    @abstractmethod
    async def versions(self, name: str) -> list[SkillVersion]: ...

    @abstractmethod
    async def get_version(self, name: str, number: int) -> AgentSkill: ...


async def list_releases(repository: VersionedRepository) -> list[Release]:
    """What a box serves: each skill's stable version, and its canary if it has one."""
    return await repository._list_releases()


def split_version(reference: str) -> tuple[str, int | None]:
    """From "refunds@4" to its name and number. Any other text is a name without a number."""
    name, _, number = reference.rpartition("@")
    is_version = name and number.isascii() and number.isdigit() and len(number) <= 9
    return (name, int(number)) if is_version else (reference, None)
