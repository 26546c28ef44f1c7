"""The settings of `SkillBox.code_execution()`, checked as they are given."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from agentskills.errors import ConfigurationError
from agentskills.execution import ShellCommandTool, _arguments
from agentskills.execution._computers.base import (
    IDLE_SECONDS,
    MAX_COMPUTERS,
    Computers,
    check_bounds,
)
from agentskills.execution._dependencies import is_plain_requirement
from agentskills.execution._file_tools import FileTools
from agentskills.execution._grant import Grant
from agentskills.execution._image_tool import image_tool
from agentskills.execution._network.grants import Domains, NetworkGrant, Secret
from agentskills.execution._setup import no_skills
from agentskills.execution._workbench import Workbench
from agentskills.skillbox._code_execution import CodeExecution
from agentskills.tools import Tool, Toolkit


class CodeExecutionBuilder:
    """From `SkillBox.code_execution()`. Nothing takes effect until `enable`."""

    def __init__(self, execution: CodeExecution, toolkit: Toolkit) -> None:
        execution.is_wanted = True
        self._execution = execution
        self._toolkit = toolkit
        self._work_dir: str | os.PathLike[str] | None = None
        self._per_session = False
        self._shell: ShellCommandTool | None = None
        self._read = self._write = self._from_skills = False
        self._workbench: Workbench | None = None
        self._grants: list[Grant] = []
        self._packages: list[str] = []

    def work_dir(self, path: str | os.PathLike[str], per_session: bool = False) -> Self:
        """Work in this folder, or in one for each session inside it, instead of temporary ones.

        With "s3://bucket/prefix", each session's files are kept there, for any machine to use.
        """
        _arguments.path("work_dir", path)
        self._work_dir, self._per_session = path, _arguments.flag("per_session", per_session)
        return self

    def workbench(
        self,
        *,
        install: bool = True,
        background: bool = False,
        computers: Computers | None = None,
        idle_seconds: float = IDLE_SECONDS,
        max_computers: int = MAX_COMPUTERS,
    ) -> Self:
        """Give the model what published skills assume: any command, without approval.

        Commands get the session's own /tmp and HOME, a private loopback and the system's programs.
        It adds the shell and file tools, `edit_text_file` and `view_image`.

        Args:
            install: Whether pip and npm reach the index that the host is set up to use.
            background: Give each session a computer on this machine, whose processes and loopback
                last from one command to the next.
            computers: Give each session a computer elsewhere instead, such as a container.
            idle_seconds: A computer on this machine ends once it has had no command for this long.
            max_computers: On this machine. One more ends the one that has been idle longest.
        """
        if not isinstance(computers, Computers | None):
            raise _arguments.wrong_type("computers", "a Computers", computers)
        check_bounds(idle_seconds, max_computers)
        if computers and (idle_seconds, max_computers) != (IDLE_SECONDS, MAX_COMPUTERS):
            raise ConfigurationError("Give idle_seconds and max_computers to the Computers itself.")
        self._workbench = Workbench(
            install=_arguments.flag("install", install),
            background=_arguments.flag("background", background),
            computers=computers,
            idle_seconds=idle_seconds,
            max_computers=max_computers,
        )
        self._shell = self._shell or ShellCommandTool()
        return self.with_read().with_write()

    def with_shell(self, tool: ShellCommandTool | None = None) -> Self:
        """Add `execute_shell_command`. Pass a tool to set its commands, approval or limits."""
        if not isinstance(tool, ShellCommandTool | None):
            raise _arguments.wrong_type("with_shell", "a ShellCommandTool", tool)
        self._shell = tool or ShellCommandTool()
        return self

    def with_read(self) -> Self:
        """Add `view_text_file` and `list_directory`."""
        self._read = True
        return self

    def with_write(self) -> Self:
        """Add `write_text_file` and `insert_text_file`."""
        self._write = True
        return self

    def with_dependencies(
        self, packages: Iterable[str] = (), *, from_skills: bool | None = None
    ) -> Self:
        """Install Python packages for scripts, from wheels, when they are first needed.

        Args:
            packages: For every command, such as `["pypdf>=5"]`.
            from_skills: Also what a script's PEP 723 block or its skill's requirements.txt lists.
                Defaults to true only if `packages` is empty.
        """
        self._packages = _arguments.texts("packages", packages)
        from_skills = not self._packages if from_skills is None else from_skills
        self._from_skills = _arguments.flag("from_skills", from_skills)
        for package in self._packages:
            if not is_plain_requirement(package):
                raise ConfigurationError(f"{package!r} is not a package name with versions.")
        return self

    def allow(
        self,
        *,
        network: bool = False,
        read: Iterable[str | os.PathLike[str]] = (),
        write: Iterable[str | os.PathLike[str]] = (),
        env: Iterable[str] | Mapping[str, str] = (),
        skill: str | None = None,
        domains: Domains = (),
        secrets: Mapping[str, Secret] | None = None,
        private_ranges: Iterable[str] = (),
    ) -> Self:
        """Grant commands more than the default.

        Args:
            network: Any address, this machine's included.
            read: Files and folders.
            write: Files and folders, which can then be read too.
            env: Names of the host's variables to pass on, or names with their values.
            skill: Grant it only to commands that run this skill's own scripts.
            domains: Hosts to reach by HTTP and TLS, such as "api.example.com", "*.example.org" or
                "127.0.0.1:8443". A function of the session, sync or async, may give them.
            secrets: Variables that hold a placeholder, with the `Secret` that each stands for.
            private_ranges: Such as "10.20.0.0/16". Only there may a wildcard or a function's
                domain lead to a private address.
        """
        grant = Grant(
            skill=None if skill is None else _arguments.text("skill", skill),
            network=_arguments.flag("network", network, "To open only some hosts, use domains=."),
            read=_arguments.paths("read", read),
            write=_arguments.paths("write", write),
            env=_variables(env),
            proxied=NetworkGrant.parse(domains, secrets, private_ranges),
        )
        self._grants.append(grant)
        return self

    def enable(self) -> None:
        """Add the chosen tools to the toolkit, in place of any chosen before."""
        setup, shell = self._execution.setup, self._shell
        runner = shell._runner if shell else None
        files = FileTools(setup)
        tools: list[Tool] = [shell] if shell else []
        tools += files.readers * self._read + files.writers * self._write
        if shell and runner and self._workbench:
            tools += [files.editor, image_tool(runner, shell.limits)]
        if not tools:
            raise ConfigurationError(
                "Choose workbench(), with_shell(), with_read() or with_write() first."
            )
        shell_dir = runner.work_dir if runner else None
        if shell_dir and self._work_dir and Path(shell_dir) != Path(self._work_dir):
            raise ConfigurationError("work_dir() and the shell tool name different folders.")
        if runner and runner.setup.loaded_skills not in (no_skills, setup.loaded_skills):
            raise ConfigurationError("This shell tool belongs to another box. Make one for each.")
        if self._workbench and self._workbench.computers:
            self._check_grants_for_remote_computers()

        for tool in self._execution.tools:
            self._toolkit.remove(tool.name)
        for tool in tools:
            self._toolkit.add(tool)
        self._execution.tools, self._execution.runner = tools, runner
        was_described = setup.workbench or setup.network
        setup.workspaces.place_in(self._work_dir or shell_dir, self._per_session)
        setup.packages, setup.install_skill_dependencies = self._packages, self._from_skills
        setup.configure(self._workbench, self._grants, shell.limits if shell else None)
        if shell and runner:
            runner.setup = setup
            if was_described or setup.workbench or setup.network:  # A plain shell's text stays.
                shell._describe()

    def _check_grants_for_remote_computers(self) -> None:
        files = "Put the files into the image, or into the workspace."
        refused = {
            "allow(network=True)": ("Use domains=.", any(g.network for g in self._grants)),
            "allow(read=...)": (files, any(grant.read for grant in self._grants)),
            "allow(write=...)": (files, any(grant.write for grant in self._grants)),
            "with_dependencies()": (
                "Put the packages into the image, or let the model install them.",
                self._packages or self._from_skills,
            ),
        }
        for name, (advice, is_asked) in refused.items():
            if is_asked:
                raise ConfigurationError(f"{name} works only on this machine. {advice}")


def _variables(env: object) -> Mapping[str, str | None]:
    """None stands for the host's own value."""
    advice = "For a key, or a value that depends on the session, use secrets=."
    if isinstance(env, Mapping):
        return _arguments.variables("env", env, advice)
    if callable(env):
        raise _arguments.wrong_type("env", "names, or names with their values", env, advice)
    return {_arguments.variable_name("env", name): None for name in _arguments.items("env", env)}
