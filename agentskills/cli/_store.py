"""What the verbs that work on a repository share."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated, TypeVar

from rich.progress import Progress
from typer import Argument, Option

from agentskills._internal.text import name_list
from agentskills.bundle import AgentSkill
from agentskills.cli._terminal import note, stderr
from agentskills.errors import SkillNotFoundError
from agentskills.repositories import AgentSkillRepository, open_repository
from agentskills.repositories._archive import ArchiveRepository

T = TypeVar("T")
HELP = (
    "A folder, a .zip or .skill file, or a pkg://, git+…, mysql://, postgresql:// or nacos:// URL."
)
Address = Annotated[str, Argument(help=HELP)]
AddressOrName = Annotated[str, Argument(help=f"{HELP} Or a skill's name in .agents/skills.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str | None, Option(help="Of a ZIP's file names, if not UTF-8, such as gbk.")]


def by_path_or_name(given: str) -> str:
    """A bare name that is no path here stands for the project's skill of that name."""
    in_project = os.path.join(".agents", "skills", given)
    is_name = given and os.path.basename(given) == given and not os.path.lexists(given)
    return in_project if is_name and os.path.isdir(in_project) else given


def read_skill(given: str, encoding: str | None = None) -> AgentSkill:
    """From a ZIP, a folder or its SKILL.md, or by its name."""
    if os.path.isfile(given) and not given.lower().endswith(".md"):
        return AgentSkill.from_zip(given, encoding=encoding)
    return AgentSkill.from_directory(by_path_or_name(given))


def with_repository(
    address: str, work: Callable[[AgentSkillRepository], Awaitable[T]], encoding: str | None = None
) -> T:
    repository = open_repository(address)
    if isinstance(repository, ArchiveRepository):
        repository.encoding = encoding

    async def run() -> T:
        async with repository:
            return await work(repository)

    return asyncio.run(run())


async def names_in(repository: AgentSkillRepository) -> list[str]:
    with stderr.status("Reading the repository"):
        return await repository.get_all_skill_names()


def tracked(items: Sequence[T], description: str) -> Iterator[T]:
    """With a progress bar, if there is a terminal to show it on."""
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        yield from progress.track(items, description=description)


def report_skipped(repository: AgentSkillRepository) -> bool:
    """Returns whether anything was skipped."""
    errors = [found for found in repository.diagnostics if found.severity == "error"]
    for error in errors:
        note(f"warning: {error}", "yellow")
    return bool(errors)


async def one_skill(repository: AgentSkillRepository, name: str | None) -> AgentSkill:
    if name is None:
        names = await names_in(repository)
        if len(names) != 1:
            report_skipped(repository)
            raise SkillNotFoundError(f"Name one skill. The repository has: {name_list(names)}.")
        [name] = names
    return await repository.get_skill(name)
