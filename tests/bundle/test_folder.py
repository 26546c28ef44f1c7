import os

import pytest

from agentskills import AgentSkill
from agentskills.errors import InvalidSkillError
from tests.support.helpers import write_skill


def test_nothing_is_read_from_outside_the_skill_or_from_its_clutter(tmp_path):
    (tmp_path / "secret").write_text("outside")
    clutter = dict.fromkeys([".env", ".git/config", "__pycache__/a.pyc", ".DS_Store", "._a"], "x")
    folder = write_skill(tmp_path / "s", files={"docs/real.md": "inside", **clutter})
    links = {"out": "../secret", "up": "..", "loop": ".", "gone": "nowhere", "key": ".env"}
    for name, target in {**links, "alias.md": "docs/real.md"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")

    loaded = AgentSkill.from_directory(folder)
    assert loaded.resources == {"alias.md": b"inside", "docs/real.md": b"inside"}
    assert {os.path.basename(warning.file) for warning in loaded.diagnostics} == set(links)


def test_the_path_of_the_file_and_a_lower_case_name_work_too(tmp_path):
    folder = write_skill(tmp_path / "s")
    file = (folder / "SKILL.md").rename(folder / "skill.md")
    assert AgentSkill.from_directory(file).name == "s"


def test_what_is_no_skill_folder_says_why(tmp_path):
    with pytest.raises(InvalidSkillError, match=r"no SKILL\.md"):
        AgentSkill.from_directory(tmp_path)
    with pytest.raises(InvalidSkillError, match="missing: No such file"):
        AgentSkill.from_directory(tmp_path / "missing")


def test_a_folder_past_the_limits_is_refused_unread(tmp_path):
    with (write_skill(tmp_path / "big") / "data").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InvalidSkillError, match="64 MiB"):
        AgentSkill.from_directory(tmp_path / "big")
    many = write_skill(tmp_path / "many", files={str(n): "" for n in range(2001)})
    with pytest.raises(InvalidSkillError, match="2,000 files"):
        AgentSkill.from_directory(many)


def test_only_a_real_skill_md_makes_a_nested_skill_and_that_is_said(tmp_path):
    folder = write_skill(tmp_path / "s", files={"docs/skill.md": "About.", "Icon\r": ""})
    write_skill(folder / "inner")
    loaded = AgentSkill.from_directory(folder)
    assert list(loaded.resources) == ["docs/skill.md"]
    assert [warning.file for warning in loaded.diagnostics] == [f"{folder}/inner"]
