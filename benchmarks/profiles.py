"""Where the CPU goes in an in-process call, in a served one, and at start-up."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from statistics import median
from traceback import walk_stack

import uvicorn
import uvloop

from agentskills.cli._event_loop import tune_collector
from benchmarks.contenders.ours import open_agent
from benchmarks.contenders.ours_served import open_app
from benchmarks.provider import scripted_server
from benchmarks.roster import ROOT
from benchmarks.scenario import QUESTION, write_skills
from benchmarks.served import milliseconds
from benchmarks.servers import Server

_OWNERS = {
    "asyncio and anyio: tasks, timers, cancellation": (
        *("/asyncio/", "/anyio/", "/sniffio/", "selectors.py", "weakref", "concurrency.py"),
    ),
    "Building messages, events and other values": ("<string>", "messages.py"),
    "The skill box": ("/skillbox/", "/bundle/"),
    "Tools: choosing, validating, running": ("/agentskills/tools/",),
    "The benchmark's own model": ("/benchmarks/",),
    "The loop, the bus and the session": ("",),
}
_STORE, _REST = (
    "The store: its thread, and encoding",
    "The event loop: its turns, and reading sockets",
)
_SERVED_OWNERS = {
    _STORE: ("/agentskills/sessions/",),
    "aiohttp, to the model": ("/aiohttp/",),
    "Encoding requests and reading chunks": ("/agentskills/models/",),
    "uvicorn and Starlette, to the client": ("/uvicorn/", "/starlette/"),
    "Runs, and the AG-UI events": ("/agentskills/runs/", "/agentskills/server/"),
    "The loop, the bus, skills and tools": tuple(
        f"/agentskills/{part}" for part in ("agent/", "bus.py", "skillbox/", "tools/", "hooks/")
    ),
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


@contextmanager
def sampling(note):
    signal.signal(signal.SIGPROF, lambda number, frame: note(frame))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


async def sample_calls(folder, seconds=20):
    samples = Counter()

    def note(frame):
        file = frame.f_code.co_filename
        samples[next(k for k, parts in _OWNERS.items() if any(p in file for p in parts))] += 1

    async with open_agent(folder, None) as call:
        with sampling(note):
            end = time.process_time() + seconds
            while time.process_time() < end:
                await call(QUESTION, None)
    return samples


def load(server, calls):
    asyncio.run(milliseconds(server, QUESTION, calls))


async def sample_served(folder, provider_url, path):
    """The loop's CPU goes to the innermost frame that has an owner; other threads' to the store."""
    seconds, last = Counter(), 0.0

    def note(frame):
        nonlocal last
        files = (each.f_code.co_filename for each, _ in walk_stack(frame))
        owners = (k for f in files for k, parts in _SERVED_OWNERS.items() for p in parts if p in f)
        spent = time.thread_time() - last
        seconds[next(owners, _REST)] += spent
        last = time.thread_time()

    listener = socket.create_server(("127.0.0.1", 0))
    server = Server(path, f"http://127.0.0.1:{listener.getsockname()[1]}{path}", os.getpid())
    loop = asyncio.get_running_loop()
    with (
        tempfile.TemporaryDirectory() as data,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        async with open_app(folder, provider_url, f"{data}/sessions.db") as app:
            host = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
            tune_collector()
            serving = asyncio.create_task(host.serve([listener]))
            await loop.run_in_executor(pool, load, server, 10)
            last = time.thread_time()
            seconds[_STORE] -= time.process_time() - last
            with sampling(note):
                await loop.run_in_executor(pool, load, server, 300)
            seconds[_STORE] += time.process_time() - time.thread_time()
            host.should_exit = True
            await serving
    return seconds


def time_start_up(folder):
    command = [sys.executable, "-c", _TIMER, folder, json.dumps(_STEPS)]
    runs = [json.loads(subprocess.check_output(command, cwd=ROOT)) for _ in range(9)]
    return Counter({name: median(run[name] for run in runs) for name in _STEPS})


def main():
    with tempfile.TemporaryDirectory() as folder, scripted_server() as url:
        write_skills(folder)
        profiles = {"A call": asyncio.run(sample_calls(folder)), "Start-up": time_start_up(folder)}
        for title, path in {"A served call": "/ag-ui", "Detached": "/ag-ui?detach=true"}.items():
            profiles[title] = uvloop.run(sample_served(folder, url, path))
    for title, parts in profiles.items():
        print(f"\n| {title} | Share |\n|---|---|")
        for name, amount in parts.most_common():
            print(f"| {name} | {amount / parts.total():.0%} |")


if __name__ == "__main__":
    main()
