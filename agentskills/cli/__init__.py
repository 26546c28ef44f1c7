"""The `agentskills` command. Each verb has a file."""

from agentskills.cli._main import main

__all__ = ["main"]
