"""Runs one command, watches it, and leaves none of its processes behind."""

import errno
import fcntl
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from typing import Any, NoReturn

from . import LEFT_RUNNING, disk_is_full
from .confine import confine
from .disk import Disk
from .tree import Tree

_WATCH_SECONDS = 0.05
_LAST_WORDS_SECONDS = 0.5  # For helpers that end with the command, such as `tee` in `>(tee log)`.
_KILLED = 128 + signal.SIGKILL
_RECEIVE_QUESTION, _SEND_ANSWER, _GO_AHEAD = 0xC0502100, 0xC0182101, 1


def supervise(job: dict[str, Any], host: socket.socket, disk: Disk) -> int:
    """Returns the exit status, as a shell would. Raises if the command could not be confined."""
    tree = Tree()
    if disk.is_full:
        job["file_bytes"] = 0  # The command can still read and delete files.
    exits, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        _become_command(job, theirs)
    theirs.close()
    try:
        failure, listeners, _, _ = socket.recv_fds(ours, 4096, 1)
        if failure and not listeners:
            raise OSError(failure.decode())
        status = _watch(job, child, tree, disk, host.fileno(), exits.fileno(), listeners)
    finally:
        tree.end(child)
    has_overgrown = disk.has_overgrown(is_last_look=True)
    if disk.is_over_the_limit:
        _tell(f"\n{disk_is_full(disk.limit)}")
    return status or (_KILLED if has_overgrown else 0)


def _become_command(job: dict[str, Any], supervisor: socket.socket) -> NoReturn:
    try:
        confine(job, supervisor)
    except BaseException as error:
        supervisor.send(describe(error).encode())
    else:
        try:
            os.execvpe(job["command"][0], job["command"], job["env"])
        except (OSError, ValueError) as error:
            _tell(f"{job['command'][0]}: {getattr(error, 'strerror', error)}")
    finally:
        os._exit(127)


def _watch(
    job: dict[str, Any],
    child: int,
    tree: Tree,
    disk: Disk,
    host: int,
    exits: int,
    listeners: list[int],
) -> int:
    next_check = time.monotonic() + _WATCH_SECONDS
    deadline = time.monotonic() + job["timeout"]
    while True:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                status = os.waitstatus_to_exitcode(reaped[1])
                if not (job.get("bubblewrap") or tree.ends_within(_LAST_WORDS_SECONDS)):
                    _tell(LEFT_RUNNING)
                return status if status >= 0 else 128 - status
        if time.monotonic() >= deadline:
            raise TimeoutError("timeout")
        ready = select.select([host, exits, *listeners], [], [], _WATCH_SECONDS)[0]
        if host in ready:
            return _KILLED
        if exits in ready:
            os.read(exits, 4096)
        for listener in set(listeners).intersection(ready):
            _answer_signal_request(listener, tree)
        if time.monotonic() >= next_check:
            if excess := tree.exceeded(job["processes"], job["memory_bytes"], disk):
                tree.end(child)
                _tell(f"\nThe command was stopped: it used {excess}.")
                return _KILLED
            next_check = time.monotonic() + _WATCH_SECONDS


def _answer_signal_request(listener: int, tree: Tree) -> None:
    """On kernels whose Landlock cannot scope signals, allow those that stay inside the tree."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in poller.poll(0)):
        return  # The listener is only hung up, and receiving would block.
    with suppress(OSError):  # The asker died meanwhile.
        question = fcntl.ioctl(listener, _RECEIVE_QUESTION, bytes(80))
        ticket, target = struct.unpack_from("Q24xi", question)
        # 0 is the asker's own group, and a negative number is the group of that leader.
        allowed = target == 0 or tree.contains(abs(target))
        answer = (0, _GO_AHEAD) if allowed else (-errno.EPERM, 0)
        fcntl.ioctl(listener, _SEND_ANSWER, struct.pack("QqiI", ticket, 0, *answer))


def _tell(text: str) -> None:
    with suppress(OSError):
        os.set_blocking(2, False)  # Nobody may be reading.
        os.write(2, text.encode(errors="replace") + b"\n")


def describe(error: BaseException) -> str:
    detail = getattr(error, "strerror", None) or str(error)
    return (
        f"{error.filename}: {detail}" if isinstance(error, OSError) and error.filename else detail
    )
