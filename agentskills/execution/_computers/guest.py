"""The host's end of one running guest: requests, commands and forwarded ports."""

import asyncio
import codecs
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, suppress

from anyio import to_thread
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agentskills._internal.concurrency import cancel_and_join, join, uninterrupted
from agentskills.errors import SandboxUnavailableError, ToolError
from agentskills.execution._computers.base import ByteStream
from agentskills.execution._computers.code import guest_code
from agentskills.execution._computers.connection import Channel, ComputerLost, Multiplexer
from agentskills.execution._computers.forwarding import forward
from agentskills.execution._guest import wire
from agentskills.execution._services import ConnectionHandler
from agentskills.execution.sandbox import OutputHandler

_logger = logging.getLogger("agentskills")
_GREETING_SECONDS, _REQUEST_SECONDS, _STOP_SECONDS = 60, 600, 10
_STREAMS = {wire.DATA: "stdout", wire.ERRORS: "stderr"}


class OutdatedGuest(SandboxUnavailableError):
    """The computer runs another release's guest."""


class RequestFailed(ToolError):
    """The guest could not do what was asked. The text says why."""


class GuestReply(BaseModel):
    """Every field that a guest can send. The code in `_guest` shows what each means."""

    model_config = ConfigDict(strict=True, str_max_length=500, defer_build=True)

    error: str | None = None
    is_refused: bool = False
    id: str = ""
    python: str = ""
    names: list[str] = Field(default_factory=list)
    port: int = 0
    pid: int = Field(default=0, ge=0, lt=2**31)
    status: int | None = Field(default=None, ge=0, le=255)
    was_stopped: bool = False
    excess: str | None = None
    earlier_excess: str | None = None
    has_overgrown: bool = False
    is_full: bool = False
    has_group: bool = False
    has_log: bool = False
    has_processes: bool = False


class GuestClient:
    """Owns the stream, and every task that serves it."""

    def __init__(self) -> None:
        self._connection = Multiplexer(self._accept)
        self._ports: dict[int, ConnectionHandler] = {}
        self._forwards: set[asyncio.Task[None]] = set()
        self._followers: set[asyncio.Task[None]] = set()  # These tasks end with the connection.
        self._life: asyncio.Task[None] | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection.loss is None

    async def start(self, connecting: AbstractAsyncContextManager[ByteStream]) -> None:
        code = await to_thread.run_sync(guest_code)
        started = asyncio.get_running_loop().create_future()
        self._life = asyncio.create_task(self._live(connecting, *code, started))
        self._life.add_done_callback(lambda life: life.cancelled() or life.exception())
        await asyncio.wait([started, self._life], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            self._life.result()

    async def aclose(self) -> None:
        """A second cancellation would interrupt the back end's clean-up, so only the first does."""
        if self._life and self.is_connected:
            self._life.cancel()
        self._connection.lose("It was ended by the host.")
        await join([self._life] if self._life else [])

    async def request(
        self,
        action: str,
        fence: int | None,
        *,
        upload: AsyncIterable[bytes] | None = None,
        on_data: Callable[[bytes], Awaitable[object]] | None = None,
        **arguments: object,
    ) -> GuestReply:
        with closing(self._connection.open(action=action, fence=fence, **arguments)) as channel:
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    if upload:
                        # The guest's reply says why it stopped reading.
                        with suppress(BrokenPipeError):
                            async for piece in upload:
                                await channel.send(piece)
                        channel.end()
                    while (frame := await channel.receive())[0] == wire.DATA and on_data:
                        await on_data(frame[1])
            except TimeoutError:
                raise await self._given_up() from None
        return await self._reply(*frame)

    async def run(
        self,
        fence: int | None,
        on_output: OutputHandler,
        ports: Mapping[int, ConnectionHandler],
        cleanup: AsyncExitStack,
        **arguments: object,
    ) -> GuestReply:
        """If the command leaves its process group running, `cleanup` is put off until that ends."""
        self._ports |= ports
        decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in _STREAMS}
        channel = self._connection.open(action="run", fence=fence, ports=[*ports], **arguments)
        cleanup.callback(channel.close)
        try:
            while (frame := await channel.receive())[0] in _STREAMS:
                if text := decoders[frame[0]].decode(frame[1]):
                    await on_output(text, _STREAMS[frame[0]])
        except BaseException:
            await uninterrupted(self._stop(channel))
            raise
        reply = await self._reply(*frame)
        if reply.has_group and self.is_connected:
            self._followers.add(task := asyncio.create_task(_follow(channel, cleanup.pop_all())))
            task.add_done_callback(self._followers.discard)
        for kind, decoder in decoders.items():
            if text := decoder.decode(b"", final=True):
                await on_output(text, _STREAMS[kind])
        return reply

    async def _live(
        self,
        connecting: AbstractAsyncContextManager[ByteStream],
        code: bytes,
        version: str,
        started: asyncio.Future[None],
    ) -> None:
        try:
            async with connecting as stream:
                try:
                    async with asyncio.timeout(_GREETING_SECONDS):
                        if await self._connection.greet(stream, code) != version:
                            raise OutdatedGuest("The computer was started by another release.")
                    started.set_result(None)
                    await self._connection.carry(stream)
                except TimeoutError:
                    self._connection.lose("It stopped answering.")
                    raise SandboxUnavailableError("The computer did not answer.") from None
                except Exception as error:
                    is_ours = isinstance(error, SandboxUnavailableError)
                    if not is_ours:
                        _logger.warning("The connection to a computer failed: %r", error)
                    self._connection.lose(str(error) if is_ours else "Its connection failed.")
                    raise
        finally:
            self._connection.lose("It was ended by the host.")
            await cancel_and_join(list(self._forwards))
            await join(self._followers)

    async def _stop(self, channel: Channel) -> None:
        """Returns once the command's processes are dead."""
        channel.end()
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                while (await channel.receive())[0] in _STREAMS:
                    pass
        except TimeoutError:
            await self._given_up()
        except ComputerLost:
            pass

    async def _given_up(self, cause: str = "It stopped answering.") -> ComputerLost:
        await self.aclose()
        return ComputerLost(cause)

    async def _reply(self, kind: int, data: bytes) -> GuestReply:
        try:
            reply = GuestReply.model_validate_json(data if kind == wire.VALUE else b"")
        except ValidationError:
            raise await self._given_up("It sent a reply that makes no sense.") from None
        if reply.is_refused:
            await self.aclose()
            raise ToolError("Another worker has taken this session over. Nothing was done.")
        if reply.error is not None:
            raise RequestFailed(reply.error)
        return reply

    def _accept(self, channel: Channel, request: bytes) -> None:
        async def serve(handler: ConnectionHandler) -> None:
            with closing(channel):
                await forward(channel, handler)

        try:
            handler = self._ports[GuestReply.model_validate_json(request).port]
        except (ValidationError, KeyError):  # A port that only an earlier host served.
            channel.close()
        else:
            self._forwards.add(task := asyncio.create_task(serve(handler)))
            task.add_done_callback(self._forwards.discard)


async def _follow(channel: Channel, cleanup: AsyncExitStack) -> None:
    async with cleanup:
        with suppress(ComputerLost):
            await channel.receive()
