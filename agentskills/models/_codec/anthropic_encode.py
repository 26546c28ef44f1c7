"""Requests in the format of Anthropic's Messages API."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentskills.messages import (
    Block,
    FileBlock,
    ImageBlock,
    Message,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from agentskills.models._base import ModelRequest
from agentskills.models._codec import wire
from agentskills.models._codec.wire import JSON
from agentskills.tools import Tool

DEFAULTS = {"max_tokens": 32_000}  # The API demands one, and thinking counts towards it.
_PLACES = {
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "reasoning_effort": "output_config.effort",
    "user": "metadata.user_id",
}
_MARKER = b',"cache_control":{"type":"ephemeral"}'
_REVEALING_TOOL = "list_new_tools"


def encode_request(
    request: ModelRequest, settings: Mapping[str, Any], *, cache_markers: bool
) -> wire.Pieces:
    messages, count = request.messages, wire.leading_system_messages(request.messages)
    system = [data for message in messages[:count] if (data := wire.cached(message, _system))]
    turns = [wire.cached(message, _turn) for message in messages[count:]]
    head, places = wire.place_tools(request)
    tools = [wire.cached(tool, _tool) for tool in head]
    if cache_markers and (shared := system or tools):  # All sessions begin with these.
        shared[-1] = _with(_MARKER, shared[-1])
    for position, revealed in places.items():
        turns[position - count] = _revealing(messages[position], revealed)
        for group in revealed.values():
            tools += [_with(b',"defer_loading":true', wire.cached(t, _tool)) for t in group]
    if cache_markers:
        _mark_history(messages[count:], turns)
    return wire.json_object(
        _settings(request, settings), tools=tools, system=system, messages=turns
    )


def _settings(request: ModelRequest, own: Mapping[str, Any]) -> JSON:
    settings = wire.merge_settings(request, own, _PLACES)
    if isinstance(stop := settings.get("stop_sequences"), str):
        settings["stop_sequences"] = [stop]
    form = settings.get("response_format")
    if isinstance(form, Mapping) and (schema := form.get("json_schema")):
        del settings["response_format"]
        form = {"type": "json_schema", "schema": schema.get("schema")}
        settings["output_config"] = {**settings.get("output_config", {}), "format": form}
    choice = settings.pop("tool_choice", None)
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif choice and "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    if settings.pop("parallel_tool_calls", True) is False and choice != {"type": "none"}:
        choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}
    return {**settings, "tool_choice": choice} if choice else settings


def _with(member: bytes, json_object: bytes) -> bytes:
    return b"%b%b}" % (json_object[:-1], member)


def _mark_history(messages: Sequence[Message], turns: list[bytes]) -> None:
    """Mark its end, and the last request's: the cache looks back only 20 blocks from a marker."""
    marks, is_an_end = 0, True
    for index in reversed(range(len(turns))):
        if messages[index].role == "assistant":
            is_an_end = True
        elif is_an_end and turns[index]:
            turns[index] = _with(_MARKER, turns[index][:-2]) + b"]}"
            marks, is_an_end = marks + 1, False
            if marks == 2:
                return


def _tool(tool: Tool) -> list[JSON]:
    schema = {"type": "object", **tool.parameters}
    return [{"name": tool.name, "description": tool.description, "input_schema": schema}]


def _system(message: Message) -> list[JSON]:
    return _blocks(message.content)


def _turn(message: Message) -> list[JSON]:
    content: list[JSON]
    if message.role == "assistant":
        content = [block for part in message.content for block in _said(part)]
        has_said = message.text.strip() or message.tool_calls
        return [{"role": "assistant", "content": content}] if has_said else []
    if message.role == "tool":
        content = _results(message, {})
    elif message.role == "system" and message.text.strip():
        # Only some models take this role in mid-history, and moving it up would change the prefix.
        content = [{"type": "text", "text": f"<system>\n{message.text}\n</system>"}]
    else:
        content = _blocks(message.content)
    return [{"role": "user", "content": content}] if content else []


def _said(block: Block) -> list[JSON]:
    if isinstance(block, ToolUseBlock):
        call = {"type": "tool_use", "id": block.id, "name": block.name}
        fields = block.provider_data.get(wire.ANTHROPIC_BLOCK, {})
        return [{**call, "input": dict(block.arguments), **fields}]
    if isinstance(block, ThinkingBlock):
        fields = block.provider_data.get(wire.ANTHROPIC_BLOCK)
        if fields and fields["type"] == "thinking":
            return [{**fields, "thinking": block.text}]
        return [fields] if fields else []
    return _blocks([block])


def _result(result: ToolResultBlock, content: list[JSON]) -> JSON:
    block = {
        "type": "tool_result",
        "tool_use_id": result.id,
        "content": content or [{"type": "text", "text": wire.NO_OUTPUT}],
    }
    return {**block, "is_error": True} if result.is_error else block


def _revealing(message: Message, revealed: Mapping[str, list[Tool]]) -> bytes:
    """Only a tool result can reveal tools."""
    if message.role == "user":
        call = ToolUseBlock(f"tools_{wire.digest(message.id)}", _REVEALING_TOOL)
        answer = _result(ToolResultBlock(call.id, call.name, []), _references(revealed[message.id]))
        exchange = [*_turn(Message("assistant", [call])), {"role": "user", "content": [answer]}]
        return wire.items(_turn(message) + exchange)
    return wire.items([{"role": "user", "content": _results(message, revealed)}])


def _results(message: Message, revealed: Mapping[str, list[Tool]]) -> list[JSON]:
    """What a result may not hold follows all the results, in the same turn."""
    results, following = [], list[JSON]()
    for result in message.tool_results:
        content = _blocks(result.content)
        if result.id in revealed:  # References may not be mixed with other content.
            following += _blocks([wire.heading_of(result)]) + content
            result, content = replace(result, is_error=False), _references(revealed[result.id])
        elif result.is_error and (outside := [b for b in content if b["type"] != "text"]):
            following += _blocks([wire.heading_of(result)]) + outside  # An error takes only text.
            content = [block for block in content if block["type"] == "text"]
        results.append(_result(result, content))
    return results + following


def _references(tools: list[Tool]) -> list[JSON]:
    return [{"type": "tool_reference", "tool_name": tool.name} for tool in tools]


def _blocks(blocks: Iterable[Block]) -> list[JSON]:
    return [_block(block) for block in wire.sendable(blocks)]


def _block(block: TextBlock | ImageBlock | FileBlock) -> JSON:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    if kind := wire.media_type(block.url):
        source = {"type": "base64", "media_type": kind, "data": wire.base64_in(block.url)}
    else:
        source = {"type": "url", "url": block.url}
    if isinstance(block, ImageBlock):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": wire.file_name(block)}
