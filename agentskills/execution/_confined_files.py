"""Opening files below a folder that a script can rearrange at any moment. Everything here blocks.

Each step opens one name relative to the descriptor before it and follows no link, so there is no
gap between checking a path and using it.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from agentskills.errors import WorkspaceError

_MAX_WALK_ENTRIES = 20_000
_MAX_WALK_DEPTH = 20


def read(root: Path, path: str, max_bytes: int) -> bytes:
    with _parent(root, path) as (folder, name):
        # Non-blocking, or opening a FIFO would wait for a writer.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise WorkspaceError(f"{path} is not a regular file.")
            if status.st_size > max_bytes:
                raise WorkspaceError(
                    f"{path} has {status.st_size:,} bytes; the limit is {max_bytes:,}."
                )
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(status.st_size)
        finally:
            os.close(descriptor)


def write(root: Path, path: str, content: bytes) -> None:
    """Replaces the name in one step, so a link in its place is replaced and not followed."""
    with _parent(root, path, create=True) as (folder, name):
        draft = f".{os.urandom(8).hex()}.draft"
        try:
            with open(draft, "xb", opener=lambda p, f: os.open(p, f, 0o666, dir_fd=folder)) as file:
                with suppress(FileNotFoundError):
                    old = os.stat(name, dir_fd=folder, follow_symlinks=False)
                    if stat.S_ISREG(old.st_mode):
                        os.fchmod(file.fileno(), old.st_mode & 0o777)
                file.write(content)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def entries(root: Path, path: str) -> dict[str, os.stat_result]:
    with _parent(root, path) as (folder, name), _opened(name, folder) as descriptor:
        return dict(sorted(_scan(descriptor)))


def regular_files(root: Path) -> dict[str, os.stat_result]:
    found: dict[str, os.stat_result] = {}
    budget = _MAX_WALK_ENTRIES

    def walk(folder: int, prefix: str) -> None:
        nonlocal budget
        for name, status in _scan(folder):
            if not (budget := budget - 1):
                raise WorkspaceError(f"The workspace has {_MAX_WALK_ENTRIES:,} entries or more.")
            if stat.S_ISREG(status.st_mode):
                found[prefix + name] = status
            elif stat.S_ISDIR(status.st_mode) and prefix.count("/") < _MAX_WALK_DEPTH:
                with suppress(OSError), _opened(name, folder) as child:
                    walk(child, f"{prefix}{name}/")

    with _parent(root, ".") as (folder, _):
        walk(folder, "")
    return dict(sorted(found.items()))


def _scan(folder: int) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as listing:
        for entry, _ in zip(listing, range(_MAX_WALK_ENTRIES), strict=False):
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            yield entry.name, status


@contextmanager
def _opened(name: str, folder: int) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _parent(root: Path, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    relative = PurePosixPath(path)
    if relative.is_relative_to(root):
        relative = relative.relative_to(root)
    if relative.is_absolute() or ".." in relative.parts:
        raise WorkspaceError(f"{path} is outside the workspace. Use a relative path without '..'.")
    *folders, name = relative.parts or (".",)
    try:
        descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                with _opened(part, descriptor) as child:
                    os.dup2(child, descriptor, inheritable=False)
            yield descriptor, name
        finally:
            os.close(descriptor)
    except OSError as error:
        links = " (Links are not followed.)" if error.errno in (errno.ELOOP, errno.ENOTDIR) else ""
        raise WorkspaceError(f"{path}: {error.strerror}.{links}") from error
    except ValueError as error:
        raise WorkspaceError(f"{path!r} is not a valid path.") from error
