"""Put Agent Skills (SKILL.md folders) behind an asyncio service."""

from agentskills.agent import ReActAgent, Reply
from agentskills.bundle import AgentSkill
from agentskills.errors import AgentSkillsError
from agentskills.messages import Message
from agentskills.sessions import Session
from agentskills.skillbox import SkillBox, SkillHook
from agentskills.tools import Tool, ToolContext, Toolkit

__all__ = [
    "AgentSkill",
    "AgentSkillsError",
    "Message",
    "ReActAgent",
    "Reply",
    "Session",
    "SkillBox",
    "SkillHook",
    "Tool",
    "ToolContext",
    "Toolkit",
]
