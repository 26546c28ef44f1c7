"""Telling a store which messages no request needs any more, so that calls leave them unread."""

import json
import re
from collections.abc import Iterator

from agentskills.hooks._compaction.view import STATE_KEY, Conversation, Progress
from agentskills.messages import Message
from agentskills.sessions import Session
from agentskills.sessions._abridged import Abridgement
from agentskills.sessions._session import history_of

_COUNTED = re.compile(r"(^|[_:-])[0-9]{1,2}$")  # Within one response, and so used again.


def abridge(session: Session) -> Abridgement | None:
    progress, history = Progress.stored_in(session), history_of(session)
    if not (progress.shrunk and progress.is_true_of(session)):
        return None
    conversation = Conversation(history.in_view, session, progress.kept)
    staying = dict(conversation.still_sent(progress))
    ids = {id for message in staying.values() for id in _ids_of(message)}
    dropped = (m for at, m in conversation.between(0, progress.summarised) if at not in staying)
    notes = [*history.notes, *(dict(message.metadata) for message in dropped if message.metadata)]
    notes = [note for note in notes if not ids.isdisjoint(_words_in(note))]

    # Where a hook's record names a result, the hook may add to it before it is shrunk.
    named = _words_in([notes, [dict(m.metadata) for m in history.in_view], session.plugin_state])
    head = [
        conversation.stand_in(message) if named.isdisjoint(_ids_of(message)) else message
        for message in staying.values()
    ]
    results = (
        r
        for message in history.tail[: progress.shrunk - history.start]
        for r in message.tool_results
    )
    call_ids = [*(history.abridgement.call_ids if history.abridgement else ())]
    call_ids += [result.id for result in results if _COUNTED.search(result.id)]
    basis = {name: getattr(progress, name) for name in ("summarised", "shrunk", "digest")}
    return Abridgement(progress.shrunk, head, list(staying), notes, call_ids, STATE_KEY, basis)


def _ids_of(message: Message) -> Iterator[str]:
    yield message.id
    yield from (result.id for result in message.tool_results)


def _words_in(value: object) -> set[str]:
    """The value's strings, including its keys."""
    return set(map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', json.dumps(value))))
