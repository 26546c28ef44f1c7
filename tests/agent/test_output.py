from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from agentskills import ReActAgent, Session
from agentskills.errors import ConfigurationError, OutputError
from agentskills.events import PostCallEvent, PreCallEvent
from agentskills.hooks import ApprovalHook
from agentskills.messages import Usage
from agentskills.models import OpenAIChatModel
from agentskills.testing import ScriptedModel, tool_call
from tests.support.helpers import agent_with, assert_provider_accepts, results, tool_names
from tests.support.provider import calls, says


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)


class Tree(BaseModel):
    children: list["Tree"]


async def look():
    return "2 kettles"


def answer(**fields):
    return tool_call("final_answer", **fields)


KETTLES = answer(item="kettle", count=2)


async def test_the_answer_is_an_object_and_the_history_has_it_as_json():
    agent, session = agent_with([tool_call("look"), KETTLES, "Fine."], [look]), Session()
    reply = await agent.call("What was ordered?", session=session, output=Order)
    assert reply.output == Order(item="kettle", count=2)
    assert session.messages[-1].text == '{"item": "kettle", "count": 2}'
    assert_provider_accepts(session.messages)
    assert (await agent.call("Thanks", session=session)).output == "Fine."
    assert tool_names(agent.model.requests[-1]) == ["look"]


@pytest.mark.parametrize(
    ("kind", "turn", "expected"),
    [
        (int, answer(value=3), 3),
        (Literal["yes", "no"], answer(value="no"), "no"),
        (Order | None, answer(value=None), None),
        (dict[str, int], answer(value={"a": 1}), {"a": 1}),
        (dict[str, int], answer(value=1, b=2), {"value": 1, "b": 2}),
        (list[Order], answer(value=[{"item": "a", "count": 1}]), [Order(item="a", count=1)]),
        (Tree, answer(value={"children": []}), Tree(children=[])),
        (Order, '```json\n{"item": "a", "count": 1}\n```', Order(item="a", count=1)),
    ],
)
async def test_any_type_with_a_schema_works(kind, turn, expected):
    agent = agent_with([turn])
    async with agent.stream("go", output=kind) as events:
        assert [event async for event in events]
    assert events.reply.output == expected
    [tool] = agent.model.requests[0].tools
    assert tool.parameters["type"] == "object"
    assert "$defs" not in tool.parameters["properties"].get("value", {})


async def test_a_wrong_answer_is_explained_to_the_model_and_not_stored(provider):
    wrong = calls("final_answer", item="kettle", count=0)
    provider.play(wrong, says("Two."), calls("final_answer", item="kettle", count=2))
    async with ReActAgent(model=OpenAIChatModel("m", base_url=provider.url)) as agent:
        reply = await agent.call("go", output=Order)
    assert (reply.output.count, len(reply.messages), reply.usage.total_tokens) == (2, 2, 18)
    assert (
        "count: Input should be greater than 0" in provider.requests[1]["messages"][-1]["content"]
    )
    assert ["tool_choice" in request for request in provider.requests] == [False, False, True]


async def test_retries_are_bounded_and_paid_for():
    model, session = ScriptedModel(lambda request: "No.", usage=Usage(1, 1)), Session()
    with pytest.raises(OutputError, match="no valid answer"):
        await ReActAgent(model=model, output_retries=3).call("go", session=session, output=Order)
    assert (len(model.requests), session.usage.total_tokens, session.messages) == (4, 8, [])


async def test_an_answer_given_beside_a_tool_call_waits_for_its_result():
    agent = agent_with([[tool_call("look"), answer(item="guess", count=9)], KETTLES], [look])
    reply = await agent.call("go", output=Order)
    assert ([result.name for result in results(reply)], reply.output.item) == (["look"], "kettle")


async def test_the_closing_request_asks_for_the_object():
    agent = agent_with([tool_call("look"), KETTLES], [look], max_iters=1)
    reply = await agent.call("go", output=Order)
    assert (reply.stop_reason, reply.output.count) == ("max_iters", 2)
    closing = agent.model.requests[-1]
    assert (tool_names(closing), closing.settings) == (["final_answer"], {})


async def test_what_a_hook_redacts_is_not_in_the_object():
    def redact(event):
        event.message = replace(event.message, content=event.message.text.replace("kettle", "*"))

    agent = agent_with([KETTLES])
    agent.bus.subscribe(PostCallEvent, redact)
    assert (await agent.call("go", output=Order)).output.item == "*"


async def test_a_call_that_ends_early_has_no_object_until_it_is_resumed():
    agent = agent_with([tool_call("look"), KETTLES], [look], hooks=[ApprovalHook(["look"])])
    session = Session()
    held = await agent.call("go", session=session, output=Order)
    with pytest.raises(OutputError, match="awaiting_approval"):
        _ = held.output
    resumed = await agent.call(session=session, decisions={held.pending[0].id: True}, output=Order)
    assert resumed.output.count == 2


async def test_a_hooks_refusal_is_never_taken_for_the_object():
    agent = agent_with([])
    agent.bus.subscribe(PreCallEvent, lambda event: event.stop("404"))
    with pytest.raises(OutputError, match="stopped"):
        _ = (await agent.call("go", output=int)).output


@pytest.mark.parametrize("kind", [Session, Order(item="a", count=1), {"type": "object"}, 3])
async def test_what_is_no_type_with_a_schema_is_refused(kind):
    with pytest.raises(ConfigurationError, match="output="):
        await agent_with([]).call("go", output=kind)
