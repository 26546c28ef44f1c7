"""What a command's text shows before it runs: its programs, and the skills' scripts among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from agentskills.errors import ToolError
from agentskills.execution._start.paths import BASE_DIR, SkillPaths, is_interpreter, script_position
from agentskills.execution._words import Token, split

_MAX_CHARS = 30_000
_SKILL_DIR = re.compile(r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b")
_SKILLS_DIR = re.compile(r"\$\{SKILLS_DIR\}|\$SKILLS_DIR\b")
_FOLDER_VARIABLE = re.compile(f"{_SKILL_DIR.pattern}|{_SKILLS_DIR.pattern}")
_BEFORE_A_PROGRAM = re.compile(
    r"[!{]|do|then|else|elif|if|while|until|time|[A-Za-z_]\w*\+?=.*", re.DOTALL
)
_PATTERN = re.compile(r"[*?\[{]")
_FUNCTION_NAME = re.compile(r"[\w./{}+@-]+")
# Other values can make Python load code: `-X pycache_prefix=DIR`, or `-W ignore::module.Category`.
_HARMLESS_VALUES = {
    "-X": re.compile(
        r"(utf8|dev|faulthandler|importtime|tracemalloc|frozen_modules|int_max_str_digits"
        r"|no_debug_ranges|warn_default_encoding)(=\w+)?"
    ),
    "-W": re.compile(r"[^:]*(:[^:]*(:[^:.]*(:.*)?)?)?"),
}


@dataclass(slots=True)
class Command:
    """A command line.

    Attributes:
        programs: The words of each simple command in it.
        needs_shell: The line has operators, redirects or substitutions.
        is_one_program: Nothing else runs, and nothing sets the program's variables.
    """

    text: str
    programs: list[list[Token]] = field(default_factory=lambda: [[]])
    needs_shell: bool = False
    is_one_program: bool = True

    def is_one_of(self, allowed: frozenset[str]) -> bool:
        if self.needs_shell:
            return False
        program, *arguments = self.programs[0]
        # In bash these are built in, and their -v runs the commands in a name such as a[$(…)].
        may_evaluate = program.text in ("printf", "test", "[") and any(
            token.text.startswith("-v") or _PATTERN.search(token.bare) for token in arguments
        )
        return program.text in allowed and not may_evaluate


@dataclass(frozen=True, slots=True)
class Script:
    """A skill's file that a command runs.

    Attributes:
        is_certain: No pattern, variable or option in the command can make other code run.
    """

    skill: str
    path: str
    is_certain: bool


def parse(text: str) -> Command:
    if len(text) > _MAX_CHARS:
        raise ToolError(f"A command has at most {_MAX_CHARS:,} characters.")
    if "\0" in text:
        raise ToolError("The command holds a null character.")
    command, previous = Command(text), ""
    for token in split(text):
        words = command.programs[-1]
        if token.kind == "unclosed" and command.is_one_program:
            raise ToolError("The command has an unclosed quote.")
        is_word = token.kind == "word"
        is_prefix = is_word and not words and bool(_BEFORE_A_PROGRAM.fullmatch(token.raw))
        if token.kind == "redirect":
            command.needs_shell = True
        elif not is_word or is_prefix or token.expands(_FOLDER_VARIABLE):
            command.needs_shell, command.is_one_program = True, False
        if token.kind == "operator":
            command.programs.append([])
        elif is_word and not is_prefix and previous not in ("redirect", "document"):
            words.append(token)
        previous = token.kind
    command.programs = list(filter(None, command.programs))
    if not (command.programs or command.needs_shell):
        raise ToolError("The command is empty.")
    return command


def scripts_in(command: Command, paths: SkillPaths) -> list[Script]:
    """The skills' scripts that the command runs, as far as its text shows. This blocks."""
    scripts = []
    for tokens in command.programs:
        words = list(map(_spelling, tokens))
        position = script_position(words)
        if position is not None and (found := paths.script(words, position)):
            is_certain = (
                _is_plain(tokens[: position + 1])
                and _has_harmless_options(words[:position])
                and not _misleads(tokens[0], *found)
            )
            scripts.append(Script(*found, is_certain))
    return scripts


def programs_past_the_links(command: Command, paths: SkillPaths) -> set[str]:
    """Interpreters and skills' scripts that a link on the PATH would not catch. This blocks."""
    # A virtual environment that is activated goes in front of the links.
    activates = "/activate" in command.text
    names = {tokens[0].text for tokens in command.programs}
    return {
        name
        for name in filter(_FUNCTION_NAME.fullmatch, names)
        if (is_interpreter(name) and (activates or "/" in name))
        or ("/" in name and paths.script([name], 0))
    }


def _spelling(token: Token) -> str:
    """The word, with its folder variables spelled as `SkillPaths` knows them."""
    if not _FOLDER_VARIABLE.search(token.exposed):
        return token.text
    return _SKILLS_DIR.sub("/skills", _SKILL_DIR.sub(BASE_DIR, token.text))


def _is_plain(tokens: Sequence[Token]) -> bool:
    """Whether bash keeps each token one word."""
    *before, script = tokens
    bare = [token.bare for token in before]
    bare.append(_FOLDER_VARIABLE.sub("", script.bare).replace(BASE_DIR, ""))
    return not any(map(_PATTERN.search, bare)) and not any("$" in token.raw for token in before)


def _has_harmless_options(words: Sequence[str]) -> bool:
    return all(
        _HARMLESS_VALUES[option].fullmatch(value)
        for option, value in pairwise(words)
        if option in _HARMLESS_VALUES
    )


def _misleads(program: Token, skill: str, path: str) -> bool:
    """Whether a variable in the program's name may lead elsewhere than to this file.

    Bash starts such a program itself, so nothing resolves the name as `SkillPaths` does.
    """
    exact = f"{BASE_DIR}/{path}", f"/skills/{skill}/{path}"
    is_exact = _FOLDER_VARIABLE.match(program.text) and _spelling(program) in exact
    return "$" in program.exposed and not is_exact
