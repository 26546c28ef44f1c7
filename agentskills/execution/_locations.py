"""Where a file tool's path leads: to the workspace, a skill, or the session's computer."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from anyio import to_thread

from agentskills._internal.concurrency import with_breaks
from agentskills.errors import ToolError, WorkspaceError
from agentskills.execution import _confined_files, _workbench
from agentskills.execution._setup import ExecutionSetup
from agentskills.execution._staging import StagedSkill, skill_paths
from agentskills.sessions import Session
from agentskills.sessions._session import workspace_owner

_VARIABLE = re.compile(r"\A(?:~|\$(\w+)|\$\{(\w+)\})(?=/|\Z)")
_VALUES = {"HOME": _workbench.HOME, "TMPDIR": "/tmp", "SKILLS_DIR": _workbench.SKILLS}
_ONLY_ON_COMPUTER = ("/tmp", _workbench.HOME, _workbench.PYTHON)


class FileLocation(Protocol):
    async def read(self, max_bytes: int) -> bytes: ...

    async def write(self, content: bytes) -> None: ...

    async def entries(self) -> dict[str, int | None]:
        """Each name with its size, or with None for a folder."""


@dataclass(frozen=True, slots=True)
class _OnHost:
    root: Path
    path: str

    async def read(self, max_bytes: int) -> bytes:
        return await to_thread.run_sync(_confined_files.read, self.root, self.path, max_bytes)

    async def write(self, content: bytes) -> None:
        await to_thread.run_sync(_confined_files.write, self.root, self.path, [content])

    async def entries(self) -> dict[str, int | None]:
        sizes = _confined_files.entry_sizes
        return await to_thread.run_sync(sizes, self.root, self.path, with_breaks)


@dataclass(frozen=True, slots=True)
class _SkillsFolder:
    skills: list[StagedSkill]

    async def read(self, max_bytes: int) -> bytes:
        raise WorkspaceError("$SKILLS_DIR is a folder.")

    async def write(self, content: bytes) -> None:
        raise WorkspaceError("$SKILLS_DIR is a folder.")

    async def entries(self) -> dict[str, int | None]:
        return dict.fromkeys(sorted(skill.folder_name for skill in self.skills))


@asynccontextmanager
async def locate(
    setup: ExecutionSetup, session: Session, path: str, *, to_write: bool = False
) -> AsyncIterator[FileLocation]:
    """Where the file at `path` is. A path that only a loaded skill has is that skill's."""
    workspaces, computers, owner = setup.workspaces, setup.computers, workspace_owner(session)
    is_exchanged = computers is not None and computers.has_unsaved_files(owner)
    async with (
        workspaces.changing(session)
        if to_write or is_exchanged
        else workspaces.reading(session) as workspace
    ):
        skills = await setup.loaded_skills(session)
        path = _expanded(path, skills) if setup.workbench else path
        wanted = PurePosixPath(path)
        root = next(filter(wanted.is_relative_to, _ONLY_ON_COMPUTER), None)
        if computers and setup.is_remote and root and ".." not in wanted.parts:
            async with computers.remote(owner, workspace) as computer:
                yield computer.file(owner, root, str(wanted.relative_to(root)))
        elif setup.workbench and wanted == PurePosixPath(_workbench.SKILLS):
            yield _SkillsFolder(skills)
        else:
            if computers:
                await computers.exchange(owner, workspace)
            yield await _on_host(setup, session, path, workspace.path, skills, to_write)
            if computers and to_write:  # A server that watches the file sees the change at once.
                await computers.exchange(owner, workspace)


async def path_in_sandbox(setup: ExecutionSetup, session: Session, path: str) -> str:
    """The same file, as a command in the workbench sees it."""
    skills = await setup.loaded_skills(session)
    path = _expanded(path, skills)
    paths = skill_paths(skills, (await setup.workspaces.get(session)).path)
    found = await to_thread.run_sync(paths.only_in_a_skill, path)
    return "/".join([_workbench.SKILLS, *found]) if found else path


async def _on_host(
    setup: ExecutionSetup,
    session: Session,
    path: str,
    workspace: Path,
    skills: list[StagedSkill],
    to_write: bool,
) -> _OnHost:
    places = {str(skill.folder): skill.folder for skill in skills}
    if setup.workbench:
        places |= {f"{_workbench.SKILLS}/{skill.folder_name}": skill.folder for skill in skills}
        places |= {_workbench.WORKSPACE: workspace, str(workspace): workspace}
        if path.startswith("/") and not setup.is_remote:
            home = await setup.workspaces.home(session)
            places |= await to_thread.run_sync(_workbench.make_session_folders, home)
    for place, folder in places.items():
        if PurePosixPath(path).is_relative_to(place):
            if to_write and any(folder == skill.folder for skill in skills):
                raise ToolError("A skill's files cannot be changed. Work on a copy.")
            return _OnHost(folder, str(PurePosixPath(path).relative_to(place)))
    if setup.workbench and path.startswith(f"{_workbench.SKILLS}/"):
        raise ToolError(f"{path} is in no loaded skill. Load that skill first.")
    if setup.workbench and path.startswith("/"):
        raise WorkspaceError(
            f"{path} is outside the working folder, /tmp, $HOME and the loaded skills. "
            "Use a command for other files."
        )
    paths = skill_paths(skills, workspace)
    if skills and not to_write and (found := await to_thread.run_sync(paths.only_in_a_skill, path)):
        return _OnHost(Path(paths.folders[found[0]]), found[1])
    return _OnHost(workspace, path)


def _expanded(path: str, skills: list[StagedSkill]) -> str:
    values = dict(_VALUES)
    for latest in skills[:1]:
        folder = f"{_workbench.SKILLS}/{latest.folder_name}"
        values["SKILL_DIR"] = values["CLAUDE_SKILL_DIR"] = folder
    return _VARIABLE.sub(lambda match: values.get(match[1] or match[2] or "HOME", match[0]), path)
