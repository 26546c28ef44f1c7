import os

from anyio import to_thread

from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.errors import SkillNotFoundError
from agentskills.repositories._base import AgentSkillRepository


class ArchiveRepository(AgentSkillRepository):
    """One ZIP or `.skill` file, so that it can stand wherever an address can. It is read once."""

    source = "zip"
    poll_interval = None

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.path = path
        self.encoding = encoding
        self._skill: AgentSkill | None = None

    async def list_summaries(self) -> list[SkillSummary]:
        return [await to_thread.run_sync((await self._read()).summary)]

    async def get_skill(self, name: str) -> AgentSkill:
        if (skill := await self._read()).name != name:
            raise SkillNotFoundError(f"{self.path} holds {skill.name}, not {name!r}.")
        return skill

    async def _read(self) -> AgentSkill:
        if self._skill is None:
            self._skill = await to_thread.run_sync(
                lambda: AgentSkill.from_zip(self.path, self.source, encoding=self.encoding)
            )
            self.diagnostics = self._skill.diagnostics
        return self._skill
