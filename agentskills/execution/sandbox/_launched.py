"""The host's side of the launcher: a small process that forks a supervisor for each command."""

import asyncio
import codecs
import json
import os
import socket
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, Self

from agentskills._internal.concurrency import (
    LoopResource,
    cancel_and_join,
    run_together,
    uninterrupted,
)
from agentskills._internal.process import ChildProcess
from agentskills.errors import SandboxUnavailableError
from agentskills.execution.sandbox._base import OutputHandler, Policy, Sandbox

# Isolated and without site-packages: it starts quickly, and holds nothing of the host's.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from _launcher.server import main; main()"
_GRACE_SECONDS = 10
_Serve = Callable[[socket.socket], Awaitable[None]]


class LaunchedSandbox(Sandbox):
    """The launcher sets the limits and ends the process tree; subclasses add the confinement."""

    def __init__(self) -> None:
        self._launcher = LoopResource(_start_launcher)

    async def __aenter__(self) -> Self:
        self._launcher.retain()
        try:
            await self._launcher.get()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._launcher.release(close=True)

    def _confinement(self, command: Sequence[str], policy: Policy) -> dict[str, Any]:
        """What to add to the launcher's job, or to replace in it."""
        return {}

    def _confinement_of_guest(self, command: Sequence[str], policy: Policy) -> dict[str, Any]:
        return self._confinement(command, policy)

    async def run(self, command: Sequence[str], policy: Policy, on_output: OutputHandler) -> int:
        job = _job(command, policy) | self._confinement(command, policy)
        serve = listeners(policy)
        with ExitStack() as stack:
            pipes = {name: _pipe(stack) for name in ("stdout", "stderr")}
            handed: list[socket.socket | FileIO] = [far for _, far in pipes.values()]
            work = [partial(_relay, near.fileno(), n, on_output) for n, (near, _) in pipes.items()]
            serving = []
            if serve:
                courier, far = _socket_pair(stack)
                handed.append(far)
            async with self._started(job, handed) as control:
                if serve:
                    serving.append(asyncio.create_task(_serve_listeners(courier, serve)))
                try:
                    await run_together(work)
                    report = await _read_to_end(control)
                finally:
                    await cancel_and_join(serving)
        if report == b"timeout":
            raise TimeoutError
        if not report.isdigit():
            raise SandboxUnavailableError(report.decode(errors="replace") or "The launcher died.")
        return int(report)

    @asynccontextmanager
    async def _guest(self, command: Sequence[str], policy: Policy) -> AsyncIterator["GuestStream"]:
        job = _job(command, policy) | self._confinement_of_guest(command, policy)
        with ExitStack() as stack:
            (stream, far_stream), (errors, far_errors) = _socket_pair(stack), _socket_pair(stack)
            job["is_computer"] = True
            async with self._started(job, [far_stream, far_errors]) as control:
                yield GuestStream(stream, errors, control)

    @asynccontextmanager
    async def _started(
        self, job: dict[str, Any], handed: Sequence[socket.socket | FileIO]
    ) -> AsyncIterator[socket.socket]:
        """Yields the job's control socket. When the block is left, its processes are gone."""
        with ExitStack() as stack:
            control, far_control = _socket_pair(stack)
            async with self:
                await self._hand_over([far_control, *handed])
                try:
                    with suppress(ConnectionError):  # The caller finds no report.
                        line = json.dumps(job, default=str).encode() + b"\n"
                        await asyncio.get_running_loop().sock_sendall(control, line)
                    yield control
                finally:
                    if not _has_closed(control):
                        await uninterrupted(_abort(control))

    async def _hand_over(self, handed: Sequence[socket.socket | FileIO]) -> None:
        for _ in range(2):
            launcher = await self._launcher.get()
            with suppress(OSError):
                await _send_descriptors(launcher, [each.fileno() for each in handed])
                break
            await self._launcher.discard(launcher)
        else:
            raise SandboxUnavailableError(f"The launcher does not start under {sys.executable}.")
        for each in handed:
            each.close()


class GuestStream:
    """The standard input and output of a computer's guest."""

    def __init__(
        self, stream: socket.socket, errors: socket.socket, control: socket.socket
    ) -> None:
        self._stream, self._errors, self._control = stream, errors, control

    async def send(self, data: bytes) -> None:
        with suppress(ConnectionError):  # `receive` reports it.
            await asyncio.get_running_loop().sock_sendall(self._stream, data)

    async def receive(self) -> bytes:
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            if data := await loop.sock_recv(self._stream, 2**17):
                return data
        cause = await loop.sock_recv(self._errors, 2000) or await _read_to_end(self._control)
        if cause.strip(b"0"):
            raise SandboxUnavailableError(cause.decode(errors="replace").strip())
        return b""


