"""A contender that makes the scenario's call, but leaves out the part named by `skips`."""

from contextlib import asynccontextmanager

from benchmarks.contenders._skills import load_skill, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, script
from benchmarks.tools import FORECAST, TOOLS, get_weather


@asynccontextmanager
async def open_agent(folder, url, skips):
    catalogue = read_catalogue(folder)

    async def call(question, deliver):
        request = [question, catalogue[:-500] if skips == "catalogue" else catalogue]
        request += [] if skips == "tools" else [tool.__name__ for tool in TOOLS]
        body = await load_skill(**(await script.turn(0, request)).arguments)
        request.append(body[:100] if skips == "body" else body)
        asked = await script.turn(1, request)
        result = FORECAST if skips == "tool" else await get_weather(**asked.arguments)
        request.append("" if skips == "result" else result)
        if skips != "request":
            await script.turn(2, request)
        for chunk in [ANSWER] if skips == "chunks" else CHUNKS:
            deliver(chunk)

    yield call
