"""Sets up what a command finds on a computer. Everything here blocks.

The host calls these functions for its own sandboxes. Any other computer runs this file, which
prints its `survey`. Run: provision.py LINKS HOME PYTHON MORE_PACKAGES
"""

import importlib.util
import json
import os
import platform
import shutil
import site
import sys
import venv
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

START = Path(__file__).parent
# As in `main`, which this file cannot import when it runs as a script.
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# What published skills most often assume.
PROGRAMS = """node npm git curl jq zip unzip gcc make soffice pandoc pdftoppm qpdf tesseract
    pdflatex convert ffmpeg""".split()  # noqa: SIM905
_SETTINGS = {
    ".gitconfig": "[user]\nname = agent\nemail = agent@localhost\n[init]\ndefaultBranch = main\n",
    # Else pnpm, before version 11, keeps its store among the user's files.
    ".config/pnpm/rc": "store-dir=~/.cache/pnpm-store\n",
}


def survey(search_path: str) -> dict[str, object]:
    def found(names: Iterable[str]) -> list[str]:
        return [name for name in names if shutil.which(name, path=search_path)]

    name = platform.system()
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "name": f"{name} on {platform.machine()}, with Python {platform.python_version()}",
        "search_path": search_path,
        "programs": found(PROGRAMS),
        "browsers": found(BROWSERS),
        "has_pip": importlib.util.find_spec("pip") is not None,
    }


def make_links(folder: Path, node: str | None, more: Iterable[str]) -> frozenset[str]:
    """The folder that goes first on a command's PATH. Returns the interpreters that it starts."""
    pythons = ("python", "python3", f"python3.{sys.version_info.minor}")
    real = dict.fromkeys(pythons, sys.executable) | {"sh": "/bin/sh"}
    real |= dict.fromkeys(("node", "nodejs"), node) if node else {}
    real |= {"bash": "/bin/bash"} if os.path.exists("/bin/bash") else {}
    launch = START / ("launch.bash" if "bash" in real else "launch.sh")
    if not os.access(launch, os.X_OK):
        raise PermissionError(f"{launch} is not executable")

    targets = {f".{name}": program for name, program in real.items()} | {START.name: str(START)}
    targets |= dict.fromkeys((".run", *real, *more), str(launch))
    folder.mkdir(exist_ok=True)
    for name in targets.keys() - os.listdir(folder):
        with suppress(FileExistsError):
            (folder / name).symlink_to(targets[name])
    return frozenset(real)


def make_home(folder: Path) -> None:
    for name, text in _SETTINGS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_environment(folder: Path, more_packages: Iterable[str] = ()) -> None:
    """A virtual environment on top of this interpreter's packages."""
    builder = venv.EnvBuilder(symlinks=True)
    context = builder.ensure_directories(str(folder))
    builder.create_configuration(context)
    builder.setup_python(context)
    [packages] = folder.glob("lib/*/site-packages")
    paths = [*site.getsitepackages(), *more_packages]
    lines = [f"import site; site.addsitedir({path!r})\n" for path in paths]
    (packages / "~host.pth").write_text("".join(lines))


if __name__ == "__main__":
    links, home, python = map(Path, sys.argv[1:4])
    search_path = os.environ.get("PATH") or "/usr/local/bin:/usr/bin:/bin"
    if not os.path.exists("/bin/bash"):
        sys.exit("/bin/bash is missing")
    browsers = [name for name in BROWSERS if shutil.which(name, path=search_path)]
    make_links(links, shutil.which("node", path=search_path), ["pip", "pip3", *browsers])
    if not home.exists():
        make_home(home)
    if not python.exists():
        make_environment(python, sys.argv[4:])
    print(json.dumps(survey(search_path)))
