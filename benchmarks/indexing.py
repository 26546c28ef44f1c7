"""The cost of indexing a folder of skills into a box. Each figure is from a fresh process."""

import asyncio
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentskills import SkillBox
from agentskills.repositories import FileSystemSkillRepository

ROUNDS = 5


def write_skills(root, count):
    for n in range(count):
        (scripts := root / f"skill-{n}" / "scripts").mkdir(parents=True)
        (scripts / "run.py").write_text("print('done')\n")
        description = f"Handles task number {n}. " + "Use it when the request is of that kind. " * 4
        front = f"name: skill-{n}\ndescription: {description}\nlicense: MIT"
        (scripts.parent / "SKILL.md").write_text(f"---\n{front}\n---\n" + "Do a step.\n" * 400)


async def measure(folder):
    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

    box, figures, before = (
        SkillBox(repositories=[FileSystemSkillRepository(folder)]),
        {},
        peak_megabytes(),
    )
    for name in ("first CPU s", "unchanged CPU s"):
        started = time.process_time()
        await box.refresh()
        figures[name] = time.process_time() - started
    return {**figures, "added MB": peak_megabytes() - before, "skills": len(box.skills)}


def main():
    medians = {}
    with tempfile.TemporaryDirectory() as root:
        runs = {1000: [], 10_000: []}
        for count in runs:
            write_skills(Path(root, str(count)), count)
        for _ in range(ROUNDS):
            for count, figures in runs.items():
                command = [sys.executable, __file__, f"{root}/{count}"]
                figures.append(json.loads(subprocess.check_output(command)))
    for count, figures in runs.items():
        medians[count] = {key: statistics.median(run[key] for run in figures) for key in figures[0]}
        assert medians[count]["skills"] == count
        print({key: round(value, 2) for key, value in medians[count].items()})
    ratio = medians[10_000]["first CPU s"] / medians[1000]["first CPU s"]
    print(f"10,000 cost {ratio:.1f} times 1,000")


if sys.argv[1:]:
    print(json.dumps(asyncio.run(measure(sys.argv[1]))))
else:
    main()
