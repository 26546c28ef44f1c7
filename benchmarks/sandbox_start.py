"""The wall time that a sandbox adds to the start of an empty Python script, beside plain bwrap."""

import asyncio
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from agentskills.execution.sandbox import BubblewrapSandbox, LandlockSandbox, Policy
from agentskills.execution.sandbox._system import readable_paths, search_path

ROUNDS = 200
SCRIPT = [sys.executable, "-S", "-c", "pass"]


async def ignore(text, channel):
    pass


async def directly(command, policy):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, env=policy.env, **pipes)
    await process.communicate()
    return process.returncode


async def main(policy):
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
        for _ in range(ROUNDS):
            for name, run in contenders.items():
                started = time.perf_counter()
                assert await run() == 0
                times[name].append((time.perf_counter() - started) * 1000)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    base = medians.pop("unsandboxed")
    print(f"unsandboxed: {base:.1f} ms")
    for name, median in medians.items():
        ratio = (median - base) / (medians["bwrap by itself"] - base)
        print(f"{name}: +{median - base:.1f} ms, {ratio:.2f} times bwrap's")


with tempfile.TemporaryDirectory() as name:
    work, read = Path(name), readable_paths(False)
    asyncio.run(main(Policy(cwd=work, read=read, write=[work], env={"PATH": search_path()})))
