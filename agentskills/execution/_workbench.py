"""The workbench: the folders, variables and packages that published skills assume."""

import hashlib
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from agentskills._internal.temporary import remove_tree
from agentskills.execution._computers.base import Computers
from agentskills.execution._packages.service import PackageService
from agentskills.execution._start.provision import make_environment, make_home
from agentskills.execution._system import System

DISK_BYTES = 4 * 2**30
# These paths are the same in every process, so a conversation can move to another.
SESSION = "/session"
WORKSPACE, HOME, SKILLS = "/session/workspace", "/session/home", "/session/skills"
PYTHON, LINKS = "/session/python", "/session/bin"
FROM_HOST = "/session/host"  # Other files of the host's, read-only.
OUTPUT = "/tmp/.output"  # Long output, and the logs of commands in the background.


class Workbench:
    """With `background`, each session has a computer: from `computers`, or else on this machine.

    Without it, each command has a sandbox of its own.
    """

    def __init__(
        self,
        *,
        install: bool,
        background: bool,
        computers: Computers | None,
        idle_seconds: float,
        max_computers: int,
    ) -> None:
        self.can_install = install
        self.background = background or computers is not None
        self.computers = computers
        self.idle_seconds = computers.idle_seconds if computers else idle_seconds
        self.max_computers = computers.max_computers if computers else max_computers
        self.packages = PackageService(is_on=install)


def make_session_folders(folder: Path) -> dict[str, Path]:
    """Make a session's own places in `folder`, which no command sees as a whole. This blocks."""
    # An environment is bound to the host's interpreter, and a lasting folder can outlive that.
    host = hashlib.sha256(f"{sys.executable} {sys.version}".encode()).hexdigest()[:12]
    places = {"/tmp": folder / "tmp", HOME: folder / "home", PYTHON: folder / f"python-{host}"}
    for place, path in places.items():
        if not path.exists():
            draft = Path(tempfile.mkdtemp(dir=folder))
            if place == HOME:
                make_home(draft)
            elif place == PYTHON:
                make_environment(draft)
            with suppress(OSError):  # Another command was quicker.
                draft.rename(path)
            remove_tree(draft)
    return places | {"/var/tmp": places["/tmp"]}


def variables(workspace: str, system: System) -> dict[str, str]:
    """The environment variables by which installed packages and the system's browser are found."""
    env = {
        "PATH": f"{PYTHON}/bin:{HOME}/.local/bin:{system.search_path}",
        "HOME": HOME,
        "TMPDIR": "/tmp",
        "SKILLS_DIR": SKILLS,
        # As root, tar would restore owners that do not exist here.
        "TAR_OPTIONS": "--no-same-owner",
        "VIRTUAL_ENV": PYTHON,
        "PIP_COMPILE": "0",  # Python compiles what is really imported.
        "PIP_NO_CACHE_DIR": "1",  # The mirror is the cache.
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_PROGRESS_BAR": "off",
        "PIP_ROOT_USER_ACTION": "ignore",
        "NODE_PATH": f"{workspace}/node_modules:{HOME}/.local/lib/node_modules",
        "NODE_OPTIONS": f'--require "{system.start}/node_preload.cjs"',
        "npm_config_prefix": f"{HOME}/.local",
        "npm_config_omit_lockfile_registry_resolved": "true",
        "npm_config_audit": "false",
        "npm_config_fund": "false",
        "npm_config_update_notifier": "false",
        "pnpm_config_store_dir": f"{HOME}/.cache/pnpm-store",
        "pnpm_config_strict_dep_builds": "false",  # Else pnpm fails, since it cannot prompt.
        "pnpm_config_update_notifier": "false",
    }
    for browser in system.browsers[:1]:
        env["PUPPETEER_EXECUTABLE_PATH"] = f"{LINKS}/{browser}"
        env["PUPPETEER_SKIP_DOWNLOAD"] = "1"
        env["PLAYWRIGHT_BROWSERS_PATH"] = f"{HOME}/.cache/ms-playwright"
    return env
