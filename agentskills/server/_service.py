"""What all routes share: the agent, its store and the limits."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from agentskills import errors
from agentskills.agent import ReActAgent
from agentskills.sessions import SessionStore

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
_logger = logging.getLogger("agentskills")
_STATUSES: dict[type[Exception], int] = {
    errors.SessionNotFoundError: 404,
    errors.SessionBusyError: 409,
    errors.ApprovalError: 409,
    errors.WorkspaceError: 400,
    errors.ContextLengthError: 400,
    errors.ModelError: 502,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerLimits:
    """Past a size the answer is 413, and past a count 429. Counts are for one process.

    Attributes:
        workspace_bytes: Uploads are refused once a session's workspace holds this much.
        calls: Calls and file transfers that run at once.
    """

    body_bytes: int = 4 * 2**20
    upload_bytes: int = 32 * 2**20
    download_bytes: int = 128 * 2**20
    workspace_bytes: int = 512 * 2**20
    calls: int = 2000
    calls_per_user: int | None = None


class Service:
    def __init__(self, agent: ReActAgent, store: SessionStore, limits: ServerLimits) -> None:
        self.agent = agent
        self.store = store
        self.limits = limits
        self._running: Counter[str] = Counter()
        self._total = 0

    @contextmanager
    def turn(self, user: str) -> Iterator[None]:
        limits = self.limits
        if self._total >= limits.calls or self._running[user] >= (
            limits.calls_per_user or limits.calls
        ):
            raise HTTPException(429, "Too many calls are running.", {"Retry-After": "1"})
        self._total += 1
        self._running[user] += 1
        try:
            yield
        finally:
            self._total -= 1
            self._running[user] -= 1
            if not self._running[user]:
                del self._running[user]

    async def wait_until_idle(self, seconds: float) -> None:
        """Calls that were cancelled still need the store, to save their sessions."""
        for _ in range(int(seconds * 20)):
            if self._total:
                await asyncio.sleep(0.05)

    async def parse(self, request: Request, model: type[M]) -> M:
        try:
            return model.model_validate_json(await read_body(request, self.limits.body_bytes))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "body"
            raise HTTPException(400, f"{where}: {first['msg']}") from None


async def when_free(attempt: Callable[[], Awaitable[T]]) -> T:
    """A client that stops a call and asks again at once may find it still being saved."""
    for _ in range(10):
        with suppress(errors.SessionBusyError):
            return await attempt()
        await asyncio.sleep(0.1)
    return await attempt()


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body may have {limit:,} bytes at most.")
    if (declared := request.headers.get("content-length", "")).isdigit() and int(declared) > limit:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise too_large
    return bytes(body)


def check_id(id: str) -> str:
    if not (0 < len(id) <= 255 and id.isprintable()) or "/" in id or id in (".", ".."):
        raise HTTPException(400, "A session's id is 1 to 255 printable characters, without /.")
    return id


def explain(error: Exception) -> tuple[int, str]:
    """The status and the text that a client gets. What is the host's business is only logged."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), None)
    if status and status < 500:
        return status, str(error)
    _logger.error("A request failed: %s", error, exc_info=not isinstance(error, errors.ModelError))
    if status:
        return status, "The model did not answer. The server's log has the cause."
    is_outage = isinstance(error, errors.SessionStoreError | errors.RepositoryError)
    return 503 if is_outage else 500, "The request failed. The server's log has the cause."
