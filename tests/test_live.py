"""The real embedded model. Not in the default run: use `nox -s live`."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import pytest

from agentskills import AgentSkill, ReActAgent, SkillBox, Tool
from agentskills.models import LocalModel
from tests.examples.test_examples import EXAMPLES, REVENUE
from tests.support.helpers import ROOT, results

pytestmark = [pytest.mark.live, pytest.mark.timeout(3600)]


@pytest.fixture
def example():
    example = runpy.run_path(str(EXAMPLES / "bound_tool.py"))
    Tool(example["count_stock"])  # The first typed tool imports pydantic, which blocks.
    return example


def test_the_readmes_command():
    arguments = re.search(r"&& \.venv/bin/agentskills (run .*)", (ROOT / "README.md").read_text())[
        1
    ]
    command = [sys.executable, "-m", "agentskills", *shlex.split(arguments), "--json"]
    reply = json.loads(subprocess.check_output(command, cwd=ROOT, stdin=subprocess.DEVNULL))
    print(reply["text"])

    figure = f"{REVENUE.normalize():f}"
    assert reply["skills"] == ["data-report"]
    assert f"Total revenue: {figure}" in reply["tool_calls"][-1]["result"]
    assert figure in reply["text"].replace(",", "")


async def test_a_skill_bound_typed_tool(example):
    async with example["build_agent"](LocalModel()) as agent:
        stock = {"kettle": 41, "toaster": 7, "blender": 902}
        reply = await agent.call("How many kettles do we have in stock?", deps=stock)
    print(reply.text)

    assert [result.name for result in results(reply)] == ["load_skill_through_path", "count_stock"]
    assert "41" in reply.text


async def test_typed_output_from_a_catalogue_over_its_budget(example):
    box = SkillBox(catalogue_budget=2000)
    box.register_skill(example["stock_check"], tools=[example["count_stock"]])
    for number in range(40):
        box.register_skill(AgentSkill(name=f"f{number}", description="Filler.", skill_content="x"))
    async with ReActAgent(model=LocalModel(), skill_box=box) as agent:
        reply = await agent.call("How many kettles are in stock?", deps={"kettle": 41}, output=int)
        unmatched = await agent.call("Do we have any kettles left?", deps={"kettle": 41})
    print([message.tool_calls for message in unmatched.messages], unmatched.text)

    assert reply.output == 41
    assert results(unmatched)[0].name == "search_skills"
