"""HTTP to a Nacos server: login, deadlines, a size cap, and errors that tell their cause."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any

from agentskills._internal.address import Address, hide
from agentskills._internal.concurrency import LoopResource, PerLoop
from agentskills._internal.extras import import_extra
from agentskills.errors import RepositoryError

ADMIN = "/v3/admin/ai/skills"
DOWNLOAD = "/v3/client/ai/skills"
_LOGINS = ("/v3/auth/user/login", "/v1/auth/users/login")
_ABSENT = 20004
_MAX_REPLY_BYTES = 16 * 2**20


class SkillAbsentError(RepositoryError):
    """Nacos itself says that there is no such skill. A proxy's 404 is not this."""


class AccessDeniedError(RepositoryError):
    """Nacos does not let this account make the request."""


class NacosApi:
    def __init__(self, address: Address, namespace: str, timeout: float) -> None:
        self.namespace = namespace
        self.timeout = timeout
        self.name = f"Nacos at {address.netloc}"
        self._address = address
        scheme = "https" if address.scheme.endswith("https") else "http"
        context = address.options.get("context_path", "nacos").strip("/")
        self._base = f"{scheme}://{address.netloc}/{context}".rstrip("/")
        self._session = LoopResource(_hold_session)
        self._logging_in = PerLoop(asyncio.Lock)
        self._token = ""
        self._token_expires = 0.0

    async def admin(self, method: str, route: str = "", **fields: str | bytes) -> Any:
        body = await self.request(method, ADMIN + route, {"namespaceId": self.namespace, **fields})
        reply = _as_object(body)
        if reply.get("code") != 0:
            raise self._error(200, body)
        return reply.get("data")

    async def request(self, method: str, path: str, fields: Mapping[str, str | bytes]) -> bytes:
        aiohttp, _ = await self._session.get()
        try:
            async with asyncio.timeout(self.timeout):
                token = await self._current_token()
                status, body = await self._send(method, path, fields, token)
                if status in (401, 403) and token:  # A restart can void a token before its time.
                    token = await self._current_token(refused=token)
                    status, body = await self._send(method, path, fields, token)
        except TimeoutError:
            raise RepositoryError(f"{self.name} did not answer in {self.timeout:g} s.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise RepositoryError(self._hide(f"{self.name} cannot be reached: {error}")) from None
        if status != 200:
            raise self._error(status, body)
        return body

    async def aclose(self) -> None:
        await self._session.aclose()

    async def _current_token(self, refused: str | None = None) -> str:
        if not self._address.user:
            return ""
        async with self._logging_in.get():
            if self._token == refused or time.monotonic() >= self._token_expires:
                await self._log_in()
            return self._token

    async def _log_in(self) -> None:
        credentials = {"username": self._address.user, "password": self._address.password}
        for path in _LOGINS:
            status, body = await self._send("POST", path, credentials, "")
            if status != 404:
                break
        reply = _as_object(body)
        if status != 200 or not reply.get("accessToken"):
            raise RepositoryError(  # Nacos 3.2.2 answers a wrong password with HTTP 500.
                f"{self.name} refused the login of {self._address.user} (HTTP {status}). "
                "Check the user and the password."
            )
        self._token = reply["accessToken"]
        self._token_expires = time.monotonic() + 0.9 * float(reply.get("tokenTtl") or 600)

    async def _send(
        self, method: str, path: str, fields: Mapping[str, str | bytes], token: str
    ) -> tuple[int, bytes]:
        aiohttp, session = await self._session.get()
        options: dict[str, Any] = {"params": fields}
        if method in ("POST", "PUT"):
            options = {"data": (form := aiohttp.FormData())}
            for name, value in fields.items():
                form.add_field(
                    name, value, filename="skill.zip" if isinstance(value, bytes) else None
                )
        headers = {"Authorization": f"Bearer {token}", "accessToken": token} if token else {}
        async with session.request(
            method, self._base + path, headers=headers, allow_redirects=False, **options
        ) as response:
            body = bytearray()
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > _MAX_REPLY_BYTES:
                    raise RepositoryError(f"{self.name} sent over {_MAX_REPLY_BYTES // 2**20} MiB.")
            return response.status, bytes(body)

    def _error(self, status: int, body: bytes) -> RepositoryError:
        reply = _as_object(body)
        if reply.get("code") == _ABSENT and status < 500:
            return SkillAbsentError(f"{self.name} has no such skill.")
        detail = " ".join(str(reply[key]) for key in ("message", "data") if reply.get(key))
        kind = RepositoryError
        if status in (401, 403):
            kind = AccessDeniedError
            detail += " Check the user, the password and their rights."
        elif "code" not in reply and status < 500:
            detail += " Is this Nacos 3.2 or later, on its main port?"
        return kind(f"{self.name} answered HTTP {status}: {self._hide(detail)[:400].strip()}")

    def _hide(self, text: str) -> str:
        return hide(text, self._address.password, self._token)


def _as_object(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(body), dict):
            return reply
    return {}


async def _hold_session() -> AsyncGenerator[tuple[Any, Any], None]:
    aiohttp = await import_extra("aiohttp", "The Nacos repository", "nacos")
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as session:
        yield aiohttp, session
