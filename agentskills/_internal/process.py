"""Child processes that live exactly as long as a `with` block, and never outlive us."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from agentskills._internal.concurrency import join, uninterrupted

_GRACE_SECONDS = 5


class ChildProcess:
    """Starts `command` with its input and output piped.

    The command must end, with all that it started, when its standard input closes. That is how it
    is stopped here, and the kernel does the same if this process dies. With `kill`, for a program
    that is not ours, its process group is killed instead, and its errors are piped too.
    """

    # A class, not a generator, which a loop that shuts down would close out of turn.
    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        kill: bool = False,
    ) -> None:
        self._kill = kill
        self._start = partial(
            asyncio.create_subprocess_exec,
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE if kill else None,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,  # Away from our terminal and its Ctrl-C.
        )

    async def __aenter__(self) -> asyncio.subprocess.Process:
        self._starting = asyncio.create_task(self._start())
        try:
            await join([self._starting])
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        return self._starting.result()

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._starting.cancelled() and self._starting.exception() is None:
            await uninterrupted(_stop(self._starting.result(), self._kill))


def write_if_open(stream: asyncio.StreamWriter, data: bytes) -> None:
    """asyncio drops what is written after the far end has gone, but uvloop raises RuntimeError."""
    if not stream.is_closing():
        stream.write(data)


async def _stop(process: asyncio.subprocess.Process, kill: bool) -> None:
    assert process.stdin
    if kill and process.returncode is None:
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
    process.stdin.close()
    try:
        async with asyncio.timeout(_GRACE_SECONDS):
            await process.communicate()
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
