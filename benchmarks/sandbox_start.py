"""The wall time that a sandbox adds to the start of an empty Python script, beside plain bwrap."""

import asyncio
import sys
import time
from functools import partial
from statistics import median

from agentskills.execution.sandbox import BubblewrapSandbox, LandlockSandbox, Policy
from agentskills.execution.sandbox._system import readable_paths, search_path
from benchmarks.report import Outcome, number
from benchmarks.scenario import require

STARTS_IN_A_ROUND = 10
SCRIPT = [sys.executable, "-S", "-c", "pass"]


async def ignore(text, channel):
    pass


async def directly(command, policy):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, env=policy.env, **pipes)
    await process.communicate()
    return process.returncode


async def measure(policy, starts):
    bwrap = BubblewrapSandbox()._confinement(SCRIPT, policy)["command"]
    async with LandlockSandbox() as full, LandlockSandbox(namespaces=False) as plain:
        contenders = {
            "unsandboxed": partial(directly, SCRIPT, policy),
            "bwrap by itself": partial(directly, bwrap, policy),
            full.name: partial(full.run, SCRIPT, policy, ignore),
            plain.name: partial(plain.run, SCRIPT, policy, ignore),
            f"{full.name}, outside async with": partial(
                LandlockSandbox().run, SCRIPT, policy, ignore
            ),
        }
        times = {name: [] for name in contenders}
        for _ in range(starts):
            for name, start in contenders.items():
                started = time.perf_counter()
                require(await start() == 0, f"the script failed in {name}")
                times[name].append((time.perf_counter() - started) * 1000)
    return times


def run(bench):
    (work := bench.scratch / "sandbox").mkdir()
    policy = Policy(cwd=work, read=readable_paths(False), write=[work], env={"PATH": search_path()})
    times = asyncio.run(measure(policy, STARTS_IN_A_ROUND * bench.rounds))
    added = {name: median(each) - median(times["unsandboxed"]) for name, each in times.items()}
    rows = [["Sandbox", "Takes, ms", "Added, ms", "Against bwrap"]] + [
        [name, *map(number, (median(times[name]), extra, extra / added["bwrap by itself"]))]
        for name, extra in added.items()
    ]
    return Outcome("Starting a script", rows, times)
