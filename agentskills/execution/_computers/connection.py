"""Many channels over the one byte stream to a guest, whose every frame is a stranger's data."""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Callable

from agentskills._internal.concurrency import run_together
from agentskills.errors import SandboxUnavailableError
from agentskills.execution._computers.base import ByteStream
from agentskills.execution._guest import wire

_MAX_CHANNELS = 8 * wire.MAX_CONNECTIONS  # Counts the channels that the guest opens.
_ROOM_BYTES, _MAX_UNSENT_BYTES = 2**20, 2**26
_MAX_GREETING_BYTES = 2000


class ComputerLost(SandboxUnavailableError):
    """The computer, or the way to it, has ended. The text says why."""


class Channel:
    def __init__(self, connection: "Multiplexer", number: int) -> None:
        self._connection, self._number = connection, number
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._changed = asyncio.Event()
        self._credit, self._unacknowledged = wire.WINDOW, 0
        self._is_closed = False
        self._loss: str | None = None

    async def receive(self) -> tuple[int, bytes]:
        """The next frame's kind and bytes: `CLOSE` at the end. Raises `ComputerLost` if cut off."""
        await self._until(lambda: bool(self._inbox))
        if not self._inbox:
            return wire.CLOSE, b""
        self._unacknowledged += 1
        if self._unacknowledged == wire.WINDOW // 2:
            self._unacknowledged = 0
            self._connection.post(self._number, wire.ACK)
        return self._inbox.popleft()

    async def send(self, data: bytes) -> None:
        """Raises `BrokenPipeError` if the guest has closed the channel."""
        await self._connection.has_room.wait()
        await self._until(lambda: self._credit > 0)
        if self._is_closed:
            raise BrokenPipeError
        self._credit -= 1
        self._connection.post(self._number, wire.DATA, data)

    def end(self) -> None:
        self._connection.post(self._number, wire.END)

    def close(self) -> None:
        self._connection.forget(self._number)

    def deliver(self, kind: int, data: bytes) -> None:
        if kind == wire.ACK:
            self._credit = min(wire.WINDOW, self._credit + wire.WINDOW // 2)
        elif kind == wire.CLOSE:
            self._is_closed = True
        elif len(self._inbox) < wire.WINDOW:
            self._inbox.append((kind, data))
        else:
            raise _broken()
        self._changed.set()

    def lose(self, cause: str) -> None:
        self._loss = cause
        self._changed.set()

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        while not (is_ready() or self._is_closed):
            if self._loss:
                raise ComputerLost(self._loss)
            self._changed.clear()
            await self._changed.wait()


class Multiplexer:
    """`accept` gets each channel that the guest opens, with its request, and must close it."""

    def __init__(self, accept: Callable[[Channel, bytes], None]) -> None:
        self.loss: str | None = None
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._accept = accept
        self._channels: dict[int, Channel] = {}
        self._numbers = itertools.count(1, 2)
        self._received = bytearray()
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()

    async def greet(self, stream: ByteStream, code: bytes) -> str:
        """Starts the guest. Returns its version, which differs if it was running already."""
        await stream.send(code)
        while (end := self._received.find(b"\n")) < 0:
            if len(self._received) > _MAX_GREETING_BYTES or not (data := await stream.receive()):
                break
            self._received += data
        if end < 0 or not self._received.startswith(wire.READY):
            said = self._received[:_MAX_GREETING_BYTES].decode(errors="replace").strip()
            raise SandboxUnavailableError(
                f"The computer did not start{f': {said}' if said else ''}. "
                "It needs bash, and Python 3.10 or later as python3."
            )
        version = self._received[len(wire.READY) : end].decode(errors="replace")
        del self._received[: end + 1]
        return version

    async def carry(self, stream: ByteStream) -> None:
        """Carry the channels' frames until the stream ends, and then raise."""
        await run_together([lambda: self._read(stream), lambda: self._write(stream)])

    def lose(self, cause: str) -> None:
        self.loss = self.loss or cause
        self.has_room.set()
        for channel in self._channels.values():
            channel.lose(self.loss)

    def open(self, **request: object) -> Channel:
        if self.loss:
            raise ComputerLost(self.loss)
        number = next(self._numbers)
        self._channels[number] = channel = Channel(self, number)
        self.post(number, wire.OPEN, json.dumps(request).encode())
        return channel

    def forget(self, number: int) -> None:
        if self._channels.pop(number, None):
            self.post(number, wire.CLOSE)

    def post(self, number: int, kind: int, data: bytes = b"") -> None:
        """One task writes, so that no cancellation can cut a frame in two."""
        if not self.loss:
            self._unsent += wire.HEADER.pack(number, kind, len(data)) + data
            self._has_unsent.set()
            if len(self._unsent) > _ROOM_BYTES:
                self.has_room.clear()

    async def _write(self, stream: ByteStream) -> None:
        while await self._has_unsent.wait():
            data = bytes(self._unsent)
            self._unsent.clear()
            self._has_unsent.clear()
            self.has_room.set()
            await stream.send(data)

    async def _read(self, stream: ByteStream) -> None:
        while data := await stream.receive():
            self._received += data
            while len(self._received) >= wire.HEADER.size:
                number, kind, length = wire.HEADER.unpack_from(self._received)
                if length > wire.PIECE_BYTES or len(self._unsent) > _MAX_UNSENT_BYTES:
                    raise _broken()
                if len(self._received) < (end := wire.HEADER.size + length):
                    break
                payload = bytes(self._received[wire.HEADER.size : end])
                del self._received[:end]
                self._take(number, kind, payload)
            await asyncio.sleep(0)  # A stream that always has more would never let go of the loop.
        raise ComputerLost("Its connection closed.")

    def _take(self, number: int, kind: int, payload: bytes) -> None:
        if kind > wire.ACK:
            raise _broken()
        if kind != wire.OPEN:
            if channel := self._channels.get(number):
                channel.deliver(kind, payload)
        elif number % 2 or number in self._channels or len(self._channels) > _MAX_CHANNELS:
            raise _broken()
        else:
            self._channels[number] = channel = Channel(self, number)
            self._accept(channel, payload)


def _broken() -> ComputerLost:
    return ComputerLost("It broke the rules of its connection.")
