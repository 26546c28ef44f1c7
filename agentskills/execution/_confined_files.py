"""Files below a folder that a script can rearrange at any moment. Everything here blocks.

Each step opens one name relative to the descriptor before it and follows no link, so there is no
gap between checking a path and using it. A computer's guest runs this module too, so the rules in
`_guest` hold for its imports.
"""

import errno
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice

from agentskills._internal.file_lock import lock
from agentskills.errors import WorkspaceError

MAX_ENTRIES, MAX_DEPTH = 200_000, 64
ANY_SIZE = 2**62
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")
_SECONDS_TO_LOCK = 60

Root = str | os.PathLike[str]
# Wraps a long loop, so that the host can let its other threads run.
Pacer = Callable[[Iterable[str]], Iterable[str]]
# An entry's mode, size and time, which its copies share; then a number that only this copy has.
EntryState = tuple[int, int, int, int]
FOLDER_STATE = (stat.S_IFDIR, 0, 0, 0)


class OpenFile:
    """A regular file, open for reading."""

    def __init__(self, root: Root, path: str, max_bytes: int = ANY_SIZE) -> None:
        with explained(path), parent_of(root, path) as (folder, name):
            # Non-blocking, or opening a FIFO would wait for a writer.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            self.descriptor = os.open(name, flags, dir_fd=folder)
        status = os.fstat(self.descriptor)
        self.size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise WorkspaceError(f"{path} is not a regular file.")
        if self.size > max_bytes:
            self.close()
            raise WorkspaceError(f"{path} has {self.size:,} bytes; the limit is {max_bytes:,}.")

    def close(self) -> None:
        os.close(self.descriptor)


class Draft:
    """A file that takes its name in one step, so a link in its place is replaced, not followed."""

    def __init__(self, root: Root, path: str) -> None:
        _parts(root, path)  # Refuses a bad path before anything is written.
        self._root, self._path = root, path
        self._draft = f"{root}/.{os.urandom(8).hex()}.draft"
        with explained(path):
            self.descriptor = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(OSError):  # Where nothing can be locked, nothing is swept.
            lock(self.descriptor, wait=False)

    def publish(self, copy_of: EntryState | None = None) -> EntryState | None:
        """Name the file, and return its state.

        The file gets the mode and time of `copy_of`, or else the mode of the file that it replaces.
        """
        with changing(self._root, self._path) as (folder, name):
            if copy_of:
                set_mode_and_time(self.descriptor, copy_of[0], copy_of[2])
            elif (old := state_at(folder, name)) and stat.S_ISREG(old[0]):
                os.fchmod(self.descriptor, old[0] & 0o777)
            os.rename(self._draft, name, dst_dir_fd=folder)
        return state_of(os.fstat(self.descriptor))

    def close(self) -> None:
        os.close(self.descriptor)
        with suppress(OSError):
            os.unlink(self._draft)


def is_draft(path: str) -> bool:
    return _DRAFT.fullmatch(path) is not None


def remove_if_abandoned(root: Root, draft: str) -> bool:
    """A draft's writer holds its lock, which the kernel frees when that process dies."""
    with suppress(OSError, WorkspaceError), closing(OpenFile(root, draft)) as opened:
        age = time.time() - os.fstat(opened.descriptor).st_mtime
        # An empty draft may have been created just now, and not be locked yet.
        if (opened.size or age > _SECONDS_TO_LOCK) and lock(opened.descriptor, wait=False):
            os.unlink(f"{root}/{draft}")
            return True
    return False


def read(root: Root, path: str, max_bytes: int) -> bytes:
    with (
        closing(OpenFile(root, path, max_bytes)) as opened,
        open(opened.descriptor, "rb", closefd=False) as file,
    ):
        return file.read(opened.size)


def write(
    root: Root, path: str, pieces: Iterable[bytes], copy_of: EntryState | None = None
) -> EntryState | None:
    with closing(Draft(root, path)) as draft:
        with explained(path), open(draft.descriptor, "wb", closefd=False) as file:
            file.writelines(pieces)
        return draft.publish(copy_of)


def delete(root: Root, path: str, *, even_a_folder: bool = False) -> None:
    with changing(root, path, make_folders=False) as (folder, name):
        is_folder = even_a_folder and state_at(folder, name) == FOLDER_STATE
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)


def read_link(root: Root, path: str) -> str:
    with explained(path), parent_of(root, path) as (folder, name):
        return os.readlink(name, dir_fd=folder)


