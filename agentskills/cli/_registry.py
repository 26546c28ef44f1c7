"""`agentskills registry`: the console's actions, for a terminal or a pipeline."""

import asyncio
import getpass
import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from anyio import to_thread
from typer import Argument, Option, Typer

from agentskills.bundle._folder import write_folder
from agentskills.bundle._skill import files_of
from agentskills.cli import _registry_tables as tables
from agentskills.cli._store import Encoding, Json, read_skill
from agentskills.cli._terminal import note
from agentskills.errors import ConfigurationError, SkillNotFoundError
from agentskills.registry._base import split_version
from agentskills.registry._review import compare

if TYPE_CHECKING:
    from agentskills.registry import SkillRegistry, SkillVersion

T = TypeVar("T")
REGISTRY_OPTION = Option(
    "--registry",
    envvar="AGENTSKILLS_REGISTRY",
    metavar="ADDRESS",
    help="The skill registry: a SQLite file, or a postgresql:// or mysql:// address.",
)
Address = Annotated[str, REGISTRY_OPTION]
Tenant = Annotated[
    str | None, Option(metavar="NAME", help="Work on this tenant's skills, not the shared ones.")
]
By = Annotated[
    str | None,
    Option(envvar="AGENTSKILLS_BY", metavar="NAME", help="Who does this. Default: your login."),
]
_Reason = Annotated[str, Option(metavar="TEXT", help="Why, for the log.")]
_Version = Annotated[str, Argument(metavar="NAME@N", help="Such as refunds@4.")]
_AnyName = Annotated[str | None, Argument(help="Default: all skills.")]

app = Typer(rich_markup_mode=None, no_args_is_help=False, help="Review and release skill versions.")


def open_registry(
    address: str, tenant: str | None = None, *, create: bool = False
) -> "SkillRegistry":
    """Without `create`, a mistyped file is an error instead of a new, empty registry."""
    from agentskills.registry import SkillRegistry

    registry = SkillRegistry(address)
    path = address.strip().removeprefix("sqlite:///")
    if not (create or "://" in path or Path(path).expanduser().exists()):
        raise ConfigurationError(f"There is no registry at {path}.")
    return registry if tenant is None else registry.for_tenant(tenant)


