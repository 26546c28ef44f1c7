"""What a command's result adds when its output shows a mistake that has a known remedy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from agentskills.bundle import AgentSkill
from agentskills.execution._staging import folder_name
from agentskills.execution._start.paths import SkillPaths
from agentskills.execution._workbench import SKILLS
from agentskills.tools._builtin_names import LOAD_TOOL

_MISSING_MODULE = re.compile(
    r"No module named '?([\w-]+)|Cannot find (?:module|package) '([\w@][^']*)'"
)
_COMPLAINT = re.compile(
    r"no such file|not found|not exist|cannot|can't|could ?n[o']t|unable|ENOENT", re.IGNORECASE
)
_IN_A_SKILL = re.compile(
    f"(?i)(read-only file system|mkdir).{{0,20}}{SKILLS}/|{SKILLS}/.{{0,300}}read-only file system"
)
_PATH = re.compile(r"[\w.{}~/-]*[./][\w.{}~/-]*\w")
_MAX_PATHS_TRIED, _MAX_PATHS_NAMED = 200, 5
_ASK_THE_HOST = "is not installed, and nothing can be installed in here. Tell the user:"
# For Python and for Node, by whether commands can install packages.
_REMEDIES = {
    True: (
        "is not installed. Install its package with pip install, then try again.",
        "is not installed. Install it with npm install, then try again.",
    ),
    False: (
        f"{_ASK_THE_HOST} the host can provide it with with_dependencies([...]), or with "
        "--install.",
        f"{_ASK_THE_HOST} the host can let commands install packages with workbench(), or with "
        "--workbench.",
    ),
}


def missing_module(stderr: str, *, can_install: bool) -> Iterator[str]:
    if found := _MISSING_MODULE.search(stderr):
        yield f"The module {found[1] or found[2]} {_REMEDIES[can_install][bool(found[2])]}"


def write_to_a_skill(stderr: str) -> Iterator[str]:
    if _IN_A_SKILL.search(stderr):
        yield (
            "A skill's folder is read-only. Write in the working folder instead: a skill's scripts "
            "find the packages that are installed there."
        )


def missed_skill_files(output: str, paths: SkillPaths, shown: Mapping[str, str]) -> Iterator[str]:
    """`shown` has each skill's folder as a command would spell it. This blocks."""
    places = (
        f"{word} is not in the working folder. The skill has it at {shown[found[0]]}/{found[1]}"
        for word in _paths_complained_of(output)
        if not word.startswith("/") and not paths.is_here(word)
        if (found := paths.find(word) or paths.find(f"scripts/{word}"))
    )
    return islice(places, _MAX_PATHS_NAMED)


def skills_to_load(
    output: str, paths: SkillPaths, unloaded: Sequence[AgentSkill], workspace: str
) -> Iterator[str]:
    """Advice to load again a skill that the session has used before. This blocks."""
    missing = [
        word.removeprefix(f"{workspace}/").removeprefix("./")
        for word in (_paths_complained_of(output) if unloaded else ())
        if not paths.find(word)
    ]
    missing += re.findall(r"No module named '?([\w.]+)", output)
    for skill in unloaded:
        folder = f"{SKILLS}/{folder_name(skill.name)}/"
        modules = [p[:-2].replace("/", ".") for p in skill.resources if p.endswith(".py")]
        if any(
            word in skill.resources
            or f"scripts/{word}" in skill.resources
            or f"{word}/".startswith(folder)
            or any(module.startswith((f"{word}.", f"scripts.{word}.")) for module in modules)
            for word in missing
        ):
            yield (
                f"That file belongs to the skill {skill.name}, which is no longer loaded. Load it "
                f"again with {LOAD_TOOL}, then repeat the command."
            )


def _paths_complained_of(output: str) -> list[str]:
    complaints = filter(_COMPLAINT.search, output.splitlines())
    named = (word for line in complaints for word in line.split() if len(word) < 500)
    words = dict.fromkeys(path for word in named for path in _PATH.findall(word))
    return list(islice(words, _MAX_PATHS_TRIED))
