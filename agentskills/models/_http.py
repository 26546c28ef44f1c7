"""What the direct adapters share: the address, the key, a pool of connections and the stream."""

from __future__ import annotations

import asyncio
import importlib
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from anyio import move_on_after, to_thread

from agentskills._internal.concurrency import LoopResource
from agentskills.errors import ConfigurationError, IncompleteStreamError, ModelError
from agentskills.models._base import DeltaHandler, ModelRequest, ModelResponse
from agentskills.models._codec import wire
from agentskills.models._codec.failures import failure_for_status
from agentskills.models._remote import RemoteModel
from agentskills.models._sse import SSEDecoder, parse_payload

if TYPE_CHECKING:
    import aiohttp

_MAX_ERROR_BYTES = 64 * 2**10
_MAX_WHOLE_BYTES = 16 * 2**20
_BLOCK_BYTES = 2**18


class API(NamedTuple):
    """Where a format is served, and how its stream ends."""

    route: str
    whole_as_chunks: Callable[[Any], list[Any]]
    last_events: tuple[str, ...] = ()
    home: str = "https://api.openai.com/v1"
    url_variable: str = "OPENAI_BASE_URL"
    key_variable: str = "OPENAI_API_KEY"
    key_header: tuple[str, str] = ("Authorization", "Bearer {}")


class HTTPModel(RemoteModel):
    _api: API

    def _connect_to(
        self,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        proxy: str | None,
        trust_env: bool,
    ) -> None:
        api, headers = self._api, headers or {}
        default_url = (os.environ.get(api.url_variable) or api.home).rstrip("/")
        base_url = (base_url or default_url).strip().rstrip("/")
        if api_key is None and base_url in (default_url, api.home):
            api_key = os.environ.get(api.key_variable)
        api_key = (api_key or "").strip()
        if not all(value.isprintable() for value in (api_key, *headers.values())):
            raise ConfigurationError(
                "The API key or a header holds a line break or a control character."
            )
        self._url, self._host = _endpoint(base_url, api.route)
        self._headers = {"Content-Type": "application/json", **headers}
        if api_key:
            self._headers[api.key_header[0]] = api.key_header[1].format(api_key)
        self._lacks_key = base_url == api.home and not (api_key or headers or proxy)
        self._hidden = [api_key, *headers.values()]
        self._hidden += [value for _, value in parse_qsl(urlsplit(base_url).query)]
        self._proxy, self._reads_proxy_variables = proxy, trust_env and proxy is None
        self._pool = LoopResource(_open_pool)

    @abstractmethod
    def _encode(self, request: ModelRequest) -> list[bytes]: ...

    async def generate(
        self, request: ModelRequest, on_delta: DeltaHandler | None = None
    ) -> ModelResponse:
        self._pool.retain()  # Another agent that shares this model may close it meanwhile.
        try:
            return await super().generate(request, on_delta)
        finally:
            await self._pool.release()

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _prepare(self) -> None:
        if self._lacks_key:
            variable = self._api.key_variable
            raise ModelError(
                f"The model {self.name} has no API key: set {variable}, or pass api_key."
            )
        await self._pool.get()
        if self._reads_proxy_variables:
            self._reads_proxy_variables = False
            self._proxy = _proxy_from_environment(self._url)

    def _secrets(self, request: ModelRequest) -> Iterable[str]:
        proxy = self._proxy or ""
        return [*self._hidden, proxy, urlsplit(proxy).password or ""]

    async def _chunks(self, request: ModelRequest) -> AsyncGenerator[list[Any], None]:
        import aiohttp  # Already loaded, off the loop, by the pool.

        pool = await self._pool.get()
        if wire.is_slow_to_encode(request.messages):
            body = await to_thread.run_sync(self._encode, request)
        else:
            body = self._encode(request)
        size = sum(map(len, body))
        try:
            async with pool.post(
                self._url,
                data=_in_blocks(body) if size > _BLOCK_BYTES else b"".join(body),
                headers={**self._headers, "Content-Length": str(size)},
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    text = (await _read_up_to(response, _MAX_ERROR_BYTES)).decode(errors="replace")
                    raise failure_for_status(response.status, text, response.headers)
                if response.content_type in ("application/json", "text/html"):
                    whole = parse_payload(await _read_up_to(response, _MAX_WHOLE_BYTES))
                    yield self._api.whole_as_chunks(whole)
                    return
                events = SSEDecoder()
                while not events.done and (piece := await response.content.readany()):
                    if chunks := events.feed(piece):
                        yield chunks
                        events.done |= chunks[-1].get("type") in self._api.last_events
                if not events.done:
                    yield events.close()
                elif not response.content.at_eof():
                    # Only a connection that was read to its end returns to the pool.
                    with move_on_after(1), suppress(aiohttp.ClientError):
                        await response.content.readany()
        except aiohttp.ClientPayloadError:
            raise IncompleteStreamError("lost its connection mid-answer", retryable=True) from None
        except (aiohttp.ClientError, OSError) as error:
            raise ModelError(
                f"could not be reached at {self._host}: {error or type(error).__name__}",
                retryable=not isinstance(error, aiohttp.ClientSSLError),
            ) from None


async def _in_blocks(pieces: list[bytes]) -> AsyncIterator[bytes]:
    """A large body, with a turn of the event loop after each block."""
    block, size = list[bytes](), 0
    for piece in pieces:
        for start in range(0, len(piece), _BLOCK_BYTES):
            block.append(piece[start : start + _BLOCK_BYTES])
            if (size := size + len(block[-1])) >= _BLOCK_BYTES:
                yield b"".join(block)
                block, size = [], 0
                await asyncio.sleep(0)
    yield b"".join(block)


async def _open_pool() -> AsyncGenerator[aiohttp.ClientSession, None]:
    await to_thread.run_sync(importlib.import_module, "aiohttp")
    import aiohttp

    async with aiohttp.ClientSession(
        # Each call holds a connection for its whole answer, so a limit would queue users.
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as pool:
        yield pool


def _endpoint(base_url: str, route: str) -> tuple[str, str]:
    """The URL to post to, and the part of it that is safe to show."""
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc:
        raise ConfigurationError(
            "base_url must look like http://host:8000/v1. A key goes in api_key or headers."
        )
    # People paste the address with some or all of the route in it.
    path = parts.path.rstrip("/").removesuffix(route).removesuffix(route.rpartition("/")[0]) + route
    return parts._replace(path=path).geturl(), parts.netloc


def _proxy_from_environment(url: str) -> str | None:
    """Read once. aiohttp would read it in a thread for each request, and ~/.netrc with it."""
    from urllib import request  # Already loaded by aiohttp.

    parts = urlsplit(url)
    proxy = request.getproxies_environment().get(parts.scheme)
    if not proxy or request.proxy_bypass_environment(parts.netloc):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = b""
    while len(body) < limit and (piece := await response.content.read(limit - len(body))):
        body += piece
    return body
