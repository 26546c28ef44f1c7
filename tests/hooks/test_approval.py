import asyncio

import pytest

from agentskills import ReActAgent, Session, SkillBox, Tool
from agentskills.errors import AgentSkillsError, ApprovalError
from agentskills.events import PreActingEvent
from agentskills.hooks import ApprovalHook
from agentskills.sessions import SQLiteSessionStore
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import agent_with, assert_provider_accepts, results, skill

BATCH = [tool_call("refund", amount=1), tool_call("note"), tool_call("refund", amount=2)]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make(ran):
    async def refund(amount: int):
        ran.append(amount)
        return "refunded"

    async def note():
        ran.append("note")
        return "noted"

    def make(script, hook=None, **options):
        box = SkillBox()
        box.register_skill(skill(), tools=[refund, note])
        box.code_execution().with_shell().enable()
        hooks = [hook or ApprovalHook(["refund"])]
        return ReActAgent(model=ScriptedModel(script), skill_box=box, hooks=hooks, **options)

    return make


async def pause(agent, **where):
    reply = await agent.call("go", skills=["demo"], **where)
    assert reply.stop_reason == "awaiting_approval"
    return [request.id for request in reply.pending]


async def test_a_batch_waits_whole_and_each_call_gets_exactly_one_result_in_another_agent(
    make, ran, tmp_path
):
    where = {"session_id": "s", "user_id": "u"}
    async with make(
        [load_skill("demo"), BATCH], store=SQLiteSessionStore(tmp_path / "db")
    ) as first:
        one, two = (await first.call("go", **where)).pending
    assert (ran, one.tool_name, two.arguments) == ([], "refund", {"amount": 2})

    async with make(["Done."], store=SQLiteSessionStore(tmp_path / "db")) as second:
        reply = await second.call(decisions={one.id: False, two.id: True}, **where)
        stored = await second.store.load("s", "u")
    assert (reply.text, set(ran), stored.pending) == ("Done.", {"note", 2}, [])
    assert [result.text[:7] for result in results(stored)[1:]] == ["Not run", "noted", "refunde"]
    assert_provider_accepts(stored.messages)


async def test_a_decision_is_used_once_even_in_a_race_and_covers_no_later_call(make, ran, tmp_path):
    async with make([BATCH[0], BATCH[0]], store=SQLiteSessionStore(tmp_path / "db")) as agent:
        [id] = await pause(agent, session_id="s")
        attempts = [agent.call(decisions={id: True}, session_id="s") for _ in range(5)]
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        [reply] = [each for each in outcomes if not isinstance(each, AgentSkillsError)]
        assert (ran, reply.stop_reason) == ([1], "awaiting_approval")
        with pytest.raises(ApprovalError):
            await agent.call(decisions={id: True}, session_id="s")


async def test_wrong_decisions_change_nothing(make, ran):
    agent, session = make([BATCH, "ok"]), Session()
    one, two = await pause(agent, session=session)
    for decisions in ({}, {one: True}, {one: True, two: "no"}, {one: True, two: True, "x": True}):
        with pytest.raises(ApprovalError, match="exactly these"):
            await agent.call(decisions=decisions, session=session)
    with pytest.raises(ApprovalError, match="No pending request has the id 'x'"):
        await agent.call(decisions={one: True, "x": True}, session=session)
    with pytest.raises(ApprovalError, match="no request"):
        await agent.call(decisions={one: True, two: True}, session=Session())
    assert ran == []
    await agent.call(decisions={one: True, two: True}, session=session)
    assert len(ran) == 3


async def test_a_decision_binds_to_the_arguments_that_were_shown(make, ran):
    agent, session = make([BATCH[0]]), Session()
    [id] = await pause(agent, session=session)
    agent.bus.subscribe(PreActingEvent, lambda event: event.arguments.update(amount=999), 9999)
    [again] = (await agent.call(decisions={id: True}, session=session)).pending
    assert (ran, again.arguments) == ([], {"amount": 999})


async def test_a_right_that_was_withdrawn_meanwhile_outranks_an_approval(make, ran):
    agent, session = make([BATCH[0], "ok"]), Session()
    [id] = await pause(agent, session=session)
    agent.skill_box.set_skill_active("demo", False)
    assert results(await agent.call(decisions={id: True}, session=session))[0].is_error
    assert ran == []


async def test_a_new_message_withdraws_the_requests(make, ran):
    agent, session = make([BATCH[0], "ok"]), Session()
    [id] = await pause(agent, session=session)
    await agent.call("Never mind.", session=session)
    assert_provider_accepts(agent.model.requests[-1].messages)
    with pytest.raises(ApprovalError):
        await agent.call(decisions={id: True}, session=session)
    assert ran == []


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_callback_decides_at_once(make, ran, is_async):
    def decide(event):
        verdict = event.arguments["amount"] == 2 or "no"
        return asyncio.sleep(0, verdict) if is_async else verdict

    hook = ApprovalHook(when=lambda event: "amount" in event.arguments, callback=decide)
    assert (await make([BATCH, "ok"], hook).call("go", skills=["demo"])).text == "ok"
    assert set(ran) == {"note", 2}


async def test_only_a_command_that_the_shell_would_refuse_is_asked_about(make):
    commands = [
        tool_call("execute_shell_command", command=c) for c in ("python -V", "echo a | tr a z")
    ]
    async with make([*commands, "ok"]) as agent, Session() as session:
        [id] = await pause(agent, session=session)
        assert "Python 3" in results(session)[0].text
        assert (
            "<stdout>z" in results(await agent.call(decisions={id: True}, session=session))[0].text
        )


async def test_a_refusal_is_not_forgotten_when_its_batch_is_held_again(make, ran):
    watched = ["refund"]
    hook = ApprovalHook(when=lambda event: event.tool_call.name in watched)
    agent, session = make([BATCH[:2], "ok"], hook), Session()
    [id] = await pause(agent, session=session)
    watched[:] = ["note"]
    refund, note = (await agent.call(decisions={id: False}, session=session)).pending
    await agent.call(decisions={refund.id: False, note.id: True}, session=session)
    assert ran == ["note"]


async def test_one_hooks_callback_does_not_answer_anothers_request(make, ran):
    agent = make([BATCH[0]])
    ApprovalHook(["refund"], callback=lambda event: True).register(agent.bus)
    assert (len(await pause(agent)), ran) == (1, [])


@pytest.mark.parametrize("named_by", ["function", "tool", "name"])
async def test_a_tool_is_guarded_however_it_is_named(named_by, caplog):
    def refund():
        raise AssertionError

    tool = Tool(refund, name="pay_back")
    hook = ApprovalHook([{"function": refund, "tool": tool, "name": "pay_back"}[named_by], "typo"])
    agent = agent_with(lambda request: tool_call("pay_back"), [tool], hooks=[hook])
    for _ in range(2):
        assert (await agent.call("go")).stop_reason == "awaiting_approval"
    assert caplog.messages == ["ApprovalHook guards 'typo', but no such tool exists."]
