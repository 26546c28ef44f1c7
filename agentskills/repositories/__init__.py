"""Where skills are kept."""

from agentskills.repositories._base import AgentSkillRepository
from agentskills.repositories._filesystem import FileSystemSkillRepository

__all__ = ["AgentSkillRepository", "FileSystemSkillRepository"]
