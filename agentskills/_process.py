"""Child processes that live exactly as long as a `with` block, and never outlive us."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from agentskills._concurrency import join, uninterrupted

_GRACE_SECONDS = 5


@asynccontextmanager
async def child_process(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start `command` with its input and output piped.

    The command must end, with all that it started, when its standard input closes. That is how it
    is stopped here, and the kernel does the same if this process dies.
    """
    pipe = asyncio.subprocess.PIPE
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,  # Away from our terminal and its Ctrl-C.
        )
    )
    try:
        await join([starting])
        yield starting.result()
    finally:
        if not starting.cancelled() and starting.exception() is None:
            await uninterrupted(_stop(starting.result()))


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        async with asyncio.timeout(_GRACE_SECONDS):
            await process.communicate()
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
