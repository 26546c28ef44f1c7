import pytest

from agentskills import ReActAgent, SkillBox
from agentskills.testing import ScriptedModel
from tests.support.helpers import skill


async def run_query(sql: str = ""):
    return "3 rows"


@pytest.fixture
def make():
    """Makes an agent whose box has `sql`, with a tool and a file, and `pdf`."""

    def make(script, system_prompt="", **options):
        box = SkillBox(**options)
        box.register_skill(skill("sql", resources={"ref.md": "Reference."}), tools=[run_query])
        box.register_skill(skill("pdf"))
        return ReActAgent(model=ScriptedModel(script), skill_box=box, system_prompt=system_prompt)

    return make
