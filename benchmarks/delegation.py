"""CPU for a stored call that delegates 50 tasks, against 51 separate stored calls.

The model is in the process, the sessions are in SQLite, and eight run at once on both sides.
"""

import asyncio
import itertools
import time
from statistics import median

from agentskills import ReActAgent, Toolkit
from agentskills.hooks import DelegationHook
from agentskills.messages import TextBlock, ToolUseBlock, Usage
from agentskills.models import ChatModel, ModelResponse
from agentskills.sessions import SQLiteSessionStore
from benchmarks.harness import interleave
from benchmarks.report import Outcome, Target, spread
from benchmarks.scenario import ANSWER, QUESTION, WEATHER, require
from benchmarks.tools import TOOLS

TASKS, AT_ONCE = 50, 8
DELEGATED, SEPARATE = f"One call that delegates {TASKS} tasks", f"{TASKS + 1} separate calls"


class Planner(ChatModel):
    """Each task is one tool call and an answer."""

    requests = 0

    async def generate(self, request, on_delta=None):
        self.requests += 1
        if request.messages[-1].role == "tool":
            content = [TextBlock(ANSWER)]
        elif request.messages[-1].text == QUESTION:
            content = [ToolUseBlock(WEATHER.id, WEATHER.name, WEATHER.arguments)]
        else:
            content = [ToolUseBlock(f"c{n}", "delegate", {"task": QUESTION}) for n in range(TASKS)]
        return ModelResponse(content, Usage(3000, 200))


def run(bench):
    store, ids = SQLiteSessionStore(bench.scratch / "delegation.db"), map(str, itertools.count())
    hooks = [DelegationHook(max_concurrent=AT_ONCE)]
    agent = ReActAgent(model=Planner(), toolkit=Toolkit(TOOLS), hooks=hooks, store=store)

    async def separately():
        turns = asyncio.Semaphore(AT_ONCE)  # As many at once, so that they share commits too.

        async def call():
            async with turns:
                await agent.call(QUESTION, session_id=next(ids))

        await asyncio.gather(*(call() for _ in range(TASKS + 1)))

    def timed(work):
        agent.model.requests, began = 0, time.process_time()
        loop.run(work)
        require(agent.model.requests == 2 * (TASKS + 1), "not every task was done")
        return (time.process_time() - began) * 1000

    trials = {
        DELEGATED: lambda: timed(agent.call("Share it out.", session_id=next(ids))),
        SEPARATE: lambda: timed(separately()),
    }
    with asyncio.Runner() as loop:
        samples = interleave(trials, bench.rounds)
        loop.run(agent.aclose())
    rows = [["On SQLite", "CPU, ms"], *([name, spread(each)] for name, each in samples.items())]
    ratio = median(samples[DELEGATED]) / median(samples[SEPARATE])
    return Outcome("Delegation", rows, samples, [Target("Delegated against separate", ratio, 1.5)])
