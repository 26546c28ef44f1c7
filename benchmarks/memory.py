"""The growth of the resident set for each call that is held before its answer."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import ROUND_SECONDS, worker
from benchmarks.report import Outcome, against_best, number

COUNTS = (1000, 10_000)


def run(bench):
    def measure(contender):
        with worker(contender, bench.skills, None) as order:
            order("check", streamed=False)
            order("time", streamed=False, seconds=ROUND_SECONDS)  # Fills caches and thread pools.
            return contender.name, order("hold", counts=COUNTS, seconds=bench.patience)

    # Memory does not depend on who else is running, so two go at once.
    with ThreadPoolExecutor(2) as pool:
        figures = dict(pool.map(measure, [each for each in bench.contenders if each.in_process]))

    def cell(count, held, KiB):
        return number(KiB) + (f" (only {held:,} in {bench.patience:g} s)" if held < count else "")

    rows = [["Contender", *(f"At {count:,}" for count in COUNTS)]] + [
        [name, *(cell(count, **at) for count, at in zip(COUNTS, levels, strict=True))]
        for name, levels in figures.items()
    ]
    targets = []
    for level, count in enumerate(COUNTS):
        each = {name: levels[level]["KiB"] for name, levels in figures.items()}
        targets += against_best(f"Memory at {count:,} in flight", each, 1 / 3)
    return Outcome("Memory for each call in flight, KiB", rows, figures, targets)
