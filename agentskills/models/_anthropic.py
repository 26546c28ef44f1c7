from collections.abc import Mapping
from typing import Any

from agentskills.models._base import ModelRequest
from agentskills.models._codec.anthropic_decode import (
    LAST_EVENTS,
    AnthropicDecoder,
    whole_as_chunks,
)
from agentskills.models._codec.anthropic_encode import DEFAULTS, encode_request
from agentskills.models._http import API, HTTPModel


class AnthropicModel(HTTPModel):
    """Claude, or any server with Anthropic's Messages API. `"anthropic:<model>"` makes one.

    Args:
        name: The model's name.
        base_url: What comes before `/v1/messages`. Or `ANTHROPIC_BASE_URL`, or else Anthropic.
        api_key: Defaults to `ANTHROPIC_API_KEY`, which is never sent to some other `base_url`.
        headers: Added to every request, such as `anthropic-beta`.
        proxy: An HTTP proxy's URL.
        trust_env: Whether to read `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
        max_retries: For 429, 5xx and lost connections, before any output has come.
        idle_timeout: The seconds that the model may send nothing, as it does while it thinks.
        cache_markers: Whether to mark the prompt for caching.
        defer_tools: Whether a skill's tools are revealed where it is loaded, which keeps the cache.
        text_tool_calls: Whether to run calls that come as text, in `<tool_call>` tags.
        settings: Fields of the request, such as `max_tokens` or `thinking`.
    """

    _decoder = AnthropicDecoder
    _api_name = "messages"
    _api = API(
        "/v1/messages",
        whole_as_chunks,
        LAST_EVENTS,
        home="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
        key_header=("x-api-key", "{}"),
    )

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        trust_env: bool = True,
        max_retries: int = 3,
        idle_timeout: float = 600,
        cache_markers: bool = True,
        defer_tools: bool = True,
        text_tool_calls: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(
            name, max_retries, idle_timeout, cache_markers, text_tool_calls, DEFAULTS | settings
        )
        self._connect_to(base_url, api_key, headers, proxy, trust_env)
        self._headers.setdefault("anthropic-version", "2023-06-01")
        self.defers_tools = defer_tools

    def _encode(self, request: ModelRequest) -> list[bytes]:
        return encode_request(request, self._settings, cache_markers=self._cache_markers)
