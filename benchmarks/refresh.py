"""The longest that the event loop stands still while a box reads 10,000 skills.

A task that sleeps for 1 ms records how late it wakes, which includes waits for the GIL and for a
core, and how much CPU the loop's thread used meanwhile. Each case runs in three fresh processes.
"""

import asyncio
import math
import secrets
import time
from statistics import median

from agentskills import SkillBox
from agentskills.repositories import FileSystemSkillRepository
from benchmarks.harness import in_fresh_process
from benchmarks.large_library import SIZE, large_library
from benchmarks.report import Outcome, Target, spread
from benchmarks.scenario import body_of, require, write_skill

_COLUMNS = _STALL, _BUSY, _TOOK = "Longest stall, ms", "In the loop's own CPU, ms", "Takes, ms"
_REFRESHES = _FIRST, _UNCHANGED, _CHANGED = "First read", "Unchanged", "One skill changed"
_TICK = 0.001


def run(bench):
    folder = large_library(bench.scratch, bench.real_skills).folder
    runs = [in_fresh_process(_measure, folder) for _ in range(min(bench.rounds, 3))]
    figures = {
        case: {column: [each[case][column] for each in runs] for column in _COLUMNS}
        for case in runs[0]
    }
    rows = [["Case", *_COLUMNS]]
    rows += [[case, *map(spread, columns.values())] for case, columns in figures.items()]
    worst = max(median(figures[case][_STALL]) for case in _REFRESHES)
    target = Target(f"Stall in a refresh of {SIZE:,} skills", worst, 50, "ms")
    return Outcome(f"The event loop during a refresh of {SIZE:,} skills", rows, figures, [target])


def _measure(folder):
    async def refresh():
        box = SkillBox(repositories=[FileSystemSkillRepository(folder)])
        figures = {"Idle, for comparison": await _watch_loop(asyncio.sleep(1))}
        figures[_FIRST] = await _watch_loop(box.refresh())
        figures["Indexing, with the bodies"] = await _watch_loop(box.search("plan", wait=math.inf))
        figures[_UNCHANGED] = await _watch_loop(box.refresh())
        write_skill(folder, "skill-0", changed := f"Is {secrets.token_hex()}.", body_of("skill-0"))
        figures[_CHANGED] = await _watch_loop(box.refresh())
        require(len(box.skills) == SIZE, "some skills were not read")
        require(any(skill.description == changed for skill in box.skills), "the change was missed")
        await box.aclose()
        return figures

    return asyncio.run(refresh())


async def _watch_loop(work):
    """By the wall clock, a stall includes waits for the GIL and for a core; by CPU it does not."""
    task, started, stall, busy = asyncio.create_task(work), time.perf_counter(), 0, 0
    while not task.done():
        wall, cpu = time.perf_counter(), time.thread_time()
        await asyncio.sleep(_TICK)
        stall = max(stall, time.perf_counter() - wall - _TICK)
        busy = max(busy, time.thread_time() - cpu)
    task.result()
    return {_STALL: stall * 1000, _BUSY: busy * 1000, _TOOK: (time.perf_counter() - started) * 1000}
