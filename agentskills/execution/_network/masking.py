"""Putting secrets' values into a request, and taking them out of its reply."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus

from agentskills.execution._network.access import SessionSecret

_MAX_LOGIN_BYTES = 1024  # A script writes it, and the reply is searched for it.


class Masking:
    """For one request and its reply. `sent` are the secrets that the request may carry."""

    def __init__(self, known: Iterable[SessionSecret], sent: Sequence[SessionSecret]) -> None:
        self._values = {secret.placeholder.encode(): secret.value.encode() for secret in sent}
        self._masks = {
            spelling.encode(): secret.placeholder.encode()
            for secret in known
            for spelling in _spellings(secret.value)
        }
        self._held = b""

    def fill_target(self, target: bytes) -> bytes:
        """Fill in only the query. A server shows and stores paths in too many ways to mask."""
        path, mark, query = target.partition(b"?")
        for placeholder, value in self._values.items():
            query = query.replace(placeholder, quote(value, safe="").encode())
        return path + mark + query

    def fill_header(self, header: bytes) -> bytes:
        scheme, _, encoded = header.partition(b" ")
        is_login = scheme.lower() == b"basic" and len(encoded) <= _MAX_LOGIN_BYTES
        login = _decode(encoded := encoded.strip()) if is_login else b""
        if (filled := self._fill(login)) == login:
            return self._fill(header)
        real = base64.b64encode(filled)
        self._masks |= {real.rstrip(b"="): encoded.rstrip(b"="), real: encoded}
        return b"%b %b" % (scheme, real)

    def mask(self, text: bytes) -> bytes:
        return self._mask_before(text, len(text))[0]

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, piece: bytes) -> bytes:
        """Mask the next piece of a body. Its end is held, since a value may continue in the next.

        How much is held does not depend on whether that end resembles a value. Else the sizes of
        the pieces would tell a script how much of a guess was right.
        """
        text = self._held + piece
        end = max(text.rfind(b"\n") + 1, len(text) - max(map(len, self._masks), default=1) + 1)
        ready, self._held = self._mask_before(text, end)
        return ready

    def release(self) -> bytes:
        """When the server pauses: all that is held, unless it could be the start of a value."""
        text = self._held
        starts = (i for i in range(len(text)) if self._could_continue(text[i:]))
        ready, self._held = self._mask_before(text, next(starts, len(text)))
        return ready

    def finish(self) -> bytes:
        text, self._held = self._held, b""
        return self.mask(text)

    def _fill(self, text: bytes) -> bytes:
        for placeholder, value in self._values.items():
            text = text.replace(placeholder, value)
        return text

    def _could_continue(self, text: bytes) -> bool:
        return any(value.startswith(text) and value != text for value in self._masks)

    def _mask_before(self, text: bytes, end: int) -> tuple[bytes, bytes]:
        """The text up to `end`, with each value that starts there masked; and the rest."""
        pieces, position = [], 0
        # `find` and not a pattern, since the `re` module would keep the values in its cache.
        starts = {value: text.find(value) for value in sorted(self._masks, key=len, reverse=True)}
        while starts := {value: start for value, start in starts.items() if 0 <= start < end}:
            first = min(starts, key=starts.__getitem__)
            pieces += [text[position : starts[first]], self._masks[first]]
            position = starts[first] + len(first)
            for value, start in starts.items():
                starts[value] = text.find(value, position) if start < position else start
        end = max(end, position)
        return b"".join([*pieces, text[position:end]]), text[end:]


def _spellings(value: str) -> Iterator[str]:
    """As a server usually repeats text: plainly, in an address, or in JSON."""
    in_json = json.dumps(value)[1:-1]
    yield from (value, quote(value), quote(value, safe=""), quote_plus(value))
    yield from (in_json, in_json.replace("/", "\\/"))


def _decode(encoded: bytes) -> bytes:
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        return b""
