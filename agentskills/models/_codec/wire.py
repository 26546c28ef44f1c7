"""What the encoders of all formats share."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

from agentskills.errors import ConfigurationError
from agentskills.messages import Block, FileBlock, ImageBlock, Message, TextBlock, ToolResultBlock
from agentskills.models._base import ModelRequest
from agentskills.tools import Tool

JSON: TypeAlias = dict[str, Any]
Pieces: TypeAlias = list[bytes]
"""JSON that is not joined yet. With images it can be tens of megabytes, which are never copied."""
NO_OUTPUT = "(No output.)"
_LARGE_BYTES = 2**20
_BYTES_AS_SLOW_AS_A_MESSAGE = 2**10

# Our own keys in a block's `provider_data`. Each format sends back only what it made.
ANTHROPIC_BLOCK = "anthropic"
RESPONSES_ITEM = "responses_item"
# These two describe the text that follows. Older releases know only the first, so it is always set.
RESPONSES_PHASE = "responses_phase"
RESPONSES_MESSAGE = "responses_message"
FRESH_START = "fresh_start"  # The model was shown none of its earlier thinking.
OWN_KEYS = frozenset(
    {ANTHROPIC_BLOCK, RESPONSES_ITEM, RESPONSES_PHASE, RESPONSES_MESSAGE, FRESH_START}
)

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_TEXT_TYPE = re.compile(r"text/.*|application/(.*[+-])?(json|ndjson|xml|yaml|toml|sql)")


def dumps(value: object) -> str:
    try:
        return _dumps(value)
    except ValueError:  # JSON has no infinity and no NaN, but a stored session may.
        return _dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def to_bytes(value: object) -> bytes:
    # "replace": a lone surrogate, as in an undecodable file name, would fail every later request.
    return dumps(value).encode(errors="replace")


def cached(item: Any, convert: Callable[[Any], list[JSON]]) -> bytes:
    """A message or a tool as items of a JSON array: encoded once, however often it is sent."""
    known: tuple[object, bytes] | None = getattr(item, "_encoded", None)
    if known is None or known[0] is not convert:
        known = convert, items(convert(item))
        object.__setattr__(item, "_encoded", known)
    return known[1]


def other_fields(item: Mapping[str, Any], *known: str) -> JSON:
    """The fields of a response's item that we do not read, and that go back as they came."""
    return {name: value for name, value in item.items() if name not in known and value is not None}


def items(values: list[JSON]) -> bytes:
    return to_bytes(values)[1:-1]


def json_object(settings: JSON, **arrays: Iterable[bytes]) -> Pieces:
    """The settings, the messages, and each other array that is not empty."""
    try:
        parts = [b"{", to_bytes(settings)[1:-1], b","] if settings else [b"{"]
    except TypeError as error:
        raise ConfigurationError(f"Model settings must be JSON values: {error}") from None
    for name, array in arrays.items():
        if (values := list(filter(None, array))) or name == "messages":
            separated = [b","] * (2 * len(values) - 1)
            separated[::2] = values
            parts += [b'"%b":[' % name.encode(), *separated, b"]", b","]
    return [*(parts[:-1] or parts), b"}"]


def is_slow_to_encode(messages: Sequence[Message]) -> bool:
    """As new images are, or a long history that has just been read from a store."""
    size = 0
    for message in messages:
        if not hasattr(message, "_encoded"):
            size += _BYTES_AS_SLOW_AS_A_MESSAGE
            for block in message.content:
                for part in getattr(block, "content", (block,)):
                    size += len(getattr(part, "url", "") or getattr(part, "text", ""))
            if size > _LARGE_BYTES:
                return True
    return False


def merge_settings(
    request: ModelRequest, settings: Mapping[str, Any], places: Mapping[str, str] | None = None
) -> JSON:
    """None removes a setting. So does a lack of tools, for those that are an error without.

    `places` says where a format keeps a setting of the chat API: "name", or "object.name".
    """
    merged: JSON = {}
    for key, value in (*settings.items(), *request.settings.items()):
        if places and key in places:
            key, _, inner = places[key].partition(".")
            if inner:
                fields = {**(merged.get(key) or {}), inner: value}
                value = {name: item for name, item in fields.items() if item is not None} or None
        merged[key] = value
    return {
        key: value
        for key, value in merged.items()
        if value is not None and (request.tools or key not in _NEED_TOOLS)
    } | {"stream": True}


def leading_system_messages(messages: Sequence[Message]) -> int:
    return next(
        (i for i, message in enumerate(messages) if message.role != "system"), len(messages)
    )


def place_tools(request: ModelRequest) -> tuple[Sequence[Tool], dict[int, dict[str, list[Tool]]]]:
    """The tools that the model knows from the start, and the rest by their message's position."""
    if not request.revealed:
        return request.tools, {}
    places: dict[int, dict[str, list[Tool]]] = {}
    deferred: set[str] = set()
    for position, message in enumerate(request.messages):
        if message.role == "tool":
            ids = [result.id for result in message.tool_results]
        else:
            ids = [message.id] if message.role == "user" else []
        for id in ids:
            for tool in request.revealed.get(id, ()):
                if tool.name not in deferred:
                    deferred.add(tool.name)
                    places.setdefault(position, {}).setdefault(id, []).append(tool)
    head = [tool for tool in request.tools if tool.name not in deferred]
    return (head, places) if head else (request.tools, {})  # Not all tools may be deferred.


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def sendable(blocks: Iterable[Block]) -> Iterator[TextBlock | ImageBlock | FileBlock]:
    """Without blank text."""
    for block in blocks:
        if isinstance(block, TextBlock):
            if block.text.strip():
                yield block
        elif isinstance(block, ImageBlock | FileBlock):
            yield as_sent(block)


def as_sent(block: ImageBlock | FileBlock) -> TextBlock | ImageBlock | FileBlock:
    """A file of text becomes text, which every model can read."""
    if isinstance(block, ImageBlock):
        return block
    if _TEXT_TYPE.fullmatch(kind := media_type(block.url)):
        text = _data(block.url).decode("utf-8-sig", errors="replace")
        return TextBlock(f"The file {block.name or '(unnamed)'}:\n\n{text}")
    return ImageBlock(block.url) if kind.startswith("image/") else block


def heading_of(result: ToolResultBlock) -> TextBlock:
    """For a result's content that has to be sent outside the result."""
    what = "error" if result.is_error else "result"
    return TextBlock(f"The {what} of {result.name} ({result.id}):")


def file_name(block: FileBlock) -> str:
    return block.name or f"document.{media_type(block.url).rpartition('/')[2] or 'pdf'}"


def media_type(url: str) -> str:
    """Of a `data:` URL; for any other, nothing."""
    return re.split("[;,]", url[5:200])[0].strip().lower() if url.startswith("data:") else ""


def base64_in(url: str) -> str:
    head, _, data = url.partition(",")
    return data if head.endswith(";base64") else base64.b64encode(unquote_to_bytes(data)).decode()


def _data(url: str) -> bytes:
    try:
        return base64.b64decode(base64_in(url))
    except ValueError as error:
        raise ConfigurationError(f"A file's data: URL is not valid base64: {error}.") from None
