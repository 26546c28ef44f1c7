"""The wall time of a workbench command that does nothing, and the memory of an idle computer.

The time runs from before the tool to after it, and each command is a call of its own. The memory is
the proportional set size of a computer's processes, averaged over ten computers.
"""

import asyncio
import os
import shutil
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median

from agentskills import AgentSkill, ReActAgent, Session, SkillBox
from agentskills.events import PostActingEvent, PreActingEvent
from agentskills.execution.sandbox import BubblewrapSandbox, Policy
from agentskills.execution.sandbox._system import readable_paths
from agentskills.testing import ScriptedModel, tool_call
from benchmarks.report import Outcome, Target, number
from benchmarks.scenario import require

STARTS_IN_A_ROUND = 10
FILES, IDLE_COMPUTERS = 50_000, 10
BASH = ["bash", "-c", "true"]
PLAIN, EMPTY = "bash -c true", "On a running computer"
FULL = f"The same, with {FILES:,} files in the workspace"
FILL = f"seq 100 | xargs mkdir; for d in *; do (cd $d; seq {FILES // 100} | xargs touch); done"


def respond(request):
    last = request.messages[-1]
    return "ok" if last.role == "tool" else tool_call("execute_shell_command", command=last.text)


async def directly(command):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    await process.communicate()
    require(process.returncode == 0, f"{command[0]} failed")
    return (time.perf_counter() - started) * 1000


class Bench:
    """Each command is a call of its own, timed from before its tool to after it."""

    def __init__(self, *, background):
        box, self._moments = SkillBox(), []
        box.register_skill(AgentSkill("demo", "A demo.", "Do it.", resources={"scripts/x.py": ""}))
        box.code_execution().workbench(background=background).enable()
        self.agent = ReActAgent(model=ScriptedModel(respond, record=False), skill_box=box)
        for kind in (PreActingEvent, PostActingEvent):
            self.agent.bus.subscribe(kind, lambda event: self._moments.append(time.perf_counter()))

    async def run(self, session, command="true"):
        reply = await self.agent.call(command, session=session, skills=["demo"])
        require(not reply.messages[-2].tool_results[0].is_error, f"{command} failed")
        return (self._moments[-1] - self._moments[-2]) * 1000

    async def first(self):
        async with Session() as session:
            return await self.run(session)


def memory_below(pid):
    """In MB: the proportional set size of all its descendants."""
    total = 0
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                text = Path(f"/proc/{child}/smaps_rollup").read_text()
                total += int(text.partition("Pss:")[2].split()[0]) * 1024 / 1e6
                total += memory_below(child)
    return total


async def measure(starts, bwrap):
    lasting, passing = Bench(background=True), Bench(background=False)
    empty, full, alone = Session(), Session(), Session()
    contenders = {
        PLAIN: partial(directly, BASH),
        **({"bwrap by itself": partial(directly, bwrap)} if shutil.which("bwrap") else {}),
        EMPTY: partial(lasting.run, empty),
        FULL: partial(lasting.run, full),
        "The first, which starts a computer": lasting.first,
        "Without background=True": partial(passing.run, alone),
    }
    times = {name: [] for name in contenders}
    async with lasting.agent, passing.agent, AsyncExitStack() as stack:
        before = memory_below(os.getpid())
        for _ in range(IDLE_COMPUTERS):
            await lasting.run(await stack.enter_async_context(Session()))
        idle = (memory_below(os.getpid()) - before) / IDLE_COMPUTERS
        await lasting.run(full, FILL)
        for _ in range(starts):
            for name, start in contenders.items():
                times[name].append(await start())
    return times, idle


def run(bench):
    policy = Policy(cwd=Path("/"), read=readable_paths(False))
    bwrap = BubblewrapSandbox()._wrapped(["--", *BASH], policy)["command"]
    times, idle = asyncio.run(measure(STARTS_IN_A_ROUND * bench.rounds, bwrap))
    added = {name: median(each) - median(times[PLAIN]) for name, each in times.items()}
    rows = [["Command", "Takes, ms", "Added, ms"]] + [
        [name, number(median(each)), number(added[name])] for name, each in times.items()
    ]
    targets = [
        Target("What a running computer adds to a command", added[EMPTY], 10, "ms"),
        Target(f"The same, with {FILES:,} files", added[FULL], 10, "ms"),
        Target("The memory of an idle computer", idle, 10, "MB"),
    ]
    return Outcome("A workbench command that does nothing", rows, times, targets)
