"""For `validate --scripts`: scripts that are named but missing, or that do not compile.

Nothing is run. Each language's own parser reads the file.
"""

import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath

from agentskills.bundle import AgentSkill, Diagnostic
from agentskills.bundle._paths import SKILL_FILE
from agentskills.cli._terminal import note

_SKILL_FOLDER = r"\$?\{baseDir\}|\$\{?(?:CLAUDE_)?SKILL_DIR\}?"
_NAMED_SCRIPT = re.compile(
    rf"(?<![\w./$}}>-])(?P<own>(?:{_SKILL_FOLDER})\"?/)?(?:\./)?"
    r"(?P<path>[\w./-]{1,500}\.(?:py|[mc]?js|ts|sh|bash|ps1|rb))(?![\w/]|\.\w)"
)
# What is in these may have gaps to fill in, or is somebody else's.
_NOT_RUN_AS_IT_IS = {"assets", "evals", "node_modules", "templates"}
_PARSER_SECONDS = 30


def script_problems(skill: AgentSkill) -> Iterator[Diagnostic]:
    yield from _missing(skill)
    for path, content in skill.resources.items():
        if not _NOT_RUN_AS_IT_IS.isdisjoint(PurePosixPath(path).parent.parts):
            continue
        file = f"{skill.name}/{path}"
        if _is_bash(path, content) and (end := content.find(b"\r\n")) >= 0:
            cause = "It has Windows line endings, which bash reads as part of each command."
            first = content.count(b"\n", 0, end) + 1
            yield Diagnostic(cause, "Save it with LF line endings.", file, first, "error")
        elif problem := _syntax_error(path, content):
            cause, line = problem
            yield Diagnostic(f"It does not compile: {cause}", "", file, line, "error")


def _missing(skill: AgentSkill) -> Iterator[Diagnostic]:
    """Only paths that are plainly the skill's own. Any other may be in the user's project."""
    folders = {"scripts", *(path.partition("/")[0] for path in skill.resources if "/" in path)}
    named = dict.fromkeys(
        found["path"]
        for found in _NAMED_SCRIPT.finditer(skill.skill_content)
        if found["own"] or ("/" in found["path"] and found["path"].partition("/")[0] in folders)
    )
    for path in named:
        if not any(f"/{known}".endswith(f"/{path}") for known in skill.resources):
            yield Diagnostic(
                f"It names {path}, but the skill has no such file.",
                "Add the file, or correct the path.",
                f"{skill.name}/{SKILL_FILE}",
                severity="error",
            )


def _shebang(content: bytes) -> bytes:
    return content.partition(b"\n")[0] if content.startswith(b"#!") else b""


def _is_bash(path: str, content: bytes) -> bool:
    if shebang := _shebang(content):
        return bool(re.search(rb"\b(ba)?sh\b", shebang)) and not path.endswith(".py")
    return path.endswith((".sh", ".bash"))


def _syntax_error(path: str, content: bytes) -> tuple[str, int | None] | None:
    """The cause and its line."""
    suffix = PurePosixPath(path).suffix
    if suffix == ".py" or (not suffix and b"python" in _shebang(content)):
        return _in_python(content)
    if _is_bash(path, content):
        return _in_parser(["bash", "-O", "extglob", "-n"], content, r"line (\d+): (?!warning)(.*)")
    kinds = {".mjs": ["module"], ".cjs": ["commonjs"], ".js": ["commonjs", "module"]}.get(
        suffix, []
    )
    problems = []
    for kind in kinds:  # A .js file may be of either kind.
        command = ["node", f"--input-type={kind}", "--check"]
        if not (problem := _in_parser(command, content, r"(?s):(\d+)\n.*?SyntaxError: ([^\n]*)")):
            return None
        problems.append(problem)
    return max(problems, key=lambda problem: problem[1] or 0, default=None)


def _in_python(content: bytes) -> tuple[str, int | None] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(content, "script", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{error.msg}.", error.lineno
    except (ValueError, RecursionError, MemoryError) as error:
        return f"{error or 'it nests too deep'}.", None
    return None


def _in_parser(command: list[str], content: bytes, report: str) -> tuple[str, int | None] | None:
    if not _is_installed(command[0]):
        return None
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=_PARSER_SECONDS)
    except subprocess.TimeoutExpired:
        return f"{command[0]} took over {_PARSER_SECONDS} seconds to read it.", None
    if done.returncode == 0:
        return None
    if found := re.search(report, done.stderr.decode(errors="replace")):
        return f"{found[2].strip()}.", int(found[1])
    return f"{command[0]} ended with the status {done.returncode}.", None


@cache
def _is_installed(program: str) -> bool:
    if not (found := shutil.which(program)):
        note(f"warning: {program} is not installed, so its scripts are not checked.", "yellow")
    return bool(found)
