"""A computer that shares no folder with the host, so files travel over its stream.

The host's workspace is the truth. Its changes go to the computer before each command, and the
command's changes come back before its result is returned.
"""

import asyncio
import hashlib
import importlib.util
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from anyio import to_thread
from pydantic import TypeAdapter, ValidationError

from agentskills._internal.concurrency import with_breaks
from agentskills._internal.text import ClippedText
from agentskills.errors import SandboxUnavailableError, WorkspaceError
from agentskills.execution._computers.base import Computers
from agentskills.execution._computers.computer import Computer, Job
from agentskills.execution._computers.guest import RequestFailed
from agentskills.execution._computers.transfers import RemoteFile, Request, download, upload
from agentskills.execution._confined_files import MAX_ENTRIES
from agentskills.execution._guest.sync import SyncedFolder
from agentskills.execution._start.provision import START
from agentskills.execution._system import System
from agentskills.execution._workbench import (
    FROM_HOST,
    HOME,
    LINKS,
    OUTPUT,
    PYTHON,
    SESSION,
    WORKSPACE,
)
from agentskills.execution._workspace import Workspace
from agentskills.execution.sandbox import CommandLimits
from agentskills.execution.sandbox._system import SITE
from agentskills.sessions import Session

_START, _SITE, _MORE_PACKAGES = f"{FROM_HOST}/_start", f"{FROM_HOST}/_site", f"{FROM_HOST}/python"
_LISTING_BYTES = MAX_ENTRIES * 512  # A generous average for one entry's line.
_FEW_ENTRIES = 200
_PROVISION_SECONDS = 60


