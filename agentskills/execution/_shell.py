import logging
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from anyio import to_thread

from agentskills._internal.callbacks import run_callback
from agentskills._internal.text import name_list
from agentskills.errors import ConfigurationError, SandboxUnavailableError, ToolError
from agentskills.execution import _arguments
from agentskills.execution._advice import (
    missed_skill_files,
    missing_module,
    skills_to_load,
    write_to_a_skill,
)
from agentskills.execution._command import Command, parse
from agentskills.execution._descriptions import shell_description, shell_parameters
from agentskills.execution._locations import locate
from agentskills.execution._outcome import KEPT_BYTES, Output
from agentskills.execution._plan import Plan
from agentskills.execution._runner import CommandRunner
from agentskills.execution._workbench import DISK_BYTES, OUTPUT
from agentskills.execution.sandbox import CommandLimits, Sandbox
from agentskills.execution.sandbox._launcher import disk_is_full
from agentskills.messages import ToolResult
from agentskills.sessions import Session
from agentskills.sessions._decisions import as_shown, record_of
from agentskills.sessions._session import ledger_of
from agentskills.tools import Tool, ToolContext
from agentskills.tools._builtin_names import SHELL_TOOL

CommandApprover: TypeAlias = Callable[[str], bool | Awaitable[bool]]


_logger = logging.getLogger("agentskills")
_TIMED_OUT = 124  # As the `timeout` program reports it.


