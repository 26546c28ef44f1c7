"""The event loop and the garbage collector of a process that serves for a long time."""

import asyncio
import gc
from collections.abc import Coroutine
from importlib.util import find_spec
from typing import Any

# A full collection stops every call, for half a second with 1,000 runs open. With these
# thresholds, one comes after 1.5 million new objects at the earliest, instead of 70,000.
_THRESHOLDS = 5000, 5, 50


def run_service(main: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, but on uvloop if that is installed."""
    if find_spec("uvloop"):
        import uvloop

        uvloop.run(main)
    else:
        asyncio.run(main)


def tune_collector() -> None:
    """Call it after start-up. No later collection scans the modules and the skills again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
