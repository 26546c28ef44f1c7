"""SKILL.md as people write it: read leniently, with a warning for each liberty taken."""

import json
import re
from typing import Any, NamedTuple

import yaml

from agentskills.bundle import _yaml
from agentskills.bundle._diagnostic import Diagnostic
from agentskills.bundle._limits import MAX_FRONT_MATTER_CHARS, check_markdown_size
from agentskills.errors import InvalidSkillError

_OPENING = re.compile(r"[\s\ufeff\u200b]*-{3,}[^\S\n]*\n")
_CLOSING = re.compile(r"^[^\S\n]?-{3,}[^\S\n]*$", re.MULTILINE)
_ENTRY = re.compile(r"( *(?:- +)?)([\w.-]+):(?:[ \t]+(.*))?")
# No space after the colon, or a colon or a space from another keyboard.
_MISTYPED_COLON = re.compile(r"^([\w-]+) *(?::(?=[^ \t/])|：)\s*")
_REQUIRED = ("name", "description")
_MAX_MENDED_LINES = 500


class ParsedMarkdown(NamedTuple):
    metadata: dict[str, Any]
    body: str
    warnings: list[Diagnostic]
    lines: dict[str, int]


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidSkillError("The file is not UTF-8.", "Save it as UTF-8.", line=line) from None


def tidy(body: str) -> str:
    """Unix line ends, and no blank lines around the text."""
    body = body.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    return body[body.rfind("\n", 0, len(body) - len(body.lstrip())) + 1 :]


def parse(text: str, folder_name: str | None = None) -> ParsedMarkdown:
    check_markdown_size(len(text))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not (opening := _OPENING.match(text)):
        remedy = "Start the file with a line of ---, a name, a description and another ---."
        raise InvalidSkillError("There is no front matter.", remedy, line=1)
    first_line = text.count("\n", 0, opening.end()) + 1
    if not (closing := _CLOSING.search(text, opening.end())):
        remedy = "End it with a line of ---."
        raise InvalidSkillError("The front matter never ends.", remedy, line=first_line - 1)
    # Escapes make the text longer than its values, on which the real limit is checked.
    if closing.start() - opening.end() > 16 * MAX_FRONT_MATTER_CHARS:
        cause = f"The front matter exceeds {MAX_FRONT_MATTER_CHARS:,} characters."
        raise InvalidSkillError(cause, line=first_line)

    front = _FrontMatter(text[opening.end() : closing.start()], first_line)
    metadata = front.read()
    if any(isinstance(metadata.get(key), dict | list) for key in _REQUIRED):  # Merged in by <<.
        raise InvalidSkillError("The name and the description must be text.", line=first_line)
    if not str(metadata.get("name") or "").strip() and folder_name:
        metadata["name"] = folder_name
        front.warn(0, "There is no name, so the folder's is used.", f"Add: name: {folder_name}")
    for key in _REQUIRED:
        if not str(metadata.get(key) or "").strip():
            remedy = f"Add a line: {key}: …"
            line = front.key_lines.get(key, first_line)
            raise InvalidSkillError(f"The front matter has no {key}.", remedy, line=line)
    if not (body := tidy(text[closing.end() :])):
        line = text.count("\n", 0, closing.end()) + 1
        raise InvalidSkillError("There are no instructions after the front matter.", line=line)
    return ParsedMarkdown(metadata, body, front.warnings, front.key_lines)


