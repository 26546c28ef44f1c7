"""Filling a skill's instructions with the words after "/name", by Claude Code's rules."""

import re
import shlex
from functools import lru_cache

from agentskills.bundle import AgentSkill
from agentskills.registry._base import split_version
from agentskills.sessions import Session

_ARGUMENTS_KEY = "agentskills.arguments"
_SPLIT_CHARS = 20_000  # shlex is too slow for a whole pasted document.


def note_arguments(skill: AgentSkill, session: Session, message: str) -> None:
    """Keep the words of a message that begins with "/name", if the skill has a place for them."""
    word, *rest = message.split(maxsplit=1) or [""]
    is_invoked = f"/{skill.name}" in (word, split_version(word)[0]) or word == f"/{skill.skill_id}"
    if is_invoked and _placeholders(_names(skill)).search(skill.skill_content):
        session.plugin_state.setdefault(_ARGUMENTS_KEY, {})[skill.name] = "".join(rest)


def arguments_of(name: str, session: Session) -> str | None:
    """What followed the session's latest "/name", if there has been one."""
    given: dict[str, str] | None = session.plugin_state.get(_ARGUMENTS_KEY)
    return given.get(name) if given else None


def with_arguments(text: str, skill: AgentSkill, arguments: str) -> str:
    return _filled(text, _names(skill), arguments)


def command_with_arguments(command: str, skill: AgentSkill, arguments: str) -> str:
    """Arguments reach bash as variables and parameters, so no word of the user's is run as code."""
    names = _names(skill)
    if not _placeholders(names).search(command):
        return command
    words = _split(arguments[:_SPLIT_CHARS])
    values = {"ARGUMENTS": arguments, **dict(zip(names, words, strict=False))}
    variables = [f"{name}={shlex.quote(values[name])}" for name in values if name.isidentifier()]
    script = re.sub(r"\$ARGUMENTS\[([0-9]+)\]", r"${\1}", command)
    # After `bash -c SCRIPT`, the first word is $0, as in Claude Code.
    return " ".join([*variables, shlex.join(["bash", "-c", script, *(words or [""])])])


def _names(skill: AgentSkill) -> tuple[str, ...]:
    """The front matter's `arguments`, which names the positions."""
    declared = skill.metadata.get("arguments") or []
    if not isinstance(declared, list | dict):
        return tuple(str(declared).replace(",", " ").split())
    return tuple(str(each.get("name", "") if isinstance(each, dict) else each) for each in declared)


def _placeholders(names: tuple[str, ...]) -> re.Pattern[str]:
    named = "|".join(re.escape(name) for name in names if name) or "(?!)"
    return re.compile(
        r"(?P<escape>(?<!\\)\\)?\$(?:ARGUMENTS(?:\[(?P<index>[0-9]+)\])?"
        rf"|(?P<short>[0-9]+)(?!\w)|(?P<name>{named})(?!\w))",
        re.ASCII,
    )


@lru_cache(maxsize=64)  # Each request of the session asks again.
def _filled(body: str, names: tuple[str, ...], arguments: str) -> str:
    """In one pass, so that an argument's own "$1" stays text."""
    words = _split(arguments[:_SPLIT_CHARS])
    by_position = {str(position): word for position, word in enumerate(words)}
    by_name = dict(zip(names, words, strict=False))

    def value(found: re.Match[str]) -> str:
        if found["escape"]:
            return found[0].removeprefix("\\")
        if position := found["index"] or found["short"]:
            return by_position.get(position, found[0])
        return by_name.get(found["name"], "") if found["name"] else arguments

    return _placeholders(names).sub(value, body)


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # An apostrophe, as in "don't", opens a quote that never closes.
        return text.split()
