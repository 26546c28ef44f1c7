import asyncio
import gc
import weakref

import pytest

from agentskills import Message, errors
from agentskills.cli._assemble import open_store
from agentskills.events import PreReasoningEvent
from agentskills.runs import ClientTool, LocalRunner
from agentskills.sessions import SQLiteSessionStore
from agentskills.sessions._session import ledger_of
from tests.runs.conftest import WHERE, World, all_updates, text_of, until
from tests.sessions.conftest import address as address
from tests.support.helpers import eventually


class Shaky(SQLiteSessionStore):
    """Fails one write: before its commit, or after it, as when the answer is lost."""

    failing, is_committed = -1, False

    async def write(self, *arguments, **options):
        self.failing -= 1
        if (fails := self.failing == -1) and not self.is_committed:
            raise errors.SessionStoreError("The store is down.")
        written = await super().write(*arguments, **options)
        if fails:
            raise errors.SessionStoreError("The answer was lost.")
        return written


@pytest.mark.parametrize("is_committed", [False, True])
async def test_whichever_write_fails_the_tool_runs_once_and_followers_get_the_stored_text(
    is_committed, tmp_path
):
    async def fail(number):
        world, store = World(), Shaky(tmp_path / f"{number}.db", claim_seconds=3)
        async with LocalRunner(world.agent(store)) as runner:
            async with store.open("s", "u"):
                run = await runner.start("pay", on_busy="queue", **WHERE)
            store.failing, store.is_committed = number, is_committed
            updates = await all_updates(run)
            history = (await store.load("s", "u")).messages
        kinds = [update.kind for update in updates]
        assert [update.number for update in updates] == list(range(1, len(updates) + 1))
        assert [message.role for message in history] == ["user", "assistant", "tool", "assistant"]
        assert text_of(updates) == [history[1].text, history[3].text]
        assert (kinds.count("tool_call"), kinds.count("tool_result"), kinds[-1]) == (
            1,
            1,
            "finished",
        )
        assert world.ran == ["pay"]
        return store.failing < 0

    have_failed = await asyncio.gather(*map(fail, range(12)))
    assert have_failed[0] and not have_failed[-1]  # So every write had its turn.


async def test_runs_that_race_for_a_session_each_get_one_whole_turn(world, address):
    first = open_store(address)
    second = first if address == "memory" else open_store(address)
    async with LocalRunner(world.agent(first)) as one, LocalRunner(world.agent(second)) as two:
        starts = [
            runner.start(f"say {n}", run_id=f"{n}", on_busy="queue", **WHERE)
            for n in range(6)
            for runner in (one, two)
        ]
        replies = [await run.result() for run in await asyncio.gather(*starts)]
        texts = [message.text for message in (await one.agent.store.load("s", "u")).messages]
    assert sorted(texts[1::2]) == [reply.text for reply in replies[::2]] == list("012345")
    assert texts[::2] == [f"say {text}" for text in texts[1::2]]


async def test_a_queued_run_keeps_its_deps_in_the_process_that_started_it(new_agent, world):
    async with LocalRunner(new_agent()) as one, LocalRunner(new_agent()) as two:
        await until(await one.start("write", **WHERE), "text")
        run = await two.start("role", on_busy="queue", deps={"role": "guest"}, **WHERE)
        world.gate.set()
        assert (await run.result()).text == "Result: guest"


async def test_another_agent_on_the_store_leaves_a_run_alone(new_agent, world):
    async with LocalRunner(new_agent()) as runner:
        seen = await until(await runner.start("write", run_id="r", **WHERE), "text")
    world.gate.set()
    async with LocalRunner(new_agent(name="Admin")) as other:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(all_updates(await other.get("r", **WHERE), len(seen)), 0.5)


async def test_a_run_that_the_conversation_has_left_behind_is_not_repeated(new_agent, world):
    async with LocalRunner(new_agent()) as runner:
        await until(await runner.start("write", run_id="r", **WHERE), "text")
    async with new_agent() as agent:
        await agent.call("say other", **WHERE)
        async with LocalRunner(agent) as runner:
            with pytest.raises(errors.RunCancelledError, match="went on without"):
                await (await runner.get("r", **WHERE)).result()


async def test_a_run_that_its_session_has_forgotten_does_not_begin_anew(new_agent, world):
    async with LocalRunner(new_agent(), grace=0) as runner:
        await runner.start("wait", run_id="r", **WHERE)
        await eventually(lambda: world.ran)
    async with new_agent() as agent:
        async with agent.store.open("s", "u") as session:
            ledger_of(
                session
            ).marks.clear()  # As a plain request that reuses its id does, or 16 others.
        async with LocalRunner(agent) as runner:
            world.gate.set()
            assert (await all_updates(await runner.get("r", **WHERE)))[-1].kind == "cancelled"
    assert world.ran == ["wait"]


async def test_updates_expire_and_go_with_their_session(new_agent):
    async with LocalRunner(new_agent(), keep_updates=1) as runner:
        await all_updates(run := await runner.start("say hi", run_id="r", **WHERE))
        await asyncio.sleep(1.1)
        with pytest.raises(errors.RunNotFoundError):
            await runner.get("r", **WHERE)
    async with LocalRunner(new_agent()) as runner:
        await all_updates(run := await runner.start("say again", run_id="r", **WHERE))
        await runner.agent.store.delete("s", "u")
        with pytest.raises(errors.RunNotFoundError):
            await run.result()


@pytest.mark.parametrize(
    "given",
    [
        {"message": " "},
        {"message": Message("user", "hi", metadata={"live": object()})},
        {"run_id": ""},
        {"run_id": 7},
        {"session_id": "x" * 256},
        {"on_busy": "wait"},
        {"skills": ["none"]},
        {"decisions": {}},
        {"client_tools": [{"name": "locate"}]},
    ],
)
async def test_a_wrong_argument_is_refused_and_stores_nothing(new_agent, given):
    async with LocalRunner(new_agent()) as runner:
        with pytest.raises(errors.ConfigurationError):
            await runner.start(**{"message": "hi", **WHERE, **given})
        assert await runner.agent.store.list_sessions("u") == []
    with pytest.raises(errors.ConfigurationError, match="no tool name"):
        ClientTool("two words")


async def test_a_follower_of_this_process_s_run_does_not_poll_the_store(tmp_path):
    reads, is_waiting, may_go_on = [], asyncio.Event(), asyncio.Event()

    class Counting(SQLiteSessionStore):
        async def read(self, key, log, *rest):
            reads.append(log)
            return await super().read(key, log, *rest)

    async def hold(event):
        is_waiting.set()
        await may_go_on.wait()

    agent = World().agent(Counting(tmp_path / "sessions.db", claim_seconds=600))
    agent.bus.subscribe(PreReasoningEvent, hold)
    async with LocalRunner(agent) as runner:
        run = await runner.start("pay", **WHERE)
        await is_waiting.wait()
        reads.clear()
        following = asyncio.create_task(all_updates(run))
        await asyncio.sleep(1.5)
        assert sum(log.startswith("updates") for log in reads) <= 2
        may_go_on.set()
        assert (await following)[-1].kind == "finished"


async def test_an_ended_run_is_freed_without_a_garbage_collection(new_agent):
    agent, sessions = new_agent(), weakref.WeakSet()
    agent.bus.subscribe(PreReasoningEvent, lambda event: sessions.add(event.session))
    gc.disable()
    try:
        async with LocalRunner(agent) as runner:
            for _ in range(3):
                await (await runner.start("say hello", **WHERE)).result()
            await eventually(lambda: not sessions)
    finally:
        gc.enable()
