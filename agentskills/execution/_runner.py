"""Running one command in a session: its turn, its packages, its services and its sandbox."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from anyio import to_thread

from agentskills._internal.concurrency import PerLoop
from agentskills.errors import ConfigurationError, SandboxUnavailableError, ToolError
from agentskills.execution._command import Command
from agentskills.execution._computers.computer import Job
from agentskills.execution._dependencies import environment_for, requirements_of
from agentskills.execution._outcome import READER_GRACE_SECONDS, CommandOutcome
from agentskills.execution._plan import CommandResources, Plan
from agentskills.execution._services import HostService
from agentskills.execution._setup import ExecutionSetup
from agentskills.execution._slots import FairSlots
from agentskills.execution._workbench import DISK_BYTES, OUTPUT
from agentskills.execution._workspace import SessionWorkspace
from agentskills.execution.sandbox import CommandLimits, OutputHandler, Sandbox, find_sandbox
from agentskills.execution.sandbox._launched import LaunchedSandbox
from agentskills.execution.sandbox._workbench_probe import require_loopback, require_workbench
from agentskills.sessions import Session
from agentskills.sessions._session import root_of, workspace_owner
from agentskills.tools import ToolContext

_logger = logging.getLogger("agentskills")


class CommandRunner:
    """Runs the commands of one shell tool. A box that takes the tool replaces `setup`."""

    def __init__(
        self,
        limits: CommandLimits,
        sandbox: Sandbox | None,
        work_dir: str | os.PathLike[str] | None,
    ) -> None:
        self.work_dir = work_dir
        self.setup = ExecutionSetup()
        self.setup.workspaces.place_in(work_dir, per_session=False)
        self._sandbox = sandbox
        self._is_fit_for_workbench = self._is_fit_for_proxy = False
        self._slots = PerLoop(lambda: FairSlots(limits.concurrent_runs))
        self._choosing = PerLoop(asyncio.Lock)

    async def sandbox(self) -> Sandbox:
        """The sandbox on this machine. It is chosen and checked on first use."""
        async with self._choosing.get():
            self._sandbox = self._sandbox or await find_sandbox()
            workbench = None if self.setup.is_remote else self.setup.workbench
            if workbench and not self._is_fit_for_workbench:
                await require_workbench(self._sandbox, packages=workbench.can_install)
                if workbench.background and not isinstance(self._sandbox, LaunchedSandbox):
                    raise ConfigurationError(
                        f"The sandbox {self._sandbox.name!r} runs one command at a time. For "
                        "background=True, use a built-in one, or pass a Computers of your own."
                    )
                self._is_fit_for_workbench = True
            if self.setup.network and not (self._is_fit_for_proxy or self.setup.has_network):
                await require_loopback(self._sandbox)
                self._is_fit_for_proxy = True
        return self._sandbox

    async def run(
        self,
        command: Command,
        context: ToolContext[Any],
        limits: CommandLimits,
        on_output: OutputHandler,
        *,
        background: bool = False,
    ) -> tuple[CommandOutcome, Plan]:
        session, setup = context.session, self.setup
        try:
            async with setup.workspaces.changing(session) as workspace:
                skills = await setup.loaded_skills(session)
                plan = await to_thread.run_sync(Plan, setup, command, skills, workspace.path)
                if background and plan.is_privileged:
                    raise ToolError(
                        "This script has rights of its own, so it cannot run in the background."
                    )
                outcome = await self._run(plan, context, workspace, limits, on_output, background)
                return outcome, plan
        except (ConfigurationError, SandboxUnavailableError) as error:
            _logger.error("A command could not run: %s", error)  # Only the host can fix this.
            raise

    async def _run(
        self,
        plan: Plan,
        context: ToolContext[Any],
        workspace: SessionWorkspace,
        limits: CommandLimits,
        on_output: OutputHandler,
        background: bool,
    ) -> CommandOutcome:
        setup, session = self.setup, context.session
        sandbox = None if setup.is_remote else await self.sandbox()
        packages = await self._packages_for(plan)
        root = root_of(session)  # Sub-agents must not multiply a user's share.
        async with self._slots.get().turn(root.user_id or root, root), AsyncExitStack() as stack:
            mirror = network = HostService()
            if workbench := setup.workbench:
                limits = replace(limits, disk_bytes=limits.disk_bytes or DISK_BYTES)
                mirror = await workbench.packages.access(on_hosts_network=plan.has_network)
            if setup.network:  # The proxy serves until the command's process group has ended.
                proxy = setup.network.for_command(context, plan, mirror)
                network = await stack.enter_async_context(proxy)
            resources = CommandResources(
                packages=packages, mirror=mirror, network=network, limits=limits
            )
            # On this machine, a script with grants of its own gets a sandbox of its own.
            if sandbox and (plan.is_privileged or not setup.computers):
                outcome = await self._in_sandbox(sandbox, plan, session, resources, on_output)
            else:
                assert setup.computers
                job = Job(
                    session=workspace_owner(session),
                    plan=plan,
                    resources=resources,
                    on_output=on_output,
                    background=background,
                    log=f"{OUTPUT}/{os.urandom(4).hex()}.log",
                    cleanup=stack,
                )
                outcome = await setup.computers.run(job, workspace, sandbox)
            outcome.notes.extend(network.notes)
            return outcome

    async def _in_sandbox(
        self,
        sandbox: Sandbox,
        plan: Plan,
        session: Session,
        resources: CommandResources,
        on_output: OutputHandler,
    ) -> CommandOutcome:
        async with AsyncExitStack() as stack:
            if self.setup.workbench and not plan.is_privileged:
                home = await self.setup.workspaces.home(session)
            else:
                temporary = await self.setup.scratch.folder("tmp")
                stack.push_async_callback(temporary.remove)
                home = temporary.path
            policy = await to_thread.run_sync(plan.policy, resources, home)
            try:
                # The sandbox enforces the command's time-out. This later one frees the slot if the
                # reader of the output has stalled.
                async with asyncio.timeout(resources.limits.timeout + READER_GRACE_SECONDS):
                    return CommandOutcome(await sandbox.run(plan.argv, policy, on_output))
            except TimeoutError:
                return CommandOutcome(None)

    async def _packages_for(self, plan: Plan) -> Path | None:
        wanted = list(self.setup.packages)
        if self.setup.install_skill_dependencies:
            for staged, script in plan.scripts:
                if script.endswith(".py") and script in staged.skill.resources:
                    wanted += await to_thread.run_sync(requirements_of, staged.skill, script)
        return await environment_for(wanted) if wanted else None
