"""Stream chunks to a response, allowing for the ways in which providers bend the format."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from agentskills.errors import IncompleteStreamError, ModelError
from agentskills.messages import Block, StopReason, TextBlock, ThinkingBlock, ToolUseBlock, Usage
from agentskills.models._base import ModelResponse
from agentskills.models._codec.failures import failure_in_stream

_STOP_REASONS: dict[str, StopReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "max_tokens",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource", "network_error")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_KNOWN_CALL_FIELDS = frozenset({"index", "id", "type", "function"})
_CUT_OFF = "Not run: the arguments were cut off by the output limit. Send a shorter call."


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_data: dict[str, Any] = field(default_factory=dict)


class ResponseDecoder:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""
        self._thinking_blocks: list[dict[str, Any]] = []
        self._reasoning_details: list[dict[str, Any]] = []
        self._opaque: dict[str, Any] = {}
        self._calls: list[_Call] = []
        self._open_calls: dict[object, _Call] = {}
        self._usage: Mapping[str, Any] = {}
        self._finish_reason: str | None = None

    @property
    def has_output(self) -> bool:
        return bool(self._text or self._thinking or self._calls)

    def feed(self, chunk: Mapping[str, Any]) -> tuple[str, str]:
        """Take one chunk; returns its piece of the answer and its piece of reasoning."""
        try:
            return self._feed(chunk)
        except (AttributeError, LookupError, TypeError):
            raise ModelError(f"sent a chunk in an unknown format: {chunk!r}") from None

    def finish(self) -> ModelResponse:
        if self._finish_reason is None or self._finish_reason in _BROKEN_OFF:
            raise IncompleteStreamError("ended its response before finishing it", retryable=True)
        reason = _STOP_REASONS.get(self._finish_reason, "completed")
        blocks: list[Block] = [*self._thinking_block()]
        if self._text:
            blocks.append(TextBlock("".join(self._text)))
        ids: set[str] = set()
        for call in self._calls:
            if not call.id or call.id in ids:
                call.id = f"call_{secrets.token_hex(12)}"
            ids.add(call.id)
            blocks.append(_tool_use(call, reason != "completed" and call is self._calls[-1]))
        usage = Usage(
            self._usage.get("prompt_tokens") or 0,
            self._usage.get("completion_tokens") or 0,
            (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        )
        return ModelResponse(blocks, usage, reason)

    def _feed(self, chunk: Mapping[str, Any]) -> tuple[str, str]:
        if chunk.get("error"):
            raise failure_in_stream(chunk["error"])
        self._usage = chunk.get("usage") or self._usage
        if not (choices := chunk.get("choices")) or choices[0].get("index"):
            return "", ""
        if reason := choices[0].get("finish_reason"):
            self._finish_reason = reason.lower()
        delta = choices[0].get("delta") or {}
        if text := delta.get("content") or delta.get("refusal") or "":
            self._text.append("" + text)  # The addition refuses anything but a string.
            if len(delta) == 1:
                return text, ""
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
        return text, self._add_reasoning(delta)

    def _add_to_call(self, part: Mapping[str, Any]) -> None:
        index, id, function = part.get("index"), part.get("id") or "", part.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        call = self._open_calls.get(index)
        if call and id and call.id and id != call.id:
            # Some providers give every parallel call the index 0.
            call = next((known for known in self._calls if known.id == id), None)
        elif call and not id and name and call.name and _starts_again(call, name, arguments):
            call = None
        if call is None:
            self._calls.append(call := _Call(id))
        self._open_calls[index] = call
        call.id, call.name = call.id or id, call.name or name
        if arguments:
            call.arguments.append(arguments if isinstance(arguments, str) else _as_text(arguments))
        for key, value in part.items():
            if value and key not in _KNOWN_CALL_FIELDS:
                call.provider_data[key] = value

    def _add_reasoning(self, delta: Mapping[str, Any]) -> str:
        for block in delta.get("thinking_blocks") or ():
            self._add_thinking_block(block)
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        for key in ("extra_content", "reasoning_items"):
            if delta.get(key):
                self._opaque[key] = delta[key]
        if signatures := (delta.get("provider_specific_fields") or {}).get("thought_signatures"):
            self._opaque["provider_specific_fields"] = {"thought_signatures": signatures}
        for key in _REASONING_FIELDS:
            if thinking := delta.get(key):
                self._thinking_field = key
                self._thinking.append("" + thinking)
                return self._thinking[-1]
        return ""

    def _add_thinking_block(self, piece: Mapping[str, Any]) -> None:
        """Anthropic's blocks arrive in pieces, and a signature closes one."""
        blocks = self._thinking_blocks
        if piece.get("type") != "thinking":
            blocks.append(dict(piece))
            return
        if not blocks or blocks[-1].get("type") != "thinking" or blocks[-1].get("signature"):
            blocks.append({"type": "thinking", "thinking": ""})
        block, text = blocks[-1], piece.get("thinking") or ""
        if piece.get("signature"):
            block["signature"] = piece["signature"]
            if text == block["thinking"]:
                return  # litellm repeats the whole text beside the signature.
        block["thinking"] += text

    def _add_reasoning_detail(self, piece: Mapping[str, Any]) -> None:
        """OpenRouter's details arrive in pieces that share a type and an index."""
        last = self._reasoning_details[-1] if self._reasoning_details else None
        if (
            not last
            or "data" in piece
            or any(last.get(k) != piece.get(k) for k in ("type", "index"))
        ):
            self._reasoning_details.append(dict(piece))
            return
        for key, value in piece.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _thinking_block(self) -> list[ThinkingBlock]:
        text = "".join(self._thinking)
        fields = {
            self._thinking_field: text,
            "thinking_blocks": self._thinking_blocks,
            "reasoning_details": self._reasoning_details,
            **self._opaque,
        }
        kept = {key: value for key, value in fields.items() if value}
        return [ThinkingBlock(text, kept)] if kept else []


def _as_text(arguments: object) -> str:
    return to_json(arguments).decode()


def _parse(text: str) -> dict[str, Any] | None:
    try:
        arguments = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _starts_again(call: _Call, name: str, arguments: object) -> bool:
    """Without ids, a second call shows only by its name or by whole arguments before it."""
    return name != call.name or bool(arguments and _parse("".join(call.arguments)) is not None)


def _tool_use(call: _Call, may_be_cut_off: bool) -> ToolUseBlock:
    text = "".join(call.arguments).strip()
    arguments = _parse(text if text or may_be_cut_off else "{}")
    error = None
    if arguments is None:
        invalid = f"Not run: the arguments must be one JSON object, but were: {text[:200]}"
        error = _CUT_OFF if may_be_cut_off else invalid
    return ToolUseBlock(call.id, call.name or "unnamed", arguments or {}, error, call.provider_data)
