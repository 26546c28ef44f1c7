import zlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from anyio import to_thread

from agentskills.errors import ModelError
from agentskills.models._embedding.base import Embedder
from agentskills.models._litellm import import_litellm, secrets_in
from agentskills.models._remote import safe_text
from agentskills.models._side_loop import iterate_aside


class LiteLLMEmbedder(Embedder):
    """Any embedding model that litellm knows. It is sent skills' descriptions and users' messages.

    Args:
        name: Such as `openai/text-embedding-3-small`.
        settings: Arguments of `litellm.aembedding`, such as `api_key` or `dimensions`.
    """

    def __init__(self, name: str, **settings: Any) -> None:
        shaping = [settings.get(key) for key in ("api_base", "dimensions", "input_type")]
        self.name = f"{name} {zlib.crc32(ascii(shaping).encode()):08x}"
        self._model = name
        self._settings = {"model": name, "timeout": 15, "max_retries": 1, **settings}

    def __repr__(self) -> str:
        return f"LiteLLMEmbedder({self._model!r})"

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        litellm = await to_thread.run_sync(import_litellm, abandon_on_cancel=True)
        try:
            async with aclosing(iterate_aside(self._request(litellm, texts))) as answers:
                [vectors] = await anext(answers)
                return vectors
        except Exception as error:
            cause = safe_text(str(error), secrets_in(self._settings))
        # Raised outside the handler: the original and its causes may hold the key.
        raise ModelError(f"The embedding model {self._model} failed: {cause}.")

    async def _request(
        self, litellm: Any, texts: Sequence[str]
    ) -> AsyncGenerator[list[list[float]], None]:
        response = await litellm.aembedding(input=list(texts), **self._settings)
        yield [item["embedding"] for item in sorted(response.data, key=lambda item: item["index"])]
