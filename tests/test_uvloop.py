"""Where uvloop differs from asyncio's own loop. uvicorn picks uvloop wherever it is installed."""

import asyncio

import pytest

from agentskills._internal.process import ChildProcess
from agentskills.errors import SandboxUnavailableError
from agentskills.execution._computers.container import _EngineStream
from agentskills.repositories import GitSkillRepository
from tests.repositories.conftest import remote as remote
from tests.support.helpers import eventually, skill

pytest.importorskip("uvloop")


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def quick_children(monkeypatch):
    """Each child has ended before its parent goes on, as happens on a busy machine."""
    enter = ChildProcess.__aenter__

    async def enter_late(self):
        process = await enter(self)
        await eventually(lambda: process.returncode is not None)
        await asyncio.sleep(0.01)
        return process

    monkeypatch.setattr(ChildProcess, "__aenter__", enter_late)


async def test_git_is_read_though_it_ends_at_once(remote, quick_children):
    remote.commit(skill("alpha"))
    async with GitSkillRepository(remote.url) as repository:
        assert await repository.get_all_skill_names() == ["alpha"]


async def test_a_write_to_a_container_that_has_ended_says_so(quick_children):
    async with ChildProcess(["true"], kill=True) as process:
        with pytest.raises(SandboxUnavailableError, match="The container has ended"):
            await _EngineStream(process, "The container").send(b"x")
