from collections.abc import Mapping
from typing import Any

from agentskills.models._base import ModelRequest
from agentskills.models._codec.decode import whole_as_chunks
from agentskills.models._codec.encode import DEFAULTS, encode_request
from agentskills.models._http import API, HTTPModel


class OpenAIChatModel(HTTPModel):
    """Any OpenAI-compatible endpoint, spoken to directly over a pool of connections.

    Args:
        name: The model's name at that endpoint.
        base_url: What comes before `/chat/completions`. Defaults to `OPENAI_BASE_URL`, then OpenAI.
        api_key: Defaults to `OPENAI_API_KEY`, which is never sent to some other `base_url`.
        headers: Added to every request.
        proxy: An HTTP proxy's URL.
        trust_env: Whether to read `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
        max_retries: For 429, 5xx and lost connections, before any output has come.
        idle_timeout: The seconds that the model may send nothing.
        cache_markers: Whether to mark the prompt for caching. Defaults to true for Claude.
        text_tool_calls: Whether to run calls that come as text, in `<tool_call>` tags.
        settings: Fields of the request, such as `temperature`.
    """

    _api_name = "chat"
    _api = API("/chat/completions", whole_as_chunks)

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        trust_env: bool = False,
        max_retries: int = 3,
        idle_timeout: float = 180,
        cache_markers: bool | None = None,
        text_tool_calls: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(
            name, max_retries, idle_timeout, cache_markers, text_tool_calls, DEFAULTS | settings
        )
        self._connect_to(base_url, api_key, headers, proxy, trust_env)

    def _encode(self, request: ModelRequest) -> list[bytes]:
        return encode_request(request, self._settings, cache_markers=self._cache_markers)
