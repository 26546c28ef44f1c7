"""The HTTP proxy through which commands reach their domains."""

import asyncio
import base64
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import TypeAlias

import h11
from anyio import to_thread
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agentskills._internal.concurrency import first_to_end
from agentskills.execution._network.access import Access, Refusal, Route
from agentskills.execution._network.certificates import Authority
from agentskills.execution._network.domains import WEB_PORTS, Destination, as_address
from agentskills.execution._network.outbound import Outbound
from agentskills.execution._network.relay import Relay
from agentskills.execution._network.streams import (
    BROKEN,
    MAX_HEAD_BYTES,
    HttpPeer,
    SocketStream,
    peek_server_name,
)

Reporter: TypeAlias = Callable[[str, bool], Awaitable[None]]
"""Takes the domain of each connection, and whether it is allowed."""

IDLE_SECONDS = 300
# The keep-alive timeout is short, since a connection in a client's pool can keep another waiting.
NEXT_REQUEST_SECONDS = 20
_LINGER_SECONDS = 2
_MAX_NOTES = 5
_TLS_HANDSHAKE = 0x16
_ABSOLUTE_TARGET = re.compile(rb"(https?)://([^/?#]*)(.*)", re.IGNORECASE)


class Proxy:
    """Commands can share a loopback, so each has a login by which its connections are known."""

    def __init__(self, outbound: Outbound, authority: Authority | None) -> None:
        self._outbound = outbound
        self._authority = authority
        self._accounts: dict[tuple[Hashable, bytes], Account] = {}

    @contextmanager
    def account(self, scope: Hashable, access: Access, report: Reporter) -> Iterator["Account"]:
        """For one command. Its login works only in this scope, and only until the block ends."""
        account = Account(access, self._outbound, self._authority, report)
        key = scope, base64.b64encode(account.login.encode())
        self._accounts[key] = account
        try:
            yield account
        finally:
            del self._accounts[key]
            account.closed.set()

    async def serve(self, scope: Hashable, connection: socket.socket) -> None:
        """Serve one connection to its end. The caller closes it."""
        with suppress(*BROKEN):
            stream = SocketStream(connection)
            await first_to_end(self._log_in(scope, stream), _until_idle(stream))
            # Closing with a request unread would reset the connection, and lose the answer.
            await stream.send_eof()
            async with asyncio.timeout(_LINGER_SECONDS):
                async for _ in stream:
                    pass

    async def _log_in(self, scope: Hashable, stream: SocketStream) -> None:
        script = HttpPeer(h11.SERVER, stream)
        try:
            if request := await _next_request(script):
                login = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")[2]
                if not (account := self._accounts.get((scope, login))):
                    raise Refusal(407, "This needs the login in a running command's $HTTPS_PROXY.")
                await first_to_end(account.serve(script, stream, request), account.closed.wait())
        except Refusal as refusal:
            await _refuse(script, refusal)


