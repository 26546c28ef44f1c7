"""A conversation's state, and the stores that keep it between calls and processes."""

from agentskills.sessions._mysql import MySQLSessionStore
from agentskills.sessions._session import ApprovalRequest, Session
from agentskills.sessions._sqlite import MemorySessionStore, SQLiteSessionStore
from agentskills.sessions._store import SessionInfo, SessionStore

__all__ = [
    "ApprovalRequest",
    "MemorySessionStore",
    "MySQLSessionStore",
    "SQLiteSessionStore",
    "Session",
    "SessionInfo",
    "SessionStore",
]
