"""Connecting to an allowed destination as the host would: with its proxy and its authorities."""

import asyncio
import base64
import socket
import ssl
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import anyio
import h11
from anyio import to_thread
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from agentskills._internal.concurrency import PerLoop, cancel_and_join
from agentskills.errors import ConfigurationError
from agentskills.execution._network.access import Refusal, Route
from agentskills.execution._network.domains import WEB_PORTS, Address, Destination
from agentskills.execution._network.streams import BROKEN, HttpPeer, SocketStream
from agentskills.execution._services import ConnectionHandler, serve_connection

_CONNECT_SECONDS, _SECONDS_PER_ADDRESS = 30, 10
_LOOKUPS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class _HostsProxy:
    destination: Destination
    has_tls: bool
    headers: Sequence[tuple[bytes, bytes]] = field(repr=False)


@dataclass(slots=True)
class Upstream:
    """An open connection. `stream` is `socket`, or TLS on top of it.

    Plain HTTP through the host's proxy needs `prefix` before each target, and `headers` added.
    """

    socket: SocketStream
    stream: ByteStream
    prefix: bytes = b""
    headers: Sequence[tuple[bytes, bytes]] = field(default=(), repr=False)
    server: asyncio.Task[None] | None = None  # If the other end is in this process.

    async def aclose(self) -> None:
        await self.socket.aclose()
        if self.server:
            await cancel_and_join([self.server])


class Outbound:
    """Making one blocks. `trusted` is PEM."""

    def __init__(self, trusted: str) -> None:
        try:
            self._tls = ssl.create_default_context(cadata=trusted)
        except ssl.SSLError as error:
            raise ConfigurationError(
                f"One of the host's CA certificates is damaged: {error}. "
                "Check the files that SSL_CERT_FILE and the like name."
            ) from None
        self._settings = urllib.request.getproxies_environment()
        self._proxies = {
            scheme: _parse_proxy(url)
            for scheme in WEB_PORTS
            if (url := self._settings.get(scheme) or self._settings.get("all"))
        }
        # Slow lookups must not take the threads that the rest of the host uses.
        self._lookups = PerLoop(lambda: anyio.CapacityLimiter(_LOOKUPS_AT_ONCE))

    async def resolve(self, host: str) -> list[Address]:
        try:
            found = await to_thread.run_sync(
                lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM),
                abandon_on_cancel=True,
                limiter=self._lookups.get(),
            )
        except OSError:
            raise Refusal(502, f"The address of {host} was not found.") from None
        return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))

    async def connect(self, route: Route, scheme: str, *, verify: bool = False) -> Upstream:
        """Raises `Refusal`. Without `verify`, TLS is left to the script."""
        if route.handler:
            return _link_to(route.handler)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                proxy = self._proxy_for(route.destination, scheme)
                raw = await self._open(Route(proxy.destination) if proxy else route)
                try:
                    link = (
                        await self._through(proxy, raw, route, scheme)
                        if proxy
                        else Upstream(raw, raw)
                    )
                    if verify:
                        link.stream = await self._start_tls(link.stream, route.destination)
                except BaseException:
                    await raw.aclose()
                    raise
                return link
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message})"
        except TimeoutError:
            cause = "it did not answer in time"
        except BROKEN as error:
            cause = type(error).__name__
        raise Refusal(502, f"{route.destination} is allowed, but was not reached: {cause}.")

    def _proxy_for(self, destination: Destination, scheme: str) -> _HostsProxy | None:
        bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        return (
            None if bypass(destination.authority(), self._settings) else self._proxies.get(scheme)
        )

    async def _open(self, route: Route) -> SocketStream:
        *others, last = route.addresses or await self.resolve(route.destination.host)
        for address in others:
            try:
                async with asyncio.timeout(_SECONDS_PER_ADDRESS):
                    return await _connect(address, route.destination.port)
            except OSError:
                continue
        return await _connect(last, route.destination.port)

    async def _through(
        self, proxy: _HostsProxy, raw: SocketStream, route: Route, scheme: str
    ) -> Upstream:
        stream = await self._start_tls(raw, proxy.destination) if proxy.has_tls else raw
        # The host's proxy gets the checked address, since the name could lead it to another.
        host = str(route.addresses[0]) if route.addresses else route.destination.host
        target = Destination(host, route.destination.port).authority().encode()
        if scheme == "http":
            return Upstream(raw, stream, b"http://" + target, proxy.headers)
        peer, headers = HttpPeer(h11.CLIENT, stream), [(b"Host", target), *proxy.headers]
        await peer.send(h11.Request(method="CONNECT", target=target, headers=headers))
        await peer.send(h11.EndOfMessage())
        if not 200 <= (status := (await peer.receive()).status_code) < 300:
            raise Refusal(502, f"The host's own proxy answered {status} for {route.destination}.")
        return Upstream(raw, stream)

    async def _start_tls(self, stream: ByteStream, destination: Destination) -> ByteStream:
        return await TLSStream.wrap(
            stream, hostname=destination.host, ssl_context=self._tls, standard_compatible=False
        )


def _link_to(handler: ConnectionHandler) -> Upstream:
    near, far = socket.socketpair()
    far.setblocking(False)
    server = asyncio.create_task(serve_connection(handler, far))
    server.add_done_callback(lambda _: far.close())  # The task may never get to start.
    return Upstream(stream := SocketStream(near), stream, server=server)


async def _connect(address: Address, port: int) -> SocketStream:
    connection = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        stream = SocketStream(connection)
        await asyncio.get_running_loop().sock_connect(connection, (str(address), port))
    except BaseException:
        connection.close()
        raise
    return stream


def _parse_proxy(url: str) -> _HostsProxy:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        destination = Destination.parse(parts.netloc.rpartition("@")[2], WEB_PORTS[parts.scheme])
    except (KeyError, ValueError):
        raise ConfigurationError(
            "For domains= and secrets=, the host's HTTPS_PROXY, HTTP_PROXY and ALL_PROXY must be "
            "http:// or https:// addresses."
        ) from None
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
    headers = [(b"Proxy-Authorization", b"Basic " + login)] if parts.username else []
    return _HostsProxy(destination, parts.scheme == "https", headers)
