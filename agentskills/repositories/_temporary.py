import os
import shutil
import tempfile
import weakref
from pathlib import Path


class TemporaryFolder:
    """Unlike `tempfile.TemporaryDirectory`, it gives no warning if it is left to the program's end.

    An agent may be used without ever being closed. Making and removing it block.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="agentskills-")).resolve()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, owner: int) -> None:
    if owner == os.getpid():  # A forked worker must not remove its parent's.
        shutil.rmtree(path, ignore_errors=True)
