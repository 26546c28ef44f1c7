"""Files going into and out of a session's workspace, a piece at a time."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from urllib.parse import quote

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentskills.execution._workspace import SessionWorkspace
from agentskills.runs._turn_files import worth_showing
from agentskills.server._resources import json_response, load_session, workspace_of
from agentskills.server._service import Service, body_pieces, check_id, when_free
from agentskills.server._sse import STALL_SECONDS, error_response


async def listing(service: Service, request: Request, user: str) -> Response:
    workspace = await workspace_of(service, await load_session(service, request, user))
    if request.query_params.get("recent") != "true":
        return json_response(await workspace.files())
    return json_response(await to_thread.run_sync(_recent, await workspace.statuses()))


async def delete(service: Service, request: Request, user: str) -> Response:
    workspace = await workspace_of(service, await load_session(service, request, user))
    if await workspace.size(path := request.path_params["path"]) is None:
        raise HTTPException(404, "There is no such file.")
    await workspace.delete(path)
    await service.store.touch(request.path_params["id"], user)  # So that open pages notice.
    return Response(status_code=204)


async def download(service: Service, request: Request, user: str) -> Response:
    workspace = await workspace_of(service, await load_session(service, request, user))
    return _Download(service, user, workspace, request.path_params["path"])


async def upload(service: Service, request: Request, user: str) -> Response:
    id, path = check_id(request.path_params["id"]), request.path_params["path"]
    limits = service.limits
    async with service.upload_turn(user):
        pieces = body_pieces(request, limits.upload_bytes)
        await when_free(lambda: service.store.touch(id, user))  # So that no sweep takes the file.
        workspace = await workspace_of(service, await service.store.load(id, user))
        await workspace.write(path, _while_it_fits(pieces, workspace, path, limits.workspace_bytes))
    return Response(status_code=204)


def describe(path: str, status: os.stat_result) -> dict[str, object]:
    return {"path": path, "size": status.st_size, "changed_at": status.st_mtime}


def _recent(statuses: dict[str, os.stat_result]) -> list[dict[str, object]]:
    return [describe(path, statuses[path]) for path in worth_showing(statuses)]


async def _while_it_fits(
    pieces: AsyncIterator[bytes], workspace: SessionWorkspace, path: str, limit: int
) -> AsyncIterator[bytes]:
    room = await workspace.room(limit, besides=path)
    async for piece in pieces:
        if (room := room - len(piece)) < 0:
            break
        yield piece
    # Counted again, with this file's draft, since other uploads may have run meanwhile.
    if room < 0 or await workspace.room(limit, besides=path) < 0:
        raise HTTPException(413, "This session's workspace is full.")


class _Download(Response):
    """Holds its turn for as long as it is being sent."""

    def __init__(self, service: Service, user: str, workspace: SessionWorkspace, path: str) -> None:
        # Never shown in place: a script's HTML would run with this server's origin.
        disposition = f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2])}"
        super().__init__(b"", 200, {"Content-Disposition": disposition}, "application/octet-stream")
        self._service, self._user, self._workspace, self._path = service, user, workspace, path
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with self._service.turn(self._user):
                with suppress(TimeoutError):
                    await self._send_file(send)
        except Exception as error:
            if self._has_begun:
                raise
            await error_response(error)(scope, receive, send)

    async def _send_file(self, send: Send) -> None:
        limit = self._service.limits.download_bytes
        if (left := await self._workspace.size(self._path)) is None:
            raise HTTPException(404, "There is no such file.")
        if left > limit:
            raise HTTPException(413, f"A download may have {limit:,} bytes at most.")
        self.headers["Content-Length"] = str(left)
        async with aclosing(self._workspace.stream(self._path, max_bytes=limit)) as pieces:
            piece = await anext(pieces, b"")
            self._has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while piece := piece[:left]:  # A script may have added to it since.
                left -= len(piece)
                async with asyncio.timeout(STALL_SECONDS):
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                piece = await anext(pieces, b"")
        await send({"type": "http.response.body", "body": b""})
