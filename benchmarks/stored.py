"""A stored call as its session grows, in turns and in images; and a page of sessions.

Every timed call is made by a new agent on a newly opened store, so nothing is cached in memory.

An image has 200 kB. A stall is the most CPU that the loop's thread spends between two turns of a
1 ms timer.
"""

import asyncio
import gc
import os
import time
from contextlib import asynccontextmanager
from functools import partial
from statistics import mean, median

from agentskills import Message, ReActAgent, Session
from agentskills.hooks import CompactionHook
from agentskills.messages import ImageBlock, TextBlock, ToolResultBlock, ToolUseBlock
from agentskills.models import OpenAIChatModel
from agentskills.sessions import SessionKey, SQLiteSessionStore
from agentskills.sessions._session import ledger_of
from agentskills.testing import ScriptedModel
from benchmarks.harness import in_fresh_process, interleave
from benchmarks.provider import BRIEF
from benchmarks.report import Outcome, Target, spread
from benchmarks.scenario import ANSWER, QUESTION, require

WINDOW, IMAGE_BYTES, SESSIONS = 16_000, 200_000, 100_000
CALLS_A_ROUND = 5
SHORT, LONG = "100 turns, compacted", "10,000 turns, compacted"
PLAIN, SHRUNK = "100 tool calls, compacted", "100 tool calls with images, compacted"
SENT, UNSTORED = "100 images, all sent", "The same, from a session in memory"


def run(bench):
    calls = in_fresh_process(_measure_calls, bench.scratch, bench.url, bench.rounds)
    pages = in_fresh_process(asyncio_run, _measure_pages, bench.scratch, bench.rounds)
    rows = [["Session", "CPU of a call, ms", "Longest stall of the loop, ms"]]
    rows += [[name, spread(each["CPU"]), spread(each["stall"])] for name, each in calls.items()]
    rows += [[f"A page among {SESSIONS:,} of one user", spread(pages), ""]]
    cpu = {name: median(each["CPU"]) for name, each in calls.items()}
    stall = max(median(each["stall"]) for name, each in calls.items() if name != UNSTORED)
    targets = [
        Target("A stored call at 10,000 turns, against 100", cpu[LONG] / cpu[SHORT], 2),
        Target("With 100 images that are not sent, against none", cpu[SHRUNK] / cpu[PLAIN], 2),
        Target("With 100 that are sent, against no store", cpu[SENT] / cpu[UNSTORED], 2),
        Target("The longest stall in a stored call", stall, 20, "ms"),
        Target("A page of list_sessions", median(pages), 5, "ms"),
    ]
    return Outcome("Stored sessions as they grow", rows, {**calls, "pages": pages}, targets)


def asyncio_run(function, *arguments):
    return asyncio.run(function(*arguments))


def _turn(number):
    return [Message("user", f"{number}. {QUESTION}"), Message("assistant", ANSWER[:600])]


def _image():
    return ImageBlock.from_bytes(os.urandom(IMAGE_BYTES), "image/png")


def _photo(number):
    return [Message("user", [TextBlock(QUESTION), _image()]), _turn(number)[1]]


def _look(with_image, number):
    call = ToolUseBlock(f"call_{number}", "view_image")
    result = ToolResultBlock(call.id, call.name, ["Here.", *[_image()] * with_image])
    question, answer = _turn(number)
    return [question, Message("assistant", [call]), Message("tool", [result]), answer]


def _measure_calls(folder, url, rounds):
    path, model = folder / "calls.db", OpenAIChatModel(BRIEF, base_url=url, api_key="none")
    histories = {
        SHORT: (_turn, 100, True),
        LONG: (_turn, 10_000, True),
        PLAIN: (partial(_look, False), 100, True),
        SHRUNK: (partial(_look, True), 100, True),
        SENT: (_photo, 100, False),
    }

    @asynccontextmanager
    async def new_worker(compacts):
        hooks = [CompactionHook(WINDOW, model=ScriptedModel(lambda _: ANSWER[:600]))] * compacts
        async with SQLiteSessionStore(path) as store:
            yield ReActAgent(model=model, hooks=hooks, store=store)

    async def fill(name, make_turn, turns, compacts):
        async with new_worker(compacts) as agent:
            async with agent.store.open(name) as session:
                for number in range(turns):
                    session.messages += make_turn(number)
                    await ledger_of(session).writer.save()  # A record for each turn.
            await agent.call(QUESTION, session_id=name)  # Compacts it, as its calls would have.

    async def call(name):
        async with new_worker(name in histories and histories[name][2]) as agent:
            where = {"session_id": name}
            if name == UNSTORED:  # As it is before its first request: nothing is encoded yet.
                where = {"session": Session(messages=(await agent.store.load(SENT)).messages)}
            return await _timed(agent.call(QUESTION, **where))

    def trial(name):
        cpus, stalls = zip(*(loop.run(call(name)) for _ in range(CALLS_A_ROUND)), strict=True)
        return mean(cpus), max(stalls)

    with asyncio.Runner() as loop:
        try:
            for name, history in histories.items():
                loop.run(fill(name, *history))
            gc.collect()
            trials = {name: partial(trial, name) for name in [*histories, UNSTORED]}
            samples = interleave(trials, rounds)
        finally:
            loop.run(model.aclose())
    return {
        name: {"CPU": [cpu for cpu, _ in each], "stall": [stall for _, stall in each]}
        for name, each in samples.items()
    }


async def _timed(call):
    """A stall is the CPU that the loop's thread spends between two turns of a 1 ms timer."""
    longest = 0

    async def watch():
        nonlocal longest
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.thread_time() - before)

    watching, started = asyncio.create_task(watch()), time.process_time()
    await asyncio.sleep(0)
    require((await call).text == "Done.", "there was no answer")
    cpu = time.process_time() - started
    await asyncio.sleep(0.002)
    watching.cancel()
    return cpu * 1000, longest * 1000


async def _measure_pages(folder, rounds):
    async with SQLiteSessionStore(folder / "pages.db") as store:
        for first in range(0, SESSIONS, 1000):
            keys = (SessionKey(f"chat-{first + number}", "user") for number in range(1000))
            await asyncio.gather(*(store.write(key, [], title=QUESTION) for key in keys))
        samples, listed = [], await store.list_sessions("user", SESSIONS)
        require(len(listed) == SESSIONS, "not all sessions were listed")
        for after in [None, *listed[: -100 : SESSIONS // (10 * rounds)]]:  # From all depths.
            started = time.perf_counter()
            page = await store.list_sessions("user", after=after)
            samples.append((time.perf_counter() - started) * 1000)
            require(len(page) == 100, "a page was short")
    return samples
