"""Keeps two copies of a folder alike by moving only what changed. Both ends use this module.

Changes travel as records: a line of JSON with a path, a mode, a size and a time, and then that many
bytes of a file or of a link's target. Mode 0 is a deletion. The host reads records that a stranger
wrote, so every field is checked and no link is followed. Everything here blocks.
"""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BufferedIOBase

from agentskills.errors import WorkspaceError
from agentskills.execution._confined_files import (
    ANY_SIZE,
    FOLDER_STATE,
    MAX_DEPTH,
    MAX_ENTRIES,
    EntryState,
    OpenFile,
    Pacer,
    changing,
    delete,
    is_draft,
    open_folder,
    read_link,
    state_at,
    state_of_path,
    write,
)

TYPE_CHECKING = False  # The host has no watcher, and may not be on Linux.
if TYPE_CHECKING:
    from agentskills.execution._guest.watcher import FolderWatcher

_MAX_PATH_CHARS, _MAX_LINE_BYTES = 4096, 2**15
_SMALLEST_ENTRY = 4096
_PIECE_BYTES = 2**18
_DELETED = (0, 0, 0, 0)
_TOO_MANY = f"a session keeps under {MAX_ENTRIES:,} files"
_Listing = tuple[dict[str, EntryState], list[str]]  # A folder's entries, and its folders' prefixes.


class SyncedFolder:
    """One of the two copies. `known` has each entry's state when the copies last agreed on it.

    Args:
        watcher: Reports changes, so that only changed folders are read again.
    """

    def __init__(
        self, root: str, pace: Pacer = iter, watcher: "FolderWatcher | None" = None
    ) -> None:
        self.known: dict[str, EntryState] = {}
        self._root = root
        self._pace, self._watcher = pace, watcher
        self._listings: dict[str, _Listing] = {}  # The listings of watched folders.

    def list_known(self, out: BufferedIOBase) -> None:
        for path, state in list(self.known.items()):
            out.write(_line(path, state))

    def adopt(self, listing: BufferedIOBase) -> None:
        """Start from what the other copy's `list_known` wrote."""
        found, self.known = self._scan(), {}
        for path, *shared in _records(listing):
            state = found.get(path)
            is_same = state is not None and list(state[:3]) == shared
            self.known[path] = state if state and is_same else (shared[0], -1, 0, 0)
            if len(self.known) > MAX_ENTRIES:
                raise ValueError(_TOO_MANY)

    def pack(self, out: BufferedIOBase) -> None:
        """Write this copy's changes."""
        found, known = self._scan(), self.known
        if found == known:
            return
        gone = [p for p, state in known.items() if _kind(found.get(p)) != _kind(state)]
        for path in sorted(gone, reverse=True):
            out.write(_line(path, _DELETED))
            del known[path]
        for path in self._pace(sorted(p for p, state in found.items() if known.get(p) != state)):
            if self._pack_entry(path, found[path], out, path):
                known[path] = found[path]

    def pack_as(self, name: str, other_name: str, out: BufferedIOBase) -> None:
        """Write one file or folder of the root in full, under another name."""
        top = state_of_path(self._root, name) or FOLDER_STATE
        found = {name: top} | self._scan(f"{name}/")
        for path in self._pace(sorted(found)):
            self._pack_entry(path, found[path], out, other_name + path.removeprefix(name))

    def unpack(self, source: BufferedIOBase, max_bytes: float, *, keep_own: bool) -> list[str]:
        """Apply the other copy's changes. Returns why, for each entry that could not be written.

        Raises `ValueError` for a bad record, or if the folder would take more than `max_bytes`.
        With `keep_own`, an entry that has changed here too stays as it is.
        """
        used, failures = sum(map(_cost, self.known.values())), []
        for count, (path, mode, size, modified) in enumerate(_records(source)):
            added = (_cost((mode, size, 0, 0)) if mode else 0) - _cost(self.known.get(path))
            if (used := used + added) > max_bytes and added > 0:
                raise ValueError(f"the files take more than {max_bytes / 2**20:g} MiB")
            if count > 2 * MAX_ENTRIES or (mode and len(self.known) >= MAX_ENTRIES):
                raise ValueError(_TOO_MANY)
            content = pieces_of(source, size)
            try:
                if not (keep_own and state_of_path(self._root, path) != self.known.get(path)):
                    self._note(path, self._apply(path, (mode, size, modified, 0), content))
            except WorkspaceError as error:
                if mode:
                    failures.append(str(error))
                else:  # The entry is gone already, or is a folder with newer files in it.
                    self._note(path, None)
            for _ in content:
                pass
        return failures

    def _note(self, path: str, state: EntryState | None) -> None:
        if state:
            self.known[path] = state
        else:
            self.known.pop(path, None)

    def _apply(self, path: str, state: EntryState, content: Iterator[bytes]) -> EntryState | None:
        """Returns the entry's state in this copy."""
        mode, _, modified, _ = state
        if not mode:
            delete(self._root, path, even_a_folder=True)
            return None
        if stat.S_ISREG(mode):
            return write(self._root, path, content, state)
        with changing(self._root, path) as (folder, name):
            if stat.S_ISLNK(mode):
                target = b"".join(content)
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
                os.symlink(target, name, dir_fd=folder)
                os.utime(name, ns=(modified, modified), dir_fd=folder, follow_symlinks=False)
            elif state_at(folder, name) != FOLDER_STATE:
                os.mkdir(name, dir_fd=folder)
            return state_at(folder, name)

    def _pack_entry(self, path: str, state: EntryState, out: BufferedIOBase, sent_as: str) -> bool:
        """False if the entry is locked, or has changed since the scan. The next scan finds it."""
        mode, size, modified, _ = state
        try:
            target = os.fsencode(read_link(self._root, path)) if stat.S_ISLNK(mode) else b""
            opened = OpenFile(self._root, path) if stat.S_ISREG(mode) else None
        except WorkspaceError:
            return False
        if not opened:
            out.write(_line(sent_as, (mode, len(target), modified, 0)) + target)
            return True
        with closing(opened):
            out.write(_line(sent_as, state))
            while size:
                wanted, piece = min(size, _PIECE_BYTES), b""
                with suppress(OSError):
                    piece = os.read(opened.descriptor, wanted)
                # A file that has shrunk meanwhile has a new state too, and so is sent again.
                size -= out.write(piece or bytes(wanted))
        return True

    def _scan(self, start: str = "") -> dict[str, EntryState]:
        changed = self._watcher.changed() if self._watcher else None
        for prefix in list(self._listings) if changed is None else changed:
            self._listings.pop(prefix, None)
        found: dict[str, EntryState] = {}
        pending = [start]
        while pending:
            prefix = pending.pop()
            try:
                states, folders = self._listings.get(prefix) or self._list(prefix)
                found |= states
                pending += folders
            except PermissionError:  # What a locked folder holds has not been deleted.
                found |= {p: state for p, state in self.known.items() if p.startswith(prefix)}
            except (FileNotFoundError, NotADirectoryError):
                pass
            if len(found) > MAX_ENTRIES:
                raise ValueError(_TOO_MANY)
        return found

    def _list(self, prefix: str) -> _Listing:
        is_watched = self._watcher and self._watcher.watch(f"{self._root}/{prefix}", prefix)
        states = {}
        with open_folder(self._root, prefix) as folder:
            for name in self._pace(os.listdir(folder)):
                if (state := state_at(folder, name)) and not is_draft(path := prefix + name):
                    if len(path) > _MAX_PATH_CHARS or prefix.count("/") > MAX_DEPTH:
                        raise ValueError(f"{path[:200]}… is too deep")
                    states[path] = state
        listing = states, [f"{path}/" for path, state in states.items() if state == FOLDER_STATE]
        if is_watched:
            self._listings[prefix] = listing
        return listing


