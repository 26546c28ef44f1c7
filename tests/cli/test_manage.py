import json
from pathlib import Path

from agentskills import AgentSkill
from tests.support.helpers import ROOT, write_skill
from tests.support.nacos import Nacos


def test_a_skills_life_from_new_to_remove(cli):
    cli("new", "my-skill", "--description", "Use when: 需要")
    Path(".agents/skills/my-skill/logo.png").write_bytes(b"\x89PNG")
    assert "Problems: 0" in cli("validate").stdout
    assert cli("pack", ".agents/skills/my-skill").stdout == "Wrote my-skill.skill.\n"
    assert "--force" in cli("pack", ".agents/skills", "my-skill", status=1).stderr

    with Nacos() as nacos:
        cli("copy", "my-skill.skill", nacos.url)
        assert cli("list", nacos.url).stdout == "my-skill  Use when: 需要\n"
        assert json.loads(cli("show", nacos.url, "my-skill", "--json").stdout)["resources"] == {
            "logo.png": 4
        }
        cli("copy", nacos.url, "back")
        assert cli("remove", nacos.url, "my-skill").stdout == "Removed my-skill.\n"
        assert "has no my-skill" in cli("remove", nacos.url, "my-skill", status=1).stderr
    assert AgentSkill.from_directory("back/my-skill").resources == {"logo.png": b"\x89PNG"}
    assert "lower-case" in cli("new", "My Skill", status=1).stderr


def test_copy_checks_first_and_reports_what_it_left_out(cli):
    for path in ("from/a", "from/b", "to/b"):
        write_skill(Path(path), body=path)
    assert "Already there: b" in cli("copy", "from", "to", status=1).stderr
    assert "has no typo" in cli("copy", "from", "to", "a", "typo", status=1).stderr
    assert not Path("to/a").exists()
    write_skill(Path("from/broken"), body="")
    assert "broken/SKILL.md" in cli("copy", "from", "to", "--force", status=1).stderr
    assert [each["name"] for each in json.loads(cli("list", "to", "--json").stdout)] == ["a", "b"]
    assert "from/b" in cli("show", "to", "b").stdout


def test_validate_is_strict(cli):
    assert "no skills here" in cli("validate", status=1).stdout
    write_skill(Path("lenient"), description="Use when: asked")
    write_skill(Path("broken"), body="")
    report = json.loads(cli("validate", ".", "--json", status=1).stdout)
    assert (report["valid"], [problem["line"] for problem in report["problems"]]) == (False, [4, 3])
    cli("validate", ROOT / "examples/skills")


def test_doctor_prints_each_back_ends_guarantees(cli):
    report = json.loads(cli("doctor", "--json").stdout)
    assert report["sandboxes"][report["chosen"]]["files"] is True
    assert f"Scripts run under {report['chosen']}." in cli("doctor").stdout
