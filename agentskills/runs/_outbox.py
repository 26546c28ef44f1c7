"""Updates on their way out. Pieces that are waiting together leave as one."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

from agentskills._internal.concurrency import cancel_and_join
from agentskills.runs._updates import PIECES, Draft, Kind, Update

_MAX_WAITING_CHARS = 64 * 1024
_SECONDS_BETWEEN_DELIVERIES = 0.05


class Outbox:
    """Delivers in the background while it is entered. Once a delivery fails, all later use does.

    A delivery costs far more than an update, so deliveries are spaced out. The first words of a
    response do not wait.

    Args:
        last_number: Of the updates that went out before.
    """

    def __init__(
        self, deliver: Callable[[list[Update]], Awaitable[None]], last_number: int = 0
    ) -> None:
        self.last_number = last_number
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._waiting: list[tuple[Kind, str, list[str], Mapping[str, Any]]] = []
        self._chars = 0
        self._streaming: tuple[Kind, str] | None = None  # The latest text or thinking, by its id.
        self._next_delivery = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_due = asyncio.Event()
        self._turn = asyncio.Lock()
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        self._pump = asyncio.create_task(self._keep_delivering())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._cancel_timer()
        await cancel_and_join([self._pump])

    def put(self, kind: Kind, id: str, text: str, data: Mapping[str, Any]) -> None:
        self._chars += len(text)
        if self._waiting:
            last = self._waiting[-1]
            if kind == last[0] and id == last[1] and kind in PIECES and data == last[3]:
                last[2].append(text)
                return
        self._waiting.append((kind, id, [text], data))
        if kind in ("text", "thinking") and (kind, id) != self._streaming:
            self._streaming = kind, id
            self._is_due.set()
        elif self._loop.time() >= self._next_delivery:
            self._is_due.set()
        elif self._timer is None:
            self._timer = self._loop.call_at(self._next_delivery, self._is_due.set)

    def back_pressure(self) -> Awaitable[None] | None:
        """What the writer must wait for before it goes on, if anything."""
        return self.flush() if self._chars > _MAX_WAITING_CHARS or self._failure else None

    def take(self, *more: Draft) -> list[Update]:
        drafts = [(kind, id, "".join(parts), data) for kind, id, parts, data in self._waiting]
        self._waiting, self._chars = [], 0
        self._next_delivery = self._loop.time() + _SECONDS_BETWEEN_DELIVERIES
        self._cancel_timer()
        self._is_due.clear()
        updates = [Update(n, *d) for n, d in enumerate([*drafts, *more], self.last_number + 1)]
        self.last_number += len(updates)
        return updates

    async def flush(self, deliver: Callable[[list[Update]], Awaitable[None]] | None = None) -> None:
        """Deliver what waits. Another `deliver` takes its turn even if nothing does."""
        async with self._turn:
            if self._failure:
                raise self._failure
            try:
                if deliver or self._waiting:
                    await (deliver or self._deliver)(self.take())
            except Exception as error:
                self._failure = error
                raise

    async def _keep_delivering(self) -> None:
        while await self._is_due.wait():
            await self.flush()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
