"""Skills at their cheapest: read once, listed in the prompt, loaded by one async tool."""

from pathlib import Path

from benchmarks.tools import TOOLS

_bodies = {}


async def load_skill(name: str) -> str:
    """Load a skill's instructions."""
    return _bodies[name]


ALL_TOOLS = [load_skill, *TOOLS]


def read_catalogue(folder):
    entries = []
    for file in sorted(Path(folder).glob("*/SKILL.md")):
        _, front, body = file.read_text().split("---\n", 2)
        fields = dict(line.split(": ", 1) for line in front.splitlines())
        _bodies[fields["name"]] = body
        entries.append(
            "<skill>\n  <name>{name}</name>\n  <description>{description}</description>\n"
            "</skill>".format(**fields)
        )
    return "If a skill fits the request, load it first.\n\n" + "\n".join(entries)
