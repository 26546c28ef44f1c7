"""The skill system: a plugin that attaches to an agent through its bus."""

from agentskills.skillbox._box import SkillBox
from agentskills.skillbox._code_execution import CodeExecutionBuilder
from agentskills.skillbox._hook import SkillHook

__all__ = ["CodeExecutionBuilder", "SkillBox", "SkillHook"]
