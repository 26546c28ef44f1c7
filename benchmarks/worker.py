"""One contender in a process of its own. It takes orders as lines of JSON, and answers likewise."""

# ruff: noqa: E402
import time

# Before any other import: each contender needs asyncio and the like, so they count as its own.
_STARTED = time.perf_counter(), time.process_time()

import asyncio
import gc
import importlib
import itertools
import json
import os
import socket
import sys
import traceback

from benchmarks import tools
from benchmarks.scenario import (
    ANSWER,
    CHUNKS,
    QUESTION,
    FailedCheckError,
    check_requests,
    require,
    script,
)

_BATCH = 50


class Orders:
    def __init__(self, call, url):
        self._call, self._url = call, url
        self._ready = _since_start()
        self._questions = itertools.repeat(QUESTION)

    async def start_up(self):
        await self._checked_call(streamed=True)
        return {"ready": self._ready, "answered": _since_start()}

    async def ask(self, questions):
        self._questions = itertools.cycle(questions)

    async def check(self, streamed, whole_catalogue=True):
        """Make one call and look at all that the model was sent. Returns the first request."""
        self._take_requests()
        script.seen = []
        await self._checked_call(streamed)
        requests, script.seen = self._take_requests(), None
        check_requests(requests, whole_catalogue=whole_catalogue)
        return requests[0]

    async def time(self, streamed, seconds):
        """The milliseconds of CPU, in all threads, for each of as many calls as fit."""
        await self._checked_call(streamed)  # Reopens a connection that expired during the wait.
        calls, started, deadline = 0, time.process_time(), time.monotonic() + seconds
        while calls < 3 or time.monotonic() < deadline:
            await self._checked_call(streamed)
            await asyncio.sleep(0)  # What a call left for the loop to do is part of its cost.
            calls += 1
        return (time.process_time() - started) / calls * 1000

    async def hold(self, counts, seconds):
        """For each count: how many calls were held in the time given, and the KiB for each."""
        script.close_gate()
        tasks, figures, runs = [], [], tools.runs
        before, deadline = _resident_kibibytes(), time.monotonic() + seconds
        for count in counts:
            while len(tasks) < count and time.monotonic() < deadline:
                # In batches, as users arrive; all at once would measure the peak of the rush.
                batch = [asyncio.create_task(self._call(QUESTION, None)) for _ in range(_BATCH)]
                tasks += batch
                while script.held < len(tasks):
                    done, _ = await asyncio.wait(batch, timeout=0.002)
                    require(not [task.result() for task in done], "a call ended without an answer")
            require(tools.runs - runs == len(tasks), "the tool was not run once in each call")
            each = (_resident_kibibytes() - before) / len(tasks)
            figures.append({"held": len(tasks), "KiB": each})
        self._held = tasks
        return figures

    async def resident(self):
        return _resident_kibibytes()

    async def _checked_call(self, streamed):
        chunks, runs = [], tools.runs
        text = await self._call(next(self._questions), chunks.append if streamed else None)
        require(tools.runs == runs + 1, "the tool was not run once")
        if streamed:
            require(chunks == CHUNKS, "the 200 chunks were not delivered one by one")
        else:
            require(text == ANSWER, "the answer was not returned")

    def _take_requests(self):
        if not self._url:
            return script.seen
        from urllib.request import urlopen  # Not at the top, where it would count as an import.

        with urlopen(f"{self._url}/seen") as response:
            return json.load(response)


def _since_start():
    return {"wall": time.perf_counter() - _STARTED[0], "cpu": time.process_time() - _STARTED[1]}


def _resident_kibibytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024


def keep_to_loopback():
    """End the process, and so fail the run, before Python code looks up or dials another host."""

    def vet(owner, name, host_in):
        original = getattr(owner, name)

        def vetted(*arguments, **options):
            if (host := host_in(*arguments, **options)) not in ("127.0.0.1", b"127.0.0.1", None):
                print(f"A contender tried to reach {host!r}.", file=sys.stderr, flush=True)
                os._exit(1)
            return original(*arguments, **options)

        setattr(owner, name, vetted)

    vet(socket, "getaddrinfo", lambda host, *_, **__: host)
    vet(socket.socket, "connect", lambda self, address: address[0])
    if uvloop := sys.modules.get("uvloop"):  # It does both in C.
        vet(uvloop.Loop, "getaddrinfo", lambda self, host, *_, **__: host)
        vet(uvloop.Loop, "create_connection", lambda self, factory, host=None, *_, **__: host)
        vet(uvloop.Loop, "sock_connect", lambda self, sock, address: address[0])


async def _serve(module, folder, url, options):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a framework prints stays out of the answers.
    async with module.open_agent(folder, url, **options) as call:
        orders = Orders(call, url)
        # Reading blocks the loop, so a contender that waits for its turn takes no CPU from others.
        for line in sys.stdin:
            name, arguments = json.loads(line)
            try:
                answer = {"result": await getattr(orders, name)(**arguments)}
            except FailedCheckError as fault:
                answer = {"fault": str(fault)}
            except Exception:
                answer = {"fault": traceback.format_exc()}
            print(json.dumps(answer), file=answers, flush=True)
        os._exit(0)  # Unwinding thousands of held calls would take minutes.


if __name__ == "__main__":
    keep_to_loopback()
    _module, *_arguments = json.loads(sys.argv[1])
    asyncio.run(_serve(importlib.import_module(_module), *_arguments))
