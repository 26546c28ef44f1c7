from collections.abc import Mapping
from typing import Any

from agentskills.models._base import ModelRequest
from agentskills.models._codec.responses_decode import (
    LAST_EVENTS,
    ResponsesDecoder,
    whole_as_chunks,
)
from agentskills.models._codec.responses_encode import DEFAULTS, encode_request
from agentskills.models._http import API, HTTPModel


class OpenAIResponsesModel(HTTPModel):
    """OpenAI's Responses API, with nothing stored there. `"openai:<model>"` makes one.

    Args:
        name: The model's name.
        base_url: What comes before `/responses`. Defaults to `OPENAI_BASE_URL`, then OpenAI.
        api_key: Defaults to `OPENAI_API_KEY`, which is never sent to some other `base_url`.
        headers: Added to every request.
        proxy: An HTTP proxy's URL.
        trust_env: Whether to read `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
        max_retries: For 429, 5xx and lost connections, before any output has come.
        idle_timeout: The seconds that the model may send nothing, as it does while it reasons.
        defer_tools: Whether a skill's tools are revealed where it is loaded, which keeps the cache.
        text_tool_calls: Whether to run calls that come as text, in `<tool_call>` tags.
        settings: Fields of the request, such as `reasoning`.
    """

    _decoder = ResponsesDecoder
    _api_name = "responses"
    _api = API("/responses", whole_as_chunks, LAST_EVENTS)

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
        defer_tools: bool = True,
        text_tool_calls: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(
            name, max_retries, idle_timeout, False, text_tool_calls, DEFAULTS | settings
        )
        self._connect_to(base_url, api_key, headers, proxy, trust_env)
        self.defers_tools = defer_tools

    def _encode(self, request: ModelRequest) -> list[bytes]:
        return encode_request(request, self._settings)
