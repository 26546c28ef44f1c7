"""What the shell and file tools know of a session: where it works and what it has loaded."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentskills.bundle import AgentSkill
from agentskills.execution._scratch import Scratch
from agentskills.execution._workspace import Workspaces
from agentskills.sessions import Session


@dataclass(frozen=True, slots=True, eq=False)
class StagedSkill:
    skill: AgentSkill
    folder: Path

    def has(self, path: str) -> bool:
        """Whether `path` is one of its files or, if it has a slash, one of its folders."""
        resources = self.skill.resources
        if path in resources or path == "SKILL.md":
            return True
        return "/" in path and any(name.startswith(path.rstrip("/") + "/") for name in resources)


@dataclass(frozen=True, slots=True)
class Grant:
    """Rights beyond the default, for the scripts of one skill or (None) for every command."""

    skill: str | None = None
    network: bool = False
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)


async def no_skills(session: Session) -> list[StagedSkill]:
    return []


class Site:
    def __init__(self) -> None:
        self.scratch = Scratch()
        self.workspaces = Workspaces(self.scratch)
        self.grants: list[Grant] = []
        self.packages: list[str] = []
        self.install_skill_dependencies = False
        # The latest first.
        self.loaded_skills: Callable[[Session], Awaitable[list[StagedSkill]]] = no_skills

    async def aclose(self) -> None:
        self.workspaces.forget_all()
        await self.scratch.aclose()
