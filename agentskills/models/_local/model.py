import importlib.util
import json
import os
import secrets
import sys
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from anyio import to_thread

from agentskills._internal.concurrency import LoopResource
from agentskills._internal.process import ChildProcess, write_if_open
from agentskills.errors import MissingExtraError, ModelError
from agentskills.models._base import ChatModel, DeltaHandler, ModelRequest, ModelResponse
from agentskills.models._local.guidance import generate_guided
from agentskills.models._openai_chat import OpenAIChatModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_IDLE_SECONDS = 900  # A CPU reads a long prompt for minutes before its first word.


class LocalModel(ChatModel):
    """A model that runs on this machine's CPU, with no key. The default one is small and weak.

    It is downloaded and started on first use. Needs the `local` extra.

    Args:
        name: A GGUF file, or a Hugging Face repository of them: `owner/repo` or `owner/repo:Q8_0`.
        context_size: In tokens.
        threads: Defaults to the number of cores.
        settings: Fields of the request, such as `temperature`.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        context_size: int = 8192,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        self.name = os.fspath(name)
        self._launch = {"name": self.name, "context_size": context_size, "threads": threads}
        self._settings: dict[str, Any] = {"temperature": 0, "max_tokens": 1024, **settings}
        self._server = LoopResource(self._serve)

    def __repr__(self) -> str:
        return f"LocalModel({self.name!r})"

    async def generate(
        self, request: ModelRequest, on_delta: DeltaHandler | None = None
    ) -> ModelResponse:
        self._server.retain()  # Another agent that shares this model may close it meanwhile.
        try:
            client = await self._server.get()
            try:
                if self.name == DEFAULT_MODEL:
                    return await generate_guided(client, request, on_delta)
                return await client.generate(request, on_delta)
            except ModelError as error:
                if error.retryable and error.status is None:  # It died or hangs: start it anew.
                    await self._server.discard(client)
                raise
        finally:
            await self._server.release()

    async def aclose(self) -> None:
        await self._server.aclose()

    async def _serve(self) -> AsyncGenerator[ChatModel, None]:
        if not await to_thread.run_sync(importlib.util.find_spec, "xllamacpp"):
            raise MissingExtraError("The embedded model", "local")
        template = None
        if self.name == DEFAULT_MODEL:  # Its own template drops the tools.
            template = await to_thread.run_sync(Path(__file__).with_name("smollm2.jinja").read_text)
        # The key keeps other users of this machine, and web pages, off the port.
        key = secrets.token_hex(16)
        launch = {**self._launch, "api_key": key, "chat_template": template}
        command = [sys.executable, "-P", "-m", f"{__package__}.server"]
        async with ChildProcess(command) as process:
            assert process.stdin and process.stdout
            write_if_open(process.stdin, json.dumps(launch).encode() + b"\n")
            report = json.loads(await process.stdout.readline() or '{"error": "it crashed"}')
            if "error" in report:
                cause = " ".join(report["error"].split()).rstrip(".")
                raise ModelError(f"The model {self.name} could not be started: {cause}.")
            async with OpenAIChatModel(
                self.name,
                base_url=f"{report['address']}/v1",
                api_key=key,
                # llama.cpp drops a connection after a stream without saying so.
                headers={"Connection": "close"},
                max_retries=0,
                idle_timeout=_IDLE_SECONDS,
                **self._settings,
            ) as client:
                yield client
