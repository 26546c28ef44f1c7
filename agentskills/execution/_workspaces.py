"""Which folders are a session's, and for how long."""

import hashlib
import json
import os
import re
import stat
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills._internal.temporary import remove_tree
from agentskills.errors import WorkspaceError
from agentskills.execution._listing import walk
from agentskills.execution._s3.bucket import Bucket, is_s3_address
from agentskills.execution._s3.workspace import S3Workspace
from agentskills.execution._scratch import Scratch
from agentskills.execution._workspace import SessionWorkspace
from agentskills.sessions import Session
from agentskills.sessions._session import caller_of, is_stored, is_throwaway, workspace_owner

_MAX_REMEMBERED = 1000
_SUB_AGENTS = ".sub"  # Added to a session's folder name, for its unfinished sub-agents' folders.


class Workspaces:
    """Without `work_dir`, each session has a temporary folder that goes when the session does."""

    def __init__(self, scratch: Scratch) -> None:
        self.bucket: Bucket | None = None
        self.work_dir: str | os.PathLike[str] | None = None
        self.per_session = False
        self.may_be_shared = True
        self.scratch = scratch
        # Called with a computer's name when its session is over, before the folders go.
        self.end_computer: Callable[[str], Awaitable[None]] | None = None
        self._computer_names: weakref.WeakKeyDictionary[Session, str] = weakref.WeakKeyDictionary()
        self._by_session: weakref.WeakKeyDictionary[Session, SessionWorkspace] = (
            weakref.WeakKeyDictionary()
        )
        # A stored session is a new object at each call, yet `produced` needs its workspace.
        self._by_name: OrderedDict[str, SessionWorkspace] = OrderedDict()

    @property
    def is_shared(self) -> bool:
        return self.work_dir is not None and not self.per_session

    def place_in(self, work_dir: str | os.PathLike[str] | None, per_session: bool) -> None:
        is_remote = is_s3_address(work_dir)
        self.bucket = Bucket(str(work_dir)) if is_remote else None
        self.work_dir = None if is_remote else work_dir
        self.per_session = per_session
        self._by_name.clear()
        if not self.may_be_shared:
            self.require_per_session()

    async def get(self, session: Session) -> SessionWorkspace:
        if (session := workspace_owner(session)) not in self._by_session:
            workspace = await self._open(session)
            # Parallel tool calls all come here at once; the first to arrive wins.
            if self._by_session.setdefault(session, workspace) is workspace:
                session.on_close(self._closer(weakref.ref(session)))
        return self._by_session[session]

    @asynccontextmanager
    async def changing(self, session: Session) -> AsyncIterator[SessionWorkspace]:
        """Wraps each command and each edit that the model asks for."""
        workspace = await self.get(session)
        async with workspace.changing(workspace_owner(session).fence):
            yield workspace

    @asynccontextmanager
    async def reading(self, session: Session) -> AsyncIterator[SessionWorkspace]:
        workspace = await self.get(session)
        async with workspace.reading():
            yield workspace

    def computer_name(self, session: Session) -> str:
        """Sessions that have the same folders have the same computer."""
        if self.goes_by_name(session := workspace_owner(session)):
            return _name(session).rpartition("-")[2]
        return self._computer_names.setdefault(session, os.urandom(12).hex())

    async def home(self, session: Session) -> Path:
        """The folder for the workbench's /tmp, HOME and packages.

        It lasts as long as a workspace of the session's own would.
        """
        session = workspace_owner(session)
        if self.goes_by_name(session) and not self.bucket:
            return await to_thread.run_sync(lambda: _made(self._home_of(session)))
        workspace = await self.get(session)
        return await workspace.temporary_home(self.scratch)

    async def remove(self, session: Session) -> None:
        """Remove the session's computer and folders. A shared `work_dir` is left alone."""

        def remove_lasting() -> None:
            own_folder = self._own_folder(session)
            own = [] if self.is_shared else [own_folder]
            for folder in (self._home_of(session), Path(f"{own_folder}{_SUB_AGENTS}"), *own):
                remove_tree(folder)
                if folder.exists():
                    raise WorkspaceError(f"The files of session {session.id} cannot be removed.")

        if workspace_owner(session) is not session:  # A copy of the agent owns none of them.
            return
        await self._end_computer(session)
        self._by_name.pop(_name(session), None)
        await self._release(session)
        if self.goes_by_name(session) and self.bucket:
            await self.bucket.delete_below(_name(session))
            await self.bucket.delete_below(_name(session) + _SUB_AGENTS)
        elif self.goes_by_name(session):
            await uninterrupted(to_thread.run_sync(remove_lasting))

    async def remove_home(self, session: Session) -> list[str]:
        """Remove the session's /tmp and HOME.

        Returns their top-level names that held data, except hidden ones.
        """

        def remove(home: Path) -> list[str]:
            # A host's folder under /tmp, such as a work_dir, leaves only its empty mount point.
            found = {
                path.partition("/")[0]
                for place in ("tmp", "home")
                for path, status in walk(home / place).items()
                if stat.S_ISREG(status.st_mode) and status.st_size and not path.startswith(".")
            }
            remove_tree(home)
            return sorted(found)

        await self._end_computer(session)
        return await to_thread.run_sync(remove, await self.home(session))

    def require_per_session(self) -> None:
        """Give each session its own folder, whatever `place_in` says before or afterwards."""
        self.may_be_shared = False
        self.per_session = self.work_dir is not None

    def begin_call(self, session: Session) -> None:
        workspace = self._by_session.get(session)
        if workspace is None and self._by_name and self.goes_by_name(session):
            workspace = self._by_name.get(_name(session))
        if workspace:
            workspace.begin_call()

    def forget_all(self) -> None:
        self._by_session.clear()
        self._computer_names.clear()
        self._by_name.clear()

    def goes_by_name(self, session: Session) -> bool:
        """Whether another `Session` object with the same ids gets the same folders."""
        is_lasting = self.bucket is not None or (self.work_dir is not None and self.per_session)
        return is_stored(session) or (is_lasting and not is_throwaway(session))

    async def _open(self, session: Session) -> SessionWorkspace:
        by_name = self.goes_by_name(session)
        if not (by_name or self.is_shared):
            folder = await self.scratch.folder("workspace")
            return SessionWorkspace(folder.path, folder)
        name = _name(session)
        workspace: SessionWorkspace
        if self.bucket:
            workspace = self._by_name.get(name) or S3Workspace(
                self.bucket, name, await self.scratch.folder("workspace")
            )
        else:
            locate = self._given_folder if self.is_shared else lambda: self._own_folder(session)
            workspace = SessionWorkspace(await to_thread.run_sync(lambda: _made(locate())))
        if not by_name:
            return workspace
        self._by_name[name] = self._by_name.pop(name, workspace)
        if len(self._by_name) > _MAX_REMEMBERED:
            self._by_name.popitem(last=False)
        return self._by_name[name]

    async def _release(self, session: Session) -> None:
        if workspace := self._by_session.pop(session, None):
            await workspace.release()

    async def _end_computer(self, session: Session) -> None:
        if self.end_computer and (self.goes_by_name(session) or session in self._computer_names):
            await self.end_computer(self.computer_name(session))

    def _closer(self, session: "weakref.ref[Session]") -> Callable[[], Awaitable[None]]:
        # A weak reference, so that a dropped session is freed at once and takes its folder along.
        async def close() -> None:
            if (owner := session()) and owner in self._by_session:
                if not is_stored(owner):  # A stored session is closed after each call.
                    await self._end_computer(owner)
                await self._release(owner)

        return close

    def _given_folder(self) -> Path:
        assert self.work_dir is not None
        return Path(self.work_dir).expanduser().resolve()

    def _own_folder(self, session: Session) -> Path:
        is_given = self.work_dir is not None and self.per_session
        return (self._given_folder() if is_given else self.scratch.root()) / _name(session)

    def _home_of(self, session: Session) -> Path:
        return self._own_folder(session).with_suffix(".home")


def _name(session: Session) -> str:
    # The hash keeps ids apart that differ only in case, in odd characters or in their user.
    digest = hashlib.sha256(json.dumps([session.user_id, session.id]).encode()).hexdigest()
    if caller := caller_of(session):
        return f"{_name(workspace_owner(caller))}{_SUB_AGENTS}/agent-{digest[:24]}"
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', session.id)[:40]}-{digest[:24]}"


def _made(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise WorkspaceError(f"Cannot use {path} as a workspace: {error.strerror}.") from error
    return path
