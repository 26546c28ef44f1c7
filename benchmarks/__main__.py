"""Measure agentskills beside other frameworks, and against its targets."""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.provider import scripted_server
from benchmarks.report import markdown, verdicts
from benchmarks.roster import CONTENDERS, OURS, ROOT, US, US_ON_ANTHROPIC, US_ON_LITELLM
from benchmarks.scenario import FailedCheckError, write_skills
from benchmarks.servers import allow_many_sockets

SIDE_BY_SIDE = ["calls", "memory", "imports"]
PARTS = [
    *SIDE_BY_SIDE,
    "releases",
    "adapters",
    "java",
    "prefix",
    "history",
    "stored",
    "long_run",
    "session_search",
    "delegation",
    "refresh",
    "catalogue",
    "huge_catalogue",
    "tenants",
    "indexing",
    "sandbox_start",
    "workbench_start",
    "network",
    "served",
    "usage",
    "first_token",
    "serving",
]
SCRIPTS = ["profiles", "whole_tasks", "search_quality"]
RIVALS = [name for name in CONTENDERS if name not in OURS]


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"{', '.join(SCRIPTS)} run only when named, and take all that follows the name.",
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="NAME", help=f"of {', '.join(PARTS)}; all by default")
    add("--against", metavar="A,B", help=f"of {', '.join(RIVALS)}; all by default")
    add("--rounds", type=int, help="of each timing (9)")
    add("--patience", type=float, metavar="SECONDS", help="to pile up calls or streams (60)")
    add("--real-skills", type=Path, metavar="FOLDER", help="to fill the large catalogue from")
    add("--json", type=Path, metavar="FILE", help="write every sample there")
    add("--chart", type=Path, metavar="FILE", help="docs/benchmark.svg, if everything is run")
    add("--quick", action="store_true", help="side by side with aiohttp and agno, in a minute")
    parser.set_defaults(parts=PARTS, against=",".join(RIVALS), rounds=9, patience=60)
    if parser.parse_args(arguments).quick:
        parser.set_defaults(parts=SIDE_BY_SIDE, against="aiohttp,agno", rounds=3, patience=12)
    options = parser.parse_args(arguments)

    options.against = list(filter(None, options.against.split(",")))
    for names, known in ((options.parts, PARTS), (options.against, RIVALS)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if options.rounds < 1 or options.patience < 1:
        parser.error("--rounds and --patience are at least 1")
    if options.real_skills and not any(options.real_skills.rglob("SKILL.md")):
        parser.error(f"there is no SKILL.md under {options.real_skills}")
    if options.chart and not set(SIDE_BY_SIDE) <= set(options.parts):
        parser.error(f"the chart needs {', '.join(SIDE_BY_SIDE)}")
    if options.parts == PARTS and options.against == RIVALS:
        options.chart = options.chart or ROOT / "docs" / "benchmark.svg"
    return options


def measure(options):
    names = {US, US_ON_ANTHROPIC, *options.against}
    names |= {US_ON_LITELLM} if "litellm" in names else set()
    contenders = [contender for name, contender in CONTENDERS.items() if name in names]
    outcomes = {}
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as folder, scripted_server() as url:
        scratch = Path(folder)
        write_skills(skills := scratch / "scenario")
        bench = Bench(
            contenders, options.rounds, options.patience, options.real_skills, scratch, skills, url
        )
        for name in dict.fromkeys(options.parts):
            started = time.monotonic()
            outcome = outcomes[name] = importlib.import_module(f"benchmarks.{name}").run(bench)
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
            print(markdown(outcome.title, outcome.rows), flush=True)
    return outcomes


def run_parts(options):
    try:
        outcomes = measure(options)
    except FailedCheckError as error:
        sys.exit(f"A check failed: {error}")
    if targets := [target for outcome in outcomes.values() for target in outcome.targets]:
        print(verdicts(targets), flush=True)
    if options.json:
        raw = {name: asdict(outcome) for name, outcome in outcomes.items()}
        options.json.write_text(json.dumps(raw, indent=1))
    if options.chart:
        from benchmarks.chart import draw  # Only the chart needs matplotlib.

        draw(outcomes, options.chart)


def main(arguments):
    split = next((n for n, word in enumerate(arguments) if word in SCRIPTS), len(arguments))
    own, script = arguments[:split], arguments[split:]
    if own or not script:
        run_parts(parse(own))
    if script:
        path = ROOT / "benchmarks" / f"{script[0]}.py"
        sys.exit(subprocess.call([sys.executable, path, *script[1:]]))


if __name__ == "__main__":
    main(sys.argv[1:])
