"""A command line as words and operators, as a POSIX shell would split it."""

import re
from dataclasses import dataclass

from agentskills.errors import ToolError

SKILL_DIR = "\0"  # Stands for any spelling of the skill's folder. No real argument can hold it.

_PLACEHOLDER = re.compile(r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b|\{baseDir\}")
_LEADING_COMMENTS = re.compile(r"\A(?:\s*#[^\n]*)*")
_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)+ | \#[^\n]*)
      | (?P<document><<.*)
      | (?P<word>(?:[^ \t\n'"\\|&;<>()`] | \\[^\n] | '[^']*' | "(?:[^"\\]|\\.)*")+)
      | (?P<redirect>&>>? | >[>&]? | <(?![(&]))
      | (?P<operator>[\n|&;<()`])
      | (?P<unclosed>.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""", re.DOTALL)
_EXPANSION = re.compile(r"`|\$[\w{(@*#?$!-]")


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    raw: str

    @property
    def text(self) -> str:
        """Without its quoting."""
        return _QUOTED.sub(_unquoted, self.raw)

    @property
    def expands(self) -> bool:
        """Whether a shell would substitute something in it."""
        exposed = _QUOTED.sub(lambda m: re.sub(r"(?s)\\.", " ", m[3] or " "), self.raw)
        return bool(_EXPANSION.search(exposed))

    @property
    def is_pattern(self) -> bool:
        return self.raw == self.text and bool(re.search(r"[*?]", self.raw))


def split(line: str) -> list[Token]:
    if SKILL_DIR in line:
        raise ToolError("The command holds a null character.")
    line = _PLACEHOLDER.sub(SKILL_DIR, _LEADING_COMMENTS.sub("", line).strip())
    tokens = [Token(str(match.lastgroup), match.group()) for match in _TOKEN.finditer(line)]
    if all(token.kind == "space" for token in tokens):
        raise ToolError("The command is empty.")
    if any(token.kind == "unclosed" for token in tokens):
        raise ToolError("The command has an unclosed quote or a stray backslash.")
    return tokens


def _unquoted(match: re.Match[str]) -> str:
    if match[3] is None:
        return match[1] or match[2]
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", match[3])