class Account:
    """One command's use of the proxy. `notes` has its first few refusals, for the model."""

    def __init__(
        self, access: Access, outbound: Outbound, authority: Authority | None, report: Reporter
    ) -> None:
        self.login = f"sandbox:{secrets.token_hex(16)}"
        self.notes: list[str] = []
        self.closed = asyncio.Event()
        self._access = access
        self._outbound = outbound
        self._authority = authority
        self._report = report

    async def serve(self, script: HttpPeer, stream: SocketStream, request: h11.Request) -> None:
        async with self._answering_refusals(script):
            if request.method == b"CONNECT":
                await self._tunnel(script, stream, request)
            else:
                await self._pass_addressed(script, request)

    async def _pass_addressed(self, script: HttpPeer, request: h11.Request | None) -> None:
        """Requests that name their whole address, which can differ from one to the next."""
        while request:
            scheme, destination, target = _parse_target(request.target)
            async with self._relay(await self._admit(destination), scheme) as relay:
                while True:
                    await relay.pass_on(script, request, target)
                    if not (request := await _next_request(script)):
                        return
                    *origin, target = _parse_target(request.target)
                    if origin != [scheme, destination]:
                        break

    async def _admit(self, destination: Destination) -> Route:
        try:
            route = await self._access.route(destination, self._outbound.resolve)
        except Refusal as refusal:
            await self._report(str(destination), refusal.status != 403)
            raise
        if not route.handler:
            await self._report(str(destination), True)
        return route

    async def _tunnel(self, script: HttpPeer, stream: SocketStream, request: h11.Request) -> None:
        if not isinstance(await script.receive(), h11.EndOfMessage):
            raise Refusal(400, "CONNECT takes no body.")
        route = await self._admit(_destination(request.target, "https"))
        await script.send(h11.Response(status_code=200, headers=[], reason="OK"))
        stream.unread(first := script.http.trailing_data[0] or await stream.receive())
        if first[0] != _TLS_HANDSHAKE:  # Node.js tunnels plain HTTP too.
            await self._pass_inside(stream, route, "http")
        elif self._authority and self._access.secrets_for(route.destination):
            context = await to_thread.run_sync(self._authority.context_for, route.destination.host)
            try:
                inside = await TLSStream.wrap(
                    stream, server_side=True, ssl_context=context, standard_compatible=False
                )
            except BROKEN:
                raise Refusal(
                    400,
                    f"TLS to {route.destination} failed. A program must trust the certificates in "
                    "$SSL_CERT_FILE to use a secret.",
                ) from None
            await self._pass_inside(inside, route, "https")
        else:
            await self._pass_tls(stream, route)

    async def _pass_inside(self, stream: ByteStream, route: Route, scheme: str) -> None:
        script = HttpPeer(h11.SERVER, stream)
        async with self._answering_refusals(script), self._relay(route, scheme) as relay:
            while request := await _next_request(script):
                if request.method == b"CONNECT" or not request.target.startswith(b"/"):
                    raise Refusal(400, "A request inside a tunnel names only a path.")
                await relay.pass_on(script, request, request.target)

    async def _pass_tls(self, stream: SocketStream, route: Route) -> None:
        """No secret goes there, so the script's own TLS reaches the server."""
        host, name = route.destination.host, await peek_server_name(stream)
        # Many sites can share an address, and this name chooses among them.
        if (name or "").lower().rstrip(".") != host and (name or not as_address(host)):
            raise Refusal(403, f"TLS to {route.destination} must ask for that same name.")
        link = await self._outbound.connect(route, "https")
        async with aclosing(link):
            await first_to_end(_copy(stream, link.stream), _copy(link.stream, stream))

    def _relay(self, route: Route, scheme: str) -> "aclosing[Relay]":
        return aclosing(Relay(self._access, self._outbound, route, scheme))

    @asynccontextmanager
    async def _answering_refusals(self, script: HttpPeer) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            if str(refusal) not in self.notes and len(self.notes) < _MAX_NOTES:
                self.notes.append(str(refusal))
            await _refuse(script, refusal)


async def _refuse(script: HttpPeer, refusal: Refusal) -> None:
    if script.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return  # A reply has begun. Cutting it short tells the script that it failed.
    body = f"{refusal}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))]
    headers += [("Connection", "close")]
    headers += [("Proxy-Authenticate", 'Basic realm="sandbox"')] * (refusal.status == 407)
    reason = body[:500].strip()  # For a refused tunnel, clients show only the reason.
    await script.send(h11.Response(status_code=refusal.status, headers=headers, reason=reason))
    await script.send(h11.Data(body), h11.EndOfMessage())


async def _next_request(script: HttpPeer) -> h11.Request | None:
    """The script's next request, or None if the connection can carry no more."""
    if not (script.http.our_state is h11.IDLE or script.start_next_cycle()):
        return None
    too_large = Refusal(431, f"A request's headers have at most {MAX_HEAD_BYTES:,} bytes.")
    try:
        async with asyncio.timeout(NEXT_REQUEST_SECONDS):
            request = await script.receive()
    except h11.RemoteProtocolError as error:
        if error.error_status_hint == 431:
            raise too_large from None
        raise Refusal(400, "The proxy passes only HTTP/1 and TLS.") from None
    if not isinstance(request, h11.Request):
        return None
    if len(request.target) + sum(len(n) + len(v) for n, v in request.headers) > MAX_HEAD_BYTES:
        raise too_large
    return request


def _parse_target(target: bytes) -> tuple[str, Destination, bytes]:
    if not (match := _ABSOLUTE_TARGET.fullmatch(target)):
        raise Refusal(400, "A request to the proxy names an http:// or https:// address.")
    scheme = match[1].decode().lower()
    return scheme, _destination(match[2], scheme), b"/" + match[3].removeprefix(b"/")


def _destination(authority: bytes, scheme: str) -> Destination:
    try:
        return Destination.parse(authority.decode(), WEB_PORTS[scheme])
    except ValueError:
        raise Refusal(400, "A request to the proxy names no valid host.") from None


async def _copy(source: ByteStream, sink: ByteStream) -> None:
    async for piece in source:
        await sink.send(piece)


async def _until_idle(stream: SocketStream) -> None:
    while (left := stream.last_used + IDLE_SECONDS - time.monotonic()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(left)
