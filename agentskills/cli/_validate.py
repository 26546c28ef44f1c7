import json
from dataclasses import asdict, replace
from typing import Annotated

import typer

from agentskills.bundle import Diagnostic
from agentskills.cli import _store
from agentskills.cli._script_checks import script_problems
from agentskills.cli._terminal import plain
from agentskills.errors import InvalidSkillError
from agentskills.repositories import AgentSkillRepository


def validate(
    address: _store.AddressOrName = ".",
    names: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    scripts: Annotated[
        bool,
        typer.Option("--scripts", help="Also find scripts that are missing or do not compile."),
    ] = False,
    as_json: _store.Json = False,
    encoding: _store.Encoding = None,
) -> None:
    """Check skills strictly against the Agent Skills specification. Exits 1 on any problem."""
    problems: list[Diagnostic] = []
    checked: list[str] = []

    async def check(repository: AgentSkillRepository) -> None:
        checked.extend(names or await _store.names_in(repository))
        if not names:
            problems.extend(d for d in repository.diagnostics if d.severity == "error")
        for name in _store.tracked(checked, "Checking"):
            try:
                skill = await repository.get_skill(name)
                found = [*skill.validate(), *(script_problems(skill) if scripts else ())]
            except InvalidSkillError as error:
                found = [Diagnostic.from_error(error)]
            problems.extend(replace(each, file=each.file or name) for each in found)

    try:
        _store.with_repository(_store.by_path_or_name(address), check, encoding)
    except InvalidSkillError as error:  # A ZIP that holds no usable skill.
        problems.append(Diagnostic.from_error(error))
    if not checked and not problems:
        problems.append(Diagnostic("There are no skills here.", severity="error"))

    if as_json:
        report = {"valid": not problems, "skills": checked, "problems": list(map(asdict, problems))}
        print(json.dumps(report, indent=2))
    else:
        for problem in problems:
            print(plain(str(problem)))
        print(f"Skills checked: {len(checked)}. Problems: {len(problems)}.")
    raise typer.Exit(1 if problems else 0)
