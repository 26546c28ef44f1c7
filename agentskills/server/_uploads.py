"""Attachments on their way to a message. Until that is sent, the workspace stays as it is."""

import re
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agentskills.execution._workspace import managed
from agentskills.runs._uploads import Uploads
from agentskills.server._question import MAX_ATTACHMENTS
from agentskills.server._service import Service, body_pieces, check_id, when_free
from agentskills.sessions import SessionKey

_MAX_WAITING = 4 * MAX_ATTACHMENTS
_WAITING_BYTES_PER_UPLOAD_BYTE = 4
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)


async def add(service: Service, request: Request, user: str) -> Response:
    key = SessionKey(check_id(request.path_params["id"]), user)
    given = _MEDIA_TYPE.match(request.headers.get("content-type", "").lower())
    async with service.upload_turn(user):
        pieces = body_pieces(request, service.limits.upload_bytes)
        await when_free(lambda: service.store.touch(*key))  # So that no sweep takes the session.
        upload = await Uploads(service.store, key).add(
            _while_it_fits(pieces, service, key), given[0] if given else "application/octet-stream"
        )
    return JSONResponse({"id": upload.id}, 201)


async def remove(service: Service, request: Request, user: str) -> Response:
    uploads = Uploads(service.store, SessionKey(check_id(request.path_params["id"]), user))
    waiting = {str(id): upload for id, upload in (await uploads.all()).items()}
    if not (upload := waiting.get(request.path_params["path"])):
        raise HTTPException(404, "There is no such upload.")
    await uploads.remove(upload)
    return Response(status_code=204)


async def _while_it_fits(
    pieces: AsyncIterator[bytes], service: Service, key: SessionKey
) -> AsyncIterator[bytes]:
    limits, box = service.limits, service.agent.skill_box
    workspace = managed(await box.workspace(await service.store.load(*key))) if box else None

    async def check(size: int) -> None:
        waiting = await Uploads(service.store, key).all()
        size += sum(upload.size for upload in waiting.values())
        limit = limits.workspace_bytes
        if (await workspace.room(limit, adding=size) if workspace else limit - size) < 0:
            raise HTTPException(413, "This session's workspace is full.")
        most = _WAITING_BYTES_PER_UPLOAD_BYTE * limits.upload_bytes
        if size > most or len(waiting) >= _MAX_WAITING:
            raise HTTPException(413, "Too much is attached. Send or remove some of it first.")

    await check(size := 0)
    async for piece in pieces:
        size += len(piece)
        yield piece
    await check(size)  # Other uploads may have ended meanwhile.
