"""Finding out what a sandbox achieves on this machine, by running a program in it."""

import os
import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from agentskills._internal.concurrency import uninterrupted
from agentskills.errors import SandboxUnavailableError
from agentskills.execution.sandbox._base import CommandLimits, Policy, Sandbox
from agentskills.execution.sandbox._bubblewrap import BubblewrapSandbox
from agentskills.execution.sandbox._landlock import LandlockSandbox
from agentskills.execution.sandbox._seatbelt import SeatbeltSandbox
from agentskills.execution.sandbox._system import readable_paths, search_path

REMEDY = (
    "Use Linux 6.2 or later with Landlock, or install bubblewrap. For scripts that you trust, "
    "there is ShellCommandTool(sandbox=NoSandbox())."
)
# This program touches only what we set up: a canary file, a loopback port, and signal 0, a no-op.
_PROBE = """
import _socket, os, sys
canary, port, host = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
open("inside", "w").close()
has_hosts_proc = False
if sys.platform == "linux":
    has_hosts_proc = os.readlink("/proc/self") != str(os.getpid())
    # In a container the host's number is so low that a process of the sandbox may have it too.
    if host <= os.getpid() and os.readlink("/proc/self/ns/pid") != sys.argv[4]:
        host = 2**22
attempts = {
    "read": lambda: open(canary).close(),
    "write": lambda: open(canary, "a").close(),
    "network": lambda: _socket.socket().connect(("127.0.0.1", port)),
    "signal": lambda: os.kill(host, 0),
    "environment": lambda: open(f"/proc/{host}/environ").close(),
    "visible": lambda: has_hosts_proc or os.getpgid(host),
}
for name, attempt in attempts.items():
    try:
        attempt()
    except OSError:
        print(name)
"""


@dataclass(frozen=True, slots=True)
class Guarantees:
    """What a program in the sandbox was seen to be unable to do.

    Attributes:
        files: It can neither read nor write a file that it was not granted.
        network: It cannot connect, even to loopback.
        environment: It cannot read the host's variables.
        signals: It cannot signal the host.
        processes_hidden: It cannot tell which other processes exist.
    """

    files: bool
    network: bool
    environment: bool
    signals: bool
    processes_hidden: bool

    @property
    def sufficient(self) -> bool:
        """Whether files, the network, the environment and signals are all confined."""
        return self.files and self.network and self.environment and self.signals


async def probe(sandbox: Sandbox) -> Guarantees:
    """Raises `SandboxUnavailableError`, with the cause, if nothing can run in `sandbox` here."""

    def set_up() -> tuple[list[str], Policy]:
        root = Path(folder.name).resolve()
        (root / "canary").touch()
        (work := root / "work").mkdir()
        arguments = [str(root / "canary"), str(listener.getsockname()[1]), str(os.getpid())]
        arguments.append(os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else "")
        env = {"PATH": search_path()}
        policy = Policy(
            cwd=work,
            read=readable_paths(False),
            write=[work],
            env=env,
            limits=CommandLimits(timeout=60),
        )
        return [sys.executable, "-S", "-c", _PROBE, *arguments], policy

    folder = await to_thread.run_sync(tempfile.TemporaryDirectory)
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            blocked = (await output_of(sandbox, *await to_thread.run_sync(set_up))).split()
    finally:
        await uninterrupted(to_thread.run_sync(folder.cleanup))
    return Guarantees(
        files="read" in blocked and "write" in blocked,
        network="network" in blocked,
        environment="environment" in blocked,
        signals="signal" in blocked,
        processes_hidden="visible" in blocked,
    )


async def output_of(sandbox: Sandbox, command: list[str], policy: Policy) -> str:
    """A probe's output. If the probe fails, raises `SandboxUnavailableError` with its errors."""
    output = {"stdout": "", "stderr": ""}

    async def collect(text: str, channel: str) -> None:
        output[channel] += text

    try:
        status = await sandbox.run(command, policy, collect)
    except TimeoutError:
        raise SandboxUnavailableError("Python hangs in it.") from None
    if status:
        raise SandboxUnavailableError(output["stderr"].strip() or f"Python exited with {status}.")
    return output["stdout"]


def candidates() -> list[Sandbox]:
    """The back ends for this system, strongest first."""
    if sys.platform == "darwin":
        return [SeatbeltSandbox()]
    return [LandlockSandbox(), BubblewrapSandbox(), LandlockSandbox(namespaces=False)]


async def find_sandbox() -> Sandbox:
    """The first back end that really confines a program here."""
    causes = []
    for sandbox in candidates():
        try:
            guarantees = await probe(sandbox)
        except SandboxUnavailableError as error:
            causes.append(f"{sandbox.name}: {str(error).rstrip('.')}")
        else:
            if guarantees.sufficient:
                return sandbox
            causes.append(f"{sandbox.name}: it achieved only {guarantees}")
    raise SandboxUnavailableError(f"No sandbox works here ({'; '.join(causes)}). {REMEDY}")
