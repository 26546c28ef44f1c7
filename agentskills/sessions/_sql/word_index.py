"""Sessions' words in the database's own full-text index.

The three databases split words differently, and none splits Chinese. So each gets ready-made tokens
of hexadecimal digits. A token begins with its user's mark, so a search reads no other user's.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from agentskills.sessions._entries import SessionInfo, SessionKey, checked_key
from agentskills.sessions._sql.schema import SESSIONS, WORDS

_MARK_CHARS = 6
_WORD_CHARS = 40  # 20,000 such tokens stay under PostgreSQL's 1 MB for a row's words.


class FullText(NamedTuple):
    """One database's dialect: its condition, and how its query spells and joins prefixes."""

    matches: str
    prefix: str
    joiner: str = " "


class WordIndex:
    def __init__(
        self,
        dialect: FullText,
        list_infos: Callable[..., Awaitable[list[SessionInfo]]],
        transact: Callable[..., Awaitable[Any]],
    ) -> None:
        self._dialect = dialect
        self._list_infos = list_infos
        self._transact = transact

    async def outdated(self, user_id: str | None, limit: int) -> list[SessionInfo]:
        """The latest sessions that have changed since their words were stored."""
        # Every search checks all of the user's sessions. The subquery does so from indexes alone.
        return await self._list_infos(
            f"JOIN (SELECT session_key AS stale FROM {SESSIONS} s "
            f"WHERE user_key = ? AND updated_at > 0 AND NOT EXISTS (SELECT 1 FROM {WORDS} w "
            "WHERE w.user_key = s.user_key AND w.as_of = s.updated_at "
            "AND w.session_key = s.session_key) ORDER BY updated_at DESC LIMIT ?) outdated "
            "ON session_key = stale ORDER BY updated_at DESC",
            *(_user_key(user_id), limit),
        )

    async def put(self, sessions: Sequence[tuple[SessionInfo, Sequence[str]]]) -> None:
        statements: list[tuple[Any, ...]] = []
        for info, words in sessions:
            key, tokens = SessionKey(info.id, info.user_id).digest, _tokens(info.user_id, words)
            # By a selection, so that a session that was deleted meanwhile gets no row.
            insert = (
                f"INSERT INTO {WORDS} (session_key, user_key, as_of, words) "
                f"SELECT session_key, user_key, ?, ? FROM {SESSIONS} WHERE session_key = ?"
            )
            statements.append((f"DELETE FROM {WORDS} WHERE session_key = ?", key))
            statements.append((insert, info.updated_at, " ".join(tokens), key))
        await self._transact(*statements)

    async def find(
        self, user_id: str | None, words: Sequence[str], limit: int, after: SessionInfo | None
    ) -> list[SessionInfo]:
        matches, prefix, joiner = self._dialect
        values: list[object] = [joiner.join(map(prefix.format, _tokens(user_id, words)))]
        sql = f"SELECT session_key AS hit, as_of FROM {WORDS} WHERE {matches} AND user_key = ?"
        values.append(_user_key(user_id))
        if after:
            sql += " AND (as_of < ? OR (as_of = ? AND session_key < ?))"
            values += [after.updated_at, after.updated_at, SessionKey(after.id, user_id).digest]
        sql += " ORDER BY as_of DESC, session_key DESC LIMIT ?"
        return await self._list_infos(
            f"JOIN ({sql}) hits ON session_key = hit ORDER BY as_of DESC, hit DESC", *values, limit
        )


def _tokens(user_id: str | None, words: Sequence[str]) -> list[str]:
    mark = _user_key(user_id)[:_MARK_CHARS]
    return [mark + word.encode().hex()[:_WORD_CHARS] for word in words]


def _user_key(user_id: str | None) -> str:
    return checked_key("*", user_id).digest
