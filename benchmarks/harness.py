"""What the parts share: their settings, their workers and the order in which those take turns."""

import json
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.roster import Contender, quiet_environment
from benchmarks.scenario import FailedCheckError

ROUND_SECONDS = 0.3


@dataclass(frozen=True)
class Bench:
    """`skills` holds the scenario's 50, and `url` is the scripted server's."""

    contenders: list[Contender]
    rounds: int
    patience: float
    real_skills: Path | None
    scratch: Path
    skills: Path
    url: str


@contextmanager
def worker(contender, folder, url):
    """Yields `order(name, **arguments)`, which runs that method of `worker.Orders`."""
    with subprocess.Popen(
        contender.command(folder, url),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=contender.root,
        env=quiet_environment(),
    ) as process:
        try:
            yield partial(_order, contender.name, process)
        finally:
            process.kill()


def _order(contender, process, name, /, **arguments):
    print(json.dumps([name, arguments]), file=process.stdin, flush=True)
    answer = json.loads(process.stdout.readline() or '{"fault": "its process ended"}')
    if "fault" in answer:
        raise FailedCheckError(f"{contender}: {answer['fault']}")
    return answer["result"]


def interleave(trials, rounds):
    """Each trial's result in each round. A first round warms up, and is dropped."""
    results = {name: [] for name in trials}
    for number in range(rounds + 1):
        # Back and forth, so that nobody always follows the same neighbour.
        for name in reversed(trials) if number % 2 else trials:
            results[name].append(trials[name]())
    return {name: samples[1:] for name, samples in results.items()}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes():
    # Not getrusage, whose peak a process inherits from its parent.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
