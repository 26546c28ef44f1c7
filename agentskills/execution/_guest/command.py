"""One command: its output goes to the host until its result is sent, and to a log after that."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress

from agentskills.execution._guest.link import ThreadChannel
from agentskills.execution._guest.processes import Processes
from agentskills.execution._guest.wire import DATA, ERRORS, PIECE_BYTES

_LAST_WORDS_SECONDS = 0.5  # For helpers that end with the command, such as `tee` in `>(tee log)`.
_FIRST_WORDS_SECONDS = 0.5  # So that a background command which fails at once says so.
_POLL_SECONDS = 0.05


class Log:
    """The file is made at the first write. Past `max_bytes`, or on a full disk, text is dropped."""

    def __init__(self, path: str, max_bytes: int) -> None:
        self._path, self._room = path, max_bytes

    def write(self, data: bytes) -> None:
        data = data[: self._room]
        self._room -= len(data)
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(self._path, flags, 0o644), "wb") as file:
                file.write(data)


class RunningCommand:
    def __init__(
        self, channel: ThreadChannel, processes: Processes, log: Log, background: bool
    ) -> None:
        self._channel, self._processes, self._log = channel, processes, log
        self._is_background = background
        self._pipes: dict[int, int] = {}  # The open pipes, each with its kind of frame.

    def start(self, command: list[str], cwd: str, env: dict[str, str], timeout: float) -> None:
        deadline, write_ends = time.monotonic() + timeout, []

        def must_stop() -> bool:
            is_late = not self._is_background and time.monotonic() >= deadline
            return is_late or self._channel.has_ended

        try:
            for kind in (DATA, ERRORS):
                read_end, write_end = os.pipe()
                self._pipes[read_end] = kind
                write_ends.append(write_end)
            self._process = self._processes.start(command, cwd, env, write_ends, must_stop)
        except Exception:
            for descriptor in self._pipes:
                os.close(descriptor)
            raise
        finally:
            for descriptor in write_ends:
                os.close(descriptor)

    def report(self) -> None:
        """Sends the output, and then the result."""
        process, disk = self._process, self._processes.disk
        if self._is_background:
            self._log.write(b"")
            until = time.monotonic() + _FIRST_WORDS_SECONDS
            self._relay(self._to_both, lambda: time.monotonic() >= until)
            process.exited.wait(max(0, until - time.monotonic()))
        else:
            self._relay(self._to_host, process.exited.is_set)
            process.exited.wait()
            until = time.monotonic() + _LAST_WORDS_SECONDS
            self._relay(self._to_host, lambda: time.monotonic() >= until)
        process.must_stop = None
        self._has_told_status = process.status is not None
        has_overgrown = disk.has_overgrown(is_last_look=True)
        earlier_excess, self._processes.excess = self._processes.excess, None
        with suppress(OSError):
            self._channel.reply(
                pid=process.pid,
                status=process.status,
                was_stopped=process.was_stopped,
                excess=process.excess,
                earlier_excess=earlier_excess,
                has_overgrown=has_overgrown,
                is_full=disk.is_over_the_limit,
                has_group=process.has_group,
                has_log=bool(self._pipes),
                has_processes=self._processes.are_running,
            )

    def follow(self) -> None:
        """Returns once all that the command left running in its process group has ended."""
        process = self._process
        if self._pipes:
            self._log.write(b"")
            self._relay(self._to_log, process.exited.is_set)
        if not self._has_told_status:
            process.exited.wait()
            self._log.write(b"[The command exited with status %d.]\n" % (process.status or 0))
        self._relay(self._to_log, lambda: False)
        while process.has_group:
            time.sleep(0.5)

    def _relay(self, take: Callable[[int, bytes], None], is_over: Callable[[], bool]) -> None:
        """Pass output on until the pipes close or `is_over`. A last read then empties the pipes."""
        is_last = False
        while self._pipes and not is_last:
            is_last = is_over()
            poller = select.poll()
            for pipe in self._pipes:
                poller.register(pipe, select.POLLIN)
            for pipe, _ in poller.poll(0 if is_last else _POLL_SECONDS * 1000):
                if data := os.read(pipe, PIECE_BYTES):
                    take(self._pipes[pipe], data)
                else:
                    os.close(pipe)
                    del self._pipes[pipe]

    def _to_host(self, kind: int, data: bytes) -> None:
        with suppress(OSError):  # The host has gone, so the command is about to be stopped.
            self._channel.send(kind, data)

    def _to_log(self, kind: int, data: bytes) -> None:
        self._log.write(data)

    def _to_both(self, kind: int, data: bytes) -> None:
        self._to_log(kind, data)
        self._to_host(kind, data)
