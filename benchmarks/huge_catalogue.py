"""100,000 skills in a folder: a refresh against the start, and what a filter costs a call.

Times are CPU in all threads. The refreshes follow the start at once, while search is still reading
the bodies. The filter passes half of the skills, for three roles in turn.
"""

import asyncio
import json
import time
from statistics import median

from agentskills import Session, SkillBox
from agentskills.repositories import FileSystemSkillRepository
from benchmarks.harness import in_fresh_process, interleave
from benchmarks.large_library import made_up_skills
from benchmarks.report import Outcome, Target, spread
from benchmarks.scenario import require, write_skill

SIZE, _FEW = 100_000, 1000
_START, _REFRESH = "Start, s", "Refresh after one change, s"
_PLAIN, _KEYED = "A filter in each call, ms", "With `filter_key`, ms"


def run(bench):
    figures = {}
    for size in (_FEW, SIZE):
        folder = bench.scratch / f"huge-{size}"
        for number, (_, description, body) in made_up_skills(size):
            write_skill(folder, f"skill-{number}", json.dumps(description), body)
        time.sleep(2)  # What has only just been written is always listed again.
        figures[size] = in_fresh_process(_measure, folder, size, min(bench.rounds, 5))
    few, many = figures.values()
    rows = [["Measure", f"{_FEW:,} skills", f"{SIZE:,} skills"]]
    rows += [[name, spread(few[name]), spread(many[name])] for name in many]
    refresh = median(many[_REFRESH]) / median(many[_START])
    growth = median(many[_KEYED]) / median(few[_KEYED])
    targets = [
        Target(f"A refresh of {SIZE:,} skills, against the start", refresh, 0.05),
        Target(f"A filter with a key at {SIZE:,} skills, against {_FEW:,}", growth, 2),
    ]
    return Outcome("A huge catalogue", rows, figures, targets)


def _measure(folder, size, rounds):
    def may_use(skill, session):
        return skill.name[-1] in session.metadata["digits"]

    repositories = [FileSystemSkillRepository(folder)]
    options = {"repositories": repositories, "skill_filter": may_use, "watch": False}
    box = SkillBox(**options, filter_key=lambda session: session.metadata["digits"])
    plain = SkillBox(**options)
    with asyncio.Runner() as loop:
        figures = {_START: [loop.run(_seconds(box.__aenter__()))], _REFRESH: []}
        for round in range(rounds):
            write_skill(folder, f"skill-{round}", f"Is changed{round}.", "Do it.")
            figures[_REFRESH].append(loop.run(_seconds(box.refresh())))
            found = loop.run(box.search(f"changed{round}", wait=0))
            require(found[0].name == f"skill-{round}", "the change was missed")
        require(len(box.skills) == size, "some skills were not read")
        trials = {
            _PLAIN: lambda: loop.run(_filtering(plain, 3)),
            _KEYED: lambda: loop.run(_filtering(box, 3000)),
        }
        figures |= interleave(trials, rounds)
        loop.run(box.__aexit__())
        loop.run(plain.aclose())
    return figures


async def _seconds(work):
    """Of CPU, in all threads."""
    started = time.process_time()
    await work
    return time.process_time() - started


async def _filtering(box, calls):
    """The step of a call that applies the filter, for three roles in turn."""
    sessions = [
        Session(metadata={"digits": ("01234", "56789", "13579")[n % 3]}) for n in range(calls)
    ]
    started = time.thread_time()
    for session in sessions:
        await box.begin_call(session)
    return (time.thread_time() - started) / calls * 1000
