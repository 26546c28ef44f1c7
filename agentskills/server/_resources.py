"""A user's skills and sessions. Each is looked up by user, so no id reaches another's."""

import json
from collections.abc import Sequence
from contextlib import suppress

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agentskills.bundle import SkillSummary
from agentskills.errors import SessionNotFoundError
from agentskills.execution._workspace import SessionWorkspace, managed
from agentskills.runs._request import RunRequest
from agentskills.server._access import sender_of
from agentskills.server._managers import triable
from agentskills.server._service import Service, check_id
from agentskills.sessions import Session, SessionKey

_MAX_MATCHES = 30


async def skills(service: Service, request: Request, user: str) -> Response:
    box, session = service.agent.skill_box, Session(user_id=user)
    if id := request.query_params.get("session"):
        session = await service.store.load(check_id(id), user)
    if box is None:
        return json_response([])
    _as_in_a_call(session, request)
    found = await box.user_skills(session)
    if "match" in request.query_params:
        found = await to_thread.run_sync(_matching, found, request.query_params["match"])
        found += await _version_to_try(service, request, user, request.query_params["match"])
    active = {skill.name for skill in box.active_skills(session)}
    return json_response(
        [
            {
                "id": s.skill_id,
                "name": s.name,
                "description": s.description,
                "active": s.name in active,
                **({"argument_hint": hint} if (hint := s.argument_hint) else {}),
                **({} if s.user_invocable else {"user_invocable": False}),
            }
            for s in found
        ]
    )


async def check_skills(
    service: Service, request: Request, key: SessionKey, names: Sequence[str]
) -> None:
    """A client may pick from its catalogue, and so no skill that only the host may load.

    A manager may also try a version, as "name@N".
    """
    box, session = service.agent.skill_box, await stored_or_new(service, key)
    _as_in_a_call(session, request)
    offered = await box.user_skills(session) if box else []
    for name in sorted(set(names).difference(skill.name for skill in offered)):
        if not (key.user_id and await triable(service, request, key.user_id, name)):
            raise HTTPException(400, f"There is no skill {name!r}.")


async def _version_to_try(
    service: Service, request: Request, user: str, text: str
) -> list[SkillSummary]:
    """So that a manager's "/name@N" is in the menu."""
    if not (version := await triable(service, request, user, text)):
        return []
    return [
        SkillSummary(name=text, description=version.description, source="registry", revision="")
    ]


def sent_by(asked: RunRequest, request: Request) -> RunRequest:
    """Adds what authentication knows of the sender, for whichever worker carries the run out."""
    asked.deps_use = "possible"
    if user := sender_of(request):
        asked.tenant, asked.user_metadata = user.tenant, user.metadata or None
    return asked


def _as_in_a_call(session: Session, request: Request) -> None:
    """For the skill filter, on a copy of the session."""
    sent_by(RunRequest(fingerprint="none"), request).apply_to(session)
    session.deps = request


async def stored_or_new(service: Service, key: SessionKey) -> Session:
    with suppress(SessionNotFoundError):
        return await service.store.load(*key)
    return Session(key.id, user_id=key.user_id)


async def load_session(service: Service, request: Request, user: str) -> Session:
    return await service.store.load(check_id(request.path_params["id"]), user)


async def workspace_of(service: Service, session: Session) -> SessionWorkspace:
    if service.agent.skill_box is None:
        raise HTTPException(404, "This agent has no workspaces.")
    return managed(await service.agent.skill_box.workspace(session))


def _matching(skills: list[SkillSummary], text: str) -> list[SkillSummary]:
    """The "/" menu for this text: the very name first, and then by where in the name it begins."""
    wanted = text.casefold()
    found = [skill for skill in skills if skill.user_invocable and wanted in skill.name.casefold()]
    found.sort(key=lambda skill: (skill.name != text, skill.name.casefold().find(wanted)))
    return found[:_MAX_MATCHES]


def json_response(value: object, headers: dict[str, str] | None = None) -> Response:
    # With escapes: stored text can hold half characters, which UTF-8 cannot.
    return Response(json.dumps(value), headers=headers, media_type="application/json")
