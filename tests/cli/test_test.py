"""`agentskills test` and `validate --scripts`."""

import asyncio
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agentskills import AgentSkill
from agentskills.cli._script_checks import script_problems
from agentskills.registry import SkillRegistry
from tests.support.helpers import ROOT, skill, unavailable, write_skill
from tests.support.provider import calls, says

CASES = {"evals/evals.json": json.dumps({"evals": [{"prompt": "Go", "check": "test -e good"}]})}


@pytest.fixture(autouse=True)
def obedient(provider):
    """The model loads the skill if there is one, and makes the file that it names."""

    def respond(request):
        done = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        if "demo_" not in str(request) or len(done) == 2:
            return says("Done.")
        if not done:
            return calls("load_skill_through_path", skillId="demo")
        return calls("execute_shell_command", command=f"touch {done[0].split('Make ')[1][:4]}")

    provider.respond = respond


def test_a_folder_is_tested_against_no_skill_with_both_reports(cli, provider, model):
    folder = write_skill(Path(".agents/skills/demo"), body="Make good", files=CASES)
    write_skill(Path(".agents/skills/unrelated"))
    done = cli("test", folder, *model, "--junit", "out/junit.xml", "--html", "out/report.html")

    rows = [line.split()[-7:-3] for line in done.stdout.splitlines()[1:3]]
    assert rows == [["skill", "1/1", "1/1", "1/1"], ["baseline", "0/1", "0/1", "0/1"]]
    assert "[1/2] case 1 with the skill: passed" in done.stderr
    assert ElementTree.parse("out/junit.xml").getroot().get("tests") == "1"
    assert 'download="good"' in Path("out/report.html").read_text()
    assert "unrelated" not in str(provider.requests)
    assert not list(Path.home().rglob("good"))


def test_a_draft_is_tested_against_the_live_version_and_keeps_its_results(cli, model):
    async def with_registry(action):
        async with SkillRegistry("skills.db") as registry:
            return await action(registry)

    live, draft = (AgentSkill("demo", "D.", f"Make {name}", CASES) for name in ("good", "evil"))
    asyncio.run(with_registry(lambda registry: registry.save([live])))
    asyncio.run(with_registry(lambda registry: registry.propose(draft, by="ada")))
    options = ["--registry", "skills.db", "--attach", "--by", "ci", "--json"]
    summary = json.loads(cli("test", "demo@2", *options, *model, status=1).stdout)

    assert (summary["passed"], summary["baseline"]) == (False, "the live demo")
    assert (summary["with_skill"]["passed"], summary["with_baseline"]["passed"]) == (0, 1)
    [kept] = asyncio.run(with_registry(lambda registry: registry.results("demo", 2)))
    assert kept == {**summary, "by": "ci", "at": kept["at"]}


def test_a_malformed_file_is_one_line_and_asks_no_model(cli, provider, model):
    write_skill(Path("demo"), files={"evals/evals.json": '{"evals": [\n{"id": 1}]}'})
    assert cli("test", "demo", *model, status=1).stderr == (
        "error: demo/evals/evals.json, line 2: evals[0].prompt: Field required.\n"
    )
    assert not provider.requests


def test_validate_looks_at_scripts_only_when_asked(cli):
    write_skill(Path("demo"), body="Run scripts/gone.py.", files={"a.py": "open('ran', 'w')\n("})
    cli("validate", "demo")
    assert cli("validate", "demo", "--scripts", status=1).stdout.splitlines()[:2] == [
        "demo/SKILL.md: It names scripts/gone.py, but the skill has no such file. "
        "Add the file, or correct the path.",
        "demo/a.py, line 2: It does not compile: '(' was never closed.",
    ]
    assert not Path("ran").exists()
    cli("validate", ROOT / "examples/skills", "--scripts")


def test_only_a_path_that_is_plainly_the_skills_own_is_missed():
    body = """`python ./scripts/a.py`, "${CLAUDE_SKILL_DIR}/b.sh", {baseDir}/c.js, [d](lib/d.py).
    Not: scripts/here.py, lib/scripts/deep.py, scripts/deep.py, app.py, src/main.py, scripts/*.py,
    scripts/<name>.py, scripts/x.json, https://example.com/scripts/e.py, ../other/scripts/f.py"""
    files = {"scripts/here.py": "", "lib/scripts/deep.py": ""}
    problems = script_problems(skill(skill_content=body, resources=files))
    missed = [problem.cause.split()[2] for problem in problems]
    assert missed == ["scripts/a.py,", "b.sh,", "c.js,", "lib/d.py,"]


def test_each_language_is_read_by_its_own_parser():
    if not shutil.which("node"):
        unavailable("Install Node.js.")
    sound = {"a.js": "import 'x'", "b.js": "with (a) {}", "c.sh": "ls !(a)", "d.py": "'\\d'"}
    sound |= {"assets/template.py": "{{ gap }} x", "e.sh": "#!/bin/zsh\nfor a (1 2) echo"}
    broken = {"f.js": "import 'x'\n)", "g.sh": "ls\nfi", "h": "#!/usr/bin/env python3\nreturn"}
    problems = script_problems(skill(resources=sound | broken))
    assert [(p.file, p.line) for p in problems] == [(f"demo/{name}", 2) for name in broken]


@pytest.mark.parametrize("script", ["if true; then\r\n  ls\r\nfi\r\n", "ls\r\n"])
def test_a_bash_script_that_was_saved_on_windows_is_named_as_such(script):
    [problem] = script_problems(skill(resources={"a.sh": script, "b.py": "print()\r\n"}))
    assert str(problem) == (
        "demo/a.sh, line 1: It has Windows line endings, which bash reads as part of each command. "
        "Save it with LF line endings."
    )


def test_a_skill_of_the_project_can_be_given_by_its_name(cli, model):
    cli("new", "demo")
    assert "Skills checked: 1." in cli("validate", "demo").stdout
    assert "name: demo" in cli("show", "demo").stdout
    assert cli("pack", "demo").stdout == "Wrote demo.skill.\n"
    assert cli("registry", "propose", "demo", "--registry", "skills.db").stdout == "demo@1\n"
    assert "demo/evals/evals.json: It is missing" in cli("test", "demo", *model, status=1).stderr
    write_skill(Path("demo"), body="A path comes first.")
    assert "A path comes first." in cli("show", "demo").stdout


def test_validate_names_the_field_that_a_misspelt_one_may_mean():
    metadata = {"disable_model_invocation": True, "User-Invocable": False, "version": "1"}
    assert [problem.remedy for problem in skill(metadata=metadata).validate()] == [
        "Did you mean disable-model-invocation? If not, move it under metadata.",
        "Did you mean user-invocable? If not, move it under metadata.",
        "Move it under metadata.",
    ]