def set_mode_and_time(descriptor: int, mode: int, modified_ns: int) -> None:
    os.fchmod(descriptor, mode & 0o777 | stat.S_IRUSR)
    os.utime(descriptor, ns=(modified_ns, modified_ns))


def size(root: Root, path: str) -> int | None:
    """The file's size, or None unless a listing has a regular file under exactly this name."""
    with suppress(WorkspaceError):
        state = state_of_path(root, path)
        if state and stat.S_ISREG(state[0]) and relative(root, path) == path and not is_draft(path):
            return state[1]
    return None


def entries(
    root: Root, path: str, limit: int = MAX_ENTRIES, pace: Pacer = iter
) -> dict[str, os.stat_result]:
    """What one folder holds, sorted by name."""
    found = {}
    with explained(path), open_folder(root, path) as folder, os.scandir(folder) as listing:
        for name in pace(entry.name for entry in islice(listing, limit)):
            with suppress(OSError):
                found[name] = os.stat(name, dir_fd=folder, follow_symlinks=False)
    return dict(sorted(found.items()))


def entry_sizes(root: Root, path: str, pace: Pacer = iter) -> dict[str, int | None]:
    """Each name in one folder with its size, or with None for a folder."""
    found = entries(root, path, pace=pace)
    return {name: None if stat.S_ISDIR(s.st_mode) else s.st_size for name, s in found.items()}


def state_of(status: os.stat_result) -> EntryState | None:
    """None for a socket, a pipe or a device, which are never copied."""
    kind = stat.S_IFMT(status.st_mode)
    if kind in (stat.S_IFREG, stat.S_IFLNK):
        own = hash((status.st_ino, status.st_ctime_ns))
        return kind | status.st_mode & 0o777, status.st_size, status.st_mtime_ns, own
    return FOLDER_STATE if kind == stat.S_IFDIR else None


def state_at(folder: int, name: str) -> EntryState | None:
    """None also if there is no such entry."""
    try:
        return state_of(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        return None


def state_of_path(root: Root, path: str) -> EntryState | None:
    with explained(path), suppress(FileNotFoundError), parent_of(root, path) as (folder, name):
        return state_at(folder, name)
    return None


def relative(root: Root, path: str) -> str:
    """The path relative to `root`, as a listing spells it."""
    return "/".join(_parts(root, path))


@contextmanager
def changing(root: Root, path: str, *, make_folders: bool = True) -> Iterator[tuple[int, str]]:
    """As `parent_of`, around a change. The root then gets a new time, however deep the change was.

    So one `stat` of the root tells any process whether files were changed through this module.
    """
    with explained(path), parent_of(root, path, make_folders=make_folders) as found:
        yield found
    with suppress(OSError):  # The kernel's own time would be the same for several milliseconds.
        os.utime(root, ns=(now := time.time_ns(), now))


@contextmanager
def parent_of(root: Root, path: str, *, make_folders: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and the name in it. Raises `OSError`."""
    *folders, name = _parts(root, path)
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in folders:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            above, descriptor = descriptor, _open_folder_in(descriptor, part)
            os.close(above)
        yield descriptor, name
    finally:
        os.close(descriptor)


@contextmanager
def open_folder(root: Root, path: str) -> Iterator[int]:
    """Raises `OSError`."""
    with parent_of(root, path) as (above, name):
        descriptor = _open_folder_in(above, name)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns an `OSError` into a `WorkspaceError` that the model can be shown."""
    try:
        yield
    except OSError as error:
        links = " (Links are not followed.)" if error.errno in (errno.ELOOP, errno.ENOTDIR) else ""
        raise WorkspaceError(f"{path}: {error.strerror}.{links}") from error


def _open_folder_in(folder: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def _parts(root: Root, path: str) -> list[str]:
    path = os.fspath(path)
    parts = [part for part in path.split("/") if part not in ("", ".")]
    is_outside = False
    if path.startswith("/"):
        top = list(filter(None, os.fspath(root).split("/")))
        is_outside, parts = parts[: len(top)] != top, parts[len(top) :]
    if is_outside or ".." in parts:
        raise WorkspaceError(f"{path} is outside the workspace. Use a relative path without '..'.")
    if len(parts) - 1 > MAX_DEPTH:
        raise WorkspaceError(f"A file may be {MAX_DEPTH} folders deep at most.")
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(path):
            return parts or ["."]
    raise WorkspaceError(f"{path!r} is not a valid path.")
