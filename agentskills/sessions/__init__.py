"""A conversation's state."""

from agentskills.sessions._session import Session

__all__ = ["Session"]
