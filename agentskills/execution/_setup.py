"""What the shell and file tools know of a session: where it works and what it has loaded."""

import logging
import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from anyio import to_thread

from agentskills.bundle import AgentSkill
from agentskills.errors import ConfigurationError
from agentskills.execution._computers.commands import SessionComputers
from agentskills.execution._grant import Grant
from agentskills.execution._network.service import NetworkService
from agentskills.execution._scratch import Scratch
from agentskills.execution._staging import StagedSkill
from agentskills.execution._workbench import Workbench
from agentskills.execution._workspaces import Workspaces
from agentskills.execution.sandbox import CommandLimits
from agentskills.sessions import Session

_logger = logging.getLogger("agentskills")


async def no_skills(session: Session) -> list[Any]:
    return []


class ExecutionSetup:
    def __init__(self) -> None:
        self.scratch = Scratch()
        self.workspaces = Workspaces(self.scratch)
        self.workbench: Workbench | None = None
        self.computers: SessionComputers | None = None
        self.network: NetworkService | None = None
        self.grants: list[Grant] = []
        self.packages: list[str] = []
        self.install_skill_dependencies = False
        # The session's loaded skills, the latest first.
        self.loaded_skills: Callable[[Session], Awaitable[list[StagedSkill]]] = no_skills
        # The skills that the session has used before, and could load again.
        self.unloaded_skills: Callable[[Session], Awaitable[list[AgentSkill]]] = no_skills

    @property
    def has_network(self) -> bool:
        """Whether every command shares the host's network."""
        return any(grant.network and not grant.skill for grant in self.grants)

    @property
    def is_remote(self) -> bool:
        """Whether commands run where none of this machine's folders are."""
        return bool(self.workbench and self.workbench.computers)

    def configure(
        self, workbench: Workbench | None, grants: list[Grant], shell_limits: CommandLimits | None
    ) -> None:
        """Make the services that these settings need. Without a shell tool, none is needed."""
        self.workbench, self.grants = workbench, grants
        self.network = self.computers = self.workspaces.end_computer = None
        if shell_limits and any(grant.proxied.needs_proxy for grant in grants):
            self.network = NetworkService(grants, self.workspaces, in_workbench=bool(workbench))
        if shell_limits and workbench and workbench.background:
            self.computers = SessionComputers(workbench, self.workspaces, shell_limits, grants)
            self.workspaces.end_computer = self.computers.end

    async def open(self, skill_folders: Sequence[Path]) -> None:
        """Fail now on a setting that cannot work. Each part would also open on first use."""
        await to_thread.run_sync(self._check_work_dir, skill_folders)
        if bucket := self.workspaces.bucket:
            await bucket.check()
        if self.network:
            await self.network.open()
        if self.computers:
            await self.computers.open()

    def _check_work_dir(self, skill_folders: Sequence[Path]) -> None:
        """Refuse or warn of a shared `work_dir` that holds more than data. This blocks."""
        if self.workspaces.work_dir is None or self.workspaces.per_session:
            return
        work_dir = Path(self.workspaces.work_dir).expanduser().resolve()
        if Path(tempfile.gettempdir()).resolve().is_relative_to(work_dir):
            raise ConfigurationError(
                f"{work_dir} holds all sessions' temporary files. Choose another."
            )
        code = dict.fromkeys(
            p.resolve() for p in (Path(sys.prefix), Path(__file__).parents[1], *skill_folders)
        )
        if exposed := [str(path) for path in code if path.is_relative_to(work_dir)]:
            _logger.warning(
                "Scripts may write all of %s, and so can change the code in %s. "
                "Give them a folder that holds only data.",
                *(work_dir, ", ".join(exposed)),
            )

    async def aclose(self) -> None:
        if self.computers:
            await self.computers.aclose()
        if self.workbench:
            await self.workbench.packages.aclose()
        if self.network:
            await self.network.aclose()
        self.workspaces.forget_all()
        await self.scratch.aclose()
