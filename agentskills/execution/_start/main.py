"""Becomes the program that a command names, with the skills' paths filled in."""

import _signal  # type: ignore[import-not-found]  # `signal` would double the time to start.
import os
import sys

from .paths import SkillPaths, is_interpreter, is_python, is_shell_command, script_position

LOADED_SKILLS = "SANDBOX_LOADED"  # Lines: a name, its folder, the next name, and so on.
IMPORT_ROOTS = "SANDBOX_IMPORTS"  # Read by sitecustomize.
WORKSPACE = "SANDBOX_WORKSPACE"
GRANTED_SCRIPT = "SANDBOX_GRANTED"  # The script that the command's rights were given for.
HAS_GRANTS = "SANDBOX_HAS_GRANTS"  # Read by sitecustomize.
PIP = ("pip", "pip3")
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_INTERPRETERS = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "bash"}


def main() -> None:
    links, *words = sys.argv[1:]
    if words[0] == ".run":  # From functions.bash.
        del words[0]
    if words[0] in BROWSERS:
        words.insert(1, "--no-sandbox")  # Chromium's sandbox needs namespaces; ours has none.
    else:
        words = _resolve(_as_module(words) if words[0] in PIP else words)
    if words[1:3] == ["-m", "pip"] and "VIRTUAL_ENV" in os.environ:
        words = [word for word in words if word != "--user"]  # That environment is the user's.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them; exec would keep that.
        _signal.signal(number, _signal.SIG_DFL)
    program = _real_program(words[0], links)
    try:
        os.execv(program, [program if is_python(program) else words[0], *words[1:]])
    except OSError as error:
        print(f"{words[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _as_module(words: list[str]) -> list[str]:
    return ["python", "-m", "pip", *words[1:]]


def _resolve(words: list[str]) -> list[str]:
    lines = os.environ.get(LOADED_SKILLS, "").splitlines()
    try:
        here = os.getcwd()
    except OSError:  # The command has deleted it.
        return words
    folders = dict(zip(lines[::2], lines[1::2], strict=True))
    paths = SkillPaths(folders, here, here == os.environ.get(WORKSPACE))
    granted = os.environ.pop(GRANTED_SCRIPT, "")
    position = script_position(words)
    # A file that has appeared since the host looked must not run with the script's rights.
    found = paths.find(granted) if granted else None
    if position is not None and (found := found or paths.script(words, position)):
        paths.prefer(found[0])
        _enter_skill(folders[found[0]])
        if words[position - 1] != "-m" or position < 2:
            words[position] = paths.absolute(*found)
    elif position == 0 or is_shell_command(words):
        return words  # Another program's arguments are its own business.
    first = (position or 0) + 1
    words[first:] = map(paths.argument, words[first:], words[first - 1 :])
    if found and not is_interpreter(words[0]) and not os.access(words[0], os.X_OK):
        interpreter = _INTERPRETERS.get(os.path.splitext(words[0])[1])
        return [interpreter, *words] if interpreter else words
    return words


def _enter_skill(folder: str) -> None:
    env = os.environ
    env["SKILL_DIR"] = env["CLAUDE_SKILL_DIR"] = folder
    env[IMPORT_ROOTS] = ""  # A script's imports must not depend on which other skills are loaded.
    # Published scripts say `from scripts.helper import …`.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), folder]))


def _real_program(name: str, links: str) -> str:
    if "/" in name:
        return name
    folders = [f for f in os.environ.get("PATH", os.defpath).split(os.pathsep) if f != links]
    fallback = f"{links}/.{name}"  # Many systems have `python3` and `node` under no other name.
    if name in ("python", "python3"):
        folders = [folder for folder in folders if os.path.exists(f"{folder}/../pyvenv.cfg")]
    for folder in folders:
        if os.access(f"{folder}/{name}", os.X_OK):
            return f"{folder}/{name}"
    return os.readlink(fallback) if os.path.islink(fallback) else f"/usr/bin/{name}"
