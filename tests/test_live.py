"""The real embedded model. Not in the default run: use `nox -s live`."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import pytest

from agentskills.models import LocalModel
from tests.examples.test_examples import EXAMPLES, REVENUE
from tests.support.helpers import ROOT, results

pytestmark = [pytest.mark.live, pytest.mark.timeout(3600)]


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


async def test_a_skill_bound_typed_tool():
    example = runpy.run_path(str(EXAMPLES / "bound_tool.py"))
    async with example["build_agent"](LocalModel()) as agent:
        stock = {"kettle": 41, "toaster": 7, "blender": 902}
        reply = await agent.call("How many kettles do we have in stock?", deps=stock)
    print(reply.text)

    assert [result.name for result in results(reply)] == ["load_skill_through_path", "count_stock"]
    assert "41" in reply.text
