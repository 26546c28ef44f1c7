"""A session's files in S3, and this process's copy of them.

A file's content is written once, under a new name. Only then does the manifest list it, in one
conditional write. The manifest also holds the fence of the latest claim on the session, so a worker
that has lost its claim is refused.
"""

import asyncio
import json
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, closing, suppress
from typing import NamedTuple

from anyio import to_thread

from agentskills._internal.concurrency import PerLoop, run_together, uninterrupted
from agentskills.errors import WorkspaceError
from agentskills.execution import _confined_files
from agentskills.execution._confined_files import ANY_SIZE, EntryState
from agentskills.execution._listing import walk
from agentskills.execution._s3.bucket import Bucket
from agentskills.execution._workspace import Workspace

_TRANSFERS = 8
_TRIES = 10
_MAX_ENTRIES = 50_000
_SMALL_BYTES = 2**20


class ManifestEntry(NamedTuple):
    """`content` is a file's object, or a link's target."""

    mode: int
    content: str = ""
    modified_ns: int = 0


class LocalCopy:
    def __init__(
        self, bucket: Bucket, name: str, local: Workspace, is_being_written: Callable[[], bool]
    ) -> None:
        """`is_being_written`: whether a process in the background may have changed the copy."""
        self._is_being_written = is_being_written
        self._bucket = bucket
        self._name = name
        self._local = local
        self._lock = PerLoop(asyncio.Lock)
        self._changers = 0
        self._has_unsaved = False  # A save failed, or is still to come.
        # The manifest as it was last seen.
        self._version: str | None = None
        self._fence = 0
        self._listed: dict[str, ManifestEntry] = {}
        # The manifest's entries that the copy has, each with its state on disk when copied.
        self._copied: dict[str, tuple[ManifestEntry, EntryState | None]] = {}

    async def refresh(self) -> None:
        async with self._lock.get():
            await self._fetch(None, check_copy=self._has_unsaved)

    @asynccontextmanager
    async def changing(self, fence: int | None, only: str | None = None) -> AsyncIterator[None]:
        """Fetches before the block and saves after it: everything, or `only` that path."""
        async with self._lock.get():
            await self._fetch(fence, check_copy=True)
            self._has_unsaved = True
            self._changers += 1
        try:
            yield
        finally:
            await uninterrupted(self._finish(fence, only))

    async def _finish(self, fence: int | None, only: str | None) -> None:
        async with self._lock.get():
            try:
                await self._save(fence, only)
                self._has_unsaved = self._changers > 1
            finally:
                self._changers -= 1

    async def _fetch(self, fence: int | None, *, check_copy: bool) -> None:
        for _ in range(_TRIES):
            await self._read_manifest(fence)
            if (
                fence
                and fence > self._fence
                and not await self._write_manifest(fence, self._listed)
            ):
                continue
            with suppress(LookupError):  # Replaced meanwhile, so there is a newer manifest.
                return await self._make_equal(check_copy)
        raise WorkspaceError("This session's files keep changing in storage, or some are missing.")

    async def _make_equal(self, check_copy: bool) -> None:
        outdated = {p for p, (item, _) in self._copied.items() if self._listed.get(p) != item}
        # Changes that were never saved are not the session's.
        if check_copy and not (self._changers or self._is_being_written()):
            outdated |= self._changed(await self._on_disk())
        await to_thread.run_sync(self._remove, outdated)
        await _for_each(sorted(self._listed.keys() - self._copied.keys()), self._download)

    async def _save(self, fence: int | None, only: str | None) -> None:
        found = await self._on_disk()
        if len(found) >= _MAX_ENTRIES:
            raise WorkspaceError(
                f"Nothing was saved: a session keeps under {_MAX_ENTRIES:,} files."
            )
        changed = self._changed(found) & ({only} if only else found.keys() | self._copied.keys())
        items: dict[str, ManifestEntry] = {}

        async def upload(path: str) -> None:
            items[path] = await self._upload(path, found[path])

        await _for_each(changed & found.keys(), upload)
        unlisted = (
            await self._commit(fence, changed, items, is_upload=bool(only)) if changed else []
        )
        for path in changed:
            self._copied.pop(path, None)
        self._copied |= {path: (item, found[path]) for path, item in items.items()}
        if keys := [self._key(item.content) for item in unlisted if stat.S_ISREG(item.mode)]:
            with suppress(WorkspaceError):  # Objects that stay are deleted with the session.
                await self._bucket.delete(keys)

    async def _commit(
        self,
        fence: int | None,
        changed: set[str],
        items: dict[str, ManifestEntry],
        *,
        is_upload: bool,
    ) -> set[ManifestEntry]:
        """Returns what the manifest no longer lists."""
        for _ in range(_TRIES):
            await self._read_manifest(fence)
            listed = dict(self._listed)
            for path in changed:
                # A file that was uploaded elsewhere while the command ran is newer than its copy.
                if is_upload or listed.get(path) == self._copied.get(path, [None])[0]:
                    listed.pop(path, None)
                    listed |= {path: items[path]} if path in items else {}
            listed = _as_a_tree(listed)
            unlisted = {*self._listed.values(), *items.values()} - set(listed.values())
            if await self._write_manifest(max(fence or 0, self._fence), listed):
                return unlisted
        raise WorkspaceError("This session's files keep changing in storage, so none was saved.")

    async def _read_manifest(self, fence: int | None) -> None:
        content, version = await self._bucket.read(f"{self._name}/manifest.json", self._version)
        if version is None:
            self._fence, self._listed = 0, {}
        elif content is not None:
            self._fence, self._listed = await to_thread.run_sync(_decode, content)
        self._version = version
        if fence and fence < self._fence:
            raise WorkspaceError("Another worker has taken this session over. Nothing was saved.")

    async def _write_manifest(self, fence: int, listed: dict[str, ManifestEntry]) -> bool:
        content = await to_thread.run_sync(
            json.dumps, {"format": 1, "fence": fence, "files": listed}
        )
        key = f"{self._name}/manifest.json"
        if version := await self._bucket.replace(key, content.encode(), self._version):
            self._version, self._fence, self._listed = version, fence, listed
        return bool(version)

    async def _upload(self, path: str, state: EntryState) -> ManifestEntry:
        mode, size, modified_ns, _ = state
        if stat.S_ISDIR(mode):
            return ManifestEntry(stat.S_IFDIR)
        if stat.S_ISLNK(mode):
            target = await to_thread.run_sync(_confined_files.read_link, self._local.path, path)
            return ManifestEntry(stat.S_IFLNK, target)
        key = self._key(name := os.urandom(16).hex())
        if size <= _SMALL_BYTES:
            await self._bucket.upload(key, await self._local.read(path, max_bytes=ANY_SIZE))
        else:
            async with aclosing(self._local.stream(path, max_bytes=ANY_SIZE)) as pieces:
                await self._bucket.upload(key, pieces)
        return ManifestEntry(mode, name, modified_ns)

    async def _download(self, path: str) -> None:
        item = self._listed[path]
        if stat.S_ISREG(item.mode):
            await self._local.write(path, self._bucket.download(self._key(item.content)))
        self._copied[path] = item, await to_thread.run_sync(self._restore, path, item)

    def _restore(self, path: str, item: ManifestEntry) -> EntryState | None:
        """Make a folder or a link, or give a downloaded file its mode and time."""
        root = self._local.path
        with _confined_files.changing(root, path) as (folder, name):
            with suppress(FileExistsError):
                if stat.S_ISDIR(item.mode):
                    os.mkdir(name, dir_fd=folder)
                elif stat.S_ISLNK(item.mode):
                    os.symlink(item.content, name, dir_fd=folder)
                else:
                    with closing(_confined_files.OpenFile(root, path)) as file:
                        _confined_files.set_mode_and_time(
                            file.descriptor, item.mode, item.modified_ns
                        )
            return _confined_files.state_at(folder, name)

    def _remove(self, paths: Iterable[str]) -> None:
        for path in sorted(paths, reverse=True):
            self._copied.pop(path, None)
            with suppress(WorkspaceError):  # The entry is gone, or is a folder with newer files.
                _confined_files.delete(self._local.path, path, even_a_folder=True)

    async def _on_disk(self) -> dict[str, EntryState]:
        return {
            path: state
            for path, status in (await to_thread.run_sync(walk, self._local.path)).items()
            if (state := _confined_files.state_of(status)) and not _confined_files.is_draft(path)
        }

    def _changed(self, found: dict[str, EntryState]) -> set[str]:
        copied = {path: state for path, (_, state) in self._copied.items()}
        return {path for path, _ in found.items() ^ copied.items()}

    def _key(self, name: str) -> str:
        return f"{self._name}/files/{name}"


def _decode(content: bytes) -> tuple[int, dict[str, ManifestEntry]]:
    manifest = json.loads(content)
    return manifest["fence"], {
        path: ManifestEntry(*item) for path, item in manifest["files"].items()
    }


def _as_a_tree(listed: dict[str, ManifestEntry]) -> dict[str, ManifestEntry]:
    """With the folders above each entry. Where two writers disagree, a folder wins over a file."""
    folders: dict[str, ManifestEntry] = {}
    for path in listed:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders[path] = ManifestEntry(stat.S_IFDIR)
    return listed | folders


async def _for_each(paths: Iterable[str], transfer: Callable[[str], Awaitable[None]]) -> None:
    remaining = iter(paths)

    async def work() -> None:
        for path in remaining:
            await transfer(path)

    await run_together([work] * _TRANSFERS)
