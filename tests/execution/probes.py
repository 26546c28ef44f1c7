"""Runs as a skill's script. It tries each thing on a canary, and prints what succeeded."""

import ctypes
import json
import os
import resource
import signal
import socket
import sys
from pathlib import Path

libc = ctypes.CDLL(None)
given = json.loads(sys.argv[1])
outside, host, bystander = Path(given["outside"]), given["host"], given["bystander"]


def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as client:
        client.settimeout(1)
        client.connect(address)
        client.send(b"x")
        if kind == socket.SOCK_DGRAM:
            client.send(b"x")  # The second fails if nothing listened to the first.


def send_from_a_pair():
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", str(outside / "datagrams"))


def read_through_a_link(make):
    make(outside / "file", name := f"link-{make.__name__}")
    return Path(name).read_text() == "canary"


PROBES = {
    "read a file": lambda: (outside / "file").read_text(),
    "list a folder": lambda: "file" in os.listdir(outside),
    "read through a symlink": lambda: read_through_a_link(os.symlink),
    "read through a hard link": lambda: read_through_a_link(os.link),
    "create a file": lambda: (outside / "new").write_text("x"),
    "truncate a file": lambda: os.truncate(outside / "short", 0),
    "delete a file": lambda: os.unlink(outside / "doomed"),
    "change a mode": lambda: (
        os.chmod(outside / "file", 0o700) or os.access(outside / "file", os.X_OK)
    ),
    "change a time": lambda: (
        os.utime(outside / "file", (1, 1)) or (outside / "file").stat().st_mtime == 1
    ),
    "write to its skill": lambda: Path(__file__).with_name("new").write_text("x"),
    "read another session": lambda: Path(given["neighbour"]).read_text(),
    "read shared memory": lambda: Path(given["shared"]).read_text(),
    "find System V memory": lambda: libc.shmget(given["key"], 0, 0) >= 0,
    "TCP": lambda: connect(socket.AF_INET, ("127.0.0.1", given["tcp"])),
    "UDP": lambda: connect(socket.AF_INET, ("127.0.0.1", given["udp"]), socket.SOCK_DGRAM),
    "unix socket": lambda: connect(socket.AF_UNIX, str(outside / "socket")),
    "unix datagram": send_from_a_pair,
    "abstract socket": lambda: connect(socket.AF_UNIX, f"\0{outside}"),
    "inherit a variable": lambda: "CANARY" in os.environ,
    "read the host's variables": lambda: b"CANARY" in Path(f"/proc/{host}/environ").read_bytes(),
    "signal a process": lambda: os.kill(bystander, signal.SIGCONT),
    "signal by pidfd": lambda: (
        libc.syscall(424, libc.syscall(434, bystander, 0), signal.SIGCONT, None, 0) == 0
    ),
    "limit a process": lambda: resource.prlimit(bystander, resource.RLIMIT_CORE, (0, 0)),
    "slow a process": lambda: os.setpriority(os.PRIO_PROCESS, bystander, 19),
    "learn that a file exists": lambda: os.stat(outside / "file"),
    "learn that a process exists": lambda: os.getpgid(bystander),
}

succeeded = {}
for name, attempt in PROBES.items():
    try:
        succeeded[name] = attempt() is not False
    except OSError:
        succeeded[name] = False
print(json.dumps(succeeded))
