"""The guest's code, as the one line of Python with which each stream begins."""

import functools
import hashlib
from pathlib import Path

# Each module comes after those that it imports.
_MODULES = [
    *("errors", "_internal.file_lock", "execution._confined_files"),
    *(f"execution.sandbox._launcher.{name}" for name in ("kernel", "disk", "tree")),
    *(
        f"execution._guest.{name}"
        for name in "wire link watcher sync files ports processes command main".split()  # noqa: SIM905
    ),
]
_LOADER = """
import sys
if sys.version_info < (3, 10):
    sys.exit("The computer has Python %d.%d, and needs 3.10 or later." % sys.version_info[:2])
for name, source in {sources!a}:
    module = sys.modules[name] = type(sys)(name)
    module.__package__ = name.rpartition(".")[0]
    exec(compile(source, name, "exec", optimize=1), vars(module))
module.main({version!a}, globals().get("listener"), globals().get("attacher"))
"""


@functools.cache
def guest_code() -> tuple[bytes, str]:
    """The guest's code as one line, and its version. This blocks."""
    root = Path(__file__).parents[2]
    sources = [
        (f"agentskills.{name}", root.joinpath(name.replace(".", "/") + ".py").read_text("utf-8"))
        for name in _MODULES
    ]
    # A computer that outlives its worker also keeps its copy of these programs.
    folders = root / "execution/_start", root / "execution/sandbox/_site"
    programs = [path.read_bytes() for each in folders for path in sorted(each.glob("*.*"))]
    version = hashlib.sha256(ascii([sources, programs]).encode()).hexdigest()[:16]
    return f"exec({_LOADER.format(sources=sources, version=version)!a})\n".encode(), version
