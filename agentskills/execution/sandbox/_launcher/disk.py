"""How much disk a session's folders take. No quota can be set without privileges, so it polls."""

import os
import stat
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import ExitStack, suppress

_SMALLEST_ENTRY = 4096  # So that empty files count too.
_TO_LIST = stat.S_IRUSR | stat.S_IXUSR
_UNKNOWN = 2**62
_REST_FACTOR = 4  # Counting takes a fifth of the time at most.
_ROUTINE_REST_FACTOR = 100  # A hundredth, while the limit seems far away.
_QUICK_SECONDS = 0.001


class Disk:
    """`is_full` means that the folders were over the limit before the command began.

    Counting many files is slow. So it is put off while the whole file system has not lost as much
    space as the folders have left. Others' deletions can hide a loss, so it is never put off long.
    """

    def __init__(
        self,
        folders: list[str],
        limit: int | None,
        *,
        mounts: Iterable[Sequence[int]] = (),
        may_unlock: bool = False,
    ) -> None:
        """`may_unlock` folders while counting them: only for a process that is confined itself.

        `mounts` has the device and inode of each mounted path of the host's. Such a path can lie
        inside a folder, as in /tmp, and is not counted.
        """
        self._mounts = {(device, inode) for device, inode in mounts}
        self._may_unlock = may_unlock
        self.limit = limit or 0
        self._folders = [os.open(folder, os.O_RDONLY) for folder in folders if limit]
        self._free = self._free_space()
        self._count(())
        self._note_start()

    def begin_command(self) -> None:
        """For each further command on the same folders."""
        if self.is_over_the_limit:  # The host may have deleted files since.
            self._count(())
        self._note_start()

    def has_overgrown(self, processes: Iterable[int] = (), *, is_last_look: bool = False) -> bool:
        before, self._free = self._free, self._free_space()
        self._lost += sum(max(0, then - now) for then, now in zip(before, self._free, strict=True))
        self._has_changed |= before != self._free or not all(self._free)  # Some do not say.
        may_be_over = self._used + self._lost > self.limit or not any(self._free)
        rest = time.monotonic() - self._counted_at
        if may_be_over or self._seconds < _QUICK_SECONDS:
            is_due = is_last_look or rest >= _REST_FACTOR * self._seconds
        else:
            is_due = not is_last_look and rest >= _ROUTINE_REST_FACTOR * self._seconds
        if self._has_changed and is_due:
            self._count(processes)
        return self._used > self._allowed

    @property
    def is_over_the_limit(self) -> bool:
        return self._used > self.limit

    def _note_start(self) -> None:
        self._allowed = max(self._used, self.limit)
        self.is_full = self.is_over_the_limit

    def _free_space(self) -> list[int]:
        """In bytes: of each folder's file system, and of the entries that it can still hold."""
        spaces = list(map(os.fstatvfs, self._folders))
        blocks = [space.f_bfree * space.f_frsize for space in spaces]
        return blocks + [space.f_ffree * _SMALLEST_ENTRY for space in spaces]

    def _count(self, processes: Iterable[int]) -> None:
        self._lost, self._has_changed = 0, False
        started = time.thread_time()
        used = sum(_size_of_tree(each, self._mounts, self._may_unlock) for each in self._folders)
        self._used = used + _size_of_deleted_files(processes) if self._folders else 0
        self._seconds, self._counted_at = time.thread_time() - started, time.monotonic()


def _size_of_tree(root: int, mounts: Container[tuple[int, int]], may_unlock: bool) -> int:
    size, pending = 0, [(".", os.fstat(root).st_mode)]
    with ExitStack() as unlocked:
        while pending:
            path, mode = pending.pop()
            if may_unlock and mode & _TO_LIST != _TO_LIST:
                _set_mode(root, path, mode | _TO_LIST)
                unlocked.callback(_set_mode, root, path, mode)
            try:
                folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=root)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:  # Locked, or too deep to name: anything could be hidden in there.
                return _UNKNOWN
            try:
                for name in os.listdir(folder):
                    with suppress(FileNotFoundError):
                        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                        if (status.st_dev, status.st_ino) in mounts:
                            continue
                        size += max(status.st_blocks * 512, _SMALLEST_ENTRY)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append((f"{path}/{name}", status.st_mode))
            except PermissionError:
                return _UNKNOWN
            finally:
                os.close(folder)
    return size


def _set_mode(root: int, path: str, mode: int) -> None:
    with suppress(OSError):
        if path == ".":
            os.fchmod(root, mode)
        else:
            os.chmod(path, mode, dir_fd=root)


def _size_of_deleted_files(processes: Iterable[int]) -> int:
    """Deleted files take space for as long as they are open."""
    sizes = {}
    for pid in processes:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    status = os.stat(f"/proc/{pid}/fd/{descriptor}")
                    if not status.st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
