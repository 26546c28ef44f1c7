"""The guest's main loop: which host the guest serves, and when the guest ends."""

import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from agentskills.execution._guest.command import Log, RunningCommand
from agentskills.execution._guest.files import FileRequests
from agentskills.execution._guest.link import HostLink, ThreadChannel, in_thread
from agentskills.execution._guest.ports import Ports
from agentskills.execution._guest.processes import Processes, ignore_polite_signals
from agentskills.execution._guest.wire import READY
from agentskills.execution.sandbox._launcher.kernel import call, libc
from agentskills.execution.sandbox._launcher.tree import parent_pid

TYPE_CHECKING = False  # Importing `typing` would add to an idle computer's memory.
if TYPE_CHECKING:
    from typing import Any

_SET_DUMPABLE, _SET_NAME, _MAX_ARENAS = 4, 15, -8
_FIRST_REQUEST_SECONDS = 60


class Guest:
    """`listener` is where further hosts attach. Without one, the guest ends with its stream."""

    def __init__(self, version: str, listener: socket.socket | None) -> None:
        self._version, self._listener = version, listener
        self._id = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._link: HostLink | None = None
        self._processes: Processes | None = None
        self._files: FileRequests | None = None  # None if the host's folders are mounted.
        self._ports = Ports(self._current_link)
        self._fence = 0
        self._requests = 0  # How many requests a host is waiting for.
        self._idle_seconds: float = _FIRST_REQUEST_SECONDS
        self._last_used = time.monotonic()
        self._is_over = False
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def live(self) -> None:
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        priority = _priority()
        # A command could slow the checks of the limits by lowering this thread's priority.
        while not self._is_over and _priority() == priority:
            pause = self._processes.watch() if self._processes else None
            left = self._last_used + self._idle_seconds - time.monotonic()
            if left <= 0 and not self._requests:
                break
            watched = [self._woken, *filter(None, [self._listener])]
            ready = select.select(watched, [], [], pause or max(left, 0.1))[0]
            if self._woken in ready:
                self._woken.recv(4096)
            if self._listener and self._listener in ready:
                with suppress(OSError, RuntimeError):
                    in_thread(self._admit, self._listener.accept()[0])
        if self._processes:
            self._processes.end_all()

    def serve(self, descriptors: list[int], attacher: socket.socket | None, has_code: bool) -> None:
        """Serve one host's stream to its end. With `has_code`, the first line is still unread."""
        for descriptor in descriptors:
            os.set_blocking(descriptor, True)
            os.set_inheritable(descriptor, False)
        reader, writer = open(descriptors[0], "rb"), open(descriptors[1], "wb")  # noqa: SIM115
        link = HostLink(reader, writer, attacher)
        try:
            if has_code:
                reader.readline()
            writer.write(READY + self._version.encode() + b"\n")
            writer.flush()
            link.serve(self._answer)
        finally:
            link.cut()
            self._is_over = self._listener is None
            self._wake()

    def _admit(self, attacher: socket.socket) -> None:
        credentials = attacher.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        # What an engine starts has no parent in here. What a command starts always has one.
        if parent_pid(int.from_bytes(credentials[:4], sys.byteorder)) == 0:
            self.serve(list(socket.recv_fds(attacher, 1, 2)[1]), attacher, has_code=True)
        attacher.close()

    def _answer(self, channel: ThreadChannel, message: bytes) -> None:
        request, command = json.loads(message), None
        with self._lock:
            self._requests += 1
        try:
            action = request.pop("action")
            if self._claim(channel.link, request.pop("fence")):
                command = self._perform(action, channel, request)
            else:
                channel.reply(is_refused=True)
        except Exception as error:
            with suppress(OSError):
                channel.reply(error=(getattr(error, "strerror", None) or str(error))[:500])
        finally:
            with self._lock:
                self._last_used = time.monotonic()
                self._requests -= 1
        if command:
            command.follow()
        channel.finish()

    def _claim(self, link: HostLink, fence: int | None) -> bool:
        """The newest stream wins, unless its worker has lost its claim on the session."""
        with self._lock:
            if link.is_cut or (fence is not None and fence < self._fence):
                return False
            self._fence = fence or self._fence
            earlier, self._link = self._link, link
        if earlier and earlier is not link:
            earlier.cut()
        return True

    def _perform(
        self, action: str, channel: ThreadChannel, request: "dict[str, Any]"
    ) -> RunningCommand | None:
        if action == "hello":
            self._greet(channel, **request)
        elif action == "run":
            return self._run(channel, **request)
        elif action == "end_processes" and self._processes:
            self._processes.end_all()
            channel.reply()
        else:
            channel.reply(**getattr(self._files, action)(channel, **request) or {})
        return None

    def _greet(
        self,
        channel: ThreadChannel,
        limits: dict[str, int],
        idle_seconds: float,
        workspace: str | None,
        metered: list[str],
        mounts: list[list[int]],
    ) -> None:
        if self._processes is None:
            self._processes = Processes(limits, metered, mounts)
            self._files = FileRequests(workspace) if workspace else None
            self._log_bytes = limits["file_bytes"]
        self._idle_seconds = idle_seconds
        channel.reply(id=self._id, python=sys.executable)
        self._wake()

    def _run(
        self,
        channel: ThreadChannel,
        command: list[str],
        cwd: str,
        env: dict[str, str],
        timeout: float,
        background: bool,
        log: str,
        ports: list[int],
    ) -> RunningCommand:
        assert self._processes
        for port in ports:
            self._ports.listen(port)
        running = RunningCommand(channel, self._processes, Log(log, self._log_bytes), background)
        running.start(command, cwd, {**os.environ, **env}, timeout)
        self._wake()
        running.report()
        return running

    def _current_link(self) -> HostLink:
        assert self._link
        return self._link

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            self._waker.send(b".")


def _priority() -> tuple[int, int]:
    return os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)


def main(version: str, listener: socket.socket | None, attacher: socket.socket | None) -> None:
    call("prctl", _SET_DUMPABLE, 0)  # Commands cannot open its memory or descriptors in /proc.
    call("prctl", _SET_NAME, b"computer")
    ignore_polite_signals()
    threading.stack_size(2**18)
    stream = [os.dup(0), os.dup(1)]
    for descriptor in (0, 1):
        os.dup2(nothing := os.open(os.devnull, os.O_RDWR), descriptor)
        os.close(nothing)
    gc.collect()
    gc.freeze()
    if hasattr(libc, "malloc_trim"):  # glibc would keep the compiler's memory, and each thread's.
        libc.mallopt(_MAX_ARENAS, 1)
        libc.malloc_trim(0)
    guest = Guest(version, listener)
    in_thread(guest.serve, stream, attacher, False)
    guest.live()
    os._exit(0)
