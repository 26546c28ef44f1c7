from dataclasses import replace

import pytest

from agentskills import Message, Session, Tool
from agentskills.errors import ConfigurationError, HookError, ModelError
from agentskills.events import (
    ErrorEvent,
    PostActingEvent,
    PostCallEvent,
    PostReasoningEvent,
    PreActingEvent,
    PreCallEvent,
    PreReasoningEvent,
)
from agentskills.messages import ToolResult
from agentskills.testing import tool_call
from tests.support.helpers import agent_with, assert_provider_accepts, results


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(ran):
    async def send(to: list[str]):
        ran.append(to)
        return "sent"

    return agent_with([[tool_call("send", to=["a"]), tool_call("send", to=["b"])], "Done."], [send])


async def test_pre_call_changes_are_stored_and_pre_reasoning_changes_are_not(agent):
    @agent.bus.on(PreCallEvent)
    def redact(event):
        event.messages = [Message("user", "[redacted]")]

    @agent.bus.on(PreReasoningEvent)
    def steer(event):
        event.messages.append(Message("user", f"step {event.step}"))
        event.settings["temperature"] = 0

    reply = await agent.call("secret")
    assert [m.text for m in reply.messages if m.role == "user"] == ["[redacted]"]
    last = agent.model.requests[-1]
    assert [m.text for m in last.messages if m.role == "user"] == ["[redacted]", "step 2"]
    assert last.settings == {"temperature": 0}


async def test_the_tools_that_a_hook_leaves_in_the_request_are_the_ones_that_run(agent, ran):
    agent.bus.subscribe(PreReasoningEvent, lambda event: event.tools.clear())
    assert all(result.is_error for result in results(await agent.call("go")))
    assert ran == []

    other = agent_with([tool_call("extra"), "ok"])
    other.bus.subscribe(PreReasoningEvent, lambda e: e.tools.append(Tool(lambda: 7, name="extra")))
    assert results(await other.call("go"))[0].text == "7"


async def test_a_hook_denies_one_call_and_edits_another(agent, ran):
    @agent.bus.on(PreActingEvent)
    async def guard(event):
        if event.arguments["to"] == ["a"]:
            event.deny("Not to a.")
        event.arguments["to"].append("audit")

    reply = await agent.call("go")
    assert [(r.text, r.is_error) for r in results(reply)] == [("Not to a.", True), ("sent", False)]
    assert ran == [["b", "audit"]]
    assert reply.messages[1].tool_calls[1].arguments == {"to": ["b"]}


async def test_a_broken_guard_lets_no_tool_of_the_batch_through(agent, ran):
    agent.bus.subscribe(PreActingEvent, lambda event: {"a": True}[event.arguments["to"][0]])
    errors, session = [], Session()
    agent.bus.subscribe(ErrorEvent, lambda event: errors.append(event.error))

    with pytest.raises(HookError) as caught:
        await agent.call("go", session=session)
    assert (ran, errors) == ([], [caught.value])
    assert_provider_accepts(session.messages)


@pytest.mark.parametrize(
    ("event_type", "stored"), [(PreCallEvent, 0), (PreReasoningEvent, 2), (PreActingEvent, 4)]
)
async def test_any_pre_event_can_stop_the_call(agent, ran, event_type, stored):
    agent.bus.subscribe(event_type, lambda event: event.stop("Not today."))
    reply = await agent.call("go", session=(session := Session()))
    assert (reply.text, reply.stop_reason, ran) == ("Not today.", "stopped", [])
    assert len(session.messages) == stored
    assert_provider_accepts(session.messages)


async def test_post_events_replace_results(agent, ran):
    @agent.bus.on(PostReasoningEvent)
    def one_call_at_most(event):
        event.message = replace(event.message, content=event.message.content[:1])

    @agent.bus.on(PostActingEvent)
    def mask(event):
        event.result = ToolResult(event.result.text.upper())

    @agent.bus.on(PostCallEvent)
    def sign(event):
        event.message = replace(event.message, content=f"{event.message.text} Bye.")

    reply = await agent.call("go", session=(session := Session()))
    assert (ran, [result.text for result in results(session)]) == ([["a"]], ["SENT"])
    assert reply.text == session.messages[-1].text == "Done. Bye."


async def test_a_result_is_not_stored_past_a_hook_that_failed_to_check_it(agent):
    agent.bus.subscribe(PostActingEvent, lambda event: 1 / 0)
    with pytest.raises(HookError):
        await agent.call("go", session=(session := Session()))
    assert [result.is_error for result in results(session)] == [True, True]


async def test_a_failing_error_hook_does_not_hide_the_error():
    agent = agent_with([ModelError("down")])
    agent.bus.subscribe(ErrorEvent, lambda event: 1 / 0)
    with pytest.raises(ModelError, match="down"):
        await agent.call("go")


@pytest.mark.parametrize("event_type", [PostReasoningEvent, PostCallEvent])
async def test_a_hook_that_sets_text_for_a_message_fails_without_spoiling_the_session(
    agent, event_type
):
    agent.bus.subscribe(event_type, lambda event: setattr(event, "message", "redacted"))
    with pytest.raises(ConfigurationError, match="not a str"):
        await agent.call("go", session=(session := Session()))
    assert_provider_accepts(session.messages)


async def test_a_guard_can_read_the_values_that_the_tool_would_get():
    async def refund(amount: int, note: str = "none"):
        return "refunded"

    batch = [tool_call("refund", amount="400"), tool_call("refund", amount="x"), tool_call("other")]
    agent, seen = agent_with([batch, "Done."], [refund]), []
    agent.bus.subscribe(PreActingEvent, lambda event: seen.append(event.validated()))
    await agent.call("go")
    assert seen == [{"amount": 400, "note": "none"}, None, None]
