"""CPU for a step of a long detached run on PostgreSQL, early and late in the run."""

import asyncio
import time
from itertools import pairwise
from operator import truediv
from statistics import median

from agentskills import ReActAgent, Toolkit
from agentskills.messages import TextBlock, ToolUseBlock
from agentskills.models import ChatModel, ModelResponse, OpenAIChatModel
from agentskills.runs import LocalRunner
from agentskills.sessions import PostgresSessionStore
from benchmarks.harness import interleave
from benchmarks.provider import STEPPING
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.scenario import require
from tests.support.postgres import Postgres

EARLY, LATE = 50, 200
_WINDOW = 10  # The steps on each side of those two that are counted with them.
_RESULT = "A line of the report, with forty bytes.\n" * 500
IN_PROCESS, OVER_HTTP = "In process", "Over HTTP"


class Stepper(ChatModel):
    """Calls the tool for as long as it may."""

    async def generate(self, request, on_delta=None):
        if request.settings.get("tool_choice") == "none":
            return ModelResponse([TextBlock("Done.")])
        return ModelResponse([ToolUseBlock(f"call_{len(request.messages)}", "read_report")])


async def milliseconds(model, address):
    """The CPU of a step, in all of this process's threads, at step `EARLY` and at step `LATE`."""
    clocks = []

    async def read_report():
        clocks.append(time.process_time() * 1000)
        return _RESULT

    store = PostgresSessionStore(address, create_tables=True)
    steps = LATE + _WINDOW + 1
    agent = ReActAgent(model=model, toolkit=Toolkit([read_report]), store=store, max_iters=steps)
    async with LocalRunner(agent) as runner:
        await (await runner.start("Read.", session_id=str(time.time()))).result()
    require(len(clocks) == steps, "the tool was not run in each step")
    costs = [after - before for before, after in pairwise(clocks)]
    return [median(costs[step - _WINDOW : step + _WINDOW]) for step in (EARLY, LATE)]


def run(bench):
    models = {
        IN_PROCESS: Stepper(),
        OVER_HTTP: OpenAIChatModel(STEPPING, base_url=bench.url, api_key="none"),
    }
    with Postgres() as server:
        trials = {
            name: lambda model=model: asyncio.run(milliseconds(model, f"{server.url}/runs"))
            for name, model in models.items()
        }
        figures = interleave(trials, min(bench.rounds, 5))
    rows, targets = [["Model", f"Step {EARLY}", f"Step {LATE}", "Ratio"]], []
    for name, samples in figures.items():
        early, late = zip(*samples, strict=True)
        ratio = median(map(truediv, late, early))
        rows.append([name, spread(early), spread(late), number(ratio)])
        targets.append(Target(f"A stored step {LATE} against step {EARLY}: {name}", ratio, 1.2))
    return Outcome("CPU for a stored step, ms", rows, figures, targets)
