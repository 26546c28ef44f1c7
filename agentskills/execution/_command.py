"""Reading a command line as a skill's author meant it, with the skill's paths filled in."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentskills.errors import ToolError
from agentskills.execution._site import StagedSkill

_INTERPRETERS = re.compile(r"python[\d.]*|node|nodejs|bash|sh")
_HARMLESS_OPTIONS = ("-u", "-B")
_PLACEHOLDER = re.compile(r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b|\{baseDir\}")
_MARK = "\0"  # Stands for the placeholder. No real argument can hold it.
_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)+)
      | (?P<comment>\#[^\n]*)
      | (?P<document><<.*)
      | (?P<word>(?:[^ \t\n'"\\|&;<>()`] | \\[^\n] | '[^']*' | "(?:[^"\\]|\\.)*")+)
      | (?P<operator>[\n|&;<>()`]+)
      | (?P<unclosed>.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""", re.DOTALL)
_EXPANSION = re.compile(r"`|\$[\w{(@*#?$!-]")


@dataclass(slots=True)
class Command:
    """`words` is the whole command unless it `needs_shell`; `line` is what to give a shell.

    Attributes:
        scripts: The skills' files that it runs as programs.
    """

    line: str = ""
    words: list[str] = field(default_factory=list)
    needs_shell: bool = False
    scripts: list[tuple[StagedSkill, str]] = field(default_factory=list)


def parse(text: str, skills: Sequence[StagedSkill], in_workspace: Callable[[str], bool]) -> Command:
    if _MARK in text or not text.strip():
        raise ToolError("The command is empty, or holds a null character.")
    command = Command()
    position = "program"
    for token in _TOKEN.finditer(_PLACEHOLDER.sub(_MARK, text.strip())):
        kind, raw = token.lastgroup, token.group()
        if kind == "unclosed":
            raise ToolError("The command has an unclosed quote or a stray backslash.")
        if kind in ("operator", "document"):
            command.needs_shell = True
            position = "output" if raw.endswith(">") else "argument" if "<" in raw else "program"
        elif kind == "word" and _expands(raw):
            command.needs_shell, position = True, "argument"
        elif kind == "word":
            word = _unquote(raw)
            found = _locate(word, position, skills, in_workspace)
            if found:
                skill, prefix, path = found
                word = f"{prefix}{skill.folder / path}"
                raw = shlex.quote(word)
                if position in ("program", "script") and path in skill.skill.resources:
                    command.scripts.append((skill, path))
            command.words.append(word.replace(_MARK, _skill_dir(skills)))
            position = _next_position(position, word)
        command.line += raw.replace(_MARK, "${SKILL_DIR}")
    if not command.words and not command.needs_shell:
        raise ToolError("The command is empty.")
    return command


def _skill_dir(skills: Sequence[StagedSkill]) -> str:
    return str(skills[0].folder) if skills else "$SKILL_DIR"


def _next_position(position: str, word: str) -> str:
    if position == "program" and _INTERPRETERS.fullmatch(word):
        return "script"
    return position if position == "script" and word in _HARMLESS_OPTIONS else "argument"


def _locate(
    word: str, position: str, skills: Sequence[StagedSkill], in_workspace: Callable[[str], bool]
) -> tuple[StagedSkill, str, str] | None:
    """The skill whose file `word` means, the part of the word before the path, and the path."""
    option = re.match(r"--[\w-]+=", word)
    prefix = option.group() if option else ""
    given = word.removeprefix(prefix)
    if given.startswith("-") or not given or (option and position != "argument"):
        return None

    def latest_with(path: str) -> tuple[StagedSkill, str, str] | None:
        path = posixpath.normpath(path) + "/" * path.endswith("/")
        return next(((skill, prefix, path) for skill in skills if skill.has(path)), None)

    if given.startswith(f"{_MARK}/"):
        return latest_with(given[2:])
    if position == "script" or (position == "program" and "/" in given):
        # A file in the workspace cannot pose as a skill's script.
        if found := latest_with(given):
            return found
        return None if in_workspace(given) else latest_with(f"scripts/{given}")
    return latest_with(given) if position == "argument" and not in_workspace(given) else None


def _expands(raw: str) -> bool:
    """Whether a shell would substitute something in this word."""
    exposed = _QUOTED.sub(lambda m: re.sub(r"\\.", " ", m[3] or " ", flags=re.DOTALL), raw)
    return bool(_EXPANSION.search(exposed))


def _unquote(raw: str) -> str:
    def inner(match: re.Match[str]) -> str:
        if match[3] is None:
            return match[1] or match[2]
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", match[3])

    return _QUOTED.sub(inner, raw)
