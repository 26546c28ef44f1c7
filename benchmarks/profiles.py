"""Where the CPU goes in an in-process call, and at start-up."""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from statistics import median

from benchmarks.contenders.ours import open_agent
from benchmarks.roster import ROOT
from benchmarks.scenario import QUESTION, write_skills

_OWNERS = {
    "asyncio and anyio: tasks, timers, cancellation": (
        *("/asyncio/", "/anyio/", "/sniffio/", "selectors.py", "weakref", "_concurrency.py"),
    ),
    "Building messages, events and other values": ("<string>", "messages.py"),
    "The skill box": ("/skillbox/", "/bundle/"),
    "Tools: choosing, validating, running": ("/agentskills/tools/",),
    "The benchmark's own model": ("/benchmarks/",),
    "The loop, the bus and the session": ("",),
}
_STEPS = {
    "asyncio and aiohttp": "import asyncio, aiohttp",
    "anyio": "import anyio.to_thread; asyncio.run(anyio.to_thread.run_sync(int))",
    "pydantic-core": "import pydantic_core",
    "PyYAML": "import yaml",
    "agentskills' own modules": "from benchmarks.contenders.ours import open_agent",
    "Ten tools, and reading 50 skills": (
        "asyncio.run(open_agent(sys.argv[1], 'http://127.0.0.1:1').__aenter__())"
    ),
}
_TIMER = """
import json, sys, time
times = {}
for name, code in json.loads(sys.argv[2]).items():
    started = time.process_time()
    exec(code)
    times[name] = time.process_time() - started
print(json.dumps(times))
"""


async def sample_calls(folder, seconds=20):
    samples = Counter()

    def note(number, frame):
        file = frame.f_code.co_filename
        samples[next(k for k, parts in _OWNERS.items() if any(p in file for p in parts))] += 1

    async with open_agent(folder, None) as call:
        signal.signal(signal.SIGPROF, note)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        end = time.process_time() + seconds
        while time.process_time() < end:
            await call(QUESTION, None)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return samples


def time_start_up(folder):
    command = [sys.executable, "-c", _TIMER, folder, json.dumps(_STEPS)]
    runs = [json.loads(subprocess.check_output(command, cwd=ROOT)) for _ in range(9)]
    return Counter({name: median(run[name] for run in runs) for name in _STEPS})


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_skills(folder)
        profiles = {"A call": asyncio.run(sample_calls(folder)), "Start-up": time_start_up(folder)}
    for title, parts in profiles.items():
        print(f"\n| {title} | Share |\n|---|---|")
        for name, amount in parts.most_common():
            print(f"| {name} | {amount / parts.total():.0%} |")


if __name__ == "__main__":
    main()
