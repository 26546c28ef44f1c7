"""An in-process call and start-up, beside the earlier releases. It needs the git history."""

import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import truediv
from statistics import median

from benchmarks.calls import STREAMED, WHOLE
from benchmarks.harness import interleave, worker
from benchmarks.imports import READY_CPU
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.roster import CONTENDERS, ROOT, US

RELEASES = "17e0174", "ce6fec7"
# The machine's speed drifts, so many short rounds compare better than a few long ones.
_ROUND_SECONDS, _ROUNDS_FACTOR = 0.05, 10


def _checked_out(commit, scratch):
    """That commit's package, with today's benchmarks and dependencies."""
    shutil.copytree(ROOT / "benchmarks", (root := scratch / commit) / "benchmarks")
    archive = subprocess.check_output(["git", "archive", commit, "agentskills"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=root, check=True)
    return replace(CONTENDERS[US], name=commit, root=root)


def run(bench):
    def start(contender):
        with worker(contender, bench.skills, bench.url) as order:
            return order("start_up")["ready"]["cpu"] * 1000

    contenders = [CONTENDERS[US], *(_checked_out(commit, bench.scratch) for commit in RELEASES)]
    figures = {}
    with ExitStack() as stack:
        orders = {c.name: stack.enter_context(worker(c, bench.skills, None)) for c in contenders}
        for mode in (WHOLE, STREAMED):
            options = {"streamed": mode == STREAMED, "seconds": _ROUND_SECONDS}
            trials = {name: partial(order, "time", **options) for name, order in orders.items()}
            figures[mode] = interleave(trials, bench.rounds * _ROUNDS_FACTOR)
    trials = {contender.name: partial(start, contender) for contender in contenders}
    figures[READY_CPU] = interleave(trials, bench.rounds * 2)

    rows, targets = [["Measure", US, *(f"Against {commit}" for commit in RELEASES)]], []
    for measure, samples in figures.items():
        ratios = {c: median(map(truediv, samples[US], samples[c])) for c in RELEASES}
        rows.append([measure, spread(samples[US]), *map(number, ratios.values())])
        targets += [Target(f"{measure}, against {c}", ratio, 1) for c, ratio in ratios.items()]
    return Outcome("Beside the earlier releases, ms of CPU", rows, figures, targets)
