import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from typer import Argument, BadParameter, Exit, Option

from agentskills.bundle import AgentSkill
from agentskills.cli import _options as option
from agentskills.cli import _registry, _store
from agentskills.cli._assemble import build_agent, chat_model
from agentskills.cli._terminal import note, plain, stderr
from agentskills.errors import ConfigurationError, SkillNotFoundError
from agentskills.registry._base import split_version

if TYPE_CHECKING:
    from agentskills.registry import SkillRegistry
    from agentskills.testing import EvalReport, EvalTrial

T = TypeVar("T")
_NO_SKILL, _LIVE = "no-skill", "live"


class _NamedSkill(NamedTuple):
    skill: AgentSkill
    label: str
    number: int | None = None  # Of a version in the registry.


@partial(option.with_agent_options, without=("work_dir", "workbench", "ask", "manual_skills"))
def test(
    options: option.AgentOptions,
    skill: Annotated[
        str,
        Argument(
            help="A skill's folder, its name in .agents/skills, a .zip or .skill file, "
            "or NAME@N in the --registry."
        ),
    ] = ".",
    baseline: Annotated[
        str | None,
        Option(
            metavar="SKILL",
            help=f"What to compare with: another version, {_LIVE} or {_NO_SKILL}. "
            f"Default: {_NO_SKILL}, but for NAME@N the live version.",
        ),
    ] = None,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Compare with nothing.")] = False,
    repeats: Annotated[int, Option(min=1, max=100, help="The trials of each case.")] = 1,
    case: Annotated[
        list[str] | None, Option(metavar="ID", help="Run only this case; repeatable.")
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="NAME", help="The model that grades. Default: --model.")
    ] = None,
    concurrency: Annotated[int, Option(min=1, max=32, help="Trials at a time.")] = 1,
    junit: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write JUnit XML.")
    ] = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Write a page with each trial and its files."),
    ] = None,
    as_json: _store.Json = False,
    registry: Annotated[str | None, _registry.REGISTRY_OPTION] = None,
    tenant: _registry.Tenant = None,
    attach: Annotated[bool, Option("--attach", help="Keep the results with NAME@N.")] = False,
    by: _registry.By = None,
) -> None:
    """Run the cases in a skill's evals/evals.json, in the workbench. Exits 1 if one fails.

    The model gets other skills only from an explicit --skills.
    """
    if baseline and no_baseline:
        raise BadParameter("Give --baseline or --no-baseline, not both.")
    finder = _SkillFinder(registry, tenant)
    tested = finder.find(skill)
    if attach and tested.number is None:
        raise BadParameter("--attach needs a version of the registry: NAME@N.")
    author = _registry.author(by) if attach else ""
    other = None if no_baseline else finder.baseline(baseline, tested)
    for file in filter(None, [junit, html]):
        _check_writable(file)  # Now, before any token is spent.
    # Without --skills, the user's own skills are left out, so that results are the same anywhere.
    options = replace(options, workbench=True, skills=options.skills or [""])

    report = _run(
        options,
        tested.skill,
        baseline=other.skill if other else not no_baseline,
        judge=chat_model(replace(options, model=judge)) if judge else None,
        repeats=repeats,
        cases=case or (),
        concurrency=concurrency,
    )
    if other:
        report.baseline = other.label
    print(json.dumps(report.summary(), indent=2) if as_json else plain(str(report)))
    for path, render in ((junit, report.to_junit), (html, report.to_html)):
        if path:
            path.write_text(render(), encoding="utf-8")
            note(f"Wrote {path}", "green")
    if attach:
        finder.attach(tested, report, author)
    raise Exit(0 if report.passed else 1)


def _run(options: option.AgentOptions, skill: AgentSkill, **arguments: Any) -> "EvalReport":
    from agentskills.testing import run_evals

    def show(trial: "EvalTrial", finished: int, total: int) -> None:
        progress.update(bar, completed=finished, total=total)
        side = "baseline" if trial.is_baseline else "skill"
        verdict = "passed" if trial.passed else trial.error or "failed"
        style = "dim" if trial.is_baseline else "green" if trial.passed else "red"
        note(f"[{finished}/{total}] case {trial.case.id} with the {side}: {verdict}", style)

    columns = SpinnerColumn("line"), "Trials", MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=stderr, transient=True, disable=not stderr.is_terminal
    ) as progress:
        bar = progress.add_task("", total=None)
        agent = partial(build_agent, options)
        return asyncio.run(run_evals(skill, agent=agent, on_trial=show, **arguments))


class _SkillFinder:
    def __init__(self, registry: str | None, tenant: str | None) -> None:
        self._address = registry
        self._tenant = tenant

    def find(self, given: str) -> _NamedSkill:
        name, number = split_version(given)
        if number is not None and not os.path.exists(given):
            skill = self._ask(lambda registry: registry.get_version(name, number), given)
            return _NamedSkill(skill, given, number)
        return _NamedSkill(_store.read_skill(given), given)

    def baseline(self, given: str | None, tested: _NamedSkill) -> _NamedSkill | None:
        """None stands for no skill."""
        if given == _LIVE:
            return self._live(tested.skill.name)
        if given is None and tested.number is not None:
            with suppress(SkillNotFoundError):
                live = self._live(tested.skill.name)
                return None if live.skill.digest == tested.skill.digest else live
        return None if given in (None, _NO_SKILL) else self.find(given)

    def attach(self, tested: _NamedSkill, report: "EvalReport", author: str) -> None:
        name, number, summary = tested.skill.name, tested.number or 0, report.summary()
        self._ask(lambda r: r.attach_results(name, number, summary, by=author), "--attach")
        note(f"Attached the results to {tested.label}.", "green")

    def _live(self, name: str) -> _NamedSkill:
        return _NamedSkill(self._ask(lambda r: r.get_skill(name), _LIVE), f"the live {name}")

    def _ask(self, action: Callable[["SkillRegistry"], Awaitable[T]], subject: str) -> T:
        if not (address := self._address):
            raise ConfigurationError(f"{subject} needs --registry ADDRESS.")

        async def ask() -> T:
            async with _registry.open_registry(address, self._tenant) as registry:
                return await action(registry)

        return asyncio.run(ask())


def _check_writable(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigurationError(f"{path} cannot be written.")
