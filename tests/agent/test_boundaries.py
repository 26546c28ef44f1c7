"""What must not cross over: to a sub-agent, to another session, or past a pause or a cancel."""

import asyncio
from contextlib import suppress

import anyio
import pytest

from agentskills import Message, ReActAgent, Session, SkillBox
from agentskills.errors import ContextLengthError
from agentskills.events import PreActingEvent, PreReasoningEvent
from agentskills.hooks import ApprovalHook, CompactionHook
from agentskills.testing import ScriptedModel, tool_call
from tests.support.helpers import agent_with, results, skill, tool_names


async def test_a_skill_that_is_switched_on_for_the_caller_is_not_on_for_a_sub_agent():
    async def pay():
        return "paid"

    box = SkillBox()
    box.register_skill(skill("payroll"), tools=[pay])
    child = ReActAgent("helper", model=ScriptedModel(["Done."]), skill_box=box)
    script = [tool_call("helper", task="Look."), "Done."]
    box.set_skill_active("payroll", True, session := Session())
    await agent_with(script, [child.as_tool(description="Helps.")]).call("go", session=session)
    assert tool_names(child.model.requests[0]) == ["load_skill_through_path"]


async def test_a_tool_that_a_hook_withheld_does_not_run_when_its_batch_is_resumed():
    ran = []

    async def refund():
        ran.append("refund")

    async def erase():
        ran.append("erase")

    script = [[tool_call("refund"), tool_call("erase")], "Done."]
    agent, session = agent_with(script, [refund, erase], hooks=[ApprovalHook([refund])]), Session()

    @agent.bus.on(PreReasoningEvent)
    def withhold(event):
        event.tools = [tool for tool in event.tools if tool.name != "erase"]

    [request] = (await agent.call("go", session=session)).pending
    await agent.call(decisions={request.id: True}, session=session)
    assert ran == ["refund"]
    assert "no tool named 'erase'" in results(session)[1].text


async def test_one_sessions_refused_request_does_not_get_anothers_compacted():
    def long_chat():
        return Session(messages=[Message(r, "word " * 60) for r in ("user", "assistant") * 30])

    hook = CompactionHook(100_000, model=ScriptedModel(lambda request: "NOTES"))
    agent = agent_with([ContextLengthError("Too long."), "Ok.", "Ok."], hooks=[hook])
    for _ in range(2):
        await agent.call("go", session=long_chat())
    refused, compacted, other = (len(request.messages) for request in agent.model.requests)
    assert compacted < refused == other


@pytest.mark.parametrize("how", ["cancel", "anyio scope"])
async def test_no_request_is_sent_once_the_call_is_cancelled(how):
    agent, scope = agent_with(["Never asked."]), anyio.CancelScope()

    @agent.bus.on(PreReasoningEvent)
    def cancel(event):
        (task if how == "cancel" else scope).cancel()

    async def run():
        with scope:
            await agent.call("go")

    with suppress(asyncio.CancelledError):
        await (task := asyncio.create_task(run()))
    assert agent.model.requests == []
    assert task.cancelled() or scope.cancelled_caught


async def test_no_tool_starts_when_the_call_is_cancelled_just_before_its_batch():
    started = []

    async def launch():
        started.append(True)

    agent = agent_with([tool_call("launch")], [launch])
    agent.bus.subscribe(PreActingEvent, lambda event: task.cancel())
    with pytest.raises(asyncio.CancelledError):
        await (task := asyncio.create_task(agent.call("go")))
    assert started == []
