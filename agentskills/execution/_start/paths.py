"""Which file a word of a command means.

The host asks too: to choose a command's grants and dependencies, and for the file tools' paths.
"""

import os

BASE_DIR = "{baseDir}"
_SHELLS = ("bash", "sh")
_REQUIREMENTS_OPTIONS = ("-r", "-qr", "-Ur", "--requirement")
_PLAIN_OPTIONS, _OPTIONS_WITH_A_VALUE = ("-u", "-B"), ("-X", "-W")


def is_python(program: str) -> bool:
    return os.path.basename(program).rstrip("0123456789.") == "python"


def is_interpreter(program: str) -> bool:
    return is_python(program) or os.path.basename(program) in ("node", "nodejs", *_SHELLS)


def script_position(words: list[str]) -> int | None:
    """Where the script or module is that a command runs. None after an option such as `-c`."""
    if not is_interpreter(words[0]):
        return 0 if "/" in words[0] else None
    index = 1
    while index < len(words) and words[index] in _PLAIN_OPTIONS + _OPTIONS_WITH_A_VALUE:
        index += 2 if words[index] in _OPTIONS_WITH_A_VALUE else 1
    if words[index : index + 1] == ["-m"] and is_python(words[0]):
        index += 1
    return index if index < len(words) and not words[index].startswith("-") else None


def is_shell_command(words: list[str]) -> bool:
    """As in `bash -c …`, which is given no script but a command line of its own."""
    if os.path.basename(words[0]) not in _SHELLS:
        return False
    index = 1
    while index < len(words) and words[index].startswith("-"):
        if "c" in words[index] and not words[index].startswith("--"):
            return True
        index += 2 if words[index][-1] in "oO" else 1  # As in `-o pipefail`.
    return False


def _is_only_a_path(text: str) -> bool:
    """False for a URL, a sentence or a command that ends in a path."""
    return all(character.isalnum() or character in "/._-+@~${}" for character in text)


class SkillPaths:
    """Finds files as a skill's name and a path inside it.

    Args:
        folders: The loaded skills' folders by name, the latest first.
        here: The folder in which the command is.
        is_workspace: Whether `here` is the workspace itself.
    """

    def __init__(self, folders: dict[str, str], here: str, is_workspace: bool = True) -> None:
        self.folders = folders
        self._here = here
        self._is_workspace = is_workspace

    def script(self, words: list[str], position: int) -> tuple[str, str] | None:
        word = words[position]
        if is_module := position > 1 and words[position - 1] == "-m":
            stem = word.replace(".", "/")
            spellings = [f"{stem}.py", f"{stem}/__main__.py"]
        else:
            spellings = [word] if self.is_here(word) else [word, f"scripts/{word}"]
        for path in spellings:
            found = self.find(path)
            if is_module and found and found[1] != path:
                continue  # For `a.skills.pdf.x`, Python would import `a` from wherever it is.
            if found and os.path.isfile(file := self.absolute(*found)):
                # In the workspace the skills come first, so no file there can pose as their script.
                # After a `cd`, or by its whole path, a file that exists is the one that is meant.
                skills_first = self._is_workspace and not os.path.isabs(path)
                meant = os.path.normpath(os.path.join(self._here, path))
                if skills_first or meant == file or not self.is_here(path):
                    return found
        return None

    def argument(self, word: str, previous: str) -> str:
        option, equals, path = word.partition("=") if word.startswith("--") else ("", "", word)
        role = option or previous
        # A bare name is too often an output or a plain word to be taken for a skill's file.
        may_be_a_skills = "/" in path or role in _REQUIREMENTS_OPTIONS
        is_output = role == "-o" or role.startswith("--out")
        if may_be_a_skills and not is_output and (found := self.only_in_a_skill(path)):
            path = self.absolute(*found)
        elif self.folders and path.partition("/")[0] == BASE_DIR:
            path = next(iter(self.folders.values())) + path.removeprefix(BASE_DIR)
        return option + equals + path

    def only_in_a_skill(self, path: str) -> tuple[str, str] | None:
        """For data, as opposed to a script: a file in the current folder comes first."""
        return None if self.is_here(path) else self.find(path)

    def find(self, given: str) -> tuple[str, str] | None:
        path = os.path.normpath(given.removeprefix(f"{BASE_DIR}/"))
        for name, folder in self.folders.items():
            # As written for a checkout: skills/pdf/scripts/x.py, or ~/.claude/skills/pdf/….
            above, _, inside = f"/{path}".partition(f"/skills/{name}/")
            if not (inside and _is_only_a_path(above)):
                inside = path.removeprefix(f"{folder}/")
            is_below = inside.partition("/")[0] not in ("", ".", "..")
            if is_below and os.path.exists(self.absolute(name, inside)):
                return name, inside
        return None

    def prefer(self, name: str) -> None:
        """A script's arguments mean the files of its own skill first."""
        self.folders = {name: self.folders[name], **self.folders}

    def absolute(self, name: str, inside: str) -> str:
        return f"{self.folders[name]}/{inside}"

    def is_here(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self._here, path))
