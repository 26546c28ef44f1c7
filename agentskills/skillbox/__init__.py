"""The skill system: a plugin that attaches to an agent through its bus."""

from typing import TYPE_CHECKING

from agentskills._internal.lazy import lazy_names
from agentskills.skillbox._box import SkillBox
from agentskills.skillbox._hook import SkillHook
from agentskills.skillbox._policy import SkillFilter

if TYPE_CHECKING:
    from agentskills.skillbox._execution_builder import CodeExecutionBuilder
else:
    __getattr__ = lazy_names(__name__, CodeExecutionBuilder="_execution_builder")

__all__ = ["CodeExecutionBuilder", "SkillBox", "SkillFilter", "SkillHook"]
