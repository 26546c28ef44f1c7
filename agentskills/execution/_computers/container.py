"""A Docker or Podman container for each session."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from anyio import to_thread

from agentskills._internal.concurrency import cancel_and_join, uninterrupted
from agentskills._internal.process import ChildProcess, write_if_open
from agentskills.errors import ConfigurationError, SandboxUnavailableError
from agentskills.execution._computers.base import IDLE_SECONDS, MAX_COMPUTERS, ByteStream, Computers
from agentskills.execution._computers.hard_limits import USER, check_image_and_cpus, hard_limits
from agentskills.execution._outcome import KILLED
from agentskills.execution.sandbox import CommandLimits

_GRACE_SECONDS = 10
_KEPT_ERROR_BYTES = 2000
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_CHECK_IMAGE = (
    "import os, sys\n"
    "if sys.version_info < (3, 10) or not os.path.exists('/bin/bash'):\n"
    "    sys.exit('The image needs /bin/bash, and Python 3.10 or later.')"
)


class ContainerComputers(Computers):
    """Runs each session's commands in a container of its own, which ends with this process.

    The container has no network, no capabilities, no folder of the host's, and is not root.

    Args:
        image: Needs bash, and Python 3.10 or later as `python3`.
        engine: The program: "docker", "podman", or the path of either.
        cpus: How many cores one container may use.
        options: Further options of the engine's `run`, such as `["--runtime=runsc"]`. They come
            after ours, so they can override a limit.
    """

    def __init__(
        self,
        image: str,
        *,
        engine: str = "docker",
        cpus: float = 1,
        options: Sequence[str] = (),
        idle_seconds: float = IDLE_SECONDS,
        max_computers: int = MAX_COMPUTERS,
    ) -> None:
        super().__init__(idle_seconds=idle_seconds, max_computers=max_computers)
        check_image_and_cpus(image, cpus)
        if isinstance(options, str) or not all(isinstance(option, str) for option in options):
            raise ConfigurationError('options must be a list of text, such as ["--runtime=runsc"].')
        self._image, self._engine, self._cpus, self._options = image, engine, cpus, list(options)

    async def open(self, limits: CommandLimits) -> None:
        """Starts one container, so that the image is pulled and a wrong setting fails now."""
        if not await to_thread.run_sync(shutil.which, self._engine):
            raise SandboxUnavailableError(
                f"The container engine {self._engine!r} is not installed."
            )
        async with self._run("check", ["python3", "-ISc", _CHECK_IMAGE], limits) as stream:
            while await stream.receive():
                pass

    @asynccontextmanager
    async def connect(self, name: str, limits: CommandLimits) -> AsyncIterator[ByteStream]:
        async with self._run(name, self.guest_command("single"), limits) as stream:
            yield stream

    @asynccontextmanager
    async def _run(
        self, name: str, command: list[str], limits: CommandLimits
    ) -> AsyncIterator[ByteStream]:
        # The session's last container may still be ending, here or under another worker.
        container = f"agentskills-{name[:12]}-{secrets.token_hex(4)}"
        options = [f"--name={container}", *self._our_options(limits), *self._options]
        run = [self._engine, "run", *options, f"--entrypoint={command[0]}", self._image]
        async with ChildProcess([*run, *command[1:]], kill=True) as process:
            stream = _EngineStream(process, f"The container of {self._image}")
            try:
                yield stream
            finally:
                await uninterrupted(self._end(container, stream))

    async def _end(self, container: str, stream: "_EngineStream") -> None:
        if await stream.close():
            return
        # A command can keep the guest from ending, since both run as one user.
        async with ChildProcess([self._engine, "rm", "--force", container], kill=True) as process:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 3 * _GRACE_SECONDS)

    def _our_options(self, limits: CommandLimits) -> list[str]:
        hard = hard_limits(limits)
        # Files in a tmpfs count as the container's memory.
        memory = hard.memory_bytes + hard.disk_bytes
        tmpfs = f"rw,exec,nosuid,nodev,mode=1777,size={hard.disk_bytes}"
        return [
            *("--rm", "--interactive", "--stop-timeout=0", "--no-healthcheck", "--workdir=/"),
            *("--label=agentskills.role=computer", "--hostname=computer"),
            "--log-driver=none",  # The stream holds the user's files.
            *("--network=none", f"--user={USER}:{USER}", "--read-only"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--tmpfs=/session:{tmpfs}", f"--tmpfs=/tmp:{tmpfs}"),
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--shm-size={hard.memory_bytes}"),
            *(f"--pids-limit={hard.threads}", f"--cpus={self._cpus:g}"),
            # Both engines would pass on the host's proxy settings, which can hold a password.
            *(f"--env={name}=" for proxy in _PROXIES for name in (proxy, proxy.upper())),
        ]


class _EngineStream:
    """The standard streams of `docker run`, which are those of the container's process 1."""

    def __init__(self, process: asyncio.subprocess.Process, subject: str) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._subject = process, subject
        self._input, self._output = process.stdin, process.stdout
        self._errors = b""
        self._reading_errors = asyncio.create_task(self._keep_last_errors(process.stderr))

    async def send(self, data: bytes) -> None:
        try:
            write_if_open(self._input, data)
            await self._input.drain()
        except ConnectionError:
            await self._raise_if_failed()
            raise SandboxUnavailableError(f"{self._subject} has ended.") from None

    async def receive(self) -> bytes:
        if not (data := await self._output.read(2**18)):
            await self._raise_if_failed()
        return data

    async def close(self) -> bool:
        """Returns whether the container ended by itself."""
        self._input.close()
        try:
            async with asyncio.timeout(_GRACE_SECONDS):
                while await self._output.read(2**18):
                    pass
                return await self._process.wait() >= 0
        except TimeoutError:
            return False
        finally:
            await cancel_and_join([self._reading_errors])

    async def _keep_last_errors(self, errors: asyncio.StreamReader) -> None:
        while data := await errors.read(2**16):
            self._errors = (self._errors + data)[-_KEPT_ERROR_BYTES:]

    async def _raise_if_failed(self) -> None:
        await asyncio.wait([self._reading_errors], timeout=_GRACE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE_SECONDS)
        if (status := self._process.returncode) == KILLED:
            raise SandboxUnavailableError(
                f"{self._subject} was killed: it ran out of memory, or was removed."
            )
        if status:
            errors = self._errors.decode(errors="replace").strip()
            raise SandboxUnavailableError(f"{self._subject} ended with status {status}: {errors}")
