"""Finding out whether a sandbox gives a command a `PrivateSystem`, by running a program in one."""

import asyncio
import os
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills.errors import SandboxUnavailableError
from agentskills.execution.sandbox._base import Policy, PrivateSystem, Sandbox
from agentskills.execution.sandbox._probe import output_of
from agentskills.execution.sandbox._system import SITE, readable_paths

FEATURES = {
    "own_tmp": "a session's own /tmp",
    "loopback": "a private loopback",
    "packages": "a way to the package index",
    "own_proc": "its own /proc, as ps needs (optional)",
}
REMEDY = (
    "The workbench needs Linux with user namespaces. `agentskills doctor` shows what each sandbox "
    "can do here and, in a container, which options to start the container with."
)
# The probe connects only to itself and, once the loopback has proved private, to our own listener.
_PROBE = """
import os, socket, sys
marker, port = sys.argv[1], int(sys.argv[2])
if os.path.exists(f"/tmp/{marker}"):
    print("own_tmp")
    if os.readlink("/proc/self") == str(os.getpid()):
        print("own_proc")
try:
    with socket.create_server(("127.0.0.2", port)) as own:  # Outside, it is taken.
        socket.create_connection(own.getsockname())
    print("loopback")
    if socket.create_connection(("127.0.0.1", port), 30).recv(1):
        print("packages")
except OSError:
    pass
"""


async def require_workbench(sandbox: Sandbox, *, packages: bool) -> None:
    features = await workbench_features(sandbox)
    features["packages"] |= not packages
    del features["own_proc"]
    if lacking := [FEATURES[name] for name, is_there in features.items() if not is_there]:
        raise SandboxUnavailableError(
            f"The sandbox {sandbox.name!r} cannot give {' or '.join(lacking)}. {REMEDY}"
        )


async def require_loopback(sandbox: Sandbox) -> None:
    """For the proxy, which the plain shell can have too."""
    found = ""
    if sys.platform == "linux":
        with socket.create_server(("127.0.0.2", 0)) as taken, suppress(SandboxUnavailableError):
            port, read = taken.getsockname()[1], await to_thread.run_sync(readable_paths, False)
            policy = Policy(cwd=SITE, read=read, ports={port: _greet})
            command = [sys.executable, "-S", "-c", _PROBE, os.urandom(8).hex(), str(port)]
            found = await output_of(sandbox, command, policy)
    if "packages" not in found.split():
        raise SandboxUnavailableError(
            f"The sandbox {sandbox.name!r} cannot keep commands to their domains. domains= and "
            "secrets= need Linux with user namespaces. `agentskills doctor` shows what each "
            "sandbox can do here."
        )


async def workbench_features(sandbox: Sandbox) -> dict[str, bool]:
    """Whether it has each of `FEATURES`. Raises `SandboxUnavailableError` if it cannot try."""
    if sys.platform != "linux":
        return dict.fromkeys(FEATURES, False)

    def set_up() -> tuple[list[str], Policy]:
        root, marker = Path(folder.name).resolve(), os.urandom(8).hex()
        (root / marker).touch()
        port = taken.getsockname()[1]
        private = PrivateSystem(places={"/tmp": root}, port=port, serve=_greet)
        policy = Policy(cwd=Path("/"), read=readable_paths(False), write=[root], private=private)
        return [sys.executable, "-S", "-c", _PROBE, marker, str(port)], policy

    folder = await to_thread.run_sync(tempfile.TemporaryDirectory)
    try:
        with socket.create_server(("127.0.0.2", 0)) as taken:
            found = await output_of(sandbox, *await to_thread.run_sync(set_up))
    finally:
        await uninterrupted(to_thread.run_sync(folder.cleanup))
    return {name: name in found.split() for name in FEATURES}


async def _greet(listener: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    with (await loop.sock_accept(listener))[0] as connection:
        await loop.sock_sendall(connection, b".")
