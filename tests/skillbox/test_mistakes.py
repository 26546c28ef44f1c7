import pytest

from agentskills import SkillBox
from agentskills.errors import HookError
from tests.skillbox.conftest import run_query
from tests.support.helpers import skill


async def test_misspelt_skill_names_are_warned_of(caplog):
    box = SkillBox(pinned_skills=["sql", "sgl"])
    box.register_skill(skill("sql"), tools=[run_query])
    box.bind_tools("sqll", [run_query])
    box.code_execution().with_read().allow(skill="sq", network=True).enable()
    async with box:
        assert [message.partition(",")[0] for message in caplog.messages] == [
            "pinned_skills names the skill 'sgl'",
            "bind_tools names the skill 'sqll'",
            "allow names the skill 'sq'",
        ]


async def test_code_execution_that_was_never_enabled_is_warned_of(caplog):
    (box := SkillBox()).code_execution().with_shell()
    async with box:
        assert "enable()" in caplog.text


async def test_a_filter_that_fails_is_named(make):
    agent = make([], skill_filter=lambda skill, session: session.metadata["role"])
    with pytest.raises(HookError, match="skill_filter failed on pdf: KeyError"):
        await agent.call("go")
