"""The programs that a command finds where it runs. The functions block."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from agentskills.errors import SandboxUnavailableError
from agentskills.execution._start import provision
from agentskills.execution._start.main import PIP
from agentskills.execution._start.provision import START
from agentskills.execution.sandbox._system import SITE, node_program, search_path


@dataclass(frozen=True, slots=True, kw_only=True)
class System:
    """What `provision.survey` found, and where the folders `_start` and `_site` are there."""

    name: str
    search_path: str
    programs: list[str]
    browsers: list[str]
    has_pip: bool
    start: str = str(START)
    site: str = str(SITE)

    @property
    def description(self) -> str:
        """What the model is told of this system."""
        has = [name for name in provision.PROGRAMS if name in self.programs]
        lacks = [name for name in provision.PROGRAMS if name not in has]
        browser = next((name for name in provision.BROWSERS if name in self.browsers), None)
        (has if browser else lacks).append(browser or "a browser")
        lists = {"It has": has, "It lacks": lacks}
        sentences = [f"{verb} {', '.join(names)}." for verb, names in lists.items() if names]
        return " ".join([f"The sandbox is {self.name[:100]}.", *sentences])


@dataclass(frozen=True, slots=True)
class Links:
    """The folder that goes first on a command's PATH. `_start` says what it is for."""

    folder: Path
    programs: frozenset[str]  # The interpreters that start through it.


@functools.cache
def host_system() -> System:
    return System(**provision.survey(search_path()))  # type: ignore[arg-type]


def bash_program() -> str | None:
    return "/bin/bash" if os.path.exists("/bin/bash") else None


def links_in(root: Path, *, for_workbench: bool) -> Links:
    """The folder of links.

    It is made on first use, and again if the system has cleared old temporary files away.
    """
    folder = root / ("workbench-links" if for_workbench else "links")
    more = [*PIP, *host_system().browsers] if for_workbench else []
    try:
        node = node_program()
        return Links(folder, provision.make_links(folder, str(node) if node else None, more))
    except PermissionError as error:
        raise SandboxUnavailableError(f"{error}. Install agentskills again.") from error
