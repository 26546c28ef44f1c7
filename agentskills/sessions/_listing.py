"""Searching, marking and renaming a user's sessions, with the best means that their store has."""

import time
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

from anyio import to_thread

from agentskills.errors import SessionBusyError, SessionNotFoundError, SessionStoreError
from agentskills.sessions._entries import PENDING, SessionInfo, SessionKey
from agentskills.sessions._sql.base import SQLSessionStore, listing_tables
from agentskills.sessions._sql.word_index import WordIndex
from agentskills.sessions._store import SessionStore
from agentskills.sessions._words import query_words, words_in
from agentskills.sessions._writer import TITLE_KEY

_PAGE = 100


class SessionMatches(NamedTuple):
    """Unless it `is_complete`, the time ran out before all sessions had been read."""

    sessions: list[SessionInfo]
    is_complete: bool


async def search(
    store: SessionStore,
    user_id: str | None,
    query: str,
    limit: int,
    *,
    after: SessionInfo | None = None,
    seconds: float = 2,
) -> SessionMatches:
    """The user's sessions that have all the words in their title or messages, the latest first.

    A search first indexes what has changed, so that saving a session costs nothing more.
    """
    if not (words := query_words(query)):
        return SessionMatches([], True)
    deadline = time.monotonic() + seconds
    if not ((tables := listing_tables(store)) and (index := await tables.word_index())):
        return await _scan(store, user_id, words, limit, after, deadline)
    is_complete = await _update(store, index, user_id, deadline)
    return SessionMatches(await index.find(user_id, words, limit, after), is_complete)


async def awaiting(store: SessionStore, user_id: str, ids: list[str]) -> set[str]:
    """Those of these sessions that wait for a person."""
    if not store.has_logs:
        return set()
    if isinstance(store, SQLSessionStore):
        found = await store.has_entries([(SessionKey(id, user_id), PENDING, 0) for id in ids])
        return set(compress(ids, found))
    return {each.id for each in await store.list_pending(len(ids), user_id=user_id)}


async def rename(store: SessionStore, key: SessionKey, title: str) -> None:
    """A blank title restores the default. Only a store in SQL can rename during a call."""
    tables, is_kept = listing_tables(store), False
    if tables and title:
        is_kept = await tables.pin_title(key, title)
        if not is_kept:
            raise SessionNotFoundError(f"There is no session {key.id!r}.")
    # In the journal too, where other stores and earlier releases look for it.
    with suppress(*[SessionBusyError] * is_kept):
        async with store.open(*key) as session:
            if tables and not title:
                await tables.pin_title(key, None)
            # Each change has the title written anew, so a second blank must be one too.
            session.plugin_state[TITLE_KEY] = title or (
                None if session.plugin_state.get(TITLE_KEY) == "" else ""
            )


async def _update(
    store: SessionStore, index: WordIndex, user_id: str | None, deadline: float
) -> bool:
    """Returns whether the index has caught up."""
    while outdated := await index.outdated(user_id, _PAGE):
        read: list[tuple[SessionInfo, list[str]]] = []
        for info in outdated:
            read.append((info, await _words_of(store, info)))
            if time.monotonic() > deadline:
                break
        await index.put(read)
        if len(read) == len(outdated) < _PAGE:
            break
        if time.monotonic() > deadline:
            return False
    return True


async def _scan(
    store: SessionStore,
    user_id: str | None,
    wanted: list[str],
    limit: int,
    after: SessionInfo | None,
    deadline: float,
) -> SessionMatches:
    """For a store without an index."""
    found: list[SessionInfo] = []
    while page := await store.list_sessions(user_id, _PAGE, after=after):
        for after in page:
            if len(found) == limit or time.monotonic() > deadline:
                return SessionMatches(found, len(found) == limit)
            words = " " + " ".join(await _words_of(store, after))
            found += [after] * all(f" {word}" in words for word in wanted)
    return SessionMatches(found, True)


async def _words_of(store: SessionStore, info: SessionInfo) -> list[str]:
    """Of the title, and of what the user and the assistant said, the latest first."""
    texts = [info.title]
    try:
        session = await store.load(info.id, info.user_id)
    except SessionNotFoundError:
        pass
    except SessionStoreError:
        await store.check()  # If the store answers, this one is unreadable and must not stop all.
    else:
        said = [m for m in reversed(session.messages) if m.role in ("user", "assistant")]
        texts += [kept.text for kept in session.cut_off]
        texts += [message.text for message in said if not message.metadata.get("context")]
    return await to_thread.run_sync(words_in, texts)
