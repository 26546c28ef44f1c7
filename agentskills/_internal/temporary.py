"""Temporary folders that go away when nothing refers to them, or after a crash."""

import asyncio
import itertools
import os
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from agentskills._internal.file_lock import lock

_PREFIX = "agentskills-scratch-"


class TemporaryFolder:
    """Unlike `tempfile.TemporaryDirectory`, it gives no warning if it is left to the program's end.

    An agent may be used without ever being closed. The folder is locked while it is in use, so the
    next process can tell what a killed one left. Making and removing it block.
    """

    def __init__(self) -> None:
        _remove_abandoned()
        # The folder gets its name only once it is locked, or another process could sweep it away.
        unnamed = Path(tempfile.mkdtemp(prefix="agentskills-new-")).resolve()
        claim = _try_lock(unnamed)
        self.path = unnamed.rename(unnamed.with_name(_PREFIX + os.urandom(8).hex()))
        self.remove = weakref.finalize(self, _release, self.path, claim, os.getpid())


def remove_tree(root: Path) -> None:
    """Unlike `shutil.rmtree`, this copes with what a script can leave: any depth, any modes."""
    names = (f"{os.urandom(8).hex()}-{number}" for number in itertools.count())
    pending = [root]
    with suppress(OSError):
        root.chmod(0o700)
        while pending:
            for path in list((folder := pending.pop()).iterdir()):
                if path.is_symlink() or not path.is_dir():
                    path.unlink()
                else:
                    path.chmod(0o700)
                    pending.append(path.rename(root / next(names)))
            if folder != root:
                folder.rmdir()
        root.rmdir()


def _release(root: Path, claim: int | None, owner: int) -> None:
    def release() -> None:
        remove_tree(root)
        if claim is not None:
            os.close(claim)

    if owner == os.getpid():  # A forked worker must not remove its parent's.
        try:
            asyncio.get_running_loop().call_soon_threadsafe(threading.Thread(target=release).start)
        except RuntimeError:
            release()


def _remove_abandoned() -> None:
    for root in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if (claim := _try_lock(root)) is not None:
                if os.fstat(claim).st_uid == os.getuid():
                    remove_tree(root)
                os.close(claim)


def _try_lock(folder: Path) -> int | None:
    """The kernel holds the lock for as long as its process lives."""
    if sys.platform == "win32":
        return None
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    with suppress(OSError):
        if lock(descriptor, wait=False):
            return descriptor
    os.close(descriptor)
    return None