class NoSandbox(LaunchedSandbox):
    """Runs commands with all the rights of this process. Only for scripts that you trust."""

    name = "none"


def start_guest(
    sandbox: LaunchedSandbox, command: Sequence[str], policy: Policy
) -> AbstractAsyncContextManager[GuestStream]:
    """Runs `command` as process 1, with no time limit, for as long as the block lasts."""
    return sandbox._guest(command, policy)


def mounts(policy: Policy) -> list[tuple[str, Path, bool]]:
    """Where each granted path appears, the path, and whether it is writable. Parents first."""
    places = policy.private.places if policy.private else {}
    moved = set(places.values())
    unmoved = {str(path): path for path in (*policy.read, *policy.write) if path not in moved}
    found = [(place, path, path in policy.write) for place, path in (unmoved | {**places}).items()]
    return sorted(found, key=lambda mount: mount[0].count("/"))


def listeners(policy: Policy) -> Mapping[int, _Serve]:
    private = policy.private
    return {**({private.port: private.serve} if private and private.serve else {}), **policy.ports}


def _job(command: Sequence[str], policy: Policy) -> dict[str, Any]:
    return {
        "command": list(command),
        "cwd": policy.cwd,
        "env": dict(policy.env),
        "network": policy.network,
        "read": list(policy.read),
        "write": list(policy.write),
        "timeout": policy.limits.timeout,
        "memory_bytes": policy.limits.memory_bytes,
        "processes": policy.limits.processes,
        "file_bytes": policy.limits.file_bytes,
        "disk_bytes": policy.limits.disk_bytes,
        "metered": list(policy.metered),
        "mounts": mounts(policy) if policy.private else None,
        "ports": list(listeners(policy)),
        "needs_loopback": bool(policy.ports),
        "is_computer": False,
    }


async def _start_launcher() -> AsyncGenerator[socket.socket, None]:
    if sys.platform == "win32":
        raise SandboxUnavailableError("Scripts cannot run on Windows itself. Use WSL 2.")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        folder = str(Path(__file__).parent)
        command = [sys.executable, "-I", "-S", "-Xutf8", "-c", _BOOT, folder, str(theirs.fileno())]
        env = {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
        async with ChildProcess(command, env=env, pass_fds=[theirs.fileno()]):
            theirs.close()
            yield ours


def _pipe(stack: ExitStack) -> tuple[FileIO, FileIO]:
    read_end, write_end = os.pipe()
    return stack.enter_context(FileIO(read_end)), stack.enter_context(FileIO(write_end, "w"))


def _socket_pair(stack: ExitStack) -> tuple[socket.socket, socket.socket]:
    """Our end, and the launcher's."""
    near, far = map(stack.enter_context, socket.socketpair())
    near.setblocking(False)
    return near, far


async def _send_descriptors(launcher: socket.socket, descriptors: list[int]) -> None:
    while True:
        try:
            socket.send_fds(launcher, [b"."], descriptors)
        except BlockingIOError:
            await asyncio.sleep(0.01)
        else:
            return


async def _serve_listeners(courier: socket.socket, serve: Mapping[int, _Serve]) -> None:
    """A socket can only be made inside the command's network, so the launcher sends it out."""
    await _readable(courier.fileno())
    with ExitStack() as stack:
        descriptors = socket.recv_fds(courier, 1, len(serve))[1]
        sockets = [stack.enter_context(socket.socket(fileno=each)) for each in descriptors]
        for listener in sockets:
            listener.set_inheritable(False)
        await run_together([partial(serve[each.getsockname()[1]], each) for each in sockets])


async def _readable(descriptor: int) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)


async def _relay(pipe: int, channel: str, on_output: OutputHandler) -> None:
    """Reads only as fast as `on_output` takes it, so the pipe holds a talkative script back."""
    os.set_blocking(pipe, False)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while True:
        await _readable(pipe)
        data = os.read(pipe, 2**16)
        if text := decoder.decode(data, final=not data):
            await on_output(text, channel)
        if not data:
            return


async def _read_to_end(control: socket.socket) -> bytes:
    report = b""
    with suppress(ConnectionError):
        while piece := await asyncio.get_running_loop().sock_recv(control, 4096):
            report += piece
    return report


def _has_closed(control: socket.socket) -> bool:
    try:
        return not control.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


async def _abort(control: socket.socket) -> None:
    """The supervisor ends the tree when our side closes, and closes its own once that is done."""
    with suppress(OSError):
        control.shutdown(socket.SHUT_WR)
        async with asyncio.timeout(_GRACE_SECONDS):
            await _read_to_end(control)
