"""The folder in which a session's scripts and file tools work."""

import math
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

import aiofiles
from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills._internal.held_open import held_open
from agentskills.execution import _confined_files
from agentskills.execution._listing import Baseline, walk
from agentskills.execution._scratch import Scratch, ScratchFolder

_PIECE_BYTES = 2**18
_READ_BYTES = 512 * 2**20
_FEW_ENTRIES, _UNCOUNTED_BYTES, _SMALLEST_FILE = 200, 2**20, 4096


class Workspace:
    """Use these methods instead of opening files under `path`: a script can plant links there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._before_call: Baseline | None = None
        self._uncounted = 0  # Bytes written since `room` last counted all files and found room.

    def __repr__(self) -> str:
        return f"<Workspace {self.path}>"

    async def write(self, path: str, content: bytes | str | AsyncIterable[bytes]) -> None:
        """Create or replace a file, and any folders above it. It appears whole or not at all."""
        self._uncounted += _SMALLEST_FILE
        async with self._changing(only=path):
            if isinstance(content, AsyncIterable):
                await self._write_pieces(path, content)
            else:
                data = content.encode(errors="replace") if isinstance(content, str) else content
                self._uncounted += len(data)
                await to_thread.run_sync(_confined_files.write, self.path, path, [data])

    async def read(self, path: str, *, max_bytes: int = _READ_BYTES) -> bytes:
        """A whole file's bytes. A file over `max_bytes` is refused, and no link is followed."""
        await self._refresh()
        return await to_thread.run_sync(_confined_files.read, self.path, path, max_bytes)

    async def stream(
        self, path: str, *, max_bytes: int = _READ_BYTES
    ) -> AsyncGenerator[bytes, None]:
        """As `read`, a piece at a time."""
        await self._refresh()
        async with (
            held_open(lambda: _confined_files.OpenFile(self.path, path, max_bytes)) as opened,
            aiofiles.open(opened.descriptor, "rb", closefd=False) as file,
        ):
            left = opened.size  # A script may be adding to it.
            while piece := await file.read(min(left, _PIECE_BYTES)):
                left -= len(piece)
                yield piece

    async def delete(self, path: str) -> None:
        """Remove a file."""
        async with self._changing(only=path):
            await to_thread.run_sync(_confined_files.delete, self.path, path)

    async def sizes(self) -> dict[str, int]:
        """The bytes in each regular file."""
        return {path: status.st_size for path, status in (await self._statuses()).items()}

    async def files(self) -> list[str]:
        """The relative paths of all regular files."""
        return list(await self.sizes())

    async def produced(self) -> list[str]:
        """The files that are new or changed since the session's latest call began to use tools."""

        def changed(before: Baseline) -> list[str]:
            found = walk(self.path)
            return sorted(before.changed(found).intersection(_regular_files(found)))

        return await to_thread.run_sync(changed, self._before_call) if self._before_call else []

    async def _statuses(self) -> dict[str, os.stat_result]:
        await self._refresh()
        return await to_thread.run_sync(lambda: _regular_files(walk(self.path)))

    async def _refresh(self) -> None:
        """Fetch the files before a read, if they are stored elsewhere."""

    def _changing(
        self, fence: int | None = None, only: str | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Fetch the files before a change and save them after it, if they are stored elsewhere.

        A claim's holder passes its `fence`. The host passes the `only` path that it changes.
        """
        return nullcontext()

    async def _write_pieces(self, path: str, content: AsyncIterable[bytes]) -> None:
        async with held_open(lambda: _confined_files.Draft(self.path, path)) as draft:
            async with aiofiles.open(draft.descriptor, "wb", closefd=False) as file:
                async for piece in content:
                    with _confined_files.explained(path):
                        await file.write(piece)
                        # So `room` sees the piece, and a full disk is reported here.
                        await file.flush()
                    self._uncounted += len(piece)
            await uninterrupted(to_thread.run_sync(draft.publish))


class SessionWorkspace(Workspace):
    """A workspace as `Workspaces` manages it. It owns the session's temporary folders."""

    _baseline_entries = 100

    def __init__(self, path: Path, temporary: ScratchFolder | None = None) -> None:
        super().__init__(path)
        self.has_background_writers = False
        self._temporary = temporary
        self._home: ScratchFolder | None = None

    def begin_call(self) -> None:
        """Start `produced` afresh. The next change takes a new baseline."""
        self._before_call = None

    @asynccontextmanager
    async def changing(self, fence: int | None) -> AsyncIterator[None]:
        """Wraps a command or an edit. `fence` is that of the session's claim."""
        async with self._changing(fence):
            if self._before_call is None:
                baseline = await to_thread.run_sync(Baseline, self.path, self._baseline_entries)
                # Parallel sub-agents all get here at once. The first baseline is kept.
                self._before_call = self._before_call or baseline
            yield

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        """Wraps code that reads the files under `path` directly."""
        await self._refresh()
        yield

    async def size(self, path: str) -> int | None:
        """The bytes in one regular file. None if `files` would not list it."""
        await self._refresh()
        return await to_thread.run_sync(_confined_files.size, self.path, path)

    async def statuses(self) -> dict[str, os.stat_result]:
        """What `os.stat` says of each regular file."""
        return await self._statuses()

    async def room(self, limit: int, *, besides: str = "", adding: int = 0) -> float:
        """The bytes left of `limit`. None are left if there are too many files to count.

        Counting many files is slow, so between whole counts only those nearest the top are counted.
        """
        is_due = self._uncounted + adding > _UNCOUNTED_BYTES

        def count() -> float:
            found = walk(self.path, None if is_due else _FEW_ENTRIES)
            if len(found) >= _confined_files.MAX_ENTRIES:
                return math.inf
            found.pop(besides, None)
            return sum(status.st_size for status in found.values() if stat.S_ISREG(status.st_mode))

        room = limit - adding - await to_thread.run_sync(count)
        if is_due:
            self._uncounted = 0 if room >= 0 else _UNCOUNTED_BYTES + 1
        return room

    async def temporary_home(self, scratch: Scratch) -> Path:
        """A folder for /tmp and HOME that lasts as long as this workspace."""
        if self._home is None:
            folder = await scratch.folder("home")
            self._home = self._home or folder
        return self._home.path

    async def release(self) -> None:
        """Remove the temporary folders, once the session object is closed."""
        for folder in filter(None, [self._temporary, self._home]):
            await folder.remove()


def managed(workspace: Workspace) -> SessionWorkspace:
    """A workspace from `SkillBox.workspace`, with the methods that only this package uses."""
    assert isinstance(workspace, SessionWorkspace)
    return workspace


def _regular_files(found: Mapping[str, os.stat_result]) -> dict[str, os.stat_result]:
    return {
        path: found[path]
        for path in sorted(found)
        if stat.S_ISREG(found[path].st_mode) and not _confined_files.is_draft(path)
    }