class _FrontMatter:
    def __init__(self, text: str, first_line: int) -> None:
        self._lines = text.split("\n")
        self._first_line = first_line
        self.warnings: list[Diagnostic] = []
        self.key_lines: dict[str, int] = {}

    def warn(self, index: int, cause: str, remedy: str) -> None:
        self.warnings.append(Diagnostic(cause, remedy, line=self._first_line + index))

    def read(self) -> dict[str, Any]:
        document = _load_if_sound("\n".join(self._lines))
        if document is None:
            if len(self._lines) <= _MAX_MENDED_LINES:
                self._mend_spacing()
                self._quote_unsound_entries()
            document = self._load_or_explain()
        for key, index in document.repeated[:_MAX_MENDED_LINES]:
            self.warn(index, f"{key} is given twice; the last one counts.", "Remove one.")
        metadata = dict(document.value or {})
        for key, index in document.lines.items():
            self.key_lines[key] = self._first_line + index
            # Before anything prints it: an alias can stand for a vast list.
            if key.lower() in _REQUIRED and isinstance(metadata[key], dict | list):
                raise InvalidSkillError(f"The {key} must be text.", line=self.key_lines[key])
            if key.lower() in _REQUIRED and key.lower() not in metadata:
                metadata[key.lower()] = metadata.pop(key)
                self.warn(index, f"{key} is read as {key.lower()}.", "Write it in lower case.")
            elif key == "description" and self._runs_into_a_comment(str(metadata[key]), index):
                cause = "The description stops at ' #', which starts a comment."
                self.warn(index, cause, "Put it in quotes to keep the rest.")
        return metadata

    def _runs_into_a_comment(self, value: str, index: int) -> bool:
        def squeezed(text: str) -> str:
            return re.sub(r"[ \t]+", " ", re.sub(r"\s*\n\s+(?!#)", " ", text))

        written = "\n".join(self._lines[index : index + 50])
        return "#" in written and f"{squeezed(value)} #" in squeezed(written)

    def _mend_spacing(self) -> None:
        # Only the first line can show that the top level is indented by accident.
        self._lines[0] = self._lines[0].lstrip()
        for index, line in enumerate(self._lines):
            content = line.lstrip(" \t\xa0\u3000")
            indent = line[: len(line) - len(content)]
            if len(indent) == 1 and content.startswith(("name:", "description:")):
                indent = ""
            mended = _MISTYPED_COLON.sub(
                r"\1: ", " " * len(indent.expandtabs(2)) + content.rstrip()
            )
            if mended != line.rstrip():
                self.warn(index, "The spacing here is not YAML.", "Write key: value, with spaces.")
            self._lines[index] = mended

    def _quote_unsound_entries(self) -> None:
        """Take a value that is not YAML, such as `Use when: a PDF is attached`, as plain text."""
        index = 0
        while index < len(self._lines):
            start, index = index, index + 1
            if not (entry := _ENTRY.fullmatch(self._lines[start])):
                continue
            indent, key, value = entry.groups("")
            if not value and (indent or key not in _REQUIRED):
                continue
            while index < len(self._lines) and not self._lines[index][: len(indent) + 1].strip():
                index += 1
            rest = self._lines[start + 1 : index]
            alone = "\n".join([f"{key}: {value}", *(line[len(indent) :] for line in rest)])
            if value.startswith(("|", ">", "&")) or re.fullmatch(r"\*[\w-]+", value):
                continue
            if _load_if_sound(alone, top_level=not indent) is None:
                text = " ".join(filter(None, map(str.strip, [value, *rest])))
                quoted = f"{indent}{key}: {json.dumps(text, ensure_ascii=False)}"
                self._lines[start:index] = [quoted, *[""] * len(rest)]
                self.warn(
                    start, f"{key} is not valid YAML; it is read as text.", "Put it in quotes."
                )

    def _load_or_explain(self) -> _yaml.Document:
        try:
            document = _yaml.load("\n".join(self._lines))
        except (yaml.YAMLError, UnicodeError) as error:
            # A missing colon or quote is noticed late; the context is where it began.
            context = error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None
            mark = context or getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or getattr(error, "reason", error)
            line = self._first_line + (mark.line if mark else 0)
            raise InvalidSkillError(
                f"The front matter is not YAML: {problem}.", line=line
            ) from None
        if not isinstance(document.value, dict | None):
            cause = "The front matter is not made of key: value lines."
            raise InvalidSkillError(cause, line=self._first_line)
        return document


def _load_if_sound(text: str, *, top_level: bool = True) -> _yaml.Document | None:
    try:
        document = _yaml.load(text)
    except (yaml.YAMLError, UnicodeError):
        return None
    if not isinstance(document.value, dict):
        return None
    structured = any(isinstance(document.value.get(key), dict | list) for key in _REQUIRED)
    return None if structured and top_level else document
