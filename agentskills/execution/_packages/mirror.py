"""The read-only index and registry that commands' pip and npm talk to."""

import asyncio
import logging
import os
import re
import socket
import tomllib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills._internal.held_open import held_open
from agentskills.execution._packages import pages
from agentskills.execution._packages.downloads import DownloadError, Downloads
from agentskills.execution._packages.settings import PackageIndex

_logger = logging.getLogger("agentskills")
_quiet = logging.Logger("quiet", logging.CRITICAL + 1)  # A script's bad requests are not news.
_NAME = r"[A-Za-z0-9_][\w.-]{0,213}"
_PYTHON = re.compile(rf"/python/({_NAME})(?:/([^/]*))?", re.ASCII)
_NPM = re.compile(rf"/npm/((?:(@{_NAME})/)?{_NAME})(?:/-/([^/]+))?", re.ASCII)
_SHORT_NPM_PAGE = "application/vnd.npm.install-v1+json"


class _Server(web.Server):
    def __init__(self, answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(answer, handler_cancellation=True, access_log=None, logger=_quiet)
        self._lost: dict[object, asyncio.Event] = {}

    async def serve(self, connection: socket.socket) -> None:
        handler = self()
        self._lost[handler] = lost = asyncio.Event()
        try:
            loop = asyncio.get_running_loop()
            transport, _ = await loop.connect_accepted_socket(lambda: handler, connection.dup())
            try:
                await lost.wait()
            finally:
                if not lost.is_set():
                    transport.abort()
        finally:
            del self._lost[handler]

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        if lost := self._lost.get(handler):
            lost.set()


class Mirror:
    """`address` is how commands reach it. The two functions block."""

    def __init__(
        self,
        address: str,
        python_sources: Callable[[], list[PackageIndex]],
        npm_sources: Callable[[], dict[str, PackageIndex]],
    ) -> None:
        self._address = address
        self._python_sources = python_sources
        self._npm_sources = npm_sources
        self._downloads = Downloads()
        self._server = _Server(self._answer)

    async def serve(self, connection: socket.socket) -> None:
        await self._server.serve(connection)

    async def aclose(self) -> None:
        await uninterrupted(self._release())

    async def _release(self) -> None:
        await self._server.shutdown(0.1)
        await self._downloads.aclose()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        response = await self._respond(request)
        response.force_close()  # An idle connection would keep those that wait for its slot out.
        return response

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        _, known, path = request.path.partition(f"{urlsplit(self._address).path}/")
        found: Path | web.Response | None = None
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405)
        try:
            if known and (match := _PYTHON.fullmatch(f"/{path}")):
                found = await self._python(pages.normal_name(match[1]), match[2])
            elif known and (match := _NPM.fullmatch(f"/{path}")):
                is_short = _SHORT_NPM_PAGE in request.headers.get("Accept", "")
                found = await self._npm(match[1], match[2] or "", match[3], is_short)
        except Exception as error:
            # The cause can hold an address with a key in it, so only its kind is logged.
            cause = type(error.__cause__ or error).__name__
            shown = str(error) if isinstance(error, DownloadError) else "The host's mirror failed"
            _logger.warning("A package could not be fetched: %s (%s).", shown, cause)
            return web.Response(status=424, reason=shown)  # Not a 5xx, which clients retry.
        if isinstance(found, Path):
            return await _send(found, request)
        return web.Response(status=404) if found is None else found

    async def _python(self, project: str, file: str | None) -> Path | web.Response | None:
        files: dict[str, pages.PackageLink] = {}
        wheel = (file or "").removesuffix(".metadata")
        failure: DownloadError | None = None
        try:
            sources = await to_thread.run_sync(self._python_sources)
        except tomllib.TOMLDecodeError as error:
            raise DownloadError("The host's uv.toml is not valid TOML") from error
        for source in sources:
            url = source.url if source.is_flat else f"{source.url.rstrip('/')}/{project}/"
            try:
                page = await self._downloads.get(source, url, "text/html")
            except DownloadError as error:
                ignored = source.ignored_statuses
                if ignored is not None and error.status not in ignored:
                    raise  # A later index may have a stranger's package of the same name.
                page, failure = None, error
            found = await to_thread.run_sync(pages.python_files, page, url, project) if page else {}
            files = found | files
            if file and wheel in files:
                parts = urlsplit(files[wheel].url)
                url = parts._replace(path=parts.path + file.removeprefix(wheel)).geturl()
                return await self._downloads.get(source, url)
            if source.is_final and (found if source.is_flat else page):
                break
        if failure and not files:
            raise failure
        if file or not files:
            return None
        body = await to_thread.run_sync(pages.python_page, files)
        return web.Response(body=body, content_type="text/html")

    async def _npm(
        self, package: str, scope: str, file: str | None, is_short: bool
    ) -> Path | web.Response | None:
        sources = await to_thread.run_sync(self._npm_sources)
        source = sources.get(scope, sources[""])
        url = f"{source.url.rstrip('/')}/{package.replace('/', '%2f')}"
        page_type = _SHORT_NPM_PAGE if is_short or file else "application/json"
        if not (page := await self._downloads.get(source, url, page_type)):
            return None
        if file:
            tarball = (await to_thread.run_sync(pages.npm_files, page)).get(file)
            return await self._downloads.get(source, tarball) if tarball else None
        body = await to_thread.run_sync(pages.npm_page, page, f"{self._address}/npm/{package}")
        return web.Response(body=body, content_type="application/json")


async def _send(path: Path, request: web.BaseRequest) -> web.StreamResponse:
    response = web.StreamResponse()
    response.force_close()
    async with held_open(lambda: path.open("rb")) as file:
        response.content_length = (await to_thread.run_sync(os.fstat, file.fileno())).st_size
        await response.prepare(request)
        while request.method == "GET" and (piece := await to_thread.run_sync(file.read, 2**20)):
            await response.write(piece)
    return response
