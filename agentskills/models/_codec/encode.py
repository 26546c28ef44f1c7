"""Requests in the format of OpenAI's chat completions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskills.messages import Block, ImageBlock, Message, TextBlock, ThinkingBlock, ToolUseBlock
from agentskills.models._base import ModelRequest
from agentskills.models._codec import wire
from agentskills.models._codec.wire import JSON
from agentskills.tools import Tool

DEFAULTS = {"stream_options": {"include_usage": True}}


def encode_request(
    request: ModelRequest, settings: Mapping[str, Any], *, cache_markers: bool
) -> wire.Pieces:
    return _encode(request, wire.merge_settings(request, settings), cache_markers)


def encode_prompt(request: ModelRequest, *, cache_markers: bool) -> bytes:
    """A JSON object of the request's messages and tools."""
    return b"".join(_encode(request, {}, cache_markers))


def _encode(request: ModelRequest, settings: JSON, cache_markers: bool) -> wire.Pieces:
    messages = request.messages
    if (count := wire.leading_system_messages(messages)) > 1:  # Many templates take only one.
        blocks = [block for message in messages[:count] for block in message.content]
        messages = [Message("system", blocks), *messages[count:]]
    encoded = [wire.cached(message, _message) for message in messages]
    if cache_markers:
        _mark_for_caching(messages, encoded)
    tools = [wire.cached(tool, _tool) for tool in request.tools]
    return wire.json_object(settings, messages=encoded, tools=tools)


def text_then_attachments(message: Message) -> list[Message]:
    """The format has only text in tool messages, and allows nothing between two of them."""
    results, attached = [], list[Block]()
    for result in message.tool_results:
        if any(not isinstance(block, TextBlock) for block in result.content):
            blocks = list(wire.sendable(result.content))
            texts = [block for block in blocks if isinstance(block, TextBlock)]
            if others := [block for block in blocks if not isinstance(block, TextBlock)]:
                what = "images" if all(isinstance(b, ImageBlock) for b in others) else "files"
                texts = texts or [TextBlock(f"(The {what} follow.)")]
                attached += [
                    TextBlock(f"{what.title()} from {result.name} ({result.id}):"),
                    *others,
                ]
            result = replace(result, content=tuple(texts))
        results.append(result)
    if results == list(message.content):
        return [message]
    texts_alone = replace(message, content=tuple(results))
    return (
        [texts_alone, Message("user", attached, id=f"{message.id}-files")]
        if attached
        else [texts_alone]
    )


def _tool(tool: Tool) -> list[JSON]:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": dict(tool.parameters),
    }
    return [{"type": "function", "function": function}]


def _message(message: Message) -> list[JSON]:
    if message.role == "assistant":
        return _assistant(message)
    if message.role == "tool":
        return _tool_results(message)
    parts = _parts(message.content)
    if any(part["type"] != "text" for part in parts):
        return [{"role": message.role, "content": parts}]
    # A plain string, because some servers take nothing else.
    text = "\n\n".join([part["text"] for part in parts]) or message.text
    return [{"role": message.role, "content": text}] if text else []


def _parts(blocks: Iterable[Block]) -> list[JSON]:
    parts: list[JSON] = []
    for block in wire.sendable(blocks):
        if isinstance(block, TextBlock):
            parts.append({"type": "text", "text": block.text})
        elif isinstance(block, ImageBlock):
            parts.append({"type": "image_url", "image_url": {"url": block.url}})
        else:
            file = {"filename": wire.file_name(block), "file_data": block.url}
            parts.append({"type": "file", "file": file})
    return parts


def _assistant(message: Message) -> list[JSON]:
    text, calls = message.text, message.tool_calls
    if not (text.strip() or calls):
        return []  # Providers reject an empty turn.
    turn: JSON = {"role": "assistant", "content": text if text.strip() else None}
    for block in message.content:
        if isinstance(block, ThinkingBlock) and wire.OWN_KEYS.isdisjoint(block.provider_data):
            turn.update(block.provider_data)
    if calls:
        turn["tool_calls"] = [_tool_call(call) for call in calls]
    return [turn]


def _tool_call(call: ToolUseBlock) -> JSON:
    function = {"name": call.name, "arguments": wire.dumps(dict(call.arguments))}
    fields = {key: value for key, value in call.provider_data.items() if key not in wire.OWN_KEYS}
    return {"id": call.id, "type": "function", "function": function, **fields}


def _tool_results(message: Message) -> list[JSON]:
    texts, *attachments = text_then_attachments(message)
    turns: list[JSON] = []
    for result in texts.tool_results:
        text = result.text or wire.NO_OUTPUT
        text = f"Error: {text}" if result.is_error else text
        turns.append({"role": "tool", "tool_call_id": result.id, "content": text})
    return turns + _message(attachments[0]) if attachments else turns


def _mark_for_caching(messages: Sequence[Message], encoded: list[bytes]) -> None:
    """Mark the end of the system prompt, which sessions share, and the end of the history."""
    sent = [index for index, data in enumerate(encoded) if data]
    system = [index for index in sent[:1] if messages[index].role == "system"]
    for index in {*system, *sent[-1:]}:
        turns = _message(messages[index])
        last = turns[-1]
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        if last["content"]:
            last["content"][-1]["cache_control"] = {"type": "ephemeral"}
        encoded[index] = wire.items(turns)
