"""All that a front end shows of one session, and a cheap way to learn that nothing has changed."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from agentskills.errors import SessionNotFoundError
from agentskills.execution._workspace import managed
from agentskills.runs._notes import Notes, read_notes
from agentskills.runs._records import RunKey
from agentskills.runs._request import RunRequest, digest
from agentskills.runs._versions import version_of
from agentskills.server._approvals import may_decide
from agentskills.server._files import describe
from agentskills.server._resources import json_response
from agentskills.server._service import Service, check_id
from agentskills.server._transcript import is_shown, replaced_turns, shown, transcript
from agentskills.sessions import Session, SessionKey


async def session(service: Service, request: Request, user: str) -> Response:
    # The runs first: one that ends meanwhile must be in one of the two. The tag is of what was
    # read before the session, so a change in between is fetched again.
    key = SessionKey(check_id(request.path_params["id"]), user)
    runs = [run.id for run in await service.runner.unfinished(session_id=key.id, user_id=user)]
    if not (info := await service.store.info(key)):
        raise SessionNotFoundError(f"There is no session {key.id!r}.")
    headers = {"ETag": f'"{digest(repr((info, runs)))}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    running = await _running(service, RunKey(key, runs[0])) if runs else None
    found, notes = await service.store.load(*key), await read_notes(service.store, key)
    body = {
        "id": found.id,
        "title": info.title,
        "version": version_of(found.messages),
        "messages": list(transcript(found, await _made(service, found, notes), notes["stop"])),
        "replaced": list(replaced_turns(found)),
        "pending": [
            asdict(asked) | {"may_decide": await may_decide(service, user, found, asked)}
            for asked in found.pending
        ],
        "decisions": list(map(asdict, found.decisions)),
        "runs": runs,
        "running": running,
        "usage": asdict(found.usage),
    }
    return json_response(body, headers)


async def _running(service: Service, key: RunKey) -> dict[str, Any]:
    """A run's question enters the history only with the run's first step."""
    request = RunRequest()
    if stored := await service.records.get(key):
        with suppress(KeyError):  # It has just ended, and only its fingerprint is left.
            request = RunRequest.decode(stored.request_text)
    messages = [shown(message) for message in request.messages if is_shown(message)]
    return {"id": key.id, "messages": messages, "replaces": request.replaces}


async def _made(service: Service, session: Session, notes: Notes) -> dict[str, list[object]]:
    """By a tool call's id, the recorded files that are still there."""
    if not (notes["files"] and (box := service.agent.skill_box)):
        return {}
    statuses = await managed(await box.workspace(session)).statuses()
    return {
        call_id: [describe(path, statuses[path]) for path in paths if path in statuses]
        for call_id, paths in notes["files"].items()
    }
