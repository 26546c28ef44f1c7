"""What all computers do alike. `local` and `remote` differ in how files get there."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from agentskills.execution._computers.base import ByteStream
from agentskills.execution._computers.guest import GuestClient, GuestReply
from agentskills.execution._plan import CommandResources, Plan
from agentskills.execution._system import System
from agentskills.execution._workspace import Workspace
from agentskills.execution.sandbox import CommandLimits, OutputHandler
from agentskills.sessions import Session


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One command for a computer.

    Attributes:
        session: The computer's owner. For a copy of the agent, that is its caller's session.
        log: The file for what the command prints after its result.
        cleanup: Closed by the computer, once all of the command's process group has ended.
    """

    session: Session
    plan: Plan
    resources: CommandResources
    on_output: OutputHandler
    background: bool
    log: str
    cleanup: AsyncExitStack


class Computer(ABC):
    """One session's computer, while this process is connected to it.

    Attributes:
        id: Changes when the computer is replaced, but not when another process connects.
        users: How many tools are using the computer now.
        has_processes: Whether any process was left running after the latest command.
    """

    system: System

    def __init__(
        self, name: str, workspace: Workspace, limits: CommandLimits, idle_seconds: float
    ) -> None:
        self.name, self.workspace = name, workspace
        self.id = ""
        self.users = 0
        self.last_used = time.monotonic()
        self.has_processes = False
        self._limits, self._idle_seconds = limits, idle_seconds
        self._guest = GuestClient()
        self._sharing = asyncio.Lock()
        self._shared: Mapping[str, Path] | None = None
        # The read-only files that each running command needs.
        self._needed: dict[object, Mapping[str, Path]] = {}

    @property
    def is_connected(self) -> bool:
        return self._guest.is_connected

    @abstractmethod
    async def start(self, session: Session) -> None: ...

    @abstractmethod
    async def prepare(self, session: Session) -> None:
        """Called before each use. Raises `ComputerLost` if a new computer is needed."""

    async def run(self, job: Job) -> GuestReply:
        self._needed[job.log] = self._read_only(job)
        job.cleanup.callback(self._needed.pop, job.log)
        await self._share_needed(job.session)
        self.has_processes = True  # Assume so, in case no reply comes.
        reply = await self._guest.run(
            job.session.fence,
            job.on_output,
            job.resources.ports,
            job.cleanup,
            command=job.plan.argv,
            cwd=job.plan.cwd,
            env=job.plan.environment(job.resources, self.system),
            timeout=job.resources.limits.timeout,
            background=job.background,
            log=job.log,
        )
        self.has_processes = reply.has_processes
        return reply

    async def save(self, session: Session) -> list[str]:
        """Bring the computer's changes into the workspace. Returns notes for the model."""
        return []

    async def aclose(self) -> None:
        await self._guest.aclose()

    def _read_only(self, job: Job) -> Mapping[str, Path]:
        return job.plan.read_only(job.resources)

    @abstractmethod
    async def _share(self, wanted: Mapping[str, Path], session: Session) -> None:
        """Make these the computer's read-only files and folders."""

    async def _share_needed(self, session: Session) -> None:
        async with self._sharing:
            wanted = {place: path for each in self._needed.values() for place, path in each.items()}
            if wanted != self._shared:
                self._shared = None
                await self._share(wanted, session)
                self._shared = wanted

    async def _connect(
        self,
        connecting: AbstractAsyncContextManager[ByteStream],
        session: Session,
        metered: Sequence[str],
        copy_at: str | None = None,
        mounts: Sequence[tuple[int, int]] = (),
    ) -> GuestReply:
        await self._guest.start(connecting)
        names = ("memory_bytes", "processes", "file_bytes", "disk_bytes")
        reply = await self._guest.request(
            "hello",
            session.fence,
            limits={name: int(min(getattr(self._limits, name), 2**62)) for name in names},
            idle_seconds=self._idle_seconds,
            workspace=copy_at,
            metered=metered,
            mounts=mounts,
        )
        self.id = reply.id
        return reply
