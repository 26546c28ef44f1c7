import json

from tests.support.helpers import ROOT

SKILLS = ("--skills", ROOT / "examples/skills")


def test_the_best_matches_come_first(cli):
    found = json.loads(cli("search", "count", "log", "errors", *SKILLS, "--json").stdout)
    assert [skill["skill_id"] for skill in found] == [
        "log-triage_filesystem",
        "readability_filesystem",
    ]
    shown = cli("search", "count log errors", *SKILLS, "--limit", 1).stdout
    assert shown == f"log-triage\n    {found[0]['description']}\n"


def test_no_match_is_no_error_but_no_skills_is(cli):
    done = cli("search", "zebra", *SKILLS)
    assert (done.stdout, done.stderr) == ("", "No skill matches.\n")
    assert "No skills were found" in cli("search", "zebra", status=1).stderr
