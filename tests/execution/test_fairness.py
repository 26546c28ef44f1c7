import asyncio
from contextlib import AsyncExitStack, suppress

from agentskills import Session
from agentskills.execution import CommandLimits
from agentskills.execution._slots import FairSlots
from agentskills.hooks import DelegationHook
from agentskills.testing import tool_call


async def test_one_users_commands_leave_room_for_anothers(desk, tmp_path):
    desk = desk(work_dir=tmp_path, allow_any_command=True, limits=CommandLimits(concurrent_runs=4))
    sessions = [Session(user_id="busy") for _ in range(8)]
    wait = "touch $RANDOM$RANDOM; until [ -e done ]; do sleep 0.05; done"
    slow = asyncio.gather(*(desk.shell(wait, session=session) for session in sessions))
    workspace = await desk.box.workspace(sessions[0])
    while len(await workspace.files()) < 3:
        await asyncio.sleep(0.02)
    assert (await desk.shell("echo quick", session=Session(user_id="other"))).out == "quick"
    await workspace.write("done", "")
    assert not any(outcome.is_error for outcome in await slow)


async def test_waiting_users_take_turns_and_a_cancelled_one_costs_no_slot():
    slots, order = FairSlots(1), []

    async def run(user):
        async with slots.turn(user):
            order.append(user)
            await asyncio.sleep(0)

    async with slots.turn("first"):
        tasks = [asyncio.create_task(run(user)) for user in "xaaabbyc"]
        await asyncio.sleep(0)
        tasks[6].cancel()
    tasks[0].cancel()  # Just as it is given the slot.
    await asyncio.wait(tasks)
    assert "".join(order) == "abcaba"


async def test_one_users_sessions_leave_room_for_each_other_and_for_other_users():
    slots = FairSlots(32)
    async with AsyncExitStack() as stack:

        async def gets_a_turn(user, session):
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await stack.enter_async_context(slots.turn(user, session))
                    return True
            return False

        assert [await gets_a_turn("token", "greedy") for _ in range(25)].count(True) == 24
        assert [await gets_a_turn("token", number) for number in range(5)].count(True) == 4
        assert await gets_a_turn("another", "first")


async def test_sub_agents_take_their_turns_as_their_caller(desk, monkeypatch):
    turn, takers = FairSlots.turn, []
    monkeypatch.setattr(FairSlots, "turn", lambda s, *who: takers.append(who) or turn(s, *who))
    desk = desk()
    DelegationHook().register(desk.agent.bus)
    desk._calls["copy"] = [tool_call("execute_shell_command", command="python -V")]
    await desk.use(tool_call("delegate", task="copy"), tool_call("delegate", task="copy"))
    assert takers == [(desk.session, desk.session)] * 2
