from agentskills.errors import ToolError


class NotSent(ToolError):
    """The request certainly did not run. The text is for the host, not for the model."""


class SessionExpired(NotSent):
    """The server is there, but has forgotten this connection."""
