"""The time until a served call's first text, on an idle server and with 1,000 streams open.

The model answers each of the three requests at once, so all of the time is overhead.
"""

import asyncio
import time
from contextlib import aclosing
from statistics import median, quantiles

from benchmarks.report import Outcome, Target, number
from benchmarks.roster import US_DETACHED
from benchmarks.scenario import paced, require
from benchmarks.servers import client, hosted, served_contenders

STREAMS, CALLS = 1000, 200
_SECONDS_BETWEEN_CHUNKS, _SECONDS_BETWEEN_CALLS = 5, 0.2
_BATCH = 20


async def _milliseconds(server, http, count):
    """Calls come on schedule whether or not earlier ones have ended, as users' do."""
    calls, started = [], time.monotonic()
    for n in range(count):
        await asyncio.sleep(started + n * _SECONDS_BETWEEN_CALLS - time.monotonic())
        calls.append(asyncio.create_task(server.call(http)))
    return [seconds * 1000 for seconds in await asyncio.gather(*calls)]


async def _measure(server, url, patience):
    async def open_stream():
        texts = server.texts(http, paced(_SECONDS_BETWEEN_CHUNKS))
        await anext(texts)
        streams.append(asyncio.create_task(read(texts)))

    async def read(texts):
        async with aclosing(texts):
            async for _ in texts:
                pass

    streams = []
    async with client() as http:
        await server.check(http, url)
        idle = await _milliseconds(server, http, CALLS // 10)
        try:
            deadline = time.monotonic() + patience
            while len(streams) < STREAMS and time.monotonic() < deadline:
                await asyncio.gather(*(open_stream() for _ in range(_BATCH)))
            busy = await _milliseconds(server, http, CALLS)
            require(not any(each.done() for each in streams), f"{server.name}: a stream ended")
        finally:
            for stream in streams:
                stream.cancel()
            await asyncio.gather(*streams, return_exceptions=True)
    return {"idle": idle, "streams": len(streams), "busy": busy}


def _p99(samples):
    return quantiles(samples, n=100, method="inclusive")[-1]


def run(bench):
    figures = {}
    for contender in served_contenders(bench):
        with hosted(contender, bench.skills, bench.url, bench.scratch) as server:
            figures[server.name] = asyncio.run(_measure(server, bench.url, bench.patience))

    def cells(idle, streams, busy):
        return number(median(idle)), f"{streams:,}", number(median(busy)), number(_p99(busy))

    rows = [["Server", "Idle, median", "Streams open", "Median", "99th percentile"]]
    rows += [[name, *cells(**samples)] for name, samples in figures.items()]
    slowest = _p99(figures[US_DETACHED.name]["busy"])
    target = Target("First token of a detached run, 99th percentile", slowest, 150, "ms")
    return Outcome("Time to first token, ms", rows, figures, [target])
