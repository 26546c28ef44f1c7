"""Skills on disk, where scripts can run from."""

import asyncio
import hashlib
import re
import weakref
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills.bundle import AgentSkill
from agentskills.bundle._folder import write_folder
from agentskills.bundle._skill import files_of
from agentskills.execution._scratch import Scratch, ScratchFolder
from agentskills.execution._start.paths import SkillPaths


def folder_name(skill_name: str) -> str:
    """The name itself, unless it would not do for a folder or would need quotes in a command."""
    if re.fullmatch(r"\w[\w.-]{0,63}", skill_name):
        return skill_name
    digest = hashlib.sha256(skill_name.encode(errors="replace")).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9]', '_', skill_name)[:64]}+{digest[:16]}"


@dataclass(frozen=True, slots=True, eq=False)
class StagedSkill:
    """`keys` are the strings by which a grant can mean this skill."""

    skill: AgentSkill
    folder: Path
    keys: Sequence[str]

    @property
    def folder_name(self) -> str:
        return folder_name(self.skill.name)


def skill_paths(skills: Sequence[StagedSkill], workspace: Path) -> SkillPaths:
    return SkillPaths({skill.folder_name: str(skill.folder) for skill in skills}, str(workspace))


class Stager:
    """Writes each skill's content to one folder, which is handed out whole and never changed.

    A folder lasts while its version is current or a caller still holds it.
    """

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._current: weakref.WeakKeyDictionary[Hashable, ScratchFolder] = (
            weakref.WeakKeyDictionary()
        )
        self._by_digest: weakref.WeakValueDictionary[str, ScratchFolder] = (
            weakref.WeakValueDictionary()
        )
        self._writing: weakref.WeakValueDictionary[str, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def stage(self, version: Hashable, skill: AgentSkill) -> ScratchFolder:
        digest = await to_thread.run_sync(lambda: skill.digest)
        async with self._writing.setdefault(digest, asyncio.Lock()):
            folder = self._by_digest.get(digest)
            # Systems clear old files out of their temporary folder.
            if folder is None or not await to_thread.run_sync((folder.path / "SKILL.md").exists):
                folder = await uninterrupted(self._write(version, skill))
        self._current[version] = folder
        return folder

    async def _write(self, version: Hashable, skill: AgentSkill) -> ScratchFolder:
        """The stager holds the folder, so a cancelled caller leaves no second copy behind."""
        folder = await self._scratch.folder("skill")
        path = folder.path
        await to_thread.run_sync(lambda: write_folder(path, files_of(skill)))
        self._by_digest[skill.digest] = self._current[version] = folder
        return folder

    def forget(self, versions: Iterable[Hashable]) -> None:
        for version in versions:
            self._current.pop(version, None)

    def forget_all(self) -> None:
        self._current.clear()
