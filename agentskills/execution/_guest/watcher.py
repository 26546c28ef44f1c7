"""Which folders have changed, by inotify, so that a command need not pay for all the others."""

import os
import struct
from contextlib import suppress

from agentskills.execution.sandbox._launcher.kernel import libc

_CHANGES = 0x2 | 0x4 | 0x8 | 0x100  # Written, attributes set, closed after writing, created.
_LEFT_OR_CAME = 0x40 | 0x80 | 0x200  # Moved away, moved here, deleted.
_ITSELF_GONE, _OVERFLOW, _IS_FOLDER = 0x400 | 0x800, 0x4000, 0x40000000
_ONLY_REAL_FOLDERS = 0x1000000 | 0x2000000
_EVENT = struct.Struct("iIII")


class FolderWatcher:
    """A write through a memory map is seen only when the file is closed, and a write through a
    hard link only in that link's folder.
    """

    def __init__(self) -> None:
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._names: dict[int, str] = {}

    def watch(self, path: str, name: str) -> bool:
        """False if the system allows no more watches."""
        mask = _CHANGES | _LEFT_OR_CAME | _ITSELF_GONE | _ONLY_REAL_FOLDERS
        number: int = libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)
        self._names[number] = name
        return number >= 0

    def changed(self) -> set[str] | None:
        """The names of the folders that changed since the last call. None if any may have."""
        names, is_unknown = set(), False
        with suppress(OSError):
            while events := os.read(self._descriptor, 2**16):
                offset = 0
                while offset < len(events):
                    number, mask, _, length = _EVENT.unpack_from(events, offset)
                    offset += _EVENT.size + length
                    names.add(self._names.get(number, ""))
                    is_unknown |= bool(mask & (_OVERFLOW | _ITSELF_GONE))
                    is_unknown |= bool(mask & _IS_FOLDER and mask & _LEFT_OR_CAME)
        return None if is_unknown else names