def _kind(state: EntryState | None) -> int:
    return stat.S_IFMT(state[0]) if state else 0


def _cost(state: EntryState | None) -> int:
    return max(state[1], _SMALLEST_ENTRY) if state else 0


def _line(path: str, state: EntryState) -> bytes:
    return json.dumps([path, *state[:3]]).encode() + b"\n"


def _records(source: BufferedIOBase) -> Iterator[tuple[str, int, int, int]]:
    while line := source.readline(_MAX_LINE_BYTES):
        try:
            path, mode, size, modified = json.loads(line)
            parts = path.split("/")
            largest = {0: 0, stat.S_IFDIR: 0, stat.S_IFLNK: 4096, stat.S_IFREG: ANY_SIZE}
            is_sound = (
                all(type(number) is int for number in (mode, size, modified))
                and 0 <= size <= largest[mode & ~0o777]
                and (mode == 0 or mode > 0o777)
                and abs(modified) < 2**63
                and len(parts) <= MAX_DEPTH + 1
                and len(path) <= _MAX_PATH_CHARS
                and b"\0" not in os.fsencode(path)
                and not (is_draft(path) or {"", ".", ".."}.intersection(parts))
            )
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            is_sound = False
        if not is_sound:
            raise ValueError("the computer sent a bad record")
        yield path, mode, size, modified


def pieces_of(source: BufferedIOBase, size: int) -> Iterator[bytes]:
    while size:
        if not (piece := source.read(min(size, _PIECE_BYTES))):
            raise ValueError("a file was cut off")
        size -= len(piece)
        yield piece
