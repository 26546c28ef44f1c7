"""Bytes and HTTP messages on one connection. Nothing is read until its reader asks for it."""

import asyncio
import socket
import ssl
import time
from contextlib import suppress
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

MAX_HEAD_BYTES = 2**16
# A broken connection's errors. Their texts can quote a header, so none is shown or logged.
BROKEN = (OSError, anyio.BrokenResourceError, anyio.EndOfStream, h11.ProtocolError)


class SocketStream(ByteStream):
    """A socket for anyio's TLS. A cancelled `receive` loses nothing, unlike `loop.sock_recv`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.last_used = time.monotonic()
        self._socket = connection
        self._unread = b""

    async def receive(self, max_bytes: int = 2**16) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
            return data
        while True:
            await anyio.wait_readable(self._socket)  # Also gives other tasks their turn.
            with suppress(BlockingIOError):
                if not (data := self._socket.recv(max_bytes)):
                    raise anyio.EndOfStream
                self.last_used = time.monotonic()
                return data

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    def is_quiet(self) -> bool:
        """Whether the other end has neither closed nor sent anything."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def send(self, item: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, item)
        self.last_used = time.monotonic()

    async def send_eof(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        self._socket.close()


class HttpPeer:
    """The other end of an HTTP/1.1 connection, in h11's events."""

    def __init__(self, our_role: type[h11.CLIENT] | type[h11.SERVER], stream: ByteStream) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, MAX_HEAD_BYTES)
        self._queued: list[bytes] = []

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read_more()
        return event

    async def read_more(self) -> bool:
        """False at the end of the stream."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.http.receive_data(data)
        return bool(data)

    def queue(self, event: h11.Event) -> None:
        """For the next `send`, so that a small message takes one write."""
        self._queued.append(self.http.send(event) or b"")

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.queue(event)
        data, self._queued = b"".join(self._queued), []
        if data:
            await self.stream.send(data)

    def start_next_cycle(self) -> bool:
        """Whether the connection can carry another request."""
        if is_done := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return is_done


async def peek_server_name(stream: SocketStream) -> str | None:
    """The name in the TLS greeting with which `stream` begins. OpenSSL reads it."""
    names: list[str | None] = []
    context, incoming, seen = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), b""
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    reader = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(seen) < MAX_HEAD_BYTES:
        seen += (data := await stream.receive())
        incoming.write(data)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:  # The handshake must fail: this context has no certificate.
            break
    if not names:
        raise ConnectionError("This is no TLS greeting.")
    stream.unread(seen)
    return names[0]
