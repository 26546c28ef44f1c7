"""Where skills are kept. Drivers are imported on first use."""

from agentskills.repositories._base import AgentSkillRepository
from agentskills.repositories._filesystem import FileSystemSkillRepository
from agentskills.repositories._git.repository import GitSkillRepository
from agentskills.repositories._mysql.repository import MySQLSkillRepository
from agentskills.repositories._nacos.repository import NacosSkillRepository
from agentskills.repositories._open import open_repository
from agentskills.repositories._package import PackageSkillRepository

__all__ = [
    "AgentSkillRepository",
    "FileSystemSkillRepository",
    "GitSkillRepository",
    "MySQLSkillRepository",
    "NacosSkillRepository",
    "PackageSkillRepository",
    "open_repository",
]
