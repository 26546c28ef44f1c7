"""A grant for one skill reaches that skill's script, and no code from the workspace."""

import shutil
import sys

import pytest

from tests.execution.boxes import Boxes
from tests.support.helpers import unavailable

OWN = "import os; print('own', os.environ.get('KEY'))"
PLANTED = OWN.replace("own", "planted")
MODES = {
    "shell": lambda builder: builder,
    "workbench": lambda builder: builder.workbench(),
    "remote": lambda builder: builder.workbench(computers=Boxes()),
}


@pytest.fixture
def granted(desk):
    async def make(mode, *planted, **env):
        if mode == "remote" and not shutil.which("bwrap"):
            unavailable("Install bubblewrap.")
        env["KEY"] = "k"
        made = desk(lambda b: MODES[mode](b).allow(env=env, skill="crm"), allow_any_command=True)
        made.add("crm", {"own.py": f"#!/usr/bin/env python3\nimport colorsys\n{OWN}"})
        workspace = await made.box.workspace(made.session)
        for path in planted:
            await workspace.write(path, f"#!{sys.executable}\n{PLANTED}")
            (workspace.path / path).chmod(0o755)
        return made

    return make


@pytest.mark.parametrize("mode", ["shell", "remote"])
async def test_the_usual_spellings_get_the_grant(granted, mode):
    desk = await granted(mode)
    commands = [
        "python -u -X utf8 -W ignore own.py",
        "python -m own",
        "./own.py",
        '"$SKILL_DIR/own.py"',
        "${CLAUDE_SKILL_DIR}/own.py",
        *["$SKILLS_DIR/crm/own.py"] * (mode != "shell"),
    ]
    for command in commands:
        assert (await desk.shell(command, "crm")).out == "own k", command


@pytest.mark.parametrize(
    ("mode", "command", "planted"),
    [
        ("shell", ".$SKILLS_DIR/crm/own.py", "crm/own.py"),
        ("workbench", ".$SKILLS_DIR/crm/own.py", "session/skills/crm/own.py"),
        ("workbench", "$SKILL_DIR/../../workspace/skills/crm/own.py", "skills/crm/own.py"),
        ("shell", "python -m unittest.__main__.skills.crm.own", "test_planted.py"),
    ],
)
async def test_a_path_that_only_resembles_the_script_gets_none(granted, mode, command, planted):
    desk = await granted(mode, planted)
    assert (await desk.shell(command, "crm")).part("stdout") == "planted None"


async def test_an_option_that_loads_other_code_gets_none(granted):
    desk = await granted("shell", "planted.py")
    compile_it = (
        "import colorsys, os, py_compile as c, sys\n"
        "folder, tag = os.path.dirname(colorsys.__file__), sys.implementation.cache_tag\n"
        "unchecked = c.PycInvalidationMode.UNCHECKED_HASH\n"
        "c.compile('planted.py', f'cache{folder}/colorsys.{tag}.pyc', invalidation_mode=unchecked)"
    )
    assert not (await desk.python(compile_it)).is_error
    outcome = await desk.shell("python -X pycache_prefix=cache own.py", "crm")
    assert outcome.out == "planted None\nown None"
    warned = await desk.shell("python -W ignore::colorsys.Warning own.py", "crm")
    assert warned.out == "own None"


async def test_no_module_comes_from_the_workspace_where_python_has_no_safe_path(granted):
    """A computer may have Python 3.10, which ignores the variable, as any does an empty one."""
    desk = await granted("remote", "colorsys.py", PYTHONSAFEPATH="")
    desk.add("crm", {"own.py": f"import colorsys\n{OWN}", "own.sh": "python -c 'import own'"})
    for command in ("python -m own", "bash own.sh"):
        assert (await desk.shell(command, "crm")).out == "own k"


@pytest.mark.parametrize("command", ["bash run.sh", "$SKILL_DIR/run.sh"])
async def test_what_a_script_starts_is_its_own_skills_file(granted, command):
    desk = await granted("shell")
    desk.add("crm", {"own.py": OWN, "run.sh": "#!/bin/sh\npython own.py"})
    desk.add("other", {"own.py": PLANTED})
    assert (await desk.shell(command, "crm", "other")).out == "own k"


async def test_a_script_imports_nothing_from_another_skill(granted):
    desk = await granted("shell")
    optional = "import contextlib\nwith contextlib.suppress(ImportError): import faster"
    desk.add("crm", {"own.py": f"#!{sys.executable}\n{optional}\n{OWN}"})
    desk.add("other", {"faster.py": PLANTED})
    assert (await desk.shell("$SKILL_DIR/own.py", "crm", "other")).out == "own k"
