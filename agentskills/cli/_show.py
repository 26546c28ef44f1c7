import json
from typing import Annotated

from typer import Argument

from agentskills.cli import _store
from agentskills.cli._terminal import note, plain


def show(
    address: _store.AddressOrName,
    name: Annotated[str | None, Argument(help="Not needed if there is only one skill.")] = None,
    as_json: _store.Json = False,
    encoding: _store.Encoding = None,
) -> None:
    """Print a skill's SKILL.md and list its files."""
    address = _store.by_path_or_name(address)
    skill = _store.with_repository(address, lambda found: _store.one_skill(found, name), encoding)
    sizes = {path: len(content) for path, content in skill.resources.items()}
    if as_json:
        fields = ("name", "description", "skill_id", "source", "metadata", "skill_content")
        print(
            json.dumps(
                {**{key: getattr(skill, key) for key in fields}, "resources": sizes}, indent=2
            )
        )
        return
    print(plain(skill.to_markdown()), end="", flush=True)
    for path, size in sizes.items():
        note(f"file: {path} ({size:,} bytes)")
    for warning in skill.diagnostics:
        note(f"warning: {warning}", "yellow")