class RemoteComputer(Computer):
    def __init__(
        self, name: str, workspace: Workspace, limits: CommandLimits, computers: Computers
    ) -> None:
        super().__init__(name, workspace, limits, computers.idle_seconds)
        self._computers = computers
        self._python = ""
        self._copy: SyncedFolder | None = None  # None until it is compared with the guest's.
        self._syncing = asyncio.Lock()
        self._scanned_at: object = None  # When the host's copy was last scanned.
        self._notes: list[str] = []
        self._needed["system"] = {_START: START, _SITE: SITE}
        self._pip: Path | None = None

    async def start(self, session: Session) -> None:
        connecting = self._computers.connect(self.name, self._limits)
        try:
            hello = await self._connect(connecting, session, [SESSION, "/tmp"], WORKSPACE)
            self._python = hello.python
            await self._provision(session)
        except RequestFailed as error:
            raise _unfit(str(error)) from None

    async def prepare(self, session: Session) -> None:
        async with self._sync():
            if self._copy is None:
                copy, self._scanned_at = SyncedFolder(str(self.workspace.path), with_breaks), None
                await download(self._request("list_known", session), copy.adopt, _LISTING_BYTES)
                self._copy = copy
            request = self._request("take_changes", session)
            if reply := await upload(request, partial(self._pack, session)):
                self._notes += [f"Not copied to the sandbox: {each}" for each in reply.names[:5]]

    async def save(self, session: Session) -> list[str]:
        def unpack(source: BufferedIOBase) -> None:
            assert copy and self._limits.disk_bytes
            failures = copy.unpack(source, self._limits.disk_bytes, keep_own=True)
            self._notes += [f"A file could not be saved: {each[:200]}" for each in failures[:5]]

        room = (self._limits.disk_bytes or 0) + _LISTING_BYTES
        async with self._sync():
            if copy := self._copy:
                try:
                    await download(self._request("send_changes", session), unpack, room)
                except RequestFailed as error:
                    self._copy = None
                    self._notes.append(f"Nothing was saved: {error}.")
                notes, self._notes = self._notes, []
                return notes
        raise WorkspaceError("The sandbox's changes were not saved.")

    async def clear(self, session: Session) -> None:
        """Remove all that earlier commands left, but for the workspace's files."""
        self._shared = None
        await self.end_processes(session)
        await self._guest.request("clear", session.fence, folders=[SESSION, "/tmp", "/dev/shm"])
        await self._provision(session)

    async def end_processes(self, session: Session) -> None:
        await self._guest.request("end_processes", session.fence)
        self.has_processes = False

    def file(self, session: Session, root: str, path: str) -> RemoteFile:
        """A file outside the workspace, which only the computer has."""
        return RemoteFile(partial(self._guest.request, fence=session.fence, root=root, path=path))

    def _read_only(self, job: Job) -> Mapping[str, Path]:
        # Many images have Python without pip. It is large, so it goes only when a command names it.
        if self._pip and "pip" in job.plan.argv[-1]:
            self._needed["pip"] = {f"{_MORE_PACKAGES}/pip": self._pip}
        return super()._read_only(job)

    async def _share(self, wanted: Mapping[str, Path], session: Session) -> None:
        versions = {
            place: hashlib.sha256(bytes(path)).hexdigest() for place, path in wanted.items()
        }
        reply = await self._guest.request("keep_shared", session.fence, wanted=versions)
        for place in wanted.keys() & reply.names:
            pack = partial(_pack_whole, wanted[place], place.rpartition("/")[2])
            request = self._request("take_shared", session, place=place, version=versions[place])
            await upload(request, pack)

    async def _provision(self, session: Session) -> None:
        output = {"stdout": ClippedText(10_000), "stderr": ClippedText(500)}

        async def collect(text: str, channel: str) -> None:
            output[channel].add(text)

        await self._share_needed(session)
        arguments = [LINKS, HOME, PYTHON, _MORE_PACKAGES]
        async with AsyncExitStack() as cleanup:
            await self._guest.run(
                session.fence,
                collect,
                {},
                cleanup,
                command=[self._python, "-I", "-Xutf8", f"{_START}/provision.py", *arguments],
                cwd=WORKSPACE,
                env={},
                timeout=_PROVISION_SECONDS,
                background=False,
                log=f"{OUTPUT}/start.log",
            )
        try:
            found = TypeAdapter(System).validate_json(str(output["stdout"]))
        except ValidationError:
            raise _unfit(str(output["stderr"]).strip()) from None
        self.system = replace(found, start=_START, site=_SITE)
        if not found.has_pip and (pip := await to_thread.run_sync(importlib.util.find_spec, "pip")):
            self._pip = Path(str(pip.origin)).parent

    @asynccontextmanager
    async def _sync(self) -> AsyncIterator[None]:
        """Allows one sync at a time.

        After a failure, `prepare` compares both copies anew, and the host's wins.
        """
        async with self._syncing:
            try:
                yield
            except BaseException as error:
                self._copy = None
                if isinstance(error, ValueError | OSError | RequestFailed):
                    cause = getattr(error, "strerror", None) or error
                    raise WorkspaceError(
                        f"The working folder could not be copied: {cause}. What was not saved "
                        "before will be undone."
                    ) from error
                raise

    def _pack(self, session: Session, out: BufferedIOBase) -> None:
        """Many files are scanned only in a new call, or once the root shows that any changed."""
        assert self._copy
        call, root = session.call_state.setdefault(self, object()), os.stat(self.workspace.path)
        before, self._scanned_at = self._scanned_at, (call, root.st_mtime_ns, root.st_ctime_ns)
        if before != self._scanned_at or len(self._copy.known) < _FEW_ENTRIES:
            self._copy.pack(out)

    def _request(self, action: str, session: Session, **arguments: Any) -> Request:
        return partial(self._guest.request, action, session.fence, **arguments)


def _pack_whole(source: Path, name: str, out: BufferedIOBase) -> None:
    source = source.resolve()
    SyncedFolder(str(source.parent), with_breaks).pack_as(source.name, name, out)


def _unfit(cause: str) -> SandboxUnavailableError:
    return SandboxUnavailableError(
        f"The computer could not be set up: {cause.rstrip('.')}. It needs bash, Python with its "
        f"whole standard library, and writable folders at {SESSION} and /tmp that allow programs."
    )
