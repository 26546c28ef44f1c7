"""The CPU of a warm in-process call among 5,000 tenants, against a box that has none.

Each tenant overrides the skill that is loaded, from a folder of its own. Each call is for the next
tenant, and the box's polling counts too.
"""

import asyncio
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from statistics import median

from agentskills import ReActAgent, Session, SkillBox, Toolkit
from agentskills.repositories import FileSystemSkillRepository
from agentskills.testing import ScriptedModel, load_skill, tool_call
from benchmarks.harness import ROUND_SECONDS, interleave, peak_megabytes
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.scenario import ANSWER, DESCRIPTIONS, QUESTION, body_of, require, write_skill
from benchmarks.tools import TOOLS

TENANTS = 5000
_OWN = "skill-7"  # Each tenant overrides this one, and its calls load it.
_NONE, _MANY = "No tenants", f"{TENANTS:,} tenants"
_worker = None


def run(bench):
    folder = bench.scratch / "tenants"
    for tenant in range(TENANTS):
        write_skill(folder / str(tenant), _OWN, DESCRIPTIONS[_OWN], f"{body_of(_OWN)} #{tenant}#")
    with ExitStack() as stack:
        trials, memory = {}, {}
        # A process for each, so that neither pays for the other's objects or polling.
        for name, own in ((_NONE, None), (_MANY, folder)):
            pool = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            memory[name] = pool.submit(_start, bench.skills, own).result()
            stack.callback(lambda pool=pool: pool.submit(_stop).result())
            trials[name] = partial(lambda pool: pool.submit(_time).result(), pool)
        figures = interleave(trials, 5 * bench.rounds)  # The difference is small.
    rows = [["Box", "CPU for a call, ms", "Peak memory, MB"]]
    rows += [[name, spread(figures[name]), number(memory[name])] for name in figures]
    ratio = median(many / none for many, none in zip(figures[_MANY], figures[_NONE], strict=True))
    target = Target(f"A warm call with {_MANY}, against none", ratio, 1.2)
    return Outcome("Skills per tenant", rows, figures, [target])


class _Worker:
    """Each call is for the next tenant in turn. The box is open, so its polling is counted too."""

    def __init__(self, shared, own):
        self._own = own
        options = own and {
            "tenant": lambda session: session.metadata["tenant"],
            "tenant_repositories": lambda tenant: [FileSystemSkillRepository(own / str(tenant))],
        }
        repositories = [FileSystemSkillRepository(shared)]
        box = SkillBox(Toolkit(TOOLS), repositories=repositories, **options or {})
        turns = [load_skill(f"{_OWN}_filesystem"), tool_call("get_weather", city="Oslo"), ANSWER]
        model = ScriptedModel(itertools.cycle(turns), record=False)
        self.agent, self.loop = ReActAgent(model=model, skill_box=box), asyncio.Runner()
        self._tenants = itertools.cycle(range(TENANTS))

    async def warm_up(self):
        await self.agent.__aenter__()
        for _ in range(TENANTS):
            await self._call()

    async def time(self):
        calls, started, deadline = 0, time.process_time(), time.monotonic() + ROUND_SECONDS
        while time.monotonic() < deadline:
            await self._call()
            calls += 1
        return (time.process_time() - started) / calls * 1000

    async def _call(self):
        tenant = next(self._tenants)
        reply = await self.agent.call(QUESTION, session=Session(metadata={"tenant": tenant}))
        loaded = reply.messages[2].tool_results[0].text
        require(loaded.endswith(f"#{tenant}#" if self._own else "check it."), "the wrong skill")


def _start(shared, own):
    global _worker
    _worker = _Worker(shared, own)
    _worker.loop.run(_worker.warm_up())
    return peak_megabytes()


def _time():
    return _worker.loop.run(_worker.time())


def _stop():
    with _worker.loop as loop:
        loop.run(_worker.agent.aclose())
