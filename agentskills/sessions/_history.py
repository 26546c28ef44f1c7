"""Providers reject a history in which a tool call and its result are not side by side."""

from collections.abc import Iterable
from dataclasses import replace

from agentskills.messages import Message, ToolResultBlock

_NO_RESULT = "This call was interrupted. It may or may not have taken effect."


def repair(history: Iterable[Message]) -> list[Message]:
    """Give each tool call exactly one result, in call order, and drop results without a call."""
    exchanges: list[tuple[Message, list[Message]]] = []
    for message in history:
        if message.role != "tool":
            exchanges.append((message, []))
        elif exchanges:
            exchanges[-1][1].append(message)

    repaired = []
    for message, answers in exchanges:
        repaired.append(message)
        if message.role == "assistant" and message.tool_calls:
            repaired.append(_answer_all(message, answers))
    return repaired


def _answer_all(request: Message, answers: list[Message]) -> Message:
    found = {result.id: result for answer in answers for result in answer.tool_results}
    results = tuple(
        found.get(call.id) or ToolResultBlock(call.id, call.name, _NO_RESULT, is_error=True)
        for call in request.tool_calls
    )
    if not answers:
        return Message("tool", results)
    return answers[0] if answers[0].content == results else replace(answers[0], content=results)
