"""Asking the default model for one name from a list.

From a catalogue and a tool's schema it picks much the same skill whatever was asked. It does far
better at continuing a series of examples, so each description is also shown as a request.
"""

import json
from collections.abc import Mapping, Sequence

from agentskills.messages import Message, Usage
from agentskills.models._base import ChatModel, ModelRequest

_NOTHING = "Greetings, small talk, writing and general knowledge."
_LEAD = 'The best tool is "'
_MAX_DESCRIPTION_CHARS = 300
_MAX_EXAMPLES = 12  # With more choices than this, examples would fill the context.


async def choose(
    model: ChatModel,
    question: str,
    choices: Mapping[str, str],
    earlier: Sequence[tuple[str, str | None]] = (),
) -> tuple[str | None, Usage]:
    """A key of `choices`, or None. `earlier` has past questions, each with what was chosen."""
    nothing = "general"
    while nothing in choices:
        nothing += "-chat"
    brief = {
        name: " ".join(text.split())[:_MAX_DESCRIPTION_CHARS] for name, text in choices.items()
    }
    listed = "\n".join(f"{name}: {text}" for name, text in {**brief, nothing: _NOTHING}.items())
    examples = [
        ("Hi, how are you?", nothing),
        *((text or name, name) for name, text in brief.items() if len(brief) <= _MAX_EXAMPLES),
        ("Who painted the Mona Lisa?", nothing),
        *((asked, name if name in choices else nothing) for asked, name in earlier),
    ]
    messages = [Message("system", f"Choose the best tool for each request. The tools:\n\n{listed}")]
    for asked, name in examples:
        messages += [Message("user", asked), Message("assistant", f'{_LEAD}{name}".')]
    replies = {f'{_LEAD}{name}".': name for name in [*choices, nothing]}
    grammar = "root ::= " + " | ".join(json.dumps(reply, ensure_ascii=False) for reply in replies)
    response = await model.generate(
        ModelRequest([*messages, Message("user", question)], (), {"grammar": grammar})
    )
    chosen = replies.get(Message("assistant", response.content).text)
    return (None if chosen == nothing else chosen), response.usage
