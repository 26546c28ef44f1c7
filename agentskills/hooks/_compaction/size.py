"""Token counts without a tokenizer: three bytes each, which errs high for prose in any script."""

import json
from collections.abc import Iterable

from agentskills._internal.text import clip
from agentskills.messages import (
    Block,
    FileBlock,
    ImageBlock,
    Message,
    ToolResultBlock,
    ToolUseBlock,
)
from agentskills.tools import Tool

_BYTES_A_TOKEN = 3
_FRAMING_TOKENS = 5
_IMAGE_TOKENS = 1500
_DOCUMENT_BYTES_A_TOKEN = 30  # A rough mean: a page of some 60 kB costs about 2,000.


def of_text(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_A_TOKEN


def of_block(block: Block) -> int:
    if isinstance(block, ImageBlock):
        return _IMAGE_TOKENS
    if isinstance(block, FileBlock):
        length = len(block.url) * 3 // 4
        if block.url.startswith("data:text/"):
            return length // _BYTES_A_TOKEN
        return max(_IMAGE_TOKENS, length // _DOCUMENT_BYTES_A_TOKEN)
    if isinstance(block, ToolResultBlock):
        return _FRAMING_TOKENS + sum(map(of_block, block.content))
    if isinstance(block, ToolUseBlock):
        return _FRAMING_TOKENS + of_text(f"{block.id} {block.name} {block.arguments}")
    return of_text(block.text)


def of_messages(messages: Iterable[Message]) -> int:
    return sum(_FRAMING_TOKENS + sum(map(of_block, message.content)) for message in messages)


def of_tools(tools: Iterable[Tool]) -> int:
    return of_text(json.dumps([(t.name, t.description, dict(t.parameters)) for t in tools]))


def fit(text: str, tokens: int) -> str:
    """The text's head and tail, in about that many tokens."""
    size = of_text(text)
    return text if size <= tokens else clip(text, len(text) * tokens // size)
