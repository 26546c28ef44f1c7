import asyncio
import json
from dataclasses import asdict
from typing import Any

import typer

from agentskills.cli import _store
from agentskills.errors import SandboxUnavailableError
from agentskills.execution.sandbox import probe
from agentskills.execution.sandbox._probe import REMEDY, candidates

_LABELS = {
    "files": "other files are closed",
    "network": "the network is closed",
    "environment": "the host's variables are hidden",
    "signals": "the host cannot be signalled",
    "processes_hidden": "other processes are hidden",
}


def doctor(as_json: _store.Json = False) -> None:
    """Try each sandbox, and print what it achieves here. Exits 1 if none is good enough."""
    chosen: str | None = None
    reports: dict[str, dict[str, Any]] = {}
    for sandbox in candidates():
        try:
            guarantees = asyncio.run(probe(sandbox))
        except SandboxUnavailableError as error:
            reports[sandbox.name] = {"error": str(error)}
        else:
            reports[sandbox.name] = asdict(guarantees)
            chosen = chosen or (sandbox.name if guarantees.sufficient else None)

    if as_json:
        print(json.dumps({"chosen": chosen, "sandboxes": reports}, indent=2))
    else:
        for name, report in reports.items():
            print(name)
            for key, value in report.items():
                line = (
                    f"unavailable: {value}"
                    if key == "error"
                    else f"{'yes' if value else 'no':3}  {_LABELS[key]}"
                )
                print(f"  {line}")
        print(f"Scripts run under {chosen}." if chosen else f"No sandbox works here. {REMEDY}")
    raise typer.Exit(0 if chosen else 1)
