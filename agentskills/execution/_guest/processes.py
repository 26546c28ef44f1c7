"""All of a computer's processes: starting, reaping and ending them, and keeping them to limits."""

import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from agentskills.execution.sandbox._launcher.disk import Disk
from agentskills.execution.sandbox._launcher.kernel import call
from agentskills.execution.sandbox._launcher.tree import Tree

# From the launcher: a descriptor with Landlock rules that hold for commands, but not for the guest.
RULES = "SANDBOX_RULES"
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WATCH_SECONDS, _BACKGROUND_WATCH_SECONDS = 0.05, 0.2


class Process:
    """The first process of a command, and the leader of its group.

    Attributes:
        must_stop: Asked while the host waits for the command. None once it is in the background.
        excess: The limit for which it was ended, such as "more than 128 processes".
    """

    def __init__(self, pid: int, must_stop: Callable[[], bool], others: set[int]) -> None:
        self.pid = pid
        self.must_stop: Callable[[], bool] | None = must_stop
        self.others = others  # The sessions of the commands that were running before it.
        self.status: int | None = None
        self.excess: str | None = None
        self.was_stopped = False
        self.exited = threading.Event()

    @property
    def has_group(self) -> bool:
        with suppress(OSError):
            os.killpg(self.pid, 0)
            return True
        return False


class Processes:
    def __init__(
        self, limits: Mapping[str, int], metered: list[str], mounts: list[list[int]]
    ) -> None:
        self.disk = Disk(metered, limits["disk_bytes"], mounts=mounts, may_unlock=True)
        self.excess: str | None = None  # The limit for which background processes were ended.
        self._limits = limits
        self._tree = Tree()
        self._lock = threading.RLock()
        self._leaders: dict[int, Process] = {}
        self._rules = int(os.environ.pop(RULES, 0))
        self._next_check = 0.0
        if self._rules:
            os.set_inheritable(self._rules, False)
        for kind, value in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_DATA, limits["memory_bytes"]),
        ):
            limit = _at_most(value, resource.getrlimit(kind)[1])
            resource.setrlimit(kind, (limit, limit))

    @property
    def are_running(self) -> bool:
        with self._lock:
            return self._reap()

    def start(
        self,
        command: list[str],
        cwd: str,
        env: dict[str, str],
        outputs: list[int],
        must_stop: Callable[[], bool],
    ) -> Process:
        self.disk.begin_command()
        with self._lock:
            others = {session for _, session in self._tree.branches()} if self._reap() else set()
            if not others:
                self._next_check = time.monotonic() + _WATCH_SECONDS
            pid = self._spawn(command, cwd, env, outputs)
            self._leaders[pid] = process = Process(pid, must_stop, others)
            return process

    def watch(self) -> float | None:
        """Call this when a child has exited. Returns the seconds until it must be called anyway."""
        with self._lock:
            if not self._reap():
                return None
            waited_for = [process for process in self._leaders.values() if process.must_stop]
            for process in waited_for:
                if (must_stop := process.must_stop) and must_stop():
                    self._stop(process)
        pause = _WATCH_SECONDS if waited_for else _BACKGROUND_WATCH_SECONDS
        if time.monotonic() >= self._next_check:
            limits = self._limits
            if excess := self._tree.exceeded(
                limits["processes"], limits["memory_bytes"], self.disk
            ):
                self.end_all(excess)
            self._next_check = time.monotonic() + _WATCH_SECONDS
        return pause

    def end_all(self, excess: str | None = None) -> None:
        with self._lock:
            waited_for = [process for process in self._leaders.values() if process.must_stop]
            for process in waited_for:
                process.excess = excess
            self.excess = None if waited_for else excess
            self._end(lambda session: True)

    def _stop(self, process: Process) -> None:
        """End a command and the processes that it detached, but none of another command's."""
        process.was_stopped = True
        others = process.others | self._leaders.keys() - {process.pid}
        self._end(lambda session: session not in others)

    def _end(self, is_meant: Callable[[int], bool]) -> None:
        exits: dict[int, int] = {}
        while victims := [
            pid for pids, session in self._tree.branches() if is_meant(session) for pid in pids
        ]:
            for pid in victims:
                with suppress(OSError):
                    if (group := os.getpgid(pid)) != os.getpgrp():
                        os.killpg(group, signal.SIGKILL)  # The whole group, however fast it forks.
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
            _collect(exits)
        self._report(exits)  # Last, so that no result is sent while a victim lives.

    def _reap(self) -> bool:
        exits: dict[int, int] = {}
        has_children = _collect(exits)
        self._report(exits)
        return has_children

    def _report(self, exits: dict[int, int]) -> None:
        for pid, status in exits.items():
            if process := self._leaders.pop(pid, None):
                process.status = status if status >= 0 else 128 - status
                process.exited.set()

    def _spawn(self, command: list[str], cwd: str, env: dict[str, str], outputs: list[int]) -> int:
        """A fork would take several times as long, so the child inherits its settings instead."""
        os.makedirs(cwd, exist_ok=True)
        if not os.access(cwd, os.X_OK):  # No command could start, not even one that mends it.
            os.chmod(cwd, 0o700)
        os.chdir(cwd)
        if self._rules:  # The rules bind this thread alone, which serves only this command.
            call("landlock_restrict_self", self._rules, 0)
        own = resource.getrlimit(resource.RLIMIT_FSIZE)
        file_bytes = 0 if self.disk.is_full else _at_most(self._limits["file_bytes"], own[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, own[1]))
        try:
            actions = [(os.POSIX_SPAWN_DUP2, each, n) for n, each in enumerate(outputs, 1)]
            pid = os.posix_spawn(
                command[0], command, env, file_actions=actions, setsid=True, setsigdef=_IGNORED
            )
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, own)
        with suppress(OSError):  # The command has exited already.
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
        return pid


def _at_most(value: int, hard_limit: int) -> int:
    return value if hard_limit == resource.RLIM_INFINITY else min(value, hard_limit)


def ignore_polite_signals() -> None:
    """A command's `pkill python` means its own server."""
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)


def _collect(exits: dict[int, int]) -> bool:
    """Adds the exit status of each child that has ended. Returns whether any child is left."""
    try:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            exits[reaped[0]] = os.waitstatus_to_exitcode(reaped[1])
    except ChildProcessError:
        return False
    return True
