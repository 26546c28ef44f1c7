"""Joins the execution tools to a box, so that they see each session's loaded skills."""

import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress

from agentskills.bundle import AgentSkill
from agentskills.errors import AgentSkillsError
from agentskills.events import PreReasoningEvent
from agentskills.execution._runner import CommandRunner
from agentskills.execution._setup import ExecutionSetup
from agentskills.execution._staging import StagedSkill, Stager, folder_name
from agentskills.repositories import AgentSkillRepository, FileSystemSkillRepository
from agentskills.sessions import Session
from agentskills.skillbox._briefing import Briefing
from agentskills.skillbox._rights import SkillRights
from agentskills.skillbox._view import SkillEntry
from agentskills.tools import Tool

_logger = logging.getLogger("agentskills")
_USED, _MAX_USED = "agentskills.staged", 10


class CodeExecution:
    def __init__(self, rights: SkillRights) -> None:
        self.setup = ExecutionSetup()
        self.setup.loaded_skills = self._loaded_skills
        self.setup.unloaded_skills = self._unloaded_skills
        self.stager = Stager(self.setup.scratch)
        self.tools: list[Tool] = []
        self.runner: CommandRunner | None = None  # The shell tool's, if one is enabled.
        self.is_wanted = False  # Whether the host has asked for a builder.
        self._rights = rights
        self._briefing = Briefing()
        self._opened: AsyncExitStack | None = None

    def folder_note(self, skill_name: str) -> str:
        """A line to end a skill's instructions with. The text is the same in every process."""
        if not self.setup.workbench:
            return ""
        return f"\n\nThis skill's folder, which is read-only: $SKILLS_DIR/{folder_name(skill_name)}"

    async def brief(self, event: PreReasoningEvent) -> None:
        if self.setup.workbench:
            await self._briefing.add_to(event, is_remote=self.setup.is_remote)

    async def stage_if_enabled(self, entry: SkillEntry, session: Session) -> None:
        if self.tools:
            await self._stage(entry, session)

    async def open(self, repositories: Iterable[AgentSkillRepository]) -> None:
        """Fail now if commands cannot run. Otherwise keep the sandbox ready."""
        if self.tools:
            if self.runner and self._opened is None and not self.setup.is_remote:
                self._opened = AsyncExitStack()
                await self._opened.enter_async_context(await self.runner.sandbox())
            folders = [r.path for r in repositories if isinstance(r, FileSystemSkillRepository)]
            await self.setup.open(folders)
        elif self.is_wanted:
            _logger.warning("code_execution() has no effect until its enable() is called.")

    async def aclose(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            await opened.aclose()
        await self.setup.aclose()
        self.stager.forget_all()

    async def _loaded_skills(self, session: Session) -> list[StagedSkill]:
        entries = reversed(self._rights.active(session).values())
        return [await self._stage(entry, session) for entry in entries]

    async def _unloaded_skills(self, session: Session) -> list[AgentSkill]:
        names, active = session.plugin_state.get(_USED, ()), self._rights.active(session)
        entries = map(self._rights.view(session).entries.get, names)
        skills = []
        for entry in entries:
            if entry and entry.is_listed and entry.summary.name not in active:
                with suppress(AgentSkillsError):
                    skills.append(await self._rights.fetch(entry, session))
        return skills

    async def _stage(self, entry: SkillEntry, session: Session) -> StagedSkill:
        skill = await self._rights.fetch(entry, session)
        # Held by the call, so the folder outlasts a newer version's arrival.
        if entry not in session.call_state:
            session.call_state[entry] = await self.stager.stage(entry, skill)
            if skill.name not in (used := session.plugin_state.get(_USED, [])):
                session.plugin_state[_USED] = [skill.name, *used][:_MAX_USED]
        keys = self._rights.keys(entry, session)
        return StagedSkill(skill, session.call_state[entry].path, keys)
