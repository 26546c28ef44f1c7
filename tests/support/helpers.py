import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from agentskills import AgentSkill, ReActAgent, Toolkit
from agentskills.models import ModelRequest
from agentskills.models._codec.encode import encode_prompt
from agentskills.testing import ScriptedModel

ROOT = Path(__file__).parents[2]


def agent_with(script, tools=(), **options):
    toolkit = tools if isinstance(tools, Toolkit) else Toolkit(tools)
    return ReActAgent(model=ScriptedModel(script), toolkit=toolkit, **options)


def skill(name="demo", **fields):
    defaults = {"description": f"About {name}.", "skill_content": f"Instructions of {name}."}
    return AgentSkill(name=name, **{**defaults, **fields})


def write_skill(folder, name=None, body="Do it.", files=None, description="Does it."):
    text = f"---\nname: {name or folder.name}\ndescription: {description}\n---\n{body}\n"
    for path, content in {"SKILL.md": text, **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def results(holder):
    return [result for message in holder.messages for result in message.tool_results]


def tool_names(request):
    return [tool.name for tool in request.tools]


def wire(messages):
    return json.loads(encode_prompt(ModelRequest(messages), cache_markers=False))["messages"]


def assert_provider_accepts(messages):
    """Each tool call is answered at once and in order, and no message is empty."""
    awaited = []
    for message in wire(messages):
        assert message["content"] or message["tool_calls"]
        if message["role"] == "tool":
            assert message["tool_call_id"] == awaited.pop(0)
        else:
            assert not awaited
            awaited = [call["id"] for call in message.get("tool_calls", [])]
    assert not awaited


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def processes_with(marker):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if marker.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(int(pid))
        except OSError:
            continue
    return found


def children_with(marker):
    def is_ours(pid):
        with suppress(OSError), open(f"/proc/{pid}/stat") as file:
            return int(file.read().rpartition(")")[2].split()[1]) == os.getpid()

    return list(filter(is_ours, processes_with(marker)))


def unavailable(reason):
    """Skips on a developer's machine, and fails where everything must run."""
    (pytest.fail if os.environ.get("AGENTSKILLS_TEST_NO_SKIPS") else pytest.skip)(reason)
