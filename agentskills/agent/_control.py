"""Where a call can end early: at a pre-event."""

import asyncio
from typing import TypeVar

from agentskills.bus import EventBus
from agentskills.events import PreEvent

_E = TypeVar("_E", bound=PreEvent)


class CallStopped(Exception):
    def __init__(self, text: str) -> None:
        self.text = text


async def announce(bus: EventBus, event: _E) -> _E:
    """Publish a pre-event. Returns only if the step may go ahead."""
    await bus.publish(event)
    if event.stop_text is not None:
        raise CallStopped(event.stop_text)
    # Delivers a pending cancellation, and lets other calls run when nothing else awaits.
    await asyncio.sleep(0)
    return event
