"""Ready-made plugins."""

from agentskills.hooks._approval import ApprovalHook

__all__ = ["ApprovalHook"]
