"""CPU for one call: with an in-process model, whole and streamed, and over SSE."""

from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.harness import ROUND_SECONDS, interleave, worker
from benchmarks.report import Outcome, Target, against_best, spread
from benchmarks.roster import US_ON_LITELLM

MODES = WHOLE, STREAMED, SSE = "In-process, whole", "In-process, streamed", "SSE"


def run(bench):
    with ExitStack() as workers:
        trials = {}
        for contender in bench.contenders:
            orders = {SSE: workers.enter_context(worker(contender, bench.skills, bench.url))}
            if contender.in_process:
                local = workers.enter_context(worker(contender, bench.skills, None))
                orders |= {WHOLE: local, STREAMED: local}
            for mode, order in orders.items():
                order("check", streamed=mode != WHOLE)
                trials[mode, contender.name] = partial(
                    order, "time", streamed=mode != WHOLE, seconds=ROUND_SECONDS
                )
        by_mode = {key: trials[key] for key in sorted(trials, key=lambda key: key[0])}
        samples = interleave(by_mode, bench.rounds)

    figures = {mode: {n: s for (m, n), s in samples.items() if m == mode} for mode in MODES}
    rows = [["Contender", *MODES]] + [
        [name, *(spread(each[name]) if name in each else "" for each in figures.values())]
        for name in figures[SSE]
    ]
    return Outcome("CPU for a call, ms", rows, figures, _targets(figures))


def _targets(figures):
    whole, streamed, sse = ({n: median(s) for n, s in figures[mode].items()} for mode in MODES)
    targets = [
        *against_best("CPU in process, whole", whole, 1 / 10),
        *against_best("CPU in process, streamed", streamed, 1 / 10),
        *against_best("CPU over SSE", sse, 1 / 5),
        *against_best("CPU over SSE", sse, 1.5, among=["aiohttp"]),
    ]
    if "litellm" in sse:
        ratio = sse[US_ON_LITELLM] / sse["litellm"]
        targets.append(Target("CPU with `LiteLLMModel`, against litellm", ratio, 1.1))
    return targets
