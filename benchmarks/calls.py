"""CPU per call with an in-process model, and memory per call in flight.

One call: 50 skills and 10 tools; the model loads a skill, calls a tool and answers in 200 chunks.
"""

import asyncio
import statistics
import time
import tracemalloc

from agentskills import AgentSkill, ReActAgent, SkillBox, Tool, Toolkit
from agentskills.testing import ScriptedModel, load_skill, tool_call

CALLS, ROUNDS, IN_FLIGHT = 300, 7, 1000
TURNS = {2: load_skill("skill-7"), 4: tool_call("tool_0", city="Oslo"), 6: "word " * 199 + "end"}


async def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}."


def build(respond):
    box = SkillBox(Toolkit(Tool(weather, name=f"tool_{n}") for n in range(10)))
    for n in range(50):
        box.register_skill(AgentSkill(f"skill-{n}", "Does one thing well. " * 8, "A step. " * 250))
    return ReActAgent(model=ScriptedModel(respond, record=False), skill_box=box)


async def whole(agent):
    assert (await agent.call("go")).text.endswith("end")


async def streamed(agent):
    async with agent.stream("go") as events:
        assert len([event async for event in events]) > 200


async def main():
    agent = build(lambda request: TURNS[len(request.messages)])
    for one_call in (whole, streamed):
        rounds = []
        for _ in range(ROUNDS):
            started = time.process_time()
            for _ in range(CALLS):
                await one_call(agent)
            rounds.append((time.process_time() - started) / CALLS * 1000)
        spread = f"{min(rounds):.2f} to {max(rounds):.2f}"
        print(f"{one_call.__name__}: {statistics.median(rounds):.2f} ms of CPU a call ({spread})")

    gate = asyncio.Barrier(IN_FLIGHT + 1)

    async def wait_before_answering(request):
        if len(request.messages) == 6:
            await gate.wait()
        return TURNS[len(request.messages)]

    agent = build(wait_before_answering)
    tracemalloc.start()
    calls = asyncio.gather(*(whole(agent) for _ in range(IN_FLIGHT)))
    while gate.n_waiting < IN_FLIGHT:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    print(f"in flight: {tracemalloc.get_traced_memory()[0] / IN_FLIGHT / 1024:.1f} KiB a call")
    tracemalloc.stop()
    await gate.wait()
    await calls


asyncio.run(main())
