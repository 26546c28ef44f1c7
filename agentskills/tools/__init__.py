"""Functions that a model can call."""

from agentskills.tools._context import ToolContext
from agentskills.tools._tool import Tool
from agentskills.tools._toolkit import Toolkit

__all__ = ["Tool", "ToolContext", "Toolkit"]
