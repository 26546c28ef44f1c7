"""A skill as a value, and the forms that it takes on disk."""

from agentskills.bundle._diagnostic import Diagnostic
from agentskills.bundle._skill import AgentSkill, SkillBuilder
from agentskills.bundle._summary import SkillSummary

__all__ = ["AgentSkill", "Diagnostic", "SkillBuilder", "SkillSummary"]
