"""For your tests: a scripted model, and the checks that every repository must pass."""

from agentskills.testing._contract import RepositoryContract
from agentskills.testing._scripted import ScriptedModel, Turn, load_skill, tool_call

__all__ = ["RepositoryContract", "ScriptedModel", "Turn", "load_skill", "tool_call"]
