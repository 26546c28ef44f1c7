"""Functions that a model can call, and sources of them such as MCP servers."""

from agentskills.tools._context import ToolContext
from agentskills.tools._mcp.server import MCPServer
from agentskills.tools._source import ToolSource
from agentskills.tools._tool import Tool
from agentskills.tools._toolkit import Toolkit

__all__ = ["MCPServer", "Tool", "ToolContext", "ToolSource", "Toolkit"]