def author(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        raise ConfigurationError("Say who does this, with --by.") from None


@app.command()
def propose(
    skill: Annotated[
        str, Argument(help="A skill's folder, its name in .agents/skills, or a .zip or .skill.")
    ],
    address: Address,
    message: Annotated[str, Option("--note", metavar="TEXT", help="What changes, and why.")] = "",
    based_on: Annotated[
        int | None, Option(metavar="N", help="The version that it changes. Default: the live one.")
    ] = None,
    tenant: Tenant = None,
    by: By = None,
    encoding: Encoding = None,
) -> None:
    """Add a draft, and print its NAME@N."""
    content, who = read_skill(skill, encoding), author(by)
    for problem in content.validate():
        note(f"warning: {problem}", "yellow")
    draft = _run(
        open_registry(address, tenant, create=True),
        lambda registry: registry.propose(content, by=who, note=message, based_on=based_on),
    )
    print(tables.reference(draft))


@app.command()
def publish(
    version: _Version,
    address: Address,
    share: Annotated[
        str, Option(metavar="PART", help="The users who get it, such as 0.1 or 10%.")
    ] = "100%",
    reason: _Reason = "",
    tenant: Tenant = None,
    by: By = None,
) -> None:
    """Make a version live, or change a canary's share."""
    (name, number), part, who = _numbered(version), _share(share), author(by)
    _change(
        open_registry(address, tenant),
        name,
        lambda registry: registry.publish(name, number, by=who, share=part, reason=reason),
    )


@app.command()
def reject(
    version: _Version, address: Address, reason: _Reason = "", tenant: Tenant = None, by: By = None
) -> None:
    """Close a draft for good."""
    (name, number), who = _numbered(version), author(by)
    registry = open_registry(address, tenant)
    rejected = _run(registry, lambda _: registry.reject(name, number, by=who, reason=reason))
    print(f"{tables.reference(rejected)} is rejected.")


@app.command("roll-back")
def roll_back(
    name: Annotated[str, Argument(help="The skill.")],
    address: Address,
    to: Annotated[int | None, Option(metavar="N", help="Restore this retired version.")] = None,
    reason: _Reason = "",
    tenant: Tenant = None,
    by: By = None,
) -> None:
    """End the canary, or else restore the version before the live one."""
    who = author(by)
    _change(
        open_registry(address, tenant),
        name,
        lambda registry: registry.roll_back(name, by=who, reason=reason, to=to),
    )


@app.command()
def withdraw(
    name: Annotated[str, Argument(help="The skill.")],
    address: Address,
    reason: _Reason = "",
    tenant: Tenant = None,
    by: By = None,
) -> None:
    """Take a skill away from all users. Its versions stay."""
    who = author(by)
    _change(open_registry(address, tenant), name, lambda r: r.delete(name, by=who, reason=reason))


@app.command()
def log(
    address: Address, name: _AnyName = None, tenant: Tenant = None, as_json: Json = False
) -> None:
    """List a skill's versions, their test results and who changed what. Or all skills' states."""

    async def read(registry: "SkillRegistry") -> None:
        versions = await _versions(registry, name)
        results = [await registry.results(each.name, each.number) for each in versions]
        changes = await registry.log(name) if name else []
        if as_json:
            listed = [asdict(v) | {"results": r} for v, r in zip(versions, results, strict=True)]
            _print_json({"versions": listed, "changes": list(map(asdict, changes))})
        else:
            tables.print_log(versions, results, changes)

    _run(open_registry(address, tenant), read)


@app.command()
def diff(
    version: _Version,
    address: Address,
    against: Annotated[
        int | None, Option(metavar="N", help="Default: the version that it is based on.")
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Show what a version changes."""
    name, number = _numbered(version)

    async def read(registry: "SkillRegistry") -> None:
        new = await registry.get_version(name, number)
        base = (await registry.versions(name))[number - 1].based_on if against is None else against
        old = await registry.get_version(name, base) if base else None
        changes = await to_thread.run_sync(compare, old, new)
        tables.print_diff(changes, f"{name}@{base or 0}", f"{name}@{number}")

    _run(open_registry(address, tenant), read)


@app.command()
def export(
    version: Annotated[str, Argument(metavar="NAME[@N]", help="Default: the live version.")],
    folder: Annotated[Path, Argument(file_okay=False, help="A new or empty folder.")],
    address: Address,
    tenant: Tenant = None,
) -> None:
    """Write a version's files into a folder, to read or to change."""
    if folder.exists() and any(folder.iterdir()):
        raise ConfigurationError(f"{folder} is not empty.")
    name, number = split_version(version)
    skill = _run(
        open_registry(address, tenant),
        lambda r: r.get_skill(name) if number is None else r.get_version(name, number),
    )
    write_folder(folder, files_of(skill))


@app.command()
def usage(
    address: Address,
    name: _AnyName = None,
    days: Annotated[int | None, Option(min=1, help="Count only the latest days.")] = None,
    by_day: Annotated[bool, Option("--by-day", help="One row for each day.")] = False,
    by_tenant: Annotated[bool, Option("--by-tenant", help="One row for each tenant.")] = False,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Show loads, failures, tokens and ratings, and which skills are never loaded."""
    split: Any = ["day"] * by_day + ["tenant"] * by_tenant

    async def read(registry: "SkillRegistry") -> None:
        await _versions(registry, name)
        rows = await registry.usage(name, by=split, days=days)
        if as_json:
            _print_json(list(map(asdict, rows)))
        else:
            tables.print_usage(rows, split, names_unused=not (name or split))

    _run(open_registry(address, tenant), read)


def _run(registry: "SkillRegistry", work: Callable[["SkillRegistry"], Awaitable[T]]) -> T:
    async def run() -> T:
        async with registry:
            return await work(registry)

    return asyncio.run(run())


def _change(
    registry: "SkillRegistry", name: str, work: Callable[["SkillRegistry"], Awaitable[object]]
) -> None:
    """Then says what is live."""

    async def change(registry: "SkillRegistry") -> list["SkillVersion"]:
        await work(registry)
        return await _versions(registry, name)

    live = [version for version in _run(registry, change) if version.state == "live"]
    for version in live:
        print(f"{tables.reference(version)} is live for {tables.percent(version.share)} of users.")
    if not live:
        print("No version is live.")


async def _versions(registry: "SkillRegistry", name: str | None) -> list["SkillVersion"]:
    versions = await registry.versions(name)
    if name and not versions:
        raise SkillNotFoundError(f"There is no skill named {name!r} in the registry.")
    return versions


def _numbered(reference: str) -> tuple[str, int]:
    name, number = split_version(reference)
    if number is None:
        raise ConfigurationError(f"Name a version, such as {name}@1.")
    return name, number


def _share(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise ConfigurationError(f"--share is such as 0.1 or 10%, not {text!r}.") from None


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))
