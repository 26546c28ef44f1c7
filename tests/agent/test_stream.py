import asyncio
from dataclasses import dataclass

import pytest

from agentskills import Session, ToolContext
from agentskills.errors import ConfigurationError, ModelError
from agentskills.events import DecisionEvent, ErrorEvent, Event, ReasoningChunkEvent, UsageEvent
from agentskills.hooks import ApprovalHook
from agentskills.messages import ThinkingBlock
from agentskills.testing import tool_call
from tests.support.helpers import agent_with


@dataclass
class Progress(Event):
    percent: int


async def test_the_stream_yields_the_very_events_of_the_bus():
    async def work(context: ToolContext):
        await context.publish(Progress(context.session, 50))
        yield "half"

    agent = agent_with([tool_call("work"), [ThinkingBlock("Hm."), "All done."]], [work])
    on_bus, session = [], Session()
    agent.bus.subscribe(Event, on_bus.append)
    async with agent.stream("go", session=session) as events:
        streamed = [event async for event in events]

    assert [type(event).__name__.removesuffix("Event") for event in streamed] == [
        *("PreCall", "PreReasoning", "PostReasoning"),
        *("PreActing", "Progress", "ActingChunk", "PostActing"),
        *("PreReasoning", *["ReasoningChunk"] * 3, "PostReasoning", "PostCall"),
    ]
    assert all(a is b and a.session is session for a, b in zip(streamed, on_bus, strict=True))
    chunks = [(e.thinking, e.text) for e in streamed if isinstance(e, ReasoningChunkEvent)]
    assert chunks == [("Hm.", ""), ("", "All"), ("", " done.")]
    assert events.reply.text == "All done."


async def test_a_slow_reader_holds_the_model_back():
    agent, produced = agent_with(["word " * 1000]), []
    agent.bus.subscribe(ReasoningChunkEvent, produced.append)
    async with agent.stream("go") as events:
        while not isinstance(await anext(events), ReasoningChunkEvent):
            pass
        for _ in range(200):
            await asyncio.sleep(0)
        assert len(produced) == 256
        async for _ in events:
            pass
    assert events.reply.text == "word " * 1000


async def test_a_failure_is_yielded_and_then_raised_as_itself():
    with pytest.raises(ModelError, match="down"):
        async with agent_with([ModelError("down")]).stream("go") as events:
            async for event in events:
                last = event
    assert isinstance(last, ErrorEvent) and not last.cancelled


async def test_a_generator_around_a_stream_can_be_closed_from_another_task():
    agent, session = agent_with(["word " * 1000]), Session()

    async def body():
        async with agent.stream("go", session=session) as events:
            async for event in events:
                yield event

    response = body()
    await anext(response)
    await asyncio.create_task(response.aclose())
    assert not session.busy


async def test_misuse_is_explained():
    stream = agent_with(["hi"]).stream("go")
    with pytest.raises(ConfigurationError, match="async with"):
        await anext(stream)
    async with stream:
        pass
    with pytest.raises(ConfigurationError, match="read to its end"):
        _ = stream.reply


async def test_a_reader_can_publish_events_of_its_own():
    agent = agent_with(["word " * 200])
    async with agent.stream("go") as events:
        async for event in events:
            if isinstance(event, ReasoningChunkEvent):
                await agent.bus.publish(Progress(event.session, 1))
    assert events.reply.stop_reason == "completed"


async def test_usage_and_decisions_reach_only_the_hooks_that_name_them():
    def pay():
        return "Paid."

    approval = ApprovalHook([pay], callback=lambda _: True)
    agent, named, others = agent_with([tool_call("pay"), "Done."], [pay], hooks=[approval]), [], []
    agent.bus.subscribe(UsageEvent, named.append)
    agent.bus.subscribe(DecisionEvent, named.append)
    agent.bus.subscribe(Event, others.append)
    async with agent.stream("go") as events:
        streamed = [event async for event in events]
    assert list(map(type, named)) == [UsageEvent, DecisionEvent, UsageEvent]
    assert streamed == others and not set(named) & set(streamed)
