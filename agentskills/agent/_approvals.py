"""Holding a batch of tool calls back for a person, and binding their decisions to it."""

import secrets
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from agentskills._internal.text import name_list
from agentskills.errors import ApprovalError, ToolError
from agentskills.events import PreActingEvent
from agentskills.messages import ToolResult
from agentskills.sessions import ApprovalRequest, Session
from agentskills.sessions._decisions import (
    Approve,
    Decision,
    DecisionRecord,
    Deny,
    as_shown,
    denial_text,
    record_of,
)
from agentskills.sessions._run_state import BatchState
from agentskills.sessions._session import history_of, ledger_of
from agentskills.tools import Toolkit
from agentskills.tools._delegating import sub_agents_in

_CHANGED_ARGUMENTS = "A hook changed the arguments after the approval."


class Answers(NamedTuple):
    decisions: list[DecisionRecord]
    results: dict[str, ToolResult]  # By the id of their tool call.
    still_open: list[ApprovalRequest]


class SubAgentPaused(ToolError):
    """Ends a sub-agent's tool without a result. The caller then pauses with its requests."""

    def __init__(self, requests: Iterable[ApprovalRequest]) -> None:
        super().__init__("The sub-agent awaits a person.")
        self.requests = list(requests)


class SubAgentInterrupted(ToolError):
    """Ends a sub-agent's tool without a result, since the caller's hook, store or deps failed."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


def match_decisions(session: Session, given: Mapping[str, Decision], toolkit: Toolkit) -> Answers:
    """Match decisions to the pending requests.

    It changes nothing, so a mistake can be corrected.
    """
    ids = [request.id for request in session.pending]
    if not (ids and _still_ends_in_its_requests(session)):
        raise ApprovalError("This session has no request that awaits a decision.")
    are_valid = given.keys() <= set(ids) and all(isinstance(a, Decision) for a in given.values())
    if not (given and are_valid and (len(given) == len(ids) or all(map(_is_part, given.values())))):
        unknown = [repr(id) for id in given if id not in ids]
        cause = f"No pending request has the id {name_list(unknown)}. " if unknown else ""
        raise ApprovalError(
            f"{cause}Give True, False, Approve or Deny for exactly these requests: "
            f"{name_list(ids)}. "
            "To decide only some of them, say who decides, as in Approve(by=...)."
        )
    answers = Answers([], {}, [request for request in session.pending if request.id not in given])
    for request in (request for request in session.pending if request.id in given):
        decision, name = given[request.id], request.tool_name
        is_refusal = decision is False or isinstance(decision, Deny)
        if not is_refusal and request.needs_result != isinstance(decision, ToolResult):
            wanted = "its result" if request.needs_result else "a decision, not a result"
            raise ApprovalError(f"The request {request.id} for {name} needs {wanted}.")
        if isinstance(decision, ToolResult):
            answers.results[request.tool_call_id] = decision
            continue
        if isinstance(decision, Approve) and decision.arguments is not None:
            decision = Approve(_checked(decision.arguments, request, toolkit), decision.by)
        subject = request.id, request.tool_call_id, name, request.arguments
        answers.decisions.append(record_of(decision, *subject))
    return answers


def settle(events: Collection[PreActingEvent], batch: BatchState) -> list[ApprovalRequest]:
    """Apply the decisions to calls that all hooks have seen. Returns what must still be asked.

    If anything must, all that was decided is asked again with it, so no refusal is forgotten.
    """
    requests, must_ask = [], False
    # One hook's callback does not answer another's request.
    answers = {record.tool_call_id: record for record in batch.decisions if record.request_id}
    for event in events:
        call, reason = event.tool_call, event.approval_reason
        answer = answers.get(call.id)
        if event.denial or call.error or call.id in batch.supplied:
            continue
        if not event.needs_result and (not event.tool or (answer is None and reason is None)):
            continue
        arguments = as_shown(event.arguments)
        if answer is None:
            must_ask = True
        elif not answer.approved:
            event.deny(denial_text(answer))
        elif change := _change_since(answer, arguments, event, batch):
            must_ask, reason = True, change
        else:
            event.approved = True
        subject = call.id, call.name, arguments, reason or "", event.needs_result
        requests.append(ApprovalRequest(secrets.token_hex(12), *subject))
    if not must_ask:
        return []
    batch.covered = {event.tool_call.id: dict(event.approval_covers) for event in events}
    return requests


def _change_since(
    answer: DecisionRecord, arguments: dict[str, Any], event: PreActingEvent, batch: BatchState
) -> str | None:
    edited = answer.edited_arguments
    if arguments != (answer.arguments if edited is None else edited):
        return _CHANGED_ARGUMENTS
    now = event.approval_covers
    before = batch.covered.get(answer.tool_call_id, now)  # The first release kept none.
    changed = [name for name, version in now.items() if before.get(name) != version]
    return f"Changed since the approval was asked for: {name_list(changed)}." if changed else None


def _still_ends_in_its_requests(session: Session) -> bool:
    """A history that was edited since no longer ends in the calls that were asked about."""
    batch, tail = ledger_of(session).batch, history_of(session).tail
    calls = [call.id for message in tail[-2:-1] for call in message.tool_calls]
    prefixes = tuple(f"{id}/" for id in calls)
    asked = (request.tool_call_id for request in session.pending)
    return batch is not None and all(id in calls or id.startswith(prefixes) for id in asked)


def _is_part(decision: Decision) -> bool:
    """Whether this decision may come without the others.

    A bare True for only some requests is more likely a mistake.
    """
    return isinstance(decision, ToolResult) or getattr(decision, "by", None) is not None


def _checked(
    arguments: Mapping[str, Any], request: ApprovalRequest, toolkit: Toolkit
) -> Mapping[str, Any]:
    for sub_agent in sub_agents_in(toolkit) if request.agent_name else ():
        if sub_agent.agent_name == request.agent_name and request.tool_name in sub_agent.toolkit:
            toolkit = sub_agent.toolkit
    try:
        if tool := toolkit.get(request.tool_name):
            tool.validate(arguments := tool._reshaped(dict(arguments)))
    except ToolError as error:
        raise ApprovalError(f"The edited arguments do not fit. {error}") from None
    return arguments
