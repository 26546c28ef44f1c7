"""Ready-made plugins."""

from agentskills.hooks._approval import ApprovalHook
from agentskills.hooks._budget import BudgetHook
from agentskills.hooks._compaction.hook import CompactionHook

__all__ = ["ApprovalHook", "BudgetHook", "CompactionHook"]
