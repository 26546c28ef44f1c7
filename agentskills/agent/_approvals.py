"""Holding a batch of tool calls back for a person, and binding their decisions to it."""

import secrets
from collections.abc import Mapping

from pydantic_core import to_jsonable_python

from agentskills._text import listing
from agentskills.errors import ApprovalError
from agentskills.events import DECLINED, PreActingEvent
from agentskills.sessions import ApprovalRequest, Session


class Decisions:
    """A person's answers to all of a session's pending requests. Each is used at most once."""

    def __init__(self, session: Session, answers: Mapping[str, bool]) -> None:
        ids = [request.id for request in session.pending]
        # A history that was edited since no longer ends in the calls that were asked about.
        calls = [call.id for message in session.messages[-2:-1] for call in message.tool_calls]
        if not ids or any(request.tool_call_id not in calls for request in session.pending):
            raise ApprovalError("This session has no request that awaits a decision.")
        if set(answers) != set(ids) or not all(isinstance(a, bool) for a in answers.values()):
            raise ApprovalError(f"Give True or False for exactly these requests: {listing(ids)}.")
        self._by_call = {r.tool_call_id: (r, answers[r.id]) for r in session.pending}

    def apply(self, event: PreActingEvent) -> None:
        request, approved = self._by_call.pop(event.tool_call.id, (None, None))
        if approved is False:
            event.deny(DECLINED)
        elif request:
            event.approved = request.arguments == _as_json(event.arguments)


def request_for(event: PreActingEvent) -> ApprovalRequest | None:
    """If the call still needs a decision, and could run with one."""
    call, reason = event.tool_call, event.approval_reason
    if reason is None or event.approved or event.denial or event.tool is None or call.error:
        return None
    id = secrets.token_hex(12)
    return ApprovalRequest(id, call.id, call.name, _as_json(event.arguments), reason)


def _as_json(arguments: Mapping[str, object]) -> dict[str, object]:
    return dict(to_jsonable_python(arguments, fallback=str))
