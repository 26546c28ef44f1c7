"""Making up for what the default model cannot decide by itself.

Shown any tool, it calls one, again and again, and guesses at every optional argument. So it first
chooses a skill, or none. After a tool's result, it is shown only the tools that the result names,
and must call one; if the result names none, it is shown none, and answers.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from agentskills.messages import Message, TextBlock
from agentskills.models._base import ChatModel, DeltaHandler, ModelRequest, ModelResponse
from agentskills.tools import Tool

_WAY_OUT = "chat_with_user"
_MAX_CALLS_OF_ONE_TOOL = 2
_SCRIPT_TAGS = re.compile(r"<returncode>0</returncode>|</?std(?:out|err)>")


@functools.cache
def _way_out() -> Tool:
    description = "Reply to a greeting, small talk or a general question, where no skill fits."
    return Tool(lambda: None, name=_WAY_OUT, description=description)


async def generate_guided(
    model: ChatModel, request: ModelRequest, on_delta: DeltaHandler | None
) -> ModelResponse:
    response = await model.generate(guide(request), on_delta)
    if any(getattr(block, "name", None) == _WAY_OUT for block in response.content):
        answer = await model.generate(_answering(request), on_delta)
        return replace(answer, usage=response.usage + answer.usage)
    return response


def guide(request: ModelRequest) -> ModelRequest:
    if request.settings.get("tool_choice") == "none":
        return _answering(request)
    if "tool_choice" in request.settings or not request.tools:
        return request
    if request.messages[-1].role != "tool":
        settings = {**request.settings, "parallel_tool_calls": False}
        return ModelRequest(
            request.messages, [*_first_choices(request.tools), _way_out()], settings
        )
    turn = takewhile(lambda message: message.role != "user", reversed(request.messages))
    called = [call.name for message in turn for call in message.tool_calls]
    words = {
        word
        for result in request.messages[-1].tool_results
        for word in re.findall(r"[\w-]+", result.text)
        if result.is_error or word != result.name
    }
    tools = [
        tool
        for tool in request.tools
        if tool.name in words and called.count(tool.name) < _MAX_CALLS_OF_ONE_TOOL
    ]
    if not tools:
        return _answering(request)
    settings = {**request.settings, "tool_choice": "required", "parallel_tool_calls": False}
    return ModelRequest(request.messages, tools, settings)


def _first_choices(tools: Sequence[Tool]) -> list[Tool]:
    load = next((tool for tool in tools if tool.name == "load_skill_through_path"), None)
    if load is None:
        return list(tools)
    only_the_id = {"skillId": load.parameters["properties"]["skillId"]}
    others = [tool for tool in tools if tool.name not in (load.name, "execute_shell_command")]
    return [load.with_parameters({**load.parameters, "properties": only_the_id}), *others]


def _answering(request: ModelRequest) -> ModelRequest:
    """The conversation without its tool calls and tags, which the model would only imitate."""
    messages: list[Message] = []
    question, facts = -1, []
    history = list(request.messages)
    if [message.role for message in history[-2:]] == ["tool", "user"]:
        history.pop()  # The loop's own request to wrap up, which is not the question.
    for message in history:
        if message.role == "tool":
            facts = [_SCRIPT_TAGS.sub("", result.text).strip() for result in message.tool_results]
        elif message.role == "system":
            texts = [block.text for block in message.content if isinstance(block, TextBlock)]
            kept = [text for text in texts if "<available_skills>" not in text]
            messages.append(Message("system", "\n\n".join(kept)))
        elif not message.tool_calls:
            if message.role == "user":
                question, facts = len(messages), []
            messages.append(message)
    if facts and question >= 0:
        ask = f"Using the information above, answer in a sentence: {messages[question].text}"
        messages[question] = Message("user", "\n\n".join([*facts, ask]))
    return ModelRequest(messages, (), request.settings)
