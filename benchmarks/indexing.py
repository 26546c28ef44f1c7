"""The cost of indexing a folder of skills into a box. Each figure is from a fresh process.

Each skill has a 4.6 KB SKILL.md and one script, and the files are in the page cache.
"""

import asyncio
import time
from functools import partial

from agentskills import SkillBox
from agentskills.repositories import FileSystemSkillRepository
from benchmarks.harness import in_fresh_process, interleave, peak_megabytes
from benchmarks.report import Outcome, spread
from benchmarks.scenario import require

COUNTS = (1000, 10_000)
_COLUMNS = "First refresh, CPU s", "Unchanged refresh, CPU s", "Added peak memory, MB"


def run(bench):
    trials = {}
    for count in COUNTS:
        _write_skills(folder := bench.scratch / f"indexing-{count}", count)
        trials[count] = partial(in_fresh_process, _measure, folder, count)
    figures = {
        count: dict(zip(_COLUMNS, zip(*runs, strict=True), strict=True))
        for count, runs in interleave(trials, min(bench.rounds, 3)).items()
    }
    rows = [["Skills", *_COLUMNS]]
    rows += [[f"{count:,}", *map(spread, columns.values())] for count, columns in figures.items()]
    return Outcome("Indexing a folder", rows, figures)


def _write_skills(root, count):
    for n in range(count):
        (scripts := root / f"skill-{n}" / "scripts").mkdir(parents=True)
        (scripts / "run.py").write_text("print('done')\n")
        description = f"Handles task number {n}. " + "Use it when the request is of that kind. " * 4
        front = f"name: skill-{n}\ndescription: {description}\nlicense: MIT"
        (scripts.parent / "SKILL.md").write_text(f"---\n{front}\n---\n" + "Do a step.\n" * 400)


def _measure(folder, count):
    box, before = SkillBox(repositories=[FileSystemSkillRepository(folder)]), peak_megabytes()

    async def refresh():
        started = time.process_time()
        await box.refresh()
        return time.process_time() - started

    with asyncio.Runner() as loop:
        figures = loop.run(refresh()), loop.run(refresh()), peak_megabytes() - before
    require(len(box.skills) == count, "some skills were not read")
    return figures
