from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agentskills.bundle._paths import folder_name_for
from agentskills.cli import _store
from agentskills.cli._terminal import note, plain
from agentskills.errors import SkillExistsError


def pack(
    address: _store.AddressOrName,
    name: Annotated[str | None, Argument(help="Not needed if there is only one skill.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="A file or a folder. Default: NAME.skill here.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    encoding: _store.Encoding = None,
) -> None:
    """Write one skill as a .skill file, which is a ZIP."""
    address = _store.by_path_or_name(address)
    skill = _store.with_repository(address, lambda found: _store.one_skill(found, name), encoding)
    for warning in skill.diagnostics:
        note(f"warning: {warning}", "yellow")
    target = Path(output or ".")
    if output and output.endswith("/"):
        target.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        target /= f"{folder_name_for(skill.name)}.skill"
    if target.exists() and not force:
        raise SkillExistsError(f"{target} exists. Use --force to replace it.")
    target.write_bytes(skill.to_zip())
    print(plain(f"Wrote {target}."))
