"""The CPU for one step over SSE as a conversation grows, against the bytes that it sends.

The session is kept in memory, and the answer is one chunk.
"""

import asyncio
import itertools
import time
from functools import partial
from statistics import median

import aiohttp

from agentskills import Message, ReActAgent, Session, SkillBox, Toolkit
from agentskills.messages import ToolResultBlock, ToolUseBlock
from agentskills.models import OpenAIChatModel
from agentskills.repositories import FileSystemSkillRepository
from benchmarks.harness import ROUND_SECONDS, in_fresh_process, interleave
from benchmarks.provider import BRIEF
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.scenario import ANSWER, QUESTION, require
from benchmarks.tools import FORECAST, TOOLS

LENGTHS = (20, 200, 2000)


def run(bench):
    figures = in_fresh_process(_measure, bench.skills, bench.url, bench.rounds)
    per_megabyte = [median(each["CPU ms"]) / each["bytes"] * 1e6 for each in figures.values()]
    rows = [["Messages", "Request, bytes", "CPU, ms", "CPU for each MB, ms"]] + [
        [f"{length:,}", number(each["bytes"]), spread(each["CPU ms"]), number(rate)]
        for (length, each), rate in zip(figures.items(), per_megabyte, strict=True)
    ]
    growth = max(longer / shorter for shorter, longer in itertools.pairwise(per_megabyte))
    target = Target("CPU for each byte sent, against a tenth of the history", growth, 1)
    return Outcome("A step as the history grows", rows, figures, [target])


def _measure(folder, url, rounds):
    box = SkillBox(Toolkit(TOOLS), repositories=[FileSystemSkillRepository(folder)])
    agent = ReActAgent(model=OpenAIChatModel(BRIEF, base_url=url, api_key="none"), skill_box=box)
    sessions = {length: Session(messages=_conversation(length)) for length in LENGTHS}
    with asyncio.Runner() as loop:
        loop.run(agent.__aenter__())
        try:
            sizes = {n: loop.run(_request_bytes(agent, each, url)) for n, each in sessions.items()}
            trials = {
                n: partial(lambda session: loop.run(_time_steps(agent, session)), each)
                for n, each in sessions.items()
            }
            samples = interleave(trials, rounds)
        finally:
            loop.run(agent.aclose())
    return {length: {"bytes": sizes[length], "CPU ms": samples[length]} for length in LENGTHS}


def _conversation(length):
    for turn in range(length // 4):
        call = ToolUseBlock(f"call_{turn}", "get_weather", {"city": "Oslo"})
        yield Message("user", QUESTION)
        yield Message("assistant", [call])
        yield Message("tool", [ToolResultBlock(call.id, call.name, FORECAST)])
        yield Message("assistant", ANSWER[:600])


async def _step(agent, session):
    length = len(session.messages)
    require((await agent.call(QUESTION, session=session)).text == "Done.", "there was no answer")
    del session.messages[length:]


async def _request_bytes(agent, session, url):
    await _step(agent, session)
    async with aiohttp.request("GET", f"{url}/seen") as response:
        request = (await response.json())[-1]
    require(request.count(FORECAST) == len(session.messages) // 4, "the history was not all sent")
    return len(request.encode())


async def _time_steps(agent, session):
    steps, started, deadline = 0, time.process_time(), time.monotonic() + ROUND_SECONDS
    while time.monotonic() < deadline:
        await _step(agent, session)
        steps += 1
    return (time.process_time() - started) / steps * 1000
