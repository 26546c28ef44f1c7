import asyncio
import inspect
import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from anyio import to_thread

from agentskills._concurrency import PerLoop
from agentskills._text import ClippedText, listing
from agentskills.errors import ConfigurationError, ToolError
from agentskills.execution._command import Command, parse
from agentskills.execution._dependencies import environment_for, requirements_of
from agentskills.execution._policy import build_policy
from agentskills.execution._site import Site, StagedSkill
from agentskills.execution._workspace import Workspace
from agentskills.execution.sandbox import Limits, Policy, Sandbox, find_sandbox
from agentskills.execution.sandbox._system import node_program
from agentskills.messages import ToolResult
from agentskills.tools import Tool, ToolContext

Approval: TypeAlias = Callable[[str], bool | Awaitable[bool]]

SHELL_TOOL = "execute_shell_command"

_logger = logging.getLogger("agentskills")
_MAX_COMMAND_CHARS = 30_000
_TIMED_OUT = 124  # As the `timeout` program reports it.
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w-]+)")


class ShellCommandTool(Tool):
    """`execute_shell_command`: runs a command in a sandbox, in the session's workspace.

    Args:
        work_dir: The workspace of all sessions. Defaults to a temporary folder for each.
        allowed_commands: Programs that run without asking, and without a shell.
        approval: Asked about any other command, which then runs in a shell in the same sandbox.
            Only True lets it run. A sync callback runs in a thread.
        allow_any_command: Run every command without asking.
        limits: What one command may use.
        sandbox: Defaults to the strongest that works here. With none, nothing runs.
    """

    def __init__(
        self,
        work_dir: str | os.PathLike[str] | None = None,
        allowed_commands: Iterable[str] = frozenset({"python", "python3", "node", "nodejs"}),
        approval: Approval | None = None,
        *,
        allow_any_command: bool = False,
        limits: Limits | None = None,
        sandbox: Sandbox | None = None,
    ) -> None:
        if isinstance(allowed_commands, str):
            raise ConfigurationError('allowed_commands is a set of programs, such as {"python"}.')
        self.allowed_commands = frozenset(allowed_commands)
        self.limits = limits or Limits()
        self._approval = approval
        self._allow_any = allow_any_command
        self._sandbox = sandbox
        self._site = Site()
        self._work_dir = self._site.workspaces.work_dir = work_dir
        self._slots = PerLoop(lambda: asyncio.Semaphore(self.limits.concurrent_runs))
        self._choosing = PerLoop(asyncio.Lock)
        super().__init__(
            self._execute,
            name=SHELL_TOOL,
            description="Run a command, such as a loaded skill's script, in the working folder.",
            # It keeps to its own limits; waiting for a person or for a turn is not running.
            timeout=math.inf,
            max_result_chars=2 * self.limits.output_chars + 2000,
        )

    async def _execute(
        self, context: ToolContext[Any], command: str, timeout: float | None = None
    ) -> ToolResult:
        if len(command) > _MAX_COMMAND_CHARS:
            raise ToolError(f"A command has at most {_MAX_COMMAND_CHARS:,} characters.")
        site = self._site
        workspace = await site.workspaces.for_writing(context.session)
        skills = await site.loaded_skills(context.session)
        parsed = await to_thread.run_sync(
            parse, command, skills, lambda path: os.path.lexists(workspace.path / path)
        )
        listed = not parsed.needs_shell and parsed.words[0] in self.allowed_commands
        if not (listed or self._allow_any or await self._approve(command)):
            raise ToolError(
                f"Not run: this command is not allowed. Allowed programs: "
                f"{listing(sorted(self.allowed_commands))}; one at a time, with no pipes, "
                "redirects, variables or &&. You are already in the working folder."
            )
        packages = await self._packages_for(parsed)
        # A shell could hand one skill's secrets to any other program, unless a person checked it.
        vouched_for = listed or not self._allow_any or not parsed.needs_shell
        seconds = (
            min(timeout, self.limits.timeout) if timeout and timeout > 0 else self.limits.timeout
        )

        async with self._slots.get(), AsyncExitStack() as stack:
            temporary = await site.scratch.folder("tmp")
            stack.push_async_callback(temporary.remove)
            argv, policy = await to_thread.run_sync(
                partial(
                    self._plan,
                    parsed,
                    listed,
                    vouched_for,
                    workspace,
                    temporary.path,
                    skills,
                    packages,
                )
            )
            return await self._run(argv, policy, seconds, context)

    async def _approve(self, command: str) -> bool:
        if self._approval is None:
            return False
        try:
            answer = await to_thread.run_sync(self._approval, command, abandon_on_cancel=True)
            return (await answer if inspect.isawaitable(answer) else answer) is True
        except Exception:
            _logger.exception("The approval callback failed, so the command was refused")
            return False

    async def _packages_for(self, command: Command) -> Path | None:
        wanted = list(self._site.packages)
        if self._site.install_skill_dependencies:
            for staged, script in command.scripts:
                if script.endswith(".py"):
                    wanted += await to_thread.run_sync(requirements_of, staged.skill, script)
        return await environment_for(wanted) if wanted else None

    def _plan(
        self,
        command: Command,
        listed: bool,
        vouched_for: bool,
        workspace: Workspace,
        temporary: Path,
        skills: list[StagedSkill],
        packages: Path | None,
    ) -> tuple[list[str], Policy]:
        site = self._site
        owners = list(dict.fromkeys(staged for staged, _ in command.scripts))
        names: set[str | None] = {None}
        if len(owners) == 1 and vouched_for:
            names |= {owners[0].skill.name, owners[0].skill.skill_id}
        shared_root = [workspace.path.parent] if site.workspaces.per_session else []
        policy = build_policy(
            workspace=workspace.path,
            temporary=temporary,
            private=[temporary.parent, *shared_root],
            skills=list(dict.fromkeys([*owners, *skills])),
            grants=[grant for grant in site.grants if grant.skill in names],
            packages=packages,
            limits=self.limits,
        )
        programs = {"python": sys.executable, "python3": sys.executable}
        if node := node_program():
            programs |= {"node": str(node), "nodejs": str(node)}
        if listed:
            return [programs.get(command.words[0], command.words[0]), *command.words[1:]], policy
        # As functions, so that these names mean the same inside a pipeline.
        aliases = "".join(
            f'{name}() {{ {shlex.quote(path)} "$@"; }}; ' for name, path in programs.items()
        )
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        return [shell, "-c", aliases + command.line], policy

    async def _run(
        self, argv: list[str], policy: Policy, seconds: float, context: ToolContext[Any]
    ) -> ToolResult:
        sandbox = await self._chosen_sandbox()
        output = {name: ClippedText(self.limits.output_chars) for name in ("stdout", "stderr")}

        async def relay(text: str, channel: str) -> None:
            output[channel].add(text)
            await context.emit(text, channel)

        note = ""
        try:
            async with asyncio.timeout(seconds):
                status = await sandbox.run(argv, policy, relay)
        except TimeoutError:
            status, note = _TIMED_OUT, f"\nThe command was stopped after {seconds:g} seconds."
        stdout, stderr = str(output["stdout"]), str(output["stderr"])
        if status and (missing := _MISSING_MODULE.search(stderr)):
            note = (
                f"\nThe module {missing[1]} is not installed, and pip cannot work in here. Tell "
                "the user: the host can provide it with code_execution().with_dependencies([...])."
            )
        return ToolResult(
            f"<returncode>{status}</returncode>\n<stdout>{stdout}</stdout>\n"
            f"<stderr>{stderr}</stderr>{note}",
            is_error=status != 0,
        )

    async def _chosen_sandbox(self) -> Sandbox:
        async with self._choosing.get():
            self._sandbox = self._sandbox or await find_sandbox()
        return self._sandbox
