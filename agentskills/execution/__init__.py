"""Running skills' scripts in a sandbox, and the files that they work on."""

from agentskills.execution._shell import Approval, ShellCommandTool
from agentskills.execution._workspace import Workspace
from agentskills.execution.sandbox import Limits, NoSandbox

__all__ = ["Approval", "Limits", "NoSandbox", "ShellCommandTool", "Workspace"]
