from typing import Any

from pydantic_core import from_json

from agentskills.errors import ModelError

_MAX_EVENT_BYTES = 16 * 2**20


class SSEDecoder:
    """Server-sent events, in arbitrary pieces of bytes, to their JSON payloads."""

    def __init__(self) -> None:
        self.done = False
        self._unfinished_line = b""
        self._data = b""

    def feed(self, piece: bytes) -> list[Any]:
        lines = (self._unfinished_line + piece).split(b"\n")
        self._unfinished_line = lines.pop()
        payloads = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif self._data and not line.strip():
                data, self._data = self._data.strip(), b""
                if data == b"[DONE]":
                    self.done = True
                    break
                if data:
                    payloads.append(parse_payload(data))
        if len(self._unfinished_line) + len(self._data) > _MAX_EVENT_BYTES:
            raise ModelError(f"sent an event of over {_MAX_EVENT_BYTES // 2**20} MiB")
        return payloads

    def close(self) -> list[Any]:
        """A last event that lacks its blank line. Half an event is dropped."""
        try:
            return self.feed(b"\n\n")
        except ModelError:
            return []


def parse_payload(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        raise ModelError(f"sent data that is not JSON: {data.decode(errors='replace')}") from None
