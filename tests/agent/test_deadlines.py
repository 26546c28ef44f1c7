"""A step begins without a turn of the loop, yet never after a cancellation or a deadline."""

import asyncio
import time

import anyio
import pytest

from agentskills import Session
from agentskills.events import PreActingEvent, SubAgentEvent
from agentskills.hooks import ApprovalHook
from agentskills.testing import tool_call
from tests.support.helpers import agent_with


def refunding(ran, **options):
    async def refund():
        ran.append(True)

    return agent_with([tool_call("refund"), "Done."], [refund], **options)


async def test_no_tool_starts_after_a_deadline_that_passed_in_a_busy_hook():
    agent = refunding(ran := [])

    @agent.bus.on(PreActingEvent)
    def keep_busy(event):
        deadline.reschedule(asyncio.get_running_loop().time() + 0.002)
        while time.monotonic() < deadline.when() + 0.002:
            pass

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await agent.call("go")
    assert not ran


async def test_no_request_is_sent_after_a_deadline_that_passed_in_a_busy_tool():
    async def keep_busy():
        deadline.reschedule(asyncio.get_running_loop().time() + 0.002)
        while time.monotonic() < deadline.when() + 0.002:
            pass

    agent = agent_with([tool_call("keep_busy"), "Done."], [keep_busy])
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await agent.call("go")
    assert len(agent.model.requests) == 1


async def test_calls_that_never_wait_still_let_a_time_out_through():
    agent = agent_with(lambda request: "Hi.")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            for _ in range(100_000):
                await agent.call("go")


async def test_a_resume_that_is_cancelled_already_keeps_the_approval_pending():
    agent, session = refunding(ran := [], hooks=[ApprovalHook(["refund"])]), Session()
    [request] = (await agent.call("go", session=session)).pending
    with anyio.CancelScope() as scope:
        scope.cancel()
        await agent.call(session=session, decisions={request.id: True})
    assert (session.pending, ran) == ([request], [])


async def test_a_reader_who_cancels_at_a_sub_agents_tool_keeps_it_from_starting():
    helper = refunding(ran := []).as_tool("helper", description="Helps.")
    with anyio.CancelScope() as scope:
        async with agent_with([tool_call("helper", task="Go.")], [helper]).stream("go") as events:
            async for event in events:
                if isinstance(event, SubAgentEvent) and isinstance(event.event, PreActingEvent):
                    scope.cancel()
    assert scope.cancelled_caught and not ran


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="From Python 3.12.")
async def test_eager_tasks_work():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        assert (await refunding([]).call("go")).text == "Done."
        async with refunding([]).stream("go", session=(session := Session())) as events:
            await anext(events)
        assert session.messages == []
    finally:
        loop.set_task_factory(None)


async def test_no_tool_starts_after_a_deadline_that_passed_just_as_a_hook_woke(monkeypatch):
    monkeypatch.setattr("agentskills._internal.concurrency._next_turn", float("inf"))
    agent = refunding(ran := [])

    @agent.bus.on(PreActingEvent)
    async def wait(event):
        await asyncio.sleep(0)
        deadline.reschedule(asyncio.get_running_loop().time() + 0.0001)
        while time.monotonic() <= deadline.when():
            pass

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await agent.call("go")
    assert not ran
