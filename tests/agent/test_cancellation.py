"""One conversation, cut off at each turn of the event loop in each way that callers have."""

import asyncio
import itertools
from contextlib import suppress

import anyio
import pytest

from agentskills import ReActAgent, Session, SkillBox
from agentskills.events import ErrorEvent, Event, PostActingEvent, PreActingEvent
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import agent_with, assert_provider_accepts, results, skill


class Scene:
    def __init__(self):
        self.session = Session()
        self.cut = False
        self.late_starts = []
        self.running = 0
        self.finished = set()
        box = SkillBox()
        box.register_skill(skill(), tools=[self.work, self.narrate])
        batch = [tool_call("work", turns=1), tool_call("narrate"), tool_call("work", turns=9)]
        script = [load_skill("demo"), ["Working.", *batch], tool_call("work", turns=2), "All done."]
        self.agent = ReActAgent(model=ScriptedModel(script), skill_box=box)
        self.agent.bus.subscribe(Event, lambda event: asyncio.sleep(0))
        self.agent.bus.subscribe(PostActingEvent, lambda e: self.finished.add(e.tool_call.id), 9999)

    async def work(self, turns: int):
        self.late_starts += [turns] * self.cut
        self.running += 1
        try:
            for _ in range(turns):
                await asyncio.sleep(0)
            return "worked"
        finally:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # Clean-up that itself awaits.
            self.running -= 1

    async def narrate(self):
        yield await self.work(1)
        yield "more"

    async def call(self):
        await self.agent.call("go", session=self.session)

    async def stream(self):
        async with self.agent.stream("go", session=self.session) as events:
            async for _ in events:
                pass

    def check(self, tasks_before):
        assert asyncio.all_tasks() == tasks_before
        assert (self.late_starts, self.running, self.session.busy) == ([], 0, False)
        assert_provider_accepts(self.session.messages)
        assert {r.id for r in results(self.session) if not r.is_error} == self.finished


@pytest.mark.parametrize("entry", ["call", "stream"])
@pytest.mark.parametrize("how", ["cancel", "cancel repeatedly", "anyio scope", "timeout"])
async def test_cancelling_at_any_point_leaves_nothing_behind(entry, how):
    before = asyncio.all_tasks()
    for turns in itertools.count(1):
        scene, scope, deadline = Scene(), anyio.CancelScope(), asyncio.timeout(None)

        async def run(scene=scene, scope=scope, deadline=deadline):
            with scope:
                async with deadline:
                    await getattr(scene, entry)()

        task = asyncio.create_task(run())
        for _ in range(turns):
            await asyncio.sleep(0)
        if task.done():
            task.result()
            break
        if how == "timeout":
            deadline.reschedule(0)
            await asyncio.sleep(0)
        else:
            (scope if how == "anyio scope" else task).cancel()
        scene.cut = True
        while how == "cancel repeatedly" and task.cancel():
            await asyncio.sleep(0)
        with suppress(asyncio.CancelledError, TimeoutError):
            await task
        scene.check(before)
        assert task.cancelled() or not how.startswith("cancel"), "it was swallowed"
    assert turns > 40


async def test_leaving_a_stream_after_any_event_leaves_nothing_behind():
    before = asyncio.all_tasks()
    for count in itertools.count():
        scene = Scene()
        async with scene.agent.stream("go", session=scene.session) as events:
            seen = [await anext(events, None) for _ in range(count)]
            scene.cut = True
        scene.check(before)
        if None in seen:
            break
    assert count > 20


async def test_a_reader_who_leaves_at_pre_acting_keeps_the_tool_from_starting():
    started = []

    async def launch():
        started.append(True)

    agent, session = agent_with([tool_call("launch"), "ok"], [launch]), Session()
    async with agent.stream("go", session=session) as events:
        while not isinstance(await anext(events), PreActingEvent):
            pass
        for _ in range(50):
            await asyncio.sleep(0)
    assert started == []
    assert results(session)[0].text.startswith("Not run")


async def test_a_tool_that_swallows_cancellation_does_not_keep_the_call_alive():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            task.cancel()
            await asyncio.Event().wait()

    agent, ends = agent_with([tool_call("stubborn"), "never"], [stubborn]), []
    agent.bus.subscribe(ErrorEvent, lambda event: ends.append(event.cancelled))
    task = asyncio.create_task(agent.call("go"))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (len(agent.model.requests), ends) == (1, [True])
