"""What 10,000 skills cost a call, beside 50: the request, the search and the CPU over SSE.

Descriptions have 15 to 60 made-up words that follow Zipf's law, and bodies have 600. Each of 500
questions mixes words from two descriptions. Search goes by keywords. Calls are timed once the
bodies are read, and the folder is not watched; `refresh` measures both of those costs.
"""

import asyncio
import json
import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median, quantiles

from agentskills import SkillBox
from agentskills.repositories import FileSystemSkillRepository
from benchmarks.harness import ROUND_SECONDS, in_fresh_process, interleave, worker
from benchmarks.large_library import SIZE, large_library
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.roster import CONTENDERS, US
from benchmarks.scenario import DESCRIPTIONS, require

FEW = len(DESCRIPTIONS)
_SAMPLED_REQUESTS = 20


def run(bench):
    library = large_library(bench.scratch, bench.real_skills)
    folders = {FEW: bench.skills, SIZE: library.folder}
    # Reading bodies and looking for changes cost the same without calls; `refresh` measures them.
    unwatched = replace(CONTENDERS[US], options={"watch": False, "indexed": True})
    figures, trials = {}, {}
    with ExitStack() as workers:
        for count, folder in folders.items():
            order = workers.enter_context(worker(unwatched, folder, bench.url))
            order("ask", questions=library.questions)
            requests = [
                order("check", streamed=True, whole_catalogue=count == FEW)
                for _ in range(_SAMPLED_REQUESTS)
            ]
            figures[count] = {
                "bytes": max(len(request.encode()) for request in requests),
                "characters": max(map(_added_characters, requests, library.questions)),
            }
            trials[count] = partial(order, "time", streamed=True, seconds=ROUND_SECONDS)
        for count, samples in interleave(trials, bench.rounds).items():
            figures[count]["CPU ms"] = samples
    searches = in_fresh_process(_time_searches, library)
    first, *later = figures[SIZE]["search ms"] = searches
    p95 = quantiles(later, n=20)[-1]

    few, many = figures[FEW], figures[SIZE]
    rows = [
        ["Measure", f"{FEW} skills", f"{SIZE:,} skills"],
        ["First request, bytes", number(few["bytes"]), number(many["bytes"])],
        ["Its text about skills, characters", *(number(f["characters"]) for f in (few, many))],
        ["CPU for a call over SSE, ms", spread(few["CPU ms"]), spread(many["CPU ms"])],
        ["First search of an open box, ms", "", number(first)],
        ["Later searches, median and p95, ms", "", f"{number(median(later))} and {number(p95)}"],
    ]
    ratio = median(many["CPU ms"]) / median(few["CPU ms"])
    targets = [
        Target(f"Text about {SIZE:,} skills", many["characters"], 32_000, "characters"),
        Target(f"Search of {SIZE:,} skills, median", median(later), 5, "ms"),
        Target(f"CPU over SSE with {SIZE:,} skills, against {FEW}", ratio, 2),
    ]
    return Outcome("A large catalogue", rows, figures, targets)


def _added_characters(request, question):
    """All the text of the messages but the user's own; the agent has no system prompt."""
    contents = [message["content"] for message in json.loads(request)["messages"]]
    text = "".join(
        content if isinstance(content, str) else "".join(part["text"] for part in content)
        for content in contents
    )
    require(question in text and "skill" in text, "the question or the skills were not sent")
    return len(text) - len(question)


def _time_searches(library):
    async def search():
        times = []
        repository = FileSystemSkillRepository(library.folder)
        async with SkillBox(repositories=[repository], watch=False) as box:
            require(len(box.skills) == SIZE, "some skills were not read")
            for question in library.questions:
                started = time.perf_counter()
                found = await box.search(question, wait=0)
                times.append((time.perf_counter() - started) * 1000)
                require(found, "a search found nothing")
                if len(times) == 1:  # Only the first is made while the bodies are being read.
                    await box.search(question, wait=math.inf)
        return times

    return asyncio.run(search())
