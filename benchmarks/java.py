"""The same call on AgentScope Java, once its compiler has warmed up: CPU, memory and start-up."""

import json
import resource
import shutil
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from urllib.request import urlopen

from benchmarks.calls import MODES, SSE, STREAMED, WHOLE
from benchmarks.harness import interleave, worker
from benchmarks.report import Outcome, number, spread
from benchmarks.roster import CONTENDERS, ROOT, US
from benchmarks.scenario import check_requests
from tests.java.jars import jars_of

TITLE, JAVA = "Beside AgentScope Java", "AgentScope Java"
# The JVM reports CPU in ticks of 10 ms, and collects garbage now and then.
_ROUND_SECONDS = 1
_HELD = 1000


@dataclass(frozen=True)
class Java:
    class_path: str
    name = JAVA
    root = ROOT

    def command(self, folder, url):
        options = ["-Dslf4j.internal.verbosity=ERROR", "-cp", self.class_path]
        return ["java", *options, "AgentScopeJava", str(folder), url or ""]


def run(bench):
    if not all(map(shutil.which, ("javac", "mvn"))):
        return Outcome(TITLE, [["Not run"], ["It needs a JDK and Maven."]], {}, [])
    contenders = CONTENDERS[US], _compiled(bench.scratch / "java")
    figures = _cpu(bench, contenders) | _start_up(bench, contenders)
    rows = [["Measure", US, JAVA]]
    for measure, samples in figures.items():
        cells = [spread(each) if len(each) > 1 else number(each[0]) for each in samples]
        rows.append([measure, *cells])
    return Outcome(TITLE, rows, figures, [])


def _compiled(folder):
    class_path = f"{folder}:{jars_of('2.x')}/*"
    source = ROOT / "benchmarks/contenders/AgentScopeJava.java"
    subprocess.run(["javac", "-nowarn", "-cp", class_path, "-d", folder, source], check=True)
    return Java(class_path)


def _cpu(bench, contenders):
    warm_up_calls = int(bench.patience * 50)  # Not seconds, which on a busy machine hold few calls.
    with ExitStack() as workers:
        trials, in_process = {}, []
        for contender in contenders:
            local = workers.enter_context(worker(contender, bench.skills, None))
            remote = workers.enter_context(worker(contender, bench.skills, bench.url))
            in_process.append(local)
            for mode, order in {WHOLE: local, STREAMED: local, SSE: remote}.items():
                timed = partial(order, "time", streamed=mode != WHOLE)
                _requests_seen(bench)
                requests = order("check", streamed=mode != WHOLE)
                if contender.name == JAVA:
                    check_requests(_requests_seen(bench) if mode == SSE else requests)
                    order("warm_up", streamed=mode != WHOLE, calls=warm_up_calls)
                trials[mode, contender.name] = partial(timed, seconds=_ROUND_SECONDS)
        samples = interleave(dict(sorted(trials.items())), bench.rounds)
        figures = {f"CPU, ms: {mode}": [samples[mode, US], samples[mode, JAVA]] for mode in MODES}
        figures["The idle process, MiB"] = [[order("resident") / 1024] for order in in_process]
        held = [order("hold", counts=[_HELD], seconds=bench.patience) for order in in_process]
    return figures | {"A call in flight, KiB": [[levels[0]["KiB"]] for levels in held]}


def _start_up(bench, contenders):
    """From the start of the process, so each side's interpreter or virtual machine counts."""

    def start(contender):
        cpu, began = _childrens_cpu(), time.perf_counter()
        with worker(contender, bench.skills, bench.url) as order:
            order("start_up")
            seconds = time.perf_counter() - began
        return seconds, _childrens_cpu() - cpu

    trials = {contender.name: partial(start, contender) for contender in contenders}
    samples = interleave(trials, min(bench.rounds, 3)).values()
    return {
        measure: [[sample[clock] for sample in each] for each in samples]
        for clock, measure in enumerate(("First answer, s", "First answer, s of CPU"))
    }


def _childrens_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _requests_seen(bench):
    with urlopen(f"{bench.url}/seen") as response:
        return json.load(response)
