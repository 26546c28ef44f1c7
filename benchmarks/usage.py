"""What `SkillUsageHook` adds to the server's CPU for one AG-UI call, its writes included.

The skills are in a SQLite registry. The hook writes ten times as often as by default, so that its
writes fall inside the rounds. The run checks that every call was counted.
"""

import asyncio
from contextlib import ExitStack
from functools import partial
from operator import truediv
from statistics import median

from agentskills.registry import SkillRegistry
from benchmarks.harness import interleave
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.roster import Contender
from benchmarks.scenario import QUESTION, require
from benchmarks.served import CLIENTS, milliseconds
from benchmarks.servers import hosted

WITHOUT, WITH = "Without the hook", "With SkillUsageHook"
_MODULES = {WITHOUT: "ours_registry", WITH: "ours_usage"}
_CALLS = 10  # Of each client, in one round.


async def _counted_runs(scratch):
    await asyncio.sleep(1)  # For the last batch.
    runs = 0
    for path in scratch.glob("*.registry"):
        async with SkillRegistry(path) as registry:
            runs += sum(usage.runs for usage in await registry.usage())
    return runs


def run(bench):
    def trial(server):
        return asyncio.run(milliseconds(server, QUESTION, _CALLS))

    rounds = 3 * bench.rounds  # The difference is smaller than one round's noise.
    with ExitStack() as stack:
        trials = {}
        for name, module in _MODULES.items():
            contender = Contender(
                name, f"benchmarks.contenders.{module}", (), options={"path": "/ag-ui"}
            )
            server = stack.enter_context(hosted(contender, bench.skills, bench.url, bench.scratch))
            trials[name] = partial(trial, server)
        figures = interleave(trials, rounds)
        counted, made = asyncio.run(_counted_runs(bench.scratch)), (rounds + 1) * CLIENTS * _CALLS
    require(counted == made, f"the hook counted {counted} of {made} calls")

    ratio = median(map(truediv, figures[WITH], figures[WITHOUT]))
    rows = [
        ["Server", "CPU for a call, ms", "Ratio"],
        [WITHOUT, spread(figures[WITHOUT]), "1.00"],
        [WITH, spread(figures[WITH]), number(ratio)],
    ]
    target = Target("CPU of a served call, with SkillUsageHook against without", ratio, 1.05)
    return Outcome("Counting usage", rows, figures, [target])
