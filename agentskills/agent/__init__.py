"""The agent, its reply and its stream."""

from agentskills.agent._agent import ReActAgent
from agentskills.agent._reply import Reply
from agentskills.agent._stream import EventStream

__all__ = ["EventStream", "ReActAgent", "Reply"]
