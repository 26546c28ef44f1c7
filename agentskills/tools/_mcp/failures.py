from agentskills.errors import ToolSourceError


class NotSent(ToolSourceError):
    """The request certainly did not run. The text is for the host, not for the model."""


class SessionExpired(NotSent):
    """The server is there, but has forgotten this connection."""
