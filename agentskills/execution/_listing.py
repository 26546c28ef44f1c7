"""Listing a workspace's files, and telling which are new or changed. Everything here blocks."""

import os
import stat
import time
from array import array
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agentskills._internal.concurrency import with_breaks
from agentskills.errors import WorkspaceError
from agentskills.execution import _confined_files
from agentskills.execution._confined_files import MAX_DEPTH, entries, is_draft, remove_if_abandoned

_CLOCK_TICK_NS = 10**7  # A file's times can lag behind the clock by this much.


def walk(root: Path, limit: int | None = None) -> dict[str, os.stat_result]:
    """Up to `limit` or `MAX_ENTRIES` entries of any kind. Those nearest the top come first.

    Abandoned drafts are removed on the way.
    """

    def everything() -> Iterator[tuple[str, os.stat_result]]:
        pending, room = deque([""]), limit or _confined_files.MAX_ENTRIES
        while pending and room:
            prefix = pending.popleft()
            with suppress(WorkspaceError):  # The folder is gone, locked or too deep.
                for name, status in entries(root, prefix, room, with_breaks).items():
                    if not prefix and is_draft(name) and remove_if_abandoned(root, name):
                        continue
                    room -= 1
                    yield prefix + name, status
                    if stat.S_ISDIR(status.st_mode) and prefix.count("/") < MAX_DEPTH:
                        pending.append(f"{prefix}{name}/")

    return dict(with_breaks(everything()))


class Baseline:
    """A workspace as it was. Only `limit` entries nearest the top are read, to be quick.

    Any other file has changed if its own time says so, or if a folder above it has moved.
    """

    def __init__(self, root: Path, limit: int) -> None:
        self._since = time.time_ns() - _CLOCK_TICK_NS
        found = walk(root, limit)
        self._is_whole = len(found) < limit
        self._states = array("q", [_state(*entry) for entry in found.items()])
        self._folders = {s.st_ino: path for path, s in found.items() if stat.S_ISDIR(s.st_mode)}

    def changed(self, now: Mapping[str, os.stat_result]) -> set[str]:
        states = set(self._states)
        moved = tuple(
            f"{path}/"
            for path, status in now.items()
            if stat.S_ISDIR(status.st_mode) and self._folders.get(status.st_ino, path) != path
        )
        return {
            path
            for path, status in now.items()
            if _state(path, status) not in states
            and (self._is_whole or status.st_ctime_ns >= self._since or path.startswith(moved))
        }


def _state(path: str, status: os.stat_result) -> int:
    return hash((path, status.st_ino, status.st_size, status.st_ctime_ns))
