"""How much of a ten-turn chat a provider's prompt cache cannot serve.

The figure is the bytes of each request outside the longest prefix that it shares with an earlier
one, summed, over the size of the last request. 1.0 is the least possible.

Each turn loads another skill and calls its tool, on a worker that is new to the session. Requests
come from the real encoders, and are flattened as tools, then messages. A deferred tool counts where
it is revealed. No provider's cache is run.
"""

import asyncio
import json
import random
import secrets
from functools import partial
from os.path import commonprefix

from agentskills import AgentSkill, ReActAgent, SkillBox, Tool
from agentskills.models._codec import anthropic_encode, encode, responses_encode
from agentskills.sessions import SQLiteSessionStore
from agentskills.testing import ScriptedModel, load_skill, tool_call
from benchmarks.large_library import made_up_skills
from benchmarks.report import Outcome, Target
from benchmarks.scenario import ANSWER, require

_TURNS = 10
_ANTHROPIC, _INLINE = "Anthropic's format", "Chat Completions, inline"
_SETTINGS = {"settings": {"model": "m"}}
_CHAT = partial(encode.encode_request, **_SETTINGS, cache_markers=False)
# The encoder, whether its model defers tools, and the box's delivery.
_WAYS = {
    _ANTHROPIC: (
        partial(anthropic_encode.encode_request, **_SETTINGS, cache_markers=False),
        True,
        "listed",
    ),
    "Responses": (partial(responses_encode.encode_request, **_SETTINGS), True, "listed"),
    _INLINE: (_CHAT, False, "inline"),
    "Chat Completions, listed": (_CHAT, False, "listed"),
}
_CASES = {
    "30 skills": (30, False),
    "30 with tools": (30, True),
    "1,000 skills": (1000, False),
    "1,000 with tools": (1000, True),
}


def run(bench):
    store = bench.scratch / "prefix.db"
    figures = {
        way: {
            name: _uncached(asyncio.run(_chat(store, *how, *case))) for name, case in _CASES.items()
        }
        for way, how in _WAYS.items()
    }
    rows = [["Requests", *_CASES]]
    rows += [[way, *(f"{x:.2f}" for x in cases.values())] for way, cases in figures.items()]
    targets = [
        Target(f"Uncached input, {way}", max(figures[way].values()), 1.1)
        for way in (_ANTHROPIC, _INLINE)
    ]
    return Outcome("What a prompt cache cannot serve", rows, figures, targets)


async def _chat(store, encoder, defers, delivery, count, with_tools):
    """Each turn loads another skill and calls its tool, on a worker that is new to the session."""
    skills = [AgentSkill(f"s{n}", text, body) for n, (_, text, body) in made_up_skills(count)]
    session_id, prompts = secrets.token_hex(), []
    for skill in random.Random(0).sample(skills, _TURNS):
        box = SkillBox(tool_delivery=delivery)
        for each in skills:
            tools = [Tool(_look_up, name=f"{each.name}_{n}") for n in range(2 * with_tools)]
            box.register_skill(each, tools)
        name, arguments = f"{skill.name}_0", {"key": "a"}
        if delivery == "inline":
            name, arguments = "call_skill_tool", {"name": name, "arguments": arguments}
        model = ScriptedModel(
            [load_skill(skill.skill_id), *[tool_call(name, **arguments)] * with_tools, ANSWER]
        )
        model.defers_tools = defers
        async with ReActAgent(model=model, skill_box=box, store=SQLiteSessionStore(store)) as agent:
            reply = await agent.call(skill.description[:100], session_id=session_id)
        failed = [r for message in reply.messages for r in message.tool_results if r.is_error]
        require(not failed, f"a tool failed: {failed}")
        prompts += [
            _flattened(json.loads(b"".join(encoder(request)))) for request in model.requests
        ]
    require(("matching_skills" in prompts[0]) == (count > 100), "the wrong catalogue was sent")
    return [prompt.encode() for prompt in prompts]


async def _look_up(key: str, limit: int = 10) -> str:
    """Find the records that have this key, the newest first."""
    return "3 records"


def _flattened(request):
    """Tools, then the system prompt, then messages. A deferred tool stands where it is named."""
    tools = request.get("tools", [])
    parts = [tool for tool in tools if not tool.get("defer_loading")]
    parts += [request.get("system"), request.get("instructions")]
    text = "".join(map(json.dumps, [*parts, *request.get("messages", request.get("input"))]))
    for tool in tools:
        if tool.get("defer_loading"):
            reference = json.dumps({"type": "tool_reference", "tool_name": tool["name"]})
            require(reference in text, f"{tool['name']} is deferred, and never revealed")
            text = text.replace(reference, json.dumps(tool))
    return text


def _uncached(prompts):
    def cached(index):
        shared = (commonprefix([each, prompts[index]]) for each in prompts[:index])  # noqa: RUF071
        return max(map(len, shared), default=0)

    return sum(len(each) - cached(index) for index, each in enumerate(prompts)) / len(prompts[-1])