class ShellCommandTool(Tool):
    """`execute_shell_command`: runs a command in a sandbox, in the session's workspace.

    Args:
        work_dir: The workspace of all sessions. Defaults to a temporary folder for each.
        allowed_commands: Programs that run without asking, if the command holds nothing else.
        approval: Asked about any other command, which then runs in the same sandbox.
            Only True lets it run. A sync callback runs in a thread.
        allow_any_command: Run every command without asking.
        limits: What one command may use.
        sandbox: Defaults to the strongest that works here. With none, nothing runs.
    """

    def __init__(
        self,
        work_dir: str | os.PathLike[str] | None = None,
        allowed_commands: Iterable[str] = frozenset({"python", "python3", "node", "nodejs"}),
        approval: CommandApprover | None = None,
        *,
        allow_any_command: bool = False,
        limits: CommandLimits | None = None,
        sandbox: Sandbox | None = None,
    ) -> None:
        if isinstance(allowed_commands, str):
            raise ConfigurationError('allowed_commands is a set of programs, such as {"python"}.')
        if work_dir is not None:
            _arguments.path("work_dir", work_dir)
        if not (approval is None or callable(approval)):
            raise _arguments.wrong_type("approval", "a function", approval)
        if not isinstance(limits, CommandLimits | None):
            raise _arguments.wrong_type("limits", "a CommandLimits", limits)
        if not isinstance(sandbox, Sandbox | None):
            raise _arguments.wrong_type("sandbox", "a Sandbox", sandbox)
        self.allowed_commands = frozenset(_arguments.texts("allowed_commands", allowed_commands))
        self.limits = limits or CommandLimits()
        self._approval = approval
        self._allow_any = _arguments.flag("allow_any_command", allow_any_command)
        self._runner = CommandRunner(self.limits, sandbox, work_dir)
        super().__init__(
            self._execute,
            name=SHELL_TOOL,
            # `limits` times the command. Waiting for approval or for a slot must not count.
            timeout=math.inf,
            max_result_chars=2 * self.limits.output_chars + 4000,
            ordered=True,
        )
        self._describe()

    async def would_refuse(self, command: str) -> bool:
        """Whether only an approval from outside this tool could let the command run."""
        try:
            parsed = await to_thread.run_sync(parse, command)
        except ToolError:
            return False  # Malformed: no approval would help.
        return not (self._approval or self._needs_no_approval(parsed))

    def _describe(self) -> None:
        workbench = self._runner.setup.workbench
        self.description = shell_description(self._runner.setup, self.limits)
        self.parameters = shell_parameters(self.limits, bool(workbench and workbench.background))

    def _needs_no_approval(self, command: Command) -> bool:
        is_open = self._allow_any or self._runner.setup.workbench is not None
        return is_open or command.is_one_of(self.allowed_commands)

    async def _execute(
        self,
        context: ToolContext[Any],
        command: str,
        timeout: float | None = None,
        background: bool = False,
    ) -> ToolResult:
        setup = self._runner.setup
        if background and not setup.computers:
            raise ToolError("Not run: here no process outlives its command.")
        is_short = len(command) < 500  # A short command parses faster than a thread starts.
        parsed = parse(command) if is_short else await to_thread.run_sync(parse, command)
        is_allowed = self._needs_no_approval(parsed) or context.approved
        if not (is_allowed or await self._approve(command, context)):
            raise ToolError(
                f"Not run: this command is not allowed. Allowed programs: "
                f"{name_list(sorted(self.allowed_commands))}; one at a time, with no pipes, "
                "redirects, variables or &&. You are already in the working folder."
            )
        limits = self.limits
        if timeout and 0 < timeout < limits.timeout:
            limits = replace(limits, timeout=timeout)
        keep = setup.workbench is not None
        output = {name: Output(limits.output_chars, keep=keep) for name in ("stdout", "stderr")}

        async def relay(text: str, channel: str) -> None:
            await output[channel].add(text)
            await context.emit(text, channel)

        outcome, plan = await self._runner.run(
            parsed, context, limits, relay, background=background
        )
        context.skill = plan.skill_name or context.skill
        stdout, stderr, status = str(output["stdout"]), str(output["stderr"]), outcome.status
        if status is None:
            status, notes = _TIMED_OUT, [self._time_out_note(limits.timeout)]
        else:
            notes = await self._advice(plan, context.session, stdout, stderr, bool(status))
        is_full = disk_is_full(limits.disk_bytes or DISK_BYTES)
        if keep and not (is_full in outcome.notes or is_full in stderr):
            for name, each in output.items():
                notes += await self._keep(context.session, name, each) if each.is_clipped else []
        head = f"<pid>{outcome.pid}</pid>" if outcome.pid else f"<returncode>{status}</returncode>"
        result = f"{head}\n<stdout>{stdout}</stdout>\n<stderr>{stderr}</stderr>"
        return ToolResult("\n".join([result, *outcome.notes, *notes]), is_error=status != 0)

    def _time_out_note(self, timeout: float) -> str:
        note = f"The command was stopped after {timeout:g} seconds"
        note += ", which is the most that one may take." if timeout == self.limits.timeout else "."
        return note + " Run a longer job with background=true." * bool(self._runner.setup.computers)

    async def _keep(self, session: Session, name: str, output: Output) -> list[str]:
        path = f"{OUTPUT}/{os.urandom(4).hex()}.{name}"
        try:
            async with locate(self._runner.setup, session, path) as file:
                await file.write(bytes(output.whole))
        except (ToolError, SandboxUnavailableError):  # The command's own result matters more.
            return []
        part = "All" if output.is_whole else f"The first {KEPT_BYTES // 2**20} MiB"
        return [f"{part} of {name} is in {path}"]

    async def _advice(
        self, plan: Plan, session: Session, stdout: str, stderr: str, has_failed: bool
    ) -> list[str]:
        stdout = stdout if has_failed else ""
        if not (stdout or stderr):
            return []
        workbench = self._runner.setup.workbench
        can_install = workbench is not None and workbench.can_install and not plan.is_privileged
        shown = {
            name: f"$SKILLS_DIR/{name}" if workbench else folder
            for name, folder in plan.paths.folders.items()
        }
        unloaded = await self._runner.setup.unloaded_skills(session)
        to_load = skills_to_load(f"{stderr}\n{stdout}", plan.paths, unloaded, plan.cwd)
        return await to_thread.run_sync(
            lambda: (
                [*to_load]
                or [
                    *missing_module(stderr, can_install=can_install),
                    *write_to_a_skill(stderr),
                    *missed_skill_files(f"{stderr}\n{stdout}", plan.paths, shown),
                ]
            )
        )

    async def _approve(self, command: str, context: ToolContext[Any]) -> bool:
        if self._approval is None:
            return False
        try:
            answer = await run_callback(self._approval, command, abandon_on_cancel=True)
            is_approved = answer is True
        except Exception:
            _logger.exception("The approval callback failed, so the command was refused")
            is_approved = False
        if run := ledger_of(context.session).active:
            call = context.tool_call
            shown = as_shown(call.arguments)
            await run.record_decision(record_of(is_approved, None, call.id, call.name, shown))
            await run.commit()  # So that a crash during the command cannot lose the record.
        return is_approved
