"""Requests in the format of OpenAI's Responses API."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentskills.messages import Block, ImageBlock, Message, TextBlock, ThinkingBlock, ToolUseBlock
from agentskills.models._base import ModelRequest
from agentskills.models._codec import wire
from agentskills.models._codec.wire import JSON
from agentskills.tools import Tool

# The session is ours to keep, so the reasoning comes back encrypted.
DEFAULTS = {"store": False, "include": ["reasoning.encrypted_content"]}
_PLACES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
    "response_format": "text.format",
}


def encode_request(request: ModelRequest, settings: Mapping[str, Any]) -> wire.Pieces:
    items = [wire.cached(message, _items) for message in request.messages]
    head, places = wire.place_tools(request)
    for position, revealed in places.items():
        added = [wire.cached(tool, _tool) for group in revealed.values() for tool in group]
        item = wire.json_object({"type": "additional_tools", "role": "developer"}, tools=added)
        items[position] = b",".join(filter(None, [items[position], b"".join(item)]))
    tools = [wire.cached(tool, _tool) for tool in head]
    return wire.json_object(_settings(request, settings), tools=tools, input=items)


def _settings(request: ModelRequest, own: Mapping[str, Any]) -> JSON:
    settings = wire.merge_settings(request, own, _PLACES)
    if isinstance(choice := settings.get("tool_choice"), Mapping):
        settings["tool_choice"] = _flat(choice)
    if isinstance(form := settings.get("text", {}).get("format"), Mapping):
        settings["text"] = {**settings["text"], "format": _flat(form)}
    return settings


def _flat(value: Mapping[str, Any]) -> JSON:
    """The chat API nests an object's fields under the name of its type; this one does not."""
    kind = value.get("type", "")
    return {"type": kind, **value[kind]} if kind in value else dict(value)


def _tool(tool: Tool) -> list[JSON]:
    # Strict, which is the default here, would make every optional parameter required.
    described = {"description": tool.description, "parameters": dict(tool.parameters)}
    return [{"type": "function", "name": tool.name, **described, "strict": False}]


def _items(message: Message) -> list[JSON]:
    if message.role == "assistant":
        return _assistant(message) if message.text.strip() or message.tool_calls else []
    if message.role != "tool":
        content = _content(message.content)
        return [{"type": "message", "role": message.role, "content": content}] if content else []
    outputs: list[JSON] = []
    for result in message.tool_results:
        blocks = [TextBlock("Error:"), *result.content] if result.is_error else result.content
        output = _content(blocks) or wire.NO_OUTPUT
        outputs.append({"type": "function_call_output", "call_id": result.id, "output": output})
    return outputs


def _assistant(message: Message) -> list[JSON]:
    """A reasoning item and the item after it are refused unless both have their ids, or neither."""
    items: list[JSON] = []
    waiting: list[JSON] = []  # Reasoning that nothing follows is refused too.
    text_fields: JSON = {}
    has_reasoned = False
    for block in message.content:
        if isinstance(block, ThinkingBlock):
            data = block.provider_data
            if item := data.get(wire.RESPONSES_ITEM):
                waiting.append(item)
                has_reasoned |= item.get("type") == "reasoning"
            elif wire.RESPONSES_PHASE in data:
                phase = data[wire.RESPONSES_PHASE]
                text_fields = {"phase": phase} if phase else {}
                text_fields |= data.get(wire.RESPONSES_MESSAGE, {})
            continue
        if isinstance(block, ToolUseBlock):
            item = {"type": "function_call", "call_id": block.id, "name": block.name}
            item["arguments"] = wire.dumps(dict(block.arguments))
            item |= block.provider_data.get(wire.RESPONSES_ITEM, {})
        elif isinstance(block, TextBlock) and block.text.strip():
            item = {"type": "message", "role": "assistant", "content": block.text, **text_fields}
        else:
            text_fields = {}
            continue
        if not has_reasoned:
            item.pop("id", None)
        elif "id" in item and isinstance(block, TextBlock):  # With an id, it is an output message.
            text = {"type": "output_text", "text": block.text, "annotations": []}
            item |= {"content": [text], "status": "completed"}
        items += [*waiting, item]
        waiting, text_fields = [], {}
    return items


def _content(blocks: Iterable[Block]) -> str | list[JSON]:
    parts: list[JSON] = []
    for block in wire.sendable(blocks):
        if isinstance(block, TextBlock):
            parts.append({"type": "input_text", "text": block.text})
        elif isinstance(block, ImageBlock):
            parts.append({"type": "input_image", "image_url": block.url, "detail": "auto"})
        elif block.url.startswith("data:"):
            name = wire.file_name(block)
            parts.append({"type": "input_file", "filename": name, "file_data": block.url})
        else:
            parts.append({"type": "input_file", "file_url": block.url})
    if any(part["type"] != "input_text" for part in parts):
        return parts
    return "\n\n".join([part["text"] for part in parts])
