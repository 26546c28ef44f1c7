"""One host's byte stream, as channels that threads can block on."""

import io
import json
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from agentskills.execution._guest.wire import (
    ACK,
    CLOSE,
    DATA,
    END,
    HEADER,
    OPEN,
    PIECE_BYTES,
    VALUE,
    WINDOW,
)

TYPE_CHECKING = False  # Importing `typing` would add to an idle computer's memory.
if TYPE_CHECKING:
    from typing_extensions import Buffer


def in_thread(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


class ThreadChannel(io.RawIOBase):
    """As a file, it reads and writes `DATA`."""

    def __init__(self, link: "HostLink", number: int) -> None:
        self.link = link
        self.has_ended = False  # The host sends no more.
        self._number = number
        self._is_open = True
        self._changed = threading.Condition()
        self._inbox: deque[bytes] = deque()
        self._unread = b""
        self._credit, self._unacknowledged = WINDOW, 0

    def send(self, kind: int, data: bytes = b"") -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._credit or not self._is_open)
            if not self._is_open:
                raise BrokenPipeError
            self._credit -= 1
        self.link.send(self._number, kind, data)

    def reply(self, **values: object) -> None:
        self.send(VALUE, json.dumps(values).encode())

    def receive(self) -> bytes:
        """Returns b"" at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._inbox or self.has_ended)
            if not self._inbox:
                return b""
        self._unacknowledged += 1
        if self._unacknowledged == WINDOW // 2:
            self._unacknowledged = 0
            self.link.send(self._number, ACK)
        return self._inbox.popleft()

    def deliver(self, kind: int, data: bytes = b"") -> None:
        with self._changed:
            if kind == ACK:
                self._credit += WINDOW // 2
            elif kind == DATA:
                self._inbox.append(data)
            elif kind in (END, CLOSE):
                self.has_ended = True
                self._is_open &= kind == END
            self._changed.notify_all()

    def wait_until_closed(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_open)

    def finish(self) -> None:
        self.deliver(CLOSE)
        self.link.forget(self._number)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        piece = self._unread or self.receive()
        size = min(len(piece), len(buffer))
        buffer[:size], self._unread = piece[:size], piece[size:]
        return size

    def write(self, data: "Buffer") -> int:
        self.send(DATA, piece := bytes(memoryview(data)[:PIECE_BYTES]))
        return len(piece)


class HostLink:
    """`attacher` is a socket to the process that handed the stream over. Closing it ends that."""

    def __init__(
        self, reader: io.BufferedReader, writer: io.BufferedWriter, attacher: socket.socket | None
    ) -> None:
        self._reader, self._writer, self._attacher = reader, writer, attacher
        self._writing = threading.Lock()
        self._channels: dict[int, ThreadChannel] = {}
        self._numbers = iter(range(2, 2**32, 2))
        self.is_cut = False

    def serve(self, handle: Callable[[ThreadChannel, bytes], None]) -> None:
        """Read frames until the stream ends. `handle` gets each request, in a thread of its own."""
        with suppress(OSError), self._reader:
            while len(header := self._reader.read(HEADER.size)) == HEADER.size:
                number, kind, length = HEADER.unpack(header)
                if len(data := self._reader.read(length)) < length or self.is_cut:
                    break
                if kind == OPEN:
                    self._channels[number] = opened = ThreadChannel(self, number)
                    in_thread(handle, opened, data)
                elif channel := self._channels.get(number):
                    channel.deliver(kind, data)

    def open(self, **request: object) -> ThreadChannel:
        number = next(self._numbers)
        self._channels[number] = channel = ThreadChannel(self, number)
        self.send(number, OPEN, json.dumps(request).encode())
        if self.is_cut:
            channel.finish()
        return channel

    def send(self, number: int, kind: int, data: bytes = b"") -> None:
        # If the stream has ended, `serve` finds that out too.
        with self._writing, suppress(OSError, ValueError):
            self._writer.write(HEADER.pack(number, kind, len(data)) + data)
            self._writer.flush()

    def forget(self, number: int) -> None:
        if self._channels.pop(number, None) is not None:
            self.send(number, CLOSE)

    def cut(self) -> None:
        """End the link's channels, and so the commands that this host was waiting for."""
        self.is_cut = True
        for channel in list(self._channels.values()):
            channel.deliver(CLOSE)
        if self._attacher:
            self._attacher.close()
        in_thread(self._close)  # A write to a host that has stalled may be holding the lock.

    def _close(self) -> None:
        with self._writing, suppress(OSError):
            self._writer.close()
