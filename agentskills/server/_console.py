"""The console's routes. A manager reaches the skills of the manager's own tenant, and no others."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from anyio import to_thread
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agentskills import errors
from agentskills.bundle import AgentSkill
from agentskills.bundle._limits import MAX_FILES
from agentskills.bundle._paths import is_skill_file
from agentskills.bundle._skill import files_of, skill_from_files
from agentskills.registry._base import split_version
from agentskills.registry._review import compare, is_script, readable
from agentskills.server._managers import managed_by
from agentskills.server._resources import json_response
from agentskills.server._service import Service, body_pieces, explain_invalid

if TYPE_CHECKING:
    from agentskills.registry import SkillRegistry, SkillUsage

_RECENT_DAYS = 30
_MAX_RESULTS_SHOWN = 10
_STATUSES: dict[type[Exception], int] = {
    errors.SkillNotFoundError: 404,
    errors.VersionConflictError: 409,
    errors.SkillExistsError: 409,
    errors.ReadOnlyRepositoryError: 403,
    errors.InvalidSkillError: 400,
    errors.ConfigurationError: 400,
}


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)  # A misspelt share must not mean "all".


class _Upload(_Body):
    files: dict[str, Base64Bytes] = Field(max_length=MAX_FILES + 1)


class _Rejection(_Body):
    reason: str = ""


class _Withdrawal(_Rejection):
    if_live: list[int] | None = None


class _Publication(_Withdrawal):
    share: float = 1


class _RollBack(_Withdrawal):
    to: int | None = None


class _Console:
    """One request of a manager."""

    def __init__(
        self, service: Service, request: Request, user: str, registry: "SkillRegistry"
    ) -> None:
        self._service, self._request, self._by, self._registry = service, request, user, registry
        self._name: str = request.path_params.get("name", "")
        self._number: int = request.path_params.get("number", 0)

    async def overview(self) -> object:
        return {
            "user": self._by,
            "tenant": self._registry.tenant,
            "days": _RECENT_DAYS,
            "upload_bytes": self._service.limits.upload_bytes,
            "versions": list(map(asdict, await self._registry.versions())),
            "usage": _listed(await self._registry.usage(days=_RECENT_DAYS)),
        }

    async def skill(self) -> object:
        registry, name = self._registry, self._name
        if not (versions := await registry.versions(name)):
            raise errors.SkillNotFoundError(f"There is no skill named {name!r} in the registry.")
        return {
            "versions": list(map(asdict, versions)),
            "changes": list(map(asdict, await registry.log(name))),
            "usage": _listed(await registry.usage(name)),
            "usage_by_day": _listed(await registry.usage(name, by=["day"], days=_RECENT_DAYS)),
            "usage_by_tenant": _listed(await registry.usage(name, by=["tenant"])),
        }

    async def version(self) -> object:
        def describe(skill: AgentSkill) -> dict[str, Any]:
            files = [
                {"path": path, "size": len(content), "is_script": is_script(path, content)}
                for path, content in files_of(skill).items()
            ]
            return {"files": files, "problems": list(map(str, skill.validate()))}

        results = await self._registry.results(self._name, self._number)
        described = await to_thread.run_sync(describe, await self._content())
        return described | {"results": results[-_MAX_RESULTS_SHOWN:]}

    async def diff(self) -> object:
        new, against = await self._content(), self._query_number("against")
        if against is None:
            against = (await self._registry.versions(self._name))[self._number - 1].based_on
        old = await self._registry.get_version(self._name, against) if against else None
        changes = await to_thread.run_sync(compare, old, new, limiter=self._service.comparing)
        return {"against": against or None, "files": [change._asdict() for change in changes]}

    async def file(self) -> object:
        path, files = self._request.query_params.get("path", ""), await self._files()
        if path not in files:
            raise HTTPException(404, f"This version has no file {path!r}.")
        return {"path": path, "text": await to_thread.run_sync(readable, files[path])}

    async def download(self) -> object:
        packed = await to_thread.run_sync((await self._content()).to_zip)
        saved_as = quote(f"{self._name}-{self._number}.zip", safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{saved_as}"}
        return Response(packed, headers=headers, media_type="application/zip")

    async def propose(self) -> object:
        request, most = self._request, self._service.limits.upload_bytes
        is_json = request.headers.get("content-type", "").startswith("application/json")
        async with self._service.turn(self._by):
            pieces = body_pieces(request, most * 3 // 2 if is_json else most)  # Room for Base64.
            body = b"".join([piece async for piece in pieces])
            skill = await to_thread.run_sync(_unpack if is_json else AgentSkill.from_zip, body)
        if (name := request.query_params.get("name", skill.name)) != skill.name:
            raise HTTPException(400, f"This is the skill {skill.name!r}, not {name!r}.")
        note, based_on = request.query_params.get("note", ""), self._query_number("based_on")
        draft = await self._registry.propose(skill, by=self._by, note=note, based_on=based_on)
        return asdict(draft)

    async def publish(self) -> object:
        return await self._change(
            _Publication, partial(self._registry.publish, number=self._number)
        )

    async def reject(self) -> object:
        return await self._change(_Rejection, partial(self._registry.reject, number=self._number))

    async def roll_back(self) -> object:
        return await self._change(_RollBack, self._registry.roll_back)

    async def withdraw(self) -> object:
        return await self._change(_Withdrawal, self._registry.delete)

    async def _change(self, body: type[_Body], change: Callable[..., Awaitable[object]]) -> object:
        """Answers with the skill as it is then."""
        given = await self._service.parse(self._request, body)
        await change(self._name, by=self._by, **dict(given))
        return await self.skill()

    async def _content(self) -> AgentSkill:
        return await self._registry.get_version(self._name, self._number)

    async def _files(self) -> dict[str, bytes]:
        return await to_thread.run_sync(files_of, await self._content())

    def _query_number(self, name: str) -> int | None:
        given = self._request.query_params.get(name)
        number = split_version(f"{name}@{given}")[1]
        if given is not None and number is None:
            raise HTTPException(400, f"{name} is a version's number.")
        return number


_Action: TypeAlias = Callable[[_Console], Awaitable[object]]
_SKILL = "/console/skills/{name:path}"
_VERSION = _SKILL + "/versions/{number:int}"
_ACTIONS: list[tuple[str, str, _Action]] = [
    ("GET", "/console/skills", _Console.overview),
    ("POST", "/console/skills", _Console.propose),
    ("GET", _VERSION, _Console.version),
    ("GET", f"{_VERSION}/diff", _Console.diff),
    ("GET", f"{_VERSION}/file", _Console.file),
    ("GET", f"{_VERSION}/zip", _Console.download),
    ("POST", f"{_VERSION}/publish", _Console.publish),
    ("POST", f"{_VERSION}/reject", _Console.reject),
    ("POST", f"{_SKILL}/roll-back", _Console.roll_back),
    ("POST", f"{_SKILL}/withdraw", _Console.withdraw),
    ("GET", _SKILL, _Console.skill),  # Last, since a name may hold a slash.
]


async def _handle(action: _Action, service: Service, request: Request, user: str) -> Response:
    if (registry := await managed_by(service, request, user)) is None:
        raise HTTPException(403, "You may not manage skills here.")
    try:
        answer = await action(_Console(service, request, str(user), registry))
    except tuple(_STATUSES) as error:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        raise HTTPException(status, str(error)) from None
    return answer if isinstance(answer, Response) else json_response(answer)


ROUTES = [(method, path, partial(_handle, action)) for method, path, action in _ACTIONS]


def _unpack(body: bytes) -> AgentSkill:
    """What a browser sends: a folder's files, or one SKILL.md or ZIP."""
    with explain_invalid():
        files = _Upload.model_validate_json(body).files
    if any(is_skill_file(path.rpartition("/")[2]) for path in files):
        return skill_from_files(files)
    if len(files) == 1 and (only := next(iter(files.values()))).startswith(b"PK"):
        return AgentSkill.from_zip(only)
    raise errors.InvalidSkillError("There is no SKILL.md.", "Give a skill's folder, or a ZIP.")


def _listed(usage: "list[SkillUsage]") -> list[dict[str, Any]]:
    return [asdict(row) | {"day": row.day and row.day.isoformat()} for row in usage]
