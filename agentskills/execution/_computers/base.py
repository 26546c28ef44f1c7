"""The interface of a back end, which only starts computers and gives a byte stream into them."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from agentskills.errors import ConfigurationError
from agentskills.execution.sandbox import CommandLimits

IDLE_SECONDS = 900
MAX_COMPUTERS = 64

# These programs only get the stream onto descriptors 0 and 1. The stream's first line is the
# guest's code, so an image holds nothing of ours, and a warm computer suits any release.
PYTHON_OPTIONS = ("-I", "-S", "-Xutf8", "-c")
SINGLE = "exec(input())"
_RESIDENT = (
    "import os,socket;listener=socket.socket(1);listener.bind('\\0agentskills');listener.listen();"
    "listener.settimeout({idle_seconds});attacher=listener.accept()[0];"
    "[(os.dup2(d,n),os.close(d)) for n,d in enumerate(socket.recv_fds(attacher,1,2)[1])];"
    "exec(open(0,closefd=False).readline())"
)
# The resident guest may not be listening yet. A command's `pkill python` must not cut the stream.
_ATTACH = (
    "import signal,socket,time;signal.signal(15,signal.SIG_IGN);s=socket.socket(1);"
    "any(not s.connect_ex('\\0agentskills') or time.sleep(.01) for _ in range(3000));"
    "socket.send_fds(s,[b'.'],[0,1]);s.recv(1)"
)


def check_bounds(idle_seconds: object, max_computers: object) -> None:
    for name, value in (("idle_seconds", idle_seconds), ("max_computers", max_computers)):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**31:
            raise ConfigurationError(f"{name} must be a number above zero, not {value!r}.")


class ByteStream(Protocol):
    """The standard input and output of one process.

    Either method may raise `SandboxUnavailableError` to say why the computer has ended.
    """

    async def send(self, data: bytes) -> None:
        """Waits while the process is not reading."""

    async def receive(self) -> bytes:
        """The next bytes of its standard output. Returns b"" at the end."""


class Computers(ABC):
    """Gives each session a computer: a container, a pod, or a hosted sandbox.

    A computer needs Linux, bash, Python 3.10 or later, a loopback, and empty, writable folders at
    /session and /tmp. It needs no network, mount or credential, and must have none.

    Args:
        idle_seconds: A computer ends once it has had no command for this long.
        max_computers: For this process. One more ends the one that has been idle longest.
    """

    def __init__(
        self, *, idle_seconds: float = IDLE_SECONDS, max_computers: int = MAX_COMPUTERS
    ) -> None:
        check_bounds(idle_seconds, max_computers)
        self.idle_seconds = idle_seconds
        self.max_computers = max_computers

    @abstractmethod
    def connect(self, name: str, limits: CommandLimits) -> AbstractAsyncContextManager[ByteStream]:
        """Find or start the computer of this name, and run a `guest_command` in it.

        Leaving the block closes the stream. Raises `SandboxUnavailableError` with the cause.

        Args:
            name: The same in every process: up to 40 lower-case letters and digits.
            limits: The guest checks these too, but a command could overrun it between checks.
        """

    async def remove(self, name: str) -> None:  # noqa: B027
        """End the computer of this name, if there is one. Needed if it outlives its stream."""

    async def open(self, limits: CommandLimits) -> None:  # noqa: B027
        """Called once before the first `connect`, to check the set-up or warm computers up."""

    async def check_network(self) -> None:  # noqa: B027
        """Raise `SandboxUnavailableError` if a computer could reach the network by itself.

        Called before `open`, if commands are limited to `domains=` or `secrets=`.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Called once all streams are closed. `open` may be called again afterwards."""

    def guest_command(self, mode: Literal["single", "resident", "attach"] = "single") -> list[str]:
        """The arguments of a process to run in the computer, best as its process 1.

        Args:
            mode: "single" serves its own standard input and output, and ends with them.
                "resident" has no stream of its own, and ends only when it is idle.
                "attach" runs beside a resident guest, and hands its stream over to that.
        """
        resident = _RESIDENT.format(idle_seconds=self.idle_seconds)
        code = {"single": SINGLE, "resident": resident, "attach": _ATTACH}[mode]
        return ["python3", *PYTHON_OPTIONS, code]
