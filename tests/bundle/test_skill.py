import json
import pickle
from dataclasses import FrozenInstanceError, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskills import AgentSkill
from agentskills.errors import InvalidSkillError
from tests.support.helpers import skill, write_skill
from tests.support.strategies import skills

FONT = bytes(range(256))


def test_every_way_in_gives_the_same_skill(tmp_path):
    files = {"assets/a.ttf": FONT, "notes.md": "中文"}
    direct = AgentSkill(name="pdf", description="Does it.", skill_content="Do it.", resources=files)
    builder = AgentSkill.builder().name("pdf").description("Does it.").skill_content("Do it.")
    built = builder.add_resource("assets\\a.ttf", FONT).add_resource("./notes.md", "中文").build()
    folder = write_skill(tmp_path / "pdf", files=files)
    parsed = AgentSkill.from_markdown((folder / "SKILL.md").read_text(), files)

    assert {direct, built, parsed, AgentSkill.from_directory(folder)} == {direct}
    assert direct.resources == {"assets/a.ttf": FONT, "notes.md": "中文".encode()}
    assert direct.metadata == {"name": "pdf", "description": "Does it."}
    assert direct.skill_id == "pdf_custom"


def test_a_skill_cannot_be_changed_through_itself_or_its_arguments():
    tags = ["a"]
    made = skill(metadata={"tags": tags, "name": "ignored"}, resources={"a": "b"})
    tags.append("b")
    with pytest.raises(FrozenInstanceError):
        made.name = "other"
    for change in (made.resources.clear, made.metadata.clear, made.metadata["tags"].clear):
        with pytest.raises(TypeError, match="immutable"):
            change()
    assert json.loads(json.dumps(made.metadata))["tags"] == ["a"]
    assert pickle.loads(pickle.dumps(made)) == made
    assert replace(made, name="other").metadata["name"] == "other"


@pytest.mark.parametrize("field", ["name", "description", "skill_content"])
@pytest.mark.parametrize("value", ["", " \n", None, 5])
def test_the_required_fields_are_text_and_not_blank(field, value):
    with pytest.raises(InvalidSkillError, match=field):
        skill(**{field: value})


@pytest.mark.parametrize(
    "paths",
    [
        ["../x"],
        ["a/../../x"],
        ["..\\x"],
        ["/etc/x"],
        ["C:\\x"],
        ["./C:x"],
        [""],
        ["a\x00"],
        ["x" * 256],
        ["SKILL.md"],
        [".git/config"],
        ["a", "a/b"],
        ["a", "./a"],
    ],
)
def test_unsafe_and_clashing_paths_are_refused(paths):
    with pytest.raises(InvalidSkillError):
        skill(resources=dict.fromkeys(paths, b""))


@pytest.mark.parametrize("value", [object(), float("nan"), b"bytes", "\ud800", 10**5000], ids=type)
def test_metadata_is_json(value):
    with pytest.raises(InvalidSkillError):
        skill(metadata={"key": value})


@given(skills())
def test_any_skill_survives_markdown(original):
    again = AgentSkill.from_markdown(original.to_markdown(), original.resources)
    assert (again, again.digest, again.diagnostics) == (original, original.digest, ())


@given(st.dictionaries(st.text("ab", min_size=1), st.binary(max_size=2), max_size=2), st.data())
def test_the_digest_tells_contents_apart(resources, data):
    other = data.draw(st.dictionaries(st.text("ab", min_size=1), st.binary(max_size=2), max_size=2))
    assert (skill(resources=resources).digest == skill(resources=other).digest) == (
        resources == other
    )
