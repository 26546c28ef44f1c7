"""Passing a script's HTTP requests to one destination, and the replies back."""

import asyncio
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import h11

from agentskills._internal.concurrency import first_to_end
from agentskills.execution._network.access import Access, Refusal, Route
from agentskills.execution._network.domains import WEB_PORTS
from agentskills.execution._network.masking import Masking
from agentskills.execution._network.outbound import Outbound, Upstream
from agentskills.execution._network.streams import BROKEN, HttpPeer

_Headers: TypeAlias = list[tuple[bytes, bytes]]

# Hop-by-hop headers. After an upgrade, the proxy could no longer read the replies.
_NOT_PASSED = frozenset(
    b"""connection host http2-settings keep-alive proxy-authenticate proxy-authorization
    proxy-connection te trailer upgrade""".split()
)
_PAUSE_SECONDS = 0.05
_PIECE_BYTES = 2**16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Relay:
    """The connection to the server is kept from one request to the next."""

    def __init__(self, access: Access, outbound: Outbound, route: Route, scheme: str) -> None:
        self._route = route
        self._scheme = scheme
        self._access = access
        self._outbound = outbound
        self._secrets = access.secrets_for(route.destination)
        self._open: tuple[Upstream, HttpPeer] | None = None

    async def pass_on(self, script: HttpPeer, request: h11.Request, target: bytes) -> None:
        link, server = await self._connection()
        headers, masking = _passed(request), Masking((), ())
        if self._secrets:
            known = filter(None, self._access.secrets.values())
            masking = Masking(known, self._secrets if self._scheme == "https" else ())
            target = masking.fill_target(target)
            headers = _without(headers, b"accept-encoding")
            headers = [(name, masking.fill_header(value)) for name, value in headers]
            headers.append((b"Accept-Encoding", b"identity"))
        # The script's own Host header could choose another site at the same address.
        host = self._route.destination.authority(WEB_PORTS[self._scheme]).encode()
        headers = [(b"Host", host), *headers, *link.headers]
        head = h11.Request(method=request.method, target=link.prefix + target, headers=headers)
        try:
            await server.send(head)
            # Both run together, since a server can answer before it has the whole request.
            await first_to_end(
                _send_request_body(script, server),
                self._send_reply(server, script, request, masking),
            )
        except BROKEN:
            raise Refusal(502, f"The connection to {self._route.destination} broke.") from None

    async def aclose(self) -> None:
        if self._open:
            await self._open[0].aclose()
            self._open = None

    async def _connection(self) -> tuple[Upstream, HttpPeer]:
        if not (
            self._open and self._open[1].start_next_cycle() and self._open[0].socket.is_quiet()
        ):
            await self.aclose()
            verify = self._scheme == "https"
            link = await self._outbound.connect(self._route, self._scheme, verify=verify)
            self._open = link, HttpPeer(h11.CLIENT, link.stream)
        return self._open

    async def _send_reply(
        self, server: HttpPeer, script: HttpPeer, request: h11.Request, masking: Masking
    ) -> None:
        while isinstance(reply := await server.receive(), h11.InformationalResponse):
            if reply.status_code == 100 and script.http.they_are_waiting_for_100_continue:
                await script.send(h11.InformationalResponse(status_code=100, headers=[]))
        headers, decoder = _passed(reply), _Decoder(b"")
        if self._secrets and request.method != b"HEAD":
            codings = [value for name, value in reply.headers if name == b"content-encoding"]
            decoder = _Decoder(b",".join(codings).lower())
            # Masking changes the length.
            headers = _without(headers, b"content-length", b"content-encoding")
        headers = [(masking.mask(name), masking.mask(value)) for name, value in headers]
        reason = masking.mask(reply.reason)
        script.queue(h11.Response(status_code=reply.status_code, headers=headers, reason=reason))
        await _send_reply_body(server, script, decoder, masking)


class _Decoder:
    """Some servers compress a reply although they were asked not to. That would hide a value."""

    def __init__(self, coding: bytes) -> None:
        self._is_plain = coding in (b"", b"identity")
        if not (self._is_plain or coding in (b"gzip", b"x-gzip", b"deflate")):
            raise Refusal(502, "The reply's Content-Encoding cannot be checked for secrets.")
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.is_unfinished = False

    def pieces(self, data: bytes) -> Iterator[bytes]:
        if self._is_plain:
            yield data
            return
        is_full = False
        while data or is_full:
            if self._zlib.eof:  # Several gzip files can follow each other.
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield (piece := self._zlib.decompress(data, _PIECE_BYTES))
            except zlib.error:
                raise ConnectionError("The compressed reply is damaged.") from None
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            self.is_unfinished = not self._zlib.eof
            is_full = len(piece) == _PIECE_BYTES and self.is_unfinished


async def _send_request_body(script: HttpPeer, server: HttpPeer) -> None:
    """Ends only if the script hangs up."""
    with suppress(*BROKEN):
        while server.http.our_state is h11.SEND_BODY:
            event = await script.receive()
            try:
                await server.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
            except BROKEN:
                await asyncio.Future()  # The server may have answered before it closed.
        if await script.read_more():
            await asyncio.Future()  # The script has sent its next request, which has to wait.


async def _send_reply_body(
    server: HttpPeer, script: HttpPeer, decoder: _Decoder, masking: Masking
) -> None:
    while not isinstance(event := server.http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            for number, piece in enumerate(decoder.pieces(bytes(event.data))):
                if number:  # One read can expand a thousandfold.
                    await script.send()
                    await asyncio.sleep(0)
                _queue_piece(script, masking.feed(piece))
            continue
        await script.send()
        try:
            async with asyncio.timeout(_PAUSE_SECONDS if masking.is_holding else None):
                await server.read_more()
        except TimeoutError:
            _queue_piece(script, masking.release())
            await script.send()
            await server.read_more()
    if decoder.is_unfinished:
        raise ConnectionError("The compressed reply is cut short.")
    _queue_piece(script, masking.finish())
    await script.send(h11.EndOfMessage())


def _queue_piece(script: HttpPeer, piece: bytes) -> None:
    if piece:  # An empty chunk would end the body.
        script.queue(h11.Data(piece))


def _passed(message: h11.Request | h11.Response) -> _Headers:
    headers = _without(message.headers.raw_items(), *_NOT_PASSED)
    # With both, the two ends could disagree on where the body ends.
    is_chunked = any(name == b"transfer-encoding" for name, _ in message.headers)
    return _without(headers, b"content-length") if is_chunked else headers


def _without(headers: _Headers, *names: bytes) -> _Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]
