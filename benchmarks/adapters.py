"""CPU for one streamed call through each direct adapter, against a bare client of the same API.

The two take turns in short rounds, and a target's ratio is the median of the pairs' ratios.
"""

from contextlib import ExitStack
from functools import partial
from operator import truediv
from statistics import median

from benchmarks.harness import ROUND_SECONDS, interleave, worker
from benchmarks.report import Outcome, Target, spread
from benchmarks.roster import Contender

_SPLIT = 5  # Short rounds, so that a pair runs at nearly the same speed of the machine.
_BARE = {
    "OpenAIChatModel": "bare_aiohttp",
    "AnthropicModel": "bare_anthropic",
    "OpenAIResponsesModel": "bare_responses",
}
PAIRS = {
    name: (
        Contender(name, "benchmarks.contenders.ours", options={"adapter": name}),
        Contender(bare, f"benchmarks.contenders.{bare}"),
    )
    for name, bare in _BARE.items()
}


def run(bench):
    with ExitStack() as workers:
        trials = {}
        for contender in (contender for pair in PAIRS.values() for contender in pair):
            order = workers.enter_context(worker(contender, bench.skills, bench.url))
            order("check", streamed=True)
            trials[contender.name] = partial(
                order, "time", streamed=True, seconds=ROUND_SECONDS / _SPLIT
            )
        samples = interleave(trials, bench.rounds * _SPLIT)

    rows, targets = [["Adapter", "agentskills", "aiohttp alone"]], []
    for name, bare in _BARE.items():
        rows.append([f"`{name}`", spread(samples[name]), spread(samples[bare])])
        ratio = median(map(truediv, samples[name], samples[bare]))
        targets.append(Target(f"CPU with `{name}`, against aiohttp", ratio, 1.5))
    return Outcome("CPU for a call with each adapter, ms", rows, samples, targets)
