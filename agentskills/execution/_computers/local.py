"""Computers on this machine: lasting sandboxes, in which the session's folders are mounted."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills._internal.temporary import remove_tree
from agentskills.execution._computers.base import PYTHON_OPTIONS, SINGLE
from agentskills.execution._computers.computer import Computer
from agentskills.execution._computers.connection import ComputerLost
from agentskills.execution._plan import Plan
from agentskills.execution._scratch import ScratchFolder
from agentskills.execution._system import host_system
from agentskills.execution._workbench import FROM_HOST, HOME, PYTHON, SESSION, SKILLS, WORKSPACE
from agentskills.execution._workspace import Workspace
from agentskills.execution._workspaces import Workspaces
from agentskills.execution.sandbox import CommandLimits, Policy
from agentskills.execution.sandbox._launched import LaunchedSandbox, start_guest
from agentskills.sessions import Session


class LocalComputer(Computer):
    """A computer on this machine. No mount can be added to its sandbox once that runs.

    So skills appear as hard links in a read-only folder that is mounted from the start.
    """

    def __init__(
        self,
        name: str,
        workspace: Workspace,
        limits: CommandLimits,
        idle_seconds: float,
        workspaces: Workspaces,
        sandbox: LaunchedSandbox,
        plan: Plan,
    ) -> None:
        super().__init__(name, workspace, limits, idle_seconds)
        self._workspaces, self._sandbox = workspaces, sandbox
        self._plan: Plan | None = plan
        self._read_only_folder: ScratchFolder | None = None
        self._linked: dict[str, Path] = {}
        self._mounted: dict[Path, int] = {}

    async def start(self, session: Session) -> None:
        plan, self._plan = self._plan, None
        assert plan
        home = await self._workspaces.home(session)
        self._read_only_folder = await self._workspaces.scratch.folder("shared")

        def set_up() -> tuple[Policy, list[tuple[int, int]]]:
            self.system = host_system()
            read_only = {place: self._on_host(place) for place in (SKILLS, FROM_HOST)}
            for folder in read_only.values():
                folder.mkdir()
            policy = plan.policy_of_computer(read_only, home, self._limits)
            mounted = [*policy.write, *read_only.values()]
            self._mounted = {path: path.stat().st_ino for path in mounted}
            granted = map(os.stat, filter(os.path.exists, (*policy.read, *policy.write)))
            return policy, [(status.st_dev, status.st_ino) for status in granted]

        policy, mounts = await to_thread.run_sync(set_up)
        command = [sys.executable, *PYTHON_OPTIONS, SINGLE]
        metered = ["/tmp", HOME, PYTHON, *[WORKSPACE] * (plan.cwd == WORKSPACE)]
        connecting = start_guest(self._sandbox, command, policy)
        await self._connect(connecting, session, metered, mounts=mounts)

    async def prepare(self, session: Session) -> None:
        def is_intact() -> bool:
            try:
                return all(path.stat().st_ino == inode for path, inode in self._mounted.items())
            except OSError:
                return False

        # A mount outlives its folder, and what was written there would be lost.
        if not await to_thread.run_sync(is_intact):
            raise ComputerLost("Its folders were removed.")

    async def aclose(self) -> None:
        await super().aclose()
        if self._read_only_folder:
            await self._read_only_folder.remove()

    async def _share(self, wanted: Mapping[str, Path], session: Session) -> None:
        await uninterrupted(to_thread.run_sync(self._link_all, wanted))

    def _link_all(self, wanted: Mapping[str, Path]) -> None:
        for place, _ in self._linked.items() - wanted.items():
            if (path := self._on_host(place)).is_dir():
                remove_tree(path)
            else:
                path.unlink(missing_ok=True)
            del self._linked[place]
        for place, source in wanted.items() - self._linked.items():
            if source.is_dir():
                shutil.copytree(
                    source, self._on_host(place), copy_function=_link, dirs_exist_ok=True
                )
            else:
                _link(source, self._on_host(place))
            self._linked[place] = source

    def _on_host(self, place: str) -> Path:
        assert self._read_only_folder
        return self._read_only_folder.path / Path(place).relative_to(SESSION)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # The source is on another file system.
        shutil.copy2(source, target)
