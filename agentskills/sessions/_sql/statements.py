"""Pieces of SQL that all dialects share. ? marks a value, and NOW is the database's own clock."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

from agentskills._internal.batching import marks
from agentskills.sessions._entries import JOURNAL, Entry, SessionInfo, SessionKey, checked_key
from agentskills.sessions._sql.schema import LOGS, RECORDS, SESSIONS

Statement: TypeAlias = tuple[Any, ...]
"""The SQL, then its values."""

INFO = f"SELECT session_id, user_id, title, updated_at FROM {SESSIONS}"
EXISTS = "updated_at > 0"  # Until the first write, the row holds nothing but a claim.
IS_MINE = "session_key = ? AND claim = ? AND claimed_until > 0"
IS_KEPT = "(expires_at IS NULL OR expires_at > NOW)"
# A space before a title's JSON marks it, since earlier releases need the columns as they are.
_IS_PINNED = """SUBSTR(title, 1, 2) = ' "'"""


def rows_of(digest: str, log: str, kept: str = IS_KEPT) -> tuple[str, tuple[object, ...]]:
    if log == JOURNAL:
        return f"{RECORDS} WHERE session_key = ?", (digest,)
    return f"{LOGS} WHERE session_key = ? AND log = ? AND {kept}", (digest, log)


def taken(digest: str, entries: Sequence[Entry]) -> Statement:
    """Selects a row if any of these entries' positions is in use."""
    by_log: dict[str, list[int]] = {}
    for entry in entries:
        by_log.setdefault(entry.log, []).append(entry.position)
    selections, values = [], list[object]()
    for log, positions in by_log.items():
        rows, owner = rows_of(digest, log)
        selections.append(f"SELECT 1 FROM {rows} AND position IN ({marks(positions)})")
        values += *owner, *positions
    return " UNION ALL ".join(selections), *values


def activity(title: str | None) -> tuple[str, list[str]]:
    """How a write changes its session's row."""
    if title is None:
        return f"updated_at = CASE WHEN {EXISTS} THEN updated_at ELSE NOW END", []
    kept = f"CASE WHEN {_IS_PINNED} THEN title ELSE ? END"
    return f"updated_at = NOW, title = {kept}", [json.dumps(title)]


def names_of(key: SessionKey) -> tuple[str, ...]:
    """The first four columns of a session's row."""
    return key.digest, user_key(key.user_id), *map(json.dumps, key)


def new_row(key: SessionKey, claim: str = "", until: float = 0) -> Statement:
    return f"INSERT INTO {SESSIONS} VALUES (?, ?, ?, ?, '', 0, ?, ?)", *names_of(key), claim, until


def user_key(user_id: str | None) -> str:
    return checked_key("*", user_id).digest


def to_info(row: Sequence[Any]) -> SessionInfo:
    return SessionInfo(json.loads(row[0]), json.loads(row[1]), json.loads(row[2] or '""'), row[3])
