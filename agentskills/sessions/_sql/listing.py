"""What a SQL store keeps beside its journals so that sessions can be listed and found."""

import json
from collections.abc import Awaitable, Callable

from agentskills.sessions._entries import SessionKey
from agentskills.sessions._sql.schema import SESSIONS, TAG_PENDING
from agentskills.sessions._sql.statements import EXISTS
from agentskills.sessions._sql.word_index import WordIndex


class ListingTables:
    """Titles, words and the tags of pending approvals.

    Args:
        word_index: Opens the index of words. It gives None if the database awaits its migration.
        update: Runs a statement on one session's row, and returns how many rows it matched.
        update_all: Runs a statement that reads every session.
    """

    def __init__(
        self,
        word_index: Callable[[], Awaitable[WordIndex | None]],
        update: Callable[..., Awaitable[int]],
        update_all: Callable[[str], Awaitable[None]],
    ) -> None:
        self.word_index = word_index
        self._update = update
        self._update_all = update_all

    async def pin_title(self, key: SessionKey, title: str | None) -> bool:
        """Set a title that no write replaces, or with None release it. False if there is none."""
        change, values = "title = LTRIM(title)", []
        if title is not None:
            change, values = "title = ?, updated_at = NOW", [f" {json.dumps(title)}"]
        sql = f"UPDATE {SESSIONS} SET {change} WHERE session_key = ? AND {EXISTS}"
        return bool(await self._update(key, sql, *values, key.digest))

    async def tag_pending(self) -> None:
        """Have `list_pending` find the approvals that workers of the first release have raised."""
        await self._update_all(TAG_PENDING)
