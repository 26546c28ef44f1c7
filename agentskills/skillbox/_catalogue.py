"""The text that tells the model which skills exist. Equal skills give equal bytes."""

import json
import re
from collections.abc import Iterator, Sequence

from agentskills.bundle import SkillSummary

LOAD_TOOL = "load_skill_through_path"

_USAGE = """\
## Skills

A skill holds the instructions and tools for one kind of task. If one below fits the request, load \
it first, then follow its instructions. For example: {call}
If none fits, answer without one."""
_XML_NAME = re.compile(r"(?!(?i:xml)|skill-id$|skill$|available_skills$)[A-Za-z_][A-Za-z0-9_.-]*")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_catalogue(skill_ids: Sequence[str], entries: Sequence[str]) -> str:
    if not entries:
        return ""
    example = escape(json.dumps(skill_ids[0], ensure_ascii=False))
    call = f'{LOAD_TOOL}(skillId={example}, path="SKILL.md")'
    return "\n".join(
        [_USAGE.format(call=call), "", "<available_skills>", *entries, "</available_skills>"]
    )


def render_entry(skill: SkillSummary, *, with_metadata: bool) -> str:
    fields = (
        skill.metadata if with_metadata else {"name": skill.name, "description": skill.description}
    )
    lines = [line for key, value in fields.items() for line in _element(key, value, "  ")]
    return "\n".join(
        ["<skill>", *lines, f"  <skill-id>{escape(skill.skill_id)}</skill-id>", "</skill>"]
    )


def escape(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _NOT_IN_XML.sub("\ufffd", text)


def _element(key: str, value: object, indent: str) -> Iterator[str]:
    # A key that is one of the catalogue's own tags is no use as a name either.
    name = opening = key
    if not _XML_NAME.fullmatch(key):
        name, opening = "entry", 'entry key="{}"'.format(escape(key).replace('"', "&quot;"))
    if isinstance(value, dict | list):
        yield f"{indent}<{opening}>"
        children = value.items() if isinstance(value, dict) else (("item", v) for v in value)
        for child_key, child in children:
            yield from _element(child_key, child, indent + "  ")
        yield f"{indent}</{name}>"
    elif value is not None:
        text = escape(value) if isinstance(value, str) else json.dumps(value)
        yield f"{indent}<{opening}>{text}</{name}>"
