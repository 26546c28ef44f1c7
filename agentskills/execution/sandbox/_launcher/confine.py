"""The last steps before the command takes this process's place."""

import os
import resource
import shutil
import signal
import socket
import struct
import sys
from contextlib import suppress
from typing import Any

from . import landlock, seccomp
from .kernel import call

_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_V3 = 0x20080522


def confine(job: dict[str, Any], supervisor: socket.socket) -> None:
    os.setsid()
    if not job.get("bubblewrap"):  # With bwrap, `cwd` is in a tree that is not built yet.
        os.chdir(job["cwd"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")  # If memory runs out, the kernel picks this before the host.
    if job.get("bubblewrap"):
        _pass_filter_to_bubblewrap(job)
    elif job.get("landlock"):
        _restrict(job, supervisor)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, job["file_bytes"])
    if sys.platform == "linux":
        _lower(resource.RLIMIT_DATA, job["memory_bytes"])  # RLIMIT_AS would break Node.


def _restrict(job: dict[str, Any], supervisor: socket.socket) -> None:
    abi, namespaces = min(landlock.abi(), job["landlock"]), job["namespaces"]
    if abi < landlock.TRUNCATE_ABI and not namespaces:
        raise OSError("before Linux 6.2, Landlock alone lets a script empty any file")
    is_private = namespaces and bool(job["mounts"])
    guard_signals = abi < landlock.SCOPES_ABI and not namespaces
    call("prctl", _NO_NEW_PRIVILEGES, 1)
    read, write, listed = job["read"], job["write"], job.get("list", ())
    if job["is_computer"] and "/proc" not in read:
        # The guest must read a container's /proc, and its commands must not. Their rules have no
        # scopes, or one command could not signal what another has left running.
        for_commands = landlock.rules(min(abi, landlock.SCOPES_ABI - 1), read, write, listed)
        os.set_inheritable(for_commands, True)
        job["env"]["SANDBOX_RULES"], read = str(for_commands), [*read, "/proc"]
    landlock.restrict(landlock.rules(abi, read, write, listed))
    # With no new privileges, not even root gets these back by exec.
    call("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))
    program = seccomp.compile_filter(
        network=job["network"] or (job["needs_loopback"] and not is_private),
        # A private system shows no socket of the host's, unless it has the host's network.
        unix_sockets=abi >= landlock.UNIX_SOCKETS_ABI or (is_private and not job["network"]),
        private=is_private,
        metered=bool(job["disk_bytes"]),
        namespaces=namespaces,
        guard_signals=guard_signals,
        pretend=not namespaces,
    )
    listener = seccomp.install(program, with_listener=guard_signals)
    if guard_signals:
        socket.send_fds(supervisor, [b"\0"], [listener])


def _pass_filter_to_bubblewrap(job: dict[str, Any]) -> None:
    program = seccomp.compile_filter(
        network=job["network"] or (job["needs_loopback"] and not job["mounts"]),
        # The host's abstract sockets belong to its network, so they come with it.
        unix_sockets=not job["network"],
        private=bool(job["mounts"]),
        metered=bool(job["disk_bytes"]),
        namespaces=True,
        guard_signals=False,
        # The devices are bound writable, and they belong to root.
        pretend=os.geteuid() == 0,
    )
    if job["courier"] is not None:
        os.set_inheritable(job["courier"], True)
        job["env"]["COURIER"] = str(job["courier"])
    read_end, write_end = os.pipe()
    os.write(write_end, program)
    os.close(write_end)
    os.set_inheritable(read_end, True)
    # On the host's PATH, not on the command's, which a grant may have changed.
    if not (program_path := shutil.which("bwrap", path=job["bubblewrap"])):
        raise OSError("bwrap is not installed")
    job["command"][:1] = [program_path, "--seccomp", str(read_end)]


def _lower(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))
