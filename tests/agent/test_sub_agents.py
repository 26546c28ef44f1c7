import asyncio

import pytest

from agentskills import ReActAgent, Session, SkillBox, ToolContext, Toolkit
from agentskills.errors import HookError, ModelError
from agentskills.events import ActingChunkEvent, PreActingEvent, SubAgentEvent
from agentskills.hooks import ApprovalHook
from agentskills.messages import Usage
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import assert_provider_accepts, results, skill, tool_names


def agent(name, script, *tools, **options):
    model = ScriptedModel(script, usage=Usage(10, 1))
    tools = [t.as_tool(description="Helps.") if isinstance(t, ReActAgent) else t for t in tools]
    return ReActAgent(name, model=model, toolkit=Toolkit(tools) if tools else None, **options)


def boss_of(child):
    return agent("boss", [tool_call(child.name, task="Look."), "Done."], child)


async def whoami(context: ToolContext):
    session = context.session
    session.metadata.get("seen", []).append(1)
    return f"{session.user_id} {session.metadata['role']} {context.deps} {len(session.messages)}"


async def test_a_skill_bound_sub_agent_works_for_the_same_user_in_its_own_session():
    child = agent("helper", [tool_call("whoami"), lambda r: results(r)[0].text], whoami)
    box = SkillBox()
    box.register_skill(skill("deep"), tools=[child.as_tool(description="Helps.")])
    script = [load_skill("deep"), tool_call("helper", task="Who?"), "Done."]
    boss, session = agent("boss", script, skill_box=box), Session(user_id="u1")
    session.metadata.update(role="admin", seen=[])
    async with boss.stream("A secret", session=session, deps="db") as stream:
        events = [event async for event in stream]

    assert "helper" not in tool_names(boss.model.requests[0])
    assert results(session)[-1].text == "u1 admin db 2"
    assert session.metadata == {"role": "admin", "seen": []}
    assert stream.reply.usage == session.usage == Usage(50, 5)
    assert {event.session for event in events} == {session}
    inner = [type(e.event).__name__ for e in events if isinstance(e, SubAgentEvent)]
    assert (inner[0], inner[-1]) == ("PreCallEvent", "PostCallEvent")
    assert "".join(e.text for e in events if isinstance(e, ActingChunkEvent)) == "u1 admin db 2"


async def test_a_skill_that_is_switched_off_for_the_user_stays_off():
    box = SkillBox()
    box.register_skill(skill("payroll"))
    child = agent("helper", [load_skill("payroll"), lambda r: results(r)[0].text], skill_box=box)
    session = Session()
    box.set_skill_active("payroll", False, session)
    await boss_of(child).call("go", session=session)
    assert "Instructions" not in results(session)[0].text


async def test_the_outermost_guard_can_deny_a_tool_at_any_depth():
    inner = agent("inner", [tool_call("whoami"), "Denied."], whoami)
    boss, seen = boss_of(agent("middle", [tool_call("inner", task="Go."), "Ok."], inner)), []

    @boss.bus.on(SubAgentEvent)
    def guard(event):
        if isinstance(event.event, PreActingEvent) and event.event.tool_call.name == "whoami":
            seen.append((event.agent_name, event.depth))
            event.event.deny("No.")

    assert (await boss.call("go")).usage == Usage(60, 6)
    assert (seen, results(inner.model.requests[-1])[0].text) == ([("inner", 2)], "No.")


async def test_a_broken_guard_fails_the_whole_call():
    boss = boss_of(agent("helper", ["Hi."]))
    boss.bus.subscribe(SubAgentEvent, lambda event: 1 / 0)
    with pytest.raises(HookError):
        await boss.call("go")


async def test_cancelling_ends_the_sub_agents_tool_and_keeps_its_usage():
    started, ended = asyncio.Event(), []

    async def wait():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    session = Session()
    boss = boss_of(agent("helper", [tool_call("wait")], wait))
    call = asyncio.create_task(boss.call("go", session=session))
    await started.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert (ended, session.usage) == ([True], Usage(20, 2))
    assert_provider_accepts(session.messages)


async def test_a_failure_or_a_needed_approval_is_an_error_result():
    failing = agent("helper", [ModelError("Down.")])
    held = agent("helper", [tool_call("whoami")], whoami, hooks=[ApprovalHook(["whoami"])])
    for child, expected in ((failing, "helper failed: Down."), (held, "approval")):
        [result] = results(await boss_of(child).call("go"))
        assert result.is_error and expected in result.text


async def test_an_agent_that_calls_itself_runs_out_of_depth():
    def respond(request):
        return results(request)[0].text if results(request) else tool_call("loop", task="Again.")

    looping = agent("loop", respond)
    looping.toolkit.add(looping.as_tool(description="Helps."))
    assert "nest 5 deep" in (await looping.call("go")).text
