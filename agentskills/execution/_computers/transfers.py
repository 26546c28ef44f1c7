"""Files on their way to or from a guest.

Packing and unpacking block, so they work on a temporary file in a thread. No thread ever waits for
a guest.
"""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from typing import cast

from anyio import to_thread
from pydantic import TypeAdapter, ValidationError

from agentskills._internal.concurrency import uninterrupted
from agentskills.execution._computers.guest import GuestReply, RequestFailed

_IN_MEMORY_BYTES, _PIECE_BYTES, _MAX_LISTING_BYTES = 2**20, 2**18, 2**23
Request = Callable[..., Awaitable[GuestReply]]  # `GuestClient.request`, with its arguments bound.


async def upload(request: Request, pack: Callable[[BufferedIOBase], object]) -> GuestReply | None:
    """Sends what `pack` writes. If that is nothing, there is no request."""

    def fill() -> bytes:
        pack(spool)
        spool.seek(0)
        return spool.read(_PIECE_BYTES)

    async def pieces(piece: bytes) -> AsyncIterator[bytes]:
        while piece:
            yield piece
            piece = await to_thread.run_sync(spool.read, _PIECE_BYTES)

    with _spool() as spool:
        first = await uninterrupted(to_thread.run_sync(fill))
        return await request(upload=pieces(first)) if first else None


async def download(
    request: Request, unpack: Callable[[BufferedIOBase], object], max_bytes: int
) -> None:
    """`unpack` runs once all has arrived, so a lost computer saves nothing by halves."""
    size = 0

    async def keep(piece: bytes) -> None:
        nonlocal size
        if (size := size + len(piece)) > max_bytes:
            raise RequestFailed(f"It has more than {max_bytes:,} bytes")
        await to_thread.run_sync(spool.write, piece)

    def finish() -> None:
        spool.seek(0)
        unpack(spool)

    with _spool() as spool:
        await request(on_data=keep)
        if size:
            await uninterrupted(to_thread.run_sync(finish))


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file or folder on a computer. `request` has its path bound, and takes the action."""

    request: Request

    async def read(self, max_bytes: int) -> bytes:
        return await _fetch(partial(self.request, "read", max_bytes=max_bytes), max_bytes)

    async def write(self, content: bytes) -> None:
        request = partial(self.request, "write", size=len(content))
        if not await upload(request, lambda out: out.write(content)):
            await request()

    async def entries(self) -> dict[str, int | None]:
        listing = await _fetch(partial(self.request, "entries"), _MAX_LISTING_BYTES)
        try:
            return TypeAdapter(dict[str, int | None]).validate_json(listing)
        except ValidationError:
            raise RequestFailed("The folder's names cannot be shown.") from None


async def _fetch(request: Request, max_bytes: int) -> bytes:
    content = bytearray()
    await download(request, lambda source: content.extend(source.read()), max_bytes)
    return bytes(content)


def _spool() -> BufferedIOBase:
    return cast(BufferedIOBase, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))
