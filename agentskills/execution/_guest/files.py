"""Requests for files, on a computer that shares no folder with the host."""

import io
import json
import os
import stat
import threading
from contextlib import closing, suppress

from agentskills.execution._confined_files import OpenFile, entry_sizes, write
from agentskills.execution._guest.link import ThreadChannel
from agentskills.execution._guest.sync import SyncedFolder, pieces_of
from agentskills.execution._guest.watcher import FolderWatcher
from agentskills.execution._guest.wire import PIECE_BYTES

_UNLIMITED = float("inf")


class FileRequests:
    """Each public method answers the request of its name, and returns the values of the reply."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._copy = SyncedFolder(workspace, watcher=FolderWatcher())
        self._lock = threading.Lock()  # A host that was cut off may still have a request running.
        self._shared: dict[str, str] = {}

    def list_known(self, channel: ThreadChannel) -> None:
        with self._lock, io.BufferedWriter(channel, PIECE_BYTES) as out:
            self._copy.list_known(out)

    def send_changes(self, channel: ThreadChannel) -> None:
        with self._lock, io.BufferedWriter(channel, PIECE_BYTES) as out:
            self._copy.pack(out)

    def take_changes(self, channel: ThreadChannel) -> dict[str, object]:
        os.makedirs(self._workspace, exist_ok=True)
        with self._lock, io.BufferedReader(channel, PIECE_BYTES) as source:
            failures = self._copy.unpack(source, _UNLIMITED, keep_own=False)
        return {"names": [failure[:200] for failure in failures[:5]]}

    def keep_shared(self, channel: ThreadChannel, wanted: dict[str, str]) -> dict[str, object]:
        """`wanted` has a version for each place. The reply names those that must be sent."""
        for place, version in list(self._shared.items()):
            if wanted.get(place) != version:
                _remove(place)
                del self._shared[place]
        return {"names": [place for place in wanted if place not in self._shared]}

    def take_shared(self, channel: ThreadChannel, place: str, version: str) -> None:
        _remove(place)
        os.makedirs(above := os.path.dirname(place), exist_ok=True)
        with io.BufferedReader(channel, PIECE_BYTES) as source:
            if failures := SyncedFolder(above).unpack(source, _UNLIMITED, keep_own=False):
                raise ValueError(failures[0])
        below = [f"{top}/{name}" for top, tops, names in os.walk(place) for name in tops + names]
        for path in (place, *below):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & 0o555)
        self._shared[place] = version

    def clear(self, channel: ThreadChannel, folders: list[str]) -> None:
        """Empties the folders, but for the workspace."""
        self._shared.clear()
        for folder in filter(os.path.isdir, folders):
            for name in os.listdir(folder):
                if f"{folder}/{name}" != self._workspace:
                    with suppress(PermissionError):  # Part of the image.
                        _remove(f"{folder}/{name}")

    def read(self, channel: ThreadChannel, root: str, path: str, max_bytes: int) -> None:
        with closing(OpenFile(root, path, max_bytes)) as opened:
            for offset in range(0, opened.size, PIECE_BYTES):
                channel.write(os.read(opened.descriptor, min(PIECE_BYTES, opened.size - offset)))

    def write(self, channel: ThreadChannel, root: str, path: str, size: int) -> None:
        with io.BufferedReader(channel, PIECE_BYTES) as source:
            write(root, path, pieces_of(source, size))

    def entries(self, channel: ThreadChannel, root: str, path: str) -> None:
        with io.BufferedWriter(channel, PIECE_BYTES) as out:
            out.write(json.dumps(entry_sizes(root, path)).encode())


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                _remove(f"{path}/{name}")
            os.rmdir(path)
        else:
            os.unlink(path)
