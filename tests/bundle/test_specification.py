import pytest

from agentskills import AgentSkill
from tests.support.helpers import skill, write_skill


def test_a_skill_that_follows_the_specification_has_no_problems():
    fields = {"license": "MIT", "allowed-tools": "Read Bash(git:*)", "metadata": {"version": "1.0"}}
    assert skill("pdf-2", metadata=fields).validate() == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(({"name": name}, "is not allowed") for name in ("PDF", "a b", "a_b", "-a", "a--b")),
        ({"name": "a" * 65}, "65 characters"),
        ({"description": "d" * 1025}, "1,025 characters"),
        ({"metadata": {"compatibility": "c" * 501}}, "501 characters"),
        ({"metadata": {"version": "1"}}, "no field version"),
        ({"metadata": {"allowed-tools": ["Read"]}}, "must be text"),
        ({"metadata": {"metadata": {"a": {"b": "c"}}}}, "names to text"),
    ],
)
def test_each_rule(fields, cause):
    [problem] = skill(**fields).validate()
    assert cause in problem.cause and problem.remedy


def test_what_loading_forgave_is_an_error_with_its_line(tmp_path):
    folder = write_skill(tmp_path / "folder", "other", description="Use when: asked")
    problems = AgentSkill.from_directory(folder).validate()
    assert [(p.file, p.line, p.severity) for p in problems] == [
        (f"{folder}/SKILL.md", line, "error") for line in (3, 2)
    ]


@pytest.mark.parametrize("folder", ["caf\u00e9", "cafe\u0301"])
@pytest.mark.parametrize("name", ["caf\u00e9", "cafe\u0301"])
def test_an_accent_may_be_spelt_either_way(tmp_path, folder, name):
    assert AgentSkill.from_directory(write_skill(tmp_path / folder, name)).validate() == []


def read(fields):
    return AgentSkill.from_markdown(f"---\nname: a\ndescription: b\n{fields}\n---\nDo it.")


def test_no_advice_turns_a_guard_off_and_a_guard_under_metadata_holds():
    [problem] = read("disable-model-invocation: true").validate()
    assert "metadata" not in problem.remedy
    moved = read('metadata:\n  disable-model-invocation: "true"\n  user-invocable: "false"')
    assert (moved.validate(), moved.model_invocable, moved.user_invocable) == ([], False, False)
    plain = read("metadata: text\nuser-invocable: true")
    assert (plain.model_invocable, plain.user_invocable, plain.argument_hint) == (True, True, "")


@pytest.mark.parametrize(
    "hint",
    ["[issue]", "[a, b]", "[file] [format]", "<path> --all", "3", "{issue}", "[a, {b: c}, [d]]"],
)
def test_an_argument_hint_reads_as_it_was_typed(hint):
    assert read(f"argument-hint: {hint}").summary().argument_hint == hint
