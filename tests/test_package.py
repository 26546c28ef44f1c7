import inspect
import io
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from agentskills import AgentSkill, Message, ReActAgent, Session, SkillBox, SkillHook, errors
from agentskills.messages import ImageBlock, ToolUseBlock
from tests.support.helpers import wire


def test_importing_and_building_an_agent_loads_no_heavy_library():
    program = """
import sys
from agentskills import ReActAgent, SkillBox
from agentskills.models import LocalModel, OpenAIChatModel
import agentskills.repositories
ReActAgent(model="openai/x"), OpenAIChatModel("x"), LocalModel()
SkillBox()
heavy = "litellm aiohttp numpy rich typer pydantic sqlite3 agentskills.execution".split()
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_hooks_import_where_files_have_no_posix_flags():
    """As on Windows, where an agent runs without scripts."""
    program = """
import os, shutil, sys, tempfile, asyncio
del os.O_NOFOLLOW, os.O_DIRECTORY, os.O_NONBLOCK
sys.modules["fcntl"] = None
from agentskills.hooks import ApprovalHook
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_error_derives_from_ours_and_is_in_the_drawn_tree():
    for name, error in inspect.getmembers(errors, inspect.isclass):
        assert issubclass(error, errors.AgentSkillsError)
        assert name in errors.__doc__


def test_a_message_refuses_blocks_that_its_role_cannot_carry():
    assert Message("user", [ImageBlock("https://example.com/a.png")]).text == ""
    with pytest.raises(errors.ConfigurationError, match="user message cannot hold a ToolUseBlock"):
        Message("user", [ToolUseBlock("1", "f")])
    with pytest.raises(errors.ConfigurationError, match="role"):
        Message("robot", "hi")


def test_a_changed_copy_of_a_message_is_encoded_anew():
    message = Message("user", "secret")
    wire([message])
    assert wire([replace(message, content="redacted")])[0]["content"] == "redacted"
    assert pickle.loads(pickle.dumps(message)) == message


@pytest.mark.parametrize(
    "slip",
    [
        lambda: Session(messages=[{"role": "user"}]),
        lambda: Message("user", None),
        lambda: AgentSkill("a", "b", "c", resources=["x"]),
        lambda: AgentSkill.from_zip(io.StringIO()),
        lambda: ReActAgent(model="m", hooks=[SkillHook]),
        lambda: ReActAgent(model="m").stream("go", session="u1"),
        lambda: SkillBox(repositories="skills"),
    ],
)
def test_a_beginners_slip_gets_one_of_our_errors(slip):
    with pytest.raises(errors.AgentSkillsError):
        slip()
