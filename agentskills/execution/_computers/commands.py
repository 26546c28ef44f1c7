"""Runs a session's commands on its computer."""

import asyncio
import logging
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from agentskills._internal.concurrency import LoopResource, uninterrupted
from agentskills.errors import SandboxUnavailableError, ToolError
from agentskills.execution._computers.computer import Computer, Job
from agentskills.execution._computers.connection import ComputerLost
from agentskills.execution._computers.local import LocalComputer
from agentskills.execution._computers.notes import notes_on_command, notes_on_computer
from agentskills.execution._computers.pool import ComputerPool
from agentskills.execution._computers.remote import RemoteComputer
from agentskills.execution._grant import Grant
from agentskills.execution._outcome import KILLED, READER_GRACE_SECONDS, CommandOutcome
from agentskills.execution._workbench import DISK_BYTES, Workbench
from agentskills.execution._workspace import SessionWorkspace, Workspace
from agentskills.execution._workspaces import Workspaces
from agentskills.execution.sandbox import CommandLimits, Sandbox
from agentskills.execution.sandbox._launched import LaunchedSandbox
from agentskills.sessions import Session

_logger = logging.getLogger("agentskills")
# In `plugin_state`: the id of the last command's computer, and whether processes were left on it.
_STATE = "agentskills.computer"
_FOR_GRANTS = "g"  # Ends the name of the computer for scripts with grants of their own.


class SessionComputers:
    def __init__(
        self,
        workbench: Workbench,
        workspaces: Workspaces,
        limits: CommandLimits,
        grants: Sequence[Grant],
    ) -> None:
        self._back_end, self._idle_seconds = workbench.computers, workbench.idle_seconds
        self._workspaces, self._grants = workspaces, grants
        self._limits = replace(limits, disk_bytes=limits.disk_bytes or DISK_BYTES)
        self._pool = LoopResource(partial(self._open, workbench.max_computers))
        self._grant_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )
        self._unstored: weakref.WeakKeyDictionary[Session, str] = weakref.WeakKeyDictionary()

    async def open(self) -> None:
        await self._pool.get()

    async def run(
        self, job: Job, workspace: SessionWorkspace, sandbox: Sandbox | None
    ) -> CommandOutcome:
        """Run the job on its session's computer. `sandbox` is given for a local computer."""
        session, name = job.session, await self._name(job.session)
        if isinstance(sandbox, LaunchedSandbox):
            settings = self._limits, self._idle_seconds, self._workspaces, sandbox, job.plan
            make = partial(LocalComputer, name, workspace, *settings)
            async with (await self._pool.get()).use(name, session, workspace, make) as computer:
                try:
                    return await self._run(computer, job)
                finally:
                    workspace.has_background_writers = computer.has_processes
        if not job.plan.is_privileged:
            async with self.remote(session, workspace) as computer:
                return await self._run(computer, job)
        # A computer's processes can read each other's variables and change each other's files. So
        # a script with grants of its own runs on a second computer, which is cleared around it.
        await self.exchange(session, workspace)
        async with (
            self._grant_locks.setdefault(name, asyncio.Lock()),
            self.remote(session, workspace, _FOR_GRANTS) as second,
        ):
            await second.clear(session)
            try:
                return await self._run(second, job)
            finally:
                if second.is_connected and second.has_processes:
                    await uninterrupted(second.end_processes(session))

    @asynccontextmanager
    async def remote(
        self, session: Session, workspace: Workspace, suffix: str = ""
    ) -> AsyncIterator[RemoteComputer]:
        assert self._back_end
        name = await self._name(session) + suffix
        make = partial(RemoteComputer, name, workspace, self._limits, self._back_end)
        async with (await self._pool.get()).use(name, session, workspace, make) as computer:
            assert isinstance(computer, RemoteComputer)
            yield computer

    def has_unsaved_files(self, session: Session) -> bool:
        """Whether processes on another machine may have written since the last command."""
        state = session.plugin_state.get(_STATE)
        return bool(self._back_end and state and state[1])

    async def exchange(self, session: Session, workspace: Workspace) -> None:
        """Sync the workspace between commands, since background processes use its files too."""
        name = self._workspaces.computer_name(session)
        if self.has_unsaved_files(session) and (await self._pool.get()).running(name):
            async with self.remote(session, workspace) as computer:
                await computer.save(session)

    async def end(self, name: str) -> None:
        try:
            pool = await self._pool.get()
        except SandboxUnavailableError as error:  # The session's other clean-up must go on.
            _logger.warning("A computer could not be removed, and ends when idle: %s", error)
            return
        await pool.end(name)
        if any(grant.skill for grant in self._grants):
            await pool.end(name + _FOR_GRANTS)

    async def aclose(self) -> None:
        names = list(self._unstored.values())  # No other worker could find these computers.
        self._unstored.clear()
        if names:
            pool = await self._pool.get()
            for name in names:
                pool.end_soon(name)
                pool.end_soon(name + _FOR_GRANTS)
        await self._pool.aclose()

    async def _open(self, max_computers: int) -> AsyncGenerator[ComputerPool, None]:
        async with AsyncExitStack() as stack:
            if self._back_end:
                stack.push_async_callback(self._back_end.aclose)
                # A computer with a network of its own could go past the proxy.
                if any(grant.proxied.needs_proxy for grant in self._grants):
                    await self._back_end.check_network()
                await self._back_end.open(self._limits)
            stack.push_async_callback((pool := ComputerPool(self._back_end, max_computers)).aclose)
            yield pool

    async def _name(self, session: Session) -> str:
        """The computer's name. Also arranges to end it if the session is dropped unclosed."""
        name = self._workspaces.computer_name(session)
        loop, pool = asyncio.get_running_loop(), await self._pool.get()
        if not self._workspaces.goes_by_name(session) and session not in self._unstored:
            self._unstored[session] = name
            weakref.finalize(session, _end_soon, loop, pool, name).atexit = False
        return name

    async def _run(self, computer: Computer, job: Job) -> CommandOutcome:
        session, is_main, notes = job.session, not job.plan.is_privileged, []
        if is_main:
            last = session.plugin_state.get(_STATE)
            notes = notes_on_computer(computer, last, is_remote=bool(self._back_end))
        try:
            try:
                # The guest enforces the command's time-out. This later one frees the slot if the
                # reader of the output has stalled.
                async with asyncio.timeout(job.resources.limits.timeout + READER_GRACE_SECONDS):
                    reply = await computer.run(job)
            except BaseException:
                if computer.is_connected:  # What a cancelled command wrote is kept, as on the host.
                    with suppress(ToolError, ComputerLost):
                        await uninterrupted(computer.save(session))
                raise
            finally:
                if is_main:
                    session.plugin_state[_STATE] = [computer.id, computer.has_processes]
            notes += notes_on_command(reply, job) + await uninterrupted(computer.save(session))
        except TimeoutError:
            return CommandOutcome(None, notes=notes)
        except ComputerLost as error:
            notes.append(f"The sandbox was lost while this command ran. {error}")
            return CommandOutcome(KILLED, notes=notes)
        status = None if reply.was_stopped else reply.status or (KILLED * reply.has_overgrown)
        return CommandOutcome(status, pid=reply.pid if reply.status is None else None, notes=notes)


def _end_soon(loop: asyncio.AbstractEventLoop, pool: ComputerPool, name: str) -> None:
    # The garbage collector calls this in any thread.
    for each in (name, name + _FOR_GRANTS):
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(pool.end_soon, each)
