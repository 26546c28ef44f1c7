"""Requests to JSON. A message or a tool is encoded once, however often it is sent."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from agentskills.errors import ConfigurationError
from agentskills.messages import ImageBlock, Message, TextBlock, ThinkingBlock, ToolUseBlock
from agentskills.models._base import ModelRequest
from agentskills.tools import Tool

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")


def encode_request(
    request: ModelRequest, settings: Mapping[str, Any], *, cache_markers: bool
) -> bytes:
    """A JSON object of `settings`, the request's own settings, its messages and its tools."""
    try:
        head = _json(merge_settings(request, settings))
    except TypeError as error:
        raise ConfigurationError(f"Model settings must be JSON values: {error}") from None
    return b"%b,%b" % (head[:-1], encode_prompt(request, cache_markers=cache_markers)[1:])


def merge_settings(request: ModelRequest, settings: Mapping[str, Any]) -> dict[str, Any]:
    """None removes a setting. So does a lack of tools, for those that are an error without."""
    merged = {"stream_options": {"include_usage": True}, **settings, **request.settings}
    return {
        key: value
        for key, value in merged.items()
        if value is not None and (request.tools or key not in _NEED_TOOLS)
    } | {"stream": True}


def encode_prompt(request: ModelRequest, *, cache_markers: bool) -> bytes:
    """A JSON object of the request's messages and tools."""
    encoded = [_encode_message(message) for message in request.messages]
    if cache_markers:
        _mark_for_caching(request.messages, encoded)
    messages = b",".join(filter(None, encoded))
    if not request.tools:
        return b'{"messages":[%b]}' % messages
    tools = b",".join([_encode_tool(tool) for tool in request.tools])
    return b'{"messages":[%b],"tools":[%b]}' % (messages, tools)


def _json(value: object) -> bytes:
    # "replace": a lone surrogate, as in an undecodable file name, would fail every later request.
    return _dumps(value).encode(errors="replace")


def _encode_tool(tool: Tool) -> bytes:
    if tool._encoded is None:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": dict(tool.parameters),
        }
        tool._encoded = _json({"type": "function", "function": function})
    return tool._encoded


def _encode_message(message: Message) -> bytes:
    try:
        return message._encoded
    except AttributeError:
        object.__setattr__(message, "_encoded", _json(_to_wire(message))[1:-1])
        return message._encoded


def _to_wire(message: Message) -> list[dict[str, Any]]:
    if message.role == "assistant":
        return _assistant(message)
    if message.role == "tool":
        return _tool_results(message)
    if any(isinstance(block, ImageBlock) for block in message.content):
        return [{"role": message.role, "content": _parts(message.content)}]
    # A plain string, because some servers take nothing else.
    return [{"role": message.role, "content": message.text}] if message.text else []


def _parts(blocks: Sequence[object]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for block in blocks:
        if isinstance(block, ImageBlock):
            parts.append({"type": "image_url", "image_url": {"url": block.url}})
        elif isinstance(block, TextBlock) and block.text:
            parts.append({"type": "text", "text": block.text})
    return parts


def _assistant(message: Message) -> list[dict[str, Any]]:
    text, calls = message.text, message.tool_calls
    if not (text.strip() or calls):
        return []  # Providers reject an empty turn.
    wire: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
    for block in message.content:
        if isinstance(block, ThinkingBlock):
            wire.update(block.provider_data)
    if calls:
        wire["tool_calls"] = [_tool_call(call) for call in calls]
    return [wire]


def _tool_call(call: ToolUseBlock) -> dict[str, Any]:
    function = {"name": call.name, "arguments": _dumps(dict(call.arguments))}
    return {"id": call.id, "type": "function", "function": function, **call.provider_data}


def _tool_results(message: Message) -> list[dict[str, Any]]:
    wire: list[dict[str, Any]] = []
    pictures: list[TextBlock | ImageBlock] = []
    for result in message.tool_results:
        images = [block for block in result.content if isinstance(block, ImageBlock)]
        text = result.text or ("(The images follow.)" if images else "(No output.)")
        text = f"Error: {text}" if result.is_error else text
        wire.append({"role": "tool", "tool_call_id": result.id, "content": text})
        if images:
            pictures += [TextBlock(f"Images from {result.name} ({result.id}):"), *images]
    # The format has no images in tool messages, and allows nothing between two of them.
    return [*wire, {"role": "user", "content": _parts(pictures)}] if pictures else wire


def _mark_for_caching(messages: Sequence[Message], encoded: list[bytes]) -> None:
    """Mark the end of the system prompt, which sessions share, and the end of the history."""
    sent = [index for index, data in enumerate(encoded) if data]
    system = [index for index in sent[:1] if messages[index].role == "system"]
    for index in {*system, *sent[-1:]}:
        wire = _to_wire(messages[index])
        last = wire[-1]
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        if last["content"]:
            last["content"][-1]["cache_control"] = {"type": "ephemeral"}
        encoded[index] = _json(wire)[1:-1]
