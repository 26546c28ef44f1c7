"""The server's CPU for one AG-UI call that is stored in SQLite, beside a peer and a bare relay."""

import asyncio
from contextlib import ExitStack
from functools import partial
from operator import truediv
from statistics import median

from benchmarks.harness import interleave
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.roster import AGENT_OS, RELAY, US_DETACHED, US_SERVED
from benchmarks.scenario import QUESTION, paced
from benchmarks.servers import client, hosted, served_contenders

CLIENTS = 5
AT_ONCE, SPACED = "Chunks at once", "Chunks 5 ms apart"
_LOADS = {AT_ONCE: (QUESTION, 6), SPACED: (paced(0.005), 1)}  # With the calls of each client.
_TARGETS = [
    (AT_ONCE, US_SERVED, AGENT_OS, 1 / 10),
    (AT_ONCE, US_SERVED, RELAY, 1.0),
    (AT_ONCE, US_DETACHED, RELAY, 1.5),
    (SPACED, US_SERVED, RELAY, 1.2),
]


async def _check(server, url):
    async with client() as http:
        await server.check(http, url)


async def milliseconds(server, question, calls):
    async def converse():
        for _ in range(calls):
            await server.call(http, question)

    async with client() as http:
        before = server.cpu_seconds()
        await asyncio.gather(*(converse() for _ in range(CLIENTS)))
        return (server.cpu_seconds() - before) / (CLIENTS * calls) * 1000


def run(bench):
    def trial(server, load):
        return asyncio.run(milliseconds(server, *load))

    with ExitStack() as stack:
        servers = [
            stack.enter_context(hosted(contender, bench.skills, bench.url, bench.scratch))
            for contender in served_contenders(bench)
        ]
        for server in servers:
            asyncio.run(_check(server, bench.url))
        figures = {
            pace: interleave({s.name: partial(trial, s, load) for s in servers}, bench.rounds)
            for pace, load in _LOADS.items()
        }

    def ratio(pace, name, other):
        return median(map(truediv, figures[pace][name], figures[pace][other]))

    rows = [["Server", *(title for pace in _LOADS for title in (pace, "Against the relay"))]]
    for name in figures[AT_ONCE]:
        cells = [(spread(figures[p][name]), number(ratio(p, name, RELAY.name))) for p in _LOADS]
        rows.append([name, *sum(cells, ())])
    targets = [
        Target(
            f"CPU of a served call, {ours.name} against {other.name}: {pace}",
            ratio(pace, ours.name, other.name),
            limit,
        )
        for pace, ours, other, limit in _TARGETS
        if other.name in figures[pace]
    ]
    return Outcome("CPU for a served call, ms", rows, figures, targets)
