"""From a command and the host's grants to what it may touch, and its variables."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentskills.errors import ConfigurationError
from agentskills.execution import _workbench
from agentskills.execution._command import Command, programs_past_the_links, scripts_in
from agentskills.execution._packages.service import PRIVATE_PORT
from agentskills.execution._services import ConnectionHandler, HostService, serve_listener
from agentskills.execution._staging import StagedSkill, skill_paths
from agentskills.execution._start import main as start
from agentskills.execution._start.paths import is_interpreter
from agentskills.execution._start.provision import START
from agentskills.execution._system import System, bash_program, host_system, links_in
from agentskills.execution.sandbox import CommandLimits, Policy, PrivateSystem
from agentskills.execution.sandbox._system import paths_for_programs, readable_paths

if TYPE_CHECKING:
    from agentskills.execution._setup import ExecutionSetup

_ON_ANY_COMPUTER = ("python", "python3", "node", "nodejs", "bash", "sh")


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandResources:
    """What a command gets besides its workspace and its skills.

    Attributes:
        packages: What `with_dependencies` installed.
        mirror: The package mirror. A grant can override its variables.
        network: The proxy for `domains=` and `secrets=`.
    """

    packages: Path | None
    mirror: HostService
    network: HostService
    limits: CommandLimits

    @property
    def ports(self) -> dict[int, ConnectionHandler]:
        return {**self.mirror.ports, **self.network.ports}

    @property
    def paths(self) -> list[Path]:
        return [*filter(None, [self.packages]), *dict.fromkeys(self.network.files.values())]


class Plan:
    """What one command may touch. The constructor blocks, and `skills` has the latest first.

    Attributes:
        grants: The grants that apply to this command.
        skill_name: The name of the skill whose script the command runs.
        is_privileged: Whether the command has a grant for that skill.
    """

    def __init__(
        self,
        setup: "ExecutionSetup",
        command: Command,
        skills: Sequence[StagedSkill],
        workspace: Path,
    ) -> None:
        self.argv = [bash_program() or "/bin/sh", "-c", command.text]
        self._setup = setup
        self._links = links_in(setup.scratch.root(), for_workbench=bool(setup.workbench))
        self._command = command
        self._workspace = workspace
        self._skills = {skill.folder_name: skill for skill in skills}
        self.paths = skill_paths(skills, workspace)
        found = scripts_in(command, self.paths)
        self.scripts = [(self._skills[script.skill], script.path) for script in found]
        self.skill_name = self.scripts[0][0].skill.name if self.scripts else None
        self._functions = programs_past_the_links(command, self.paths) if bash_program() else set()

        # Only a lone script gets its skill's grants: a shell could pass them to any other program.
        is_lone = bool(found) and command.is_one_program and found[0].is_certain
        self._is_direct = is_lone and "$" in command.programs[0][0].exposed  # As in $SKILL_DIR/x.
        is_resolved = is_lone and (self._is_direct or self._starts_through_links())
        keys = self.scripts[0][0].keys if is_resolved else ()
        for grant in setup.grants:
            grant.resolve()
        self.grants = [g for g in setup.grants if g.skill is None or g.skill in keys]
        for grant in self.grants:
            grant.check()
        self.has_network = any(grant.network for grant in self.grants)
        # Any skill can write to the session's folders, so no code there may run with such rights.
        self.is_privileged = any(grant.skill for grant in self.grants)
        keeps_path = not setup.workbench or (setup.workspaces.is_shared and not setup.is_remote)
        self.cwd = str(workspace) if keeps_path else _workbench.WORKSPACE

    def read_only(self, resources: CommandResources) -> dict[str, Path]:
        """The skills and the other files that this command is given, by the paths that it sees."""
        skills = {self._skill_folder(skill): skill.folder for skill in self._skills.values()}
        return skills | {self._seen(path): path for path in resources.paths}

    def policy(self, resources: CommandResources, home: Path) -> Policy:
        """The policy of a sandbox that runs this one command. This blocks.

        `home` is for `HOME` and temporary files. It is the session's own, or lasts for one command.
        """
        env = self.environment(resources, host_system())
        if not self._setup.workbench:
            env = {"HOME": str(home), "TMPDIR": str(home)} | env
        ports = {port: partial(serve_listener, each) for port, each in resources.ports.items()}
        return self._policy(self.read_only(resources), home, resources.limits, env, ports)

    def policy_of_computer(
        self, read_only: Mapping[str, Path], home: Path, limits: CommandLimits
    ) -> Policy:
        """The policy of a local computer, which runs this command and later ones. This blocks."""
        assert not self.is_privileged
        return self._policy(read_only, home, limits, {}, {})

    def environment(self, resources: CommandResources, system: System) -> dict[str, str]:
        packages = self._seen(resources.packages) if resources.packages else None
        is_mac = sys.platform == "darwin" and not self._setup.is_remote
        env = {
            "PATH": system.search_path,
            "LANG": "en_US.UTF-8" if is_mac else "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [system.site, packages])),
            # Else NumPy reserves a buffer for each core, which alone can pass the memory limit.
            "OMP_NUM_THREADS": str(min(4, os.cpu_count() or 1)),
            start.WORKSPACE: self.cwd,
        }
        if self._setup.workbench:
            env |= _workbench.variables(self.cwd, system)
        else:
            env["PYTHONDONTWRITEBYTECODE"] = "1"
            env["GIT_CONFIG_NOSYSTEM"] = "1"  # git stops at a file that it sees and cannot read.
        env |= self._skill_variables()
        if self.is_privileged:
            owner, script = self.scripts[0]
            path = Path(self._skill_folder(owner), script)
            if not self._is_direct:
                env[start.GRANTED_SCRIPT] = str(path)
            # No code may come from the workspace or from another skill.
            env[start.IMPORT_ROOTS], env["PYTHONSAFEPATH"], env[start.HAS_GRANTS] = "", "1", "1"
            env["PYTHONPATH"] += f"{os.pathsep}{path.parent}"
            env.pop("NODE_PATH", None)
        env |= resources.mirror.env
        for grant in self.grants:
            for name, value in grant.env.items():
                if (value := os.environ.get(name) if value is None else value) is not None:
                    env[name] = value
        env |= resources.network.env
        env |= {name: self._seen(path) for name, path in resources.network.files.items()}
        links = _workbench.LINKS if self._setup.workbench else self._links.folder
        env["PATH"] = f"{links}{os.pathsep}{env['PATH']}"
        if self._functions:
            env["BASH_ENV"] = f"{system.start}/functions.bash"
            env["SANDBOX_PROGRAMS"] = " ".join(self._functions)
        return env

    def _policy(
        self,
        read_only: Mapping[str, Path],
        home: Path,
        limits: CommandLimits,
        env: Mapping[str, str],
        ports: dict[int, Any],
    ) -> Policy:
        grants, workspace, workbench = self.grants, self._workspace, self._setup.workbench
        system = readable_paths(self.has_network) + (paths_for_programs() if workbench else ())
        granted = [path for grant in grants for path in grant.read]
        write = [path for grant in grants for path in grant.write]
        self._check_other_sessions_stay_closed([*system, *granted, *write, workspace])
        own = _workbench.make_session_folders(home) if workbench else {"": home}
        write = [workspace, *own.values(), *write]
        write = [path for path in write if not _is_inside(path.parent, write)]
        # A path inside a writable one is open already, and a script could swap it for a link.
        read = [*system, START, *(path for path in granted if not _is_inside(path, write))]
        read += [self._links.folder, *read_only.values()]
        private = None
        if workbench:
            places = {**own, **read_only, _workbench.LINKS: self._links.folder}
            places |= {self.cwd: workspace} if self.cwd == _workbench.WORKSPACE else {}
            places |= {} if self.has_network else {"/etc/hosts": START / "hosts"}
            # A user's own sandbox may know only this way to the mirror.
            mirror = ports.pop(PRIVATE_PORT, None)
            private = PrivateSystem(places=places, port=PRIVATE_PORT if mirror else 0, serve=mirror)
        return Policy(
            cwd=Path(self.cwd),
            read=read,
            write=write,
            network=self.has_network,
            env=env,
            limits=limits,
            metered=[home, *([] if self._setup.workspaces.is_shared else [workspace])],
            private=private,
            ports=ports,
        )

    def _starts_through_links(self) -> bool:
        """Whether the script's path will be resolved.

        If not, a file in the workspace could run in its place.
        """
        program = self._command.programs[0][0]
        if "/" not in program.text:
            linked = _ON_ANY_COMPUTER if self._setup.is_remote else self._links.programs
            return program.text in linked
        return not is_interpreter(program.text) and program.text in self._functions

    def _skill_folder(self, skill: StagedSkill) -> str:
        is_moved = self._setup.workbench
        return f"{_workbench.SKILLS}/{skill.folder_name}" if is_moved else str(skill.folder)

    def _seen(self, path: Path) -> str:
        return f"{_workbench.FROM_HOST}/{path.name}" if self._setup.workbench else str(path)

    def _skill_variables(self) -> dict[str, str]:
        if not self._skills:
            return {}
        folders = {name: self._skill_folder(skill) for name, skill in self._skills.items()}
        owner = self.scripts[0][0].folder_name if self.scripts else next(iter(folders))
        if self.is_privileged:  # What the script starts is looked for in its own skill first.
            folders = {owner: folders[owner], **folders}
        roots = [path for folder in folders.values() for path in (folder, f"{folder}/scripts")]
        return {
            "SKILL_DIR": folders[owner],
            "CLAUDE_SKILL_DIR": folders[owner],
            start.LOADED_SKILLS: "\n".join(part for pair in folders.items() for part in pair),
            start.IMPORT_ROOTS: "\n".join(roots),
        }

    def _check_other_sessions_stay_closed(self, granted: Sequence[Path]) -> None:
        shared_root = [] if self._setup.workspaces.is_shared else [self._workspace.parent]
        for folder in (self._setup.scratch.root(), *shared_root):
            if _is_inside(folder, granted):
                raise ConfigurationError(
                    f"Scripts could read all sessions' files in {folder}. "
                    "Choose another work_dir or TMPDIR, or grant less."
                )


def _is_inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(f"{path}/".startswith(f"{folder}".rstrip("/") + "/") for folder in folders)
