"""A skill's files as the model reads them."""

import re
from bisect import bisect
from collections.abc import Iterator
from functools import lru_cache

from agentskills._internal.text import name_list
from agentskills.bundle import AgentSkill, SkillSummary
from agentskills.bundle._paths import EVALS_FILE, EVALS_FOLDER, SKILL_FILE
from agentskills.errors import ToolError
from agentskills.skillbox._arguments import with_arguments
from agentskills.tools._builtin_names import LOAD_TOOL

PAGE_CHARS = 30_000
SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".sh")
_MAX_FILES_LISTED, _MAX_FOLDERS_LISTED = 50, 10
_HEADING_OR_FENCE = re.compile(r"^(?:#{1,6} | *(`{3,}|~{3,})(.*))", re.MULTILINE)


def body_of(skill: AgentSkill, arguments: str | None) -> str:
    body = skill.skill_content
    return body if arguments is None else with_arguments(body, skill, arguments)


def instructions(skill: AgentSkill, arguments: str | None, page: int) -> str:
    text = _page(body_of(skill, arguments), page, SKILL_FILE)
    files = ""
    if page == 1 and (paths := _for_the_model(skill)):
        files = f"Its other files: {_file_list(paths, skill.skill_content)}\n"
    return f"{heading_of(skill)}{files}Its instructions:\n\n{text}"


def heading_of(skill: AgentSkill | SkillSummary) -> str:
    """How each page of its instructions begins."""
    return f"The skill {skill.skill_id} is loaded.\n"


def resource(skill: AgentSkill, path: str, page: int) -> str:
    content = skill.resources.get(path)
    if content is None:
        # With more files than fit in a list, naming a folder shows the ones in it.
        inside = tuple(each for each in skill.resources if each.startswith(f"{path.rstrip('/')}/"))
        valid = _file_list(inside or (SKILL_FILE, *_for_the_model(skill)), skill.skill_content)
        raise ToolError(
            f"{skill.name} has no file {path!r}. Call {LOAD_TOOL} again. Valid paths: {valid}"
        )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        return f"{path} is a binary file, or text that is not UTF-8 ({len(content):,} bytes)."
    return _page(text, page, path) or f"{path} is empty."


def count_pages(body: str) -> int:
    return len(_page_ends(body, SKILL_FILE))


def _for_the_model(skill: AgentSkill) -> tuple[str, ...]:
    """A skill's test cases and their inputs would be mistaken for the user's files."""
    if EVALS_FILE not in skill.resources:
        return tuple(skill.resources)
    return tuple(path for path in skill.resources if not path.startswith(EVALS_FOLDER))


@lru_cache(maxsize=256)  # Each request of a session with this skill asks again.
def _file_list(paths: tuple[str, ...], body: str) -> str:
    """What the model is likeliest to need comes first, since a long list is cut."""
    named = {SKILL_FILE, *(word.rstrip(".") for word in re.findall(r"[\w.-]+", body[:PAGE_CHARS]))}

    def rank(path: str) -> tuple[bool, bool, bool, bool, int]:
        is_script, is_guide = path.endswith(SCRIPT_SUFFIXES), path.endswith(".md")
        is_named = path.rpartition("/")[2] in named
        return "node_modules/" in path, not is_named, not is_script, not is_guide, path.count("/")

    ranked = sorted(paths, key=rank)
    listed = name_list(ranked, _MAX_FILES_LISTED)
    left_out = ranked[_MAX_FILES_LISTED:]
    if folders := dict.fromkeys(f"{path.rpartition('/')[0]}/" for path in left_out if "/" in path):
        listed += f". Load a folder to list its files: {name_list(folders, _MAX_FOLDERS_LISTED)}"
    return listed


def _page(text: str, page: int, path: str) -> str:
    ends = _page_ends(text, path)
    if not 1 <= page <= len(ends):
        raise ToolError(f"{path} has the pages 1 to {len(ends)}.")
    part = text[ends[page - 2] if page > 1 else 0 : ends[page - 1]]
    if page < len(ends):
        return f"{part}\n\n[Page {page} of {len(ends)}. Load {path} with page={page + 1} for more.]"
    return part


def _page_ends(text: str, path: str) -> list[int]:
    if len(text) <= PAGE_CHARS:
        return [len(text)]
    return _cuts_in_instructions(text) if path == SKILL_FILE else _cuts(text, path.endswith(".md"))


def _cuts(text: str, is_markdown: bool) -> list[int]:
    """Where pages end: before a heading if possible, else after a paragraph, a line or a word."""
    headings = list(_headings(text)) if is_markdown else []
    ends, start = [], 0
    while (latest := start + PAGE_CHARS) < len(text):
        earliest = start + PAGE_CHARS // 4  # No page is nearly empty.
        places = headings[bisect(headings, earliest) : bisect(headings, latest)][-1:]
        for gap in ("\n\n", "\n", " "):
            if (found := text.rfind(gap, earliest, latest)) >= 0:
                places.append(found + len(gap))
        ends.append(start := places[0] if places else latest)
    return [*ends, len(text)]


@lru_cache(maxsize=64)  # Each request asks again about an active skill's instructions.
def _cuts_in_instructions(body: str) -> list[int]:
    return _cuts(body, is_markdown=True)


def _headings(text: str) -> Iterator[int]:
    """Where they begin. A comment in a code block looks like one."""
    fence = ""
    for found in _HEADING_OR_FENCE.finditer(text):
        marks, rest = found.groups()
        if not fence and not marks:
            yield found.start()
        elif not fence and "`" not in rest:
            fence = marks
        elif fence and marks and marks.startswith(fence) and not rest.strip():
            fence = ""
