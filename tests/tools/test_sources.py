import asyncio

import pytest

from agentskills import Session, SkillBox, Tool, Toolkit
from agentskills.bus import EventBus
from agentskills.errors import ConfigurationError, ToolError
from agentskills.events import PreCallEvent, PreReasoningEvent
from agentskills.testing import tool_call
from agentskills.tools import ToolSource
from tests.support.helpers import eventually, tool_names
from tests.tools.conftest import agent_for, run


class Source(ToolSource):
    def __init__(self, *names):
        self.names, self.failure, self.asked, self.closed = names, None, 0, 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def list_tools(self):
        self.asked += 1
        await self.gate.wait()
        if self.failure:
            raise self.failure
        return [Tool(lambda: self.asked, name=name) for name in self.names]

    async def aclose(self):
        self.closed += 1

    def change(self, *names):
        self.names = names
        self.notify_changed()


async def offered(toolkit, session=None):
    agent = agent_for(toolkit, ["Done."])
    await agent.call("Go.", session=session)
    return tool_names(agent.model.requests[0])


async def test_a_toolkit_listens_to_nothing_until_it_has_a_source():
    toolkit = Toolkit()
    agent = agent_for(toolkit, ["Done."])
    toolkit.register(bus := EventBus())
    assert not any(bus.has_listeners(e, Session()) for e in (PreCallEvent, PreReasoningEvent))
    toolkit.add(Source("a"))
    await agent.call("Go.")
    assert tool_names(agent.model.requests[0]) == ["a"]


async def test_first_calls_share_one_listing_which_outlives_the_one_that_began_it():
    slow, quick = Source("a"), Source("b")
    slow.gate.clear()
    toolkit = Toolkit([slow, quick])
    calls = [asyncio.create_task(offered(toolkit)) for _ in range(10)]
    await eventually(lambda: quick.asked)
    calls[0].cancel()
    await asyncio.wait(calls[:1])
    slow.gate.set()
    assert await asyncio.gather(*calls[1:]) == [["a", "b"]] * 9
    assert (slow.asked, quick.asked) == (1, 1)


async def test_sources_stay_open_until_the_last_agent_leaves():
    toolkit = Toolkit([source := Source("a")])
    async with agent_for(toolkit, []):
        async with agent_for(toolkit, []):
            assert "a" in toolkit
        await agent_for(toolkit, []).aclose()
        assert (source.asked, source.closed) == (1, 0)
    assert source.closed
    assert (await run(toolkit, tool_call("a")))[0].text == "2"


async def test_only_a_first_listing_fails_the_call(caplog):
    toolkit = Toolkit([source := Source("a")])
    source.failure = OSError("down")
    with pytest.raises(ToolError, match="Source could not list its tools: OSError: down"):
        await offered(toolkit)
    source.failure = None
    assert await offered(toolkit) == ["a"]
    source.failure = OSError("down")
    source.change("b")
    assert await offered(toolkit) == await offered(toolkit) == ["a"]
    assert source.asked == 3 and "keeps its earlier tools" in caplog.text


async def test_a_later_tool_never_takes_anothers_name_or_undoes_the_hosts_choices(caplog):
    own, source = Tool(lambda: "own", name="own"), Source("kept", "removed", "confined")
    async with Toolkit([own, source]) as toolkit:
        toolkit.remove("removed")
        SkillBox(toolkit).bind_tools("demo", [toolkit.get("confined")])
        source.change("own", "kept", "removed", "confined", "new")
        assert await offered(toolkit) == ["own", "kept", "new"]
        assert toolkit.get("own") is own and "taken: own" in caplog.text
        assert toolkit.groups_of("confined") == ["skill:demo"]
        assert (await run(toolkit, tool_call("kept")))[0].text == "2"


async def test_a_source_is_closed_once_nothing_holds_it():
    source, other = Source("a"), Source("b")
    async with Toolkit([source, other]) as toolkit:
        box = SkillBox(toolkit)
        box.bind_tools("one", [source])
        box.bind_tools("two", [source])
        box.remove_skill("one")
        source.change("a", "c")
        assert await offered(toolkit) == ["b"]
        assert [tool.name for tool in toolkit.tools_in("skill:two")] == ["a", "c"]
        box.remove_skill("two")
        assert toolkit.remove(other) and not toolkit.remove(other)
        assert await offered(toolkit) == list(toolkit) == []
        assert (source.closed, other.closed) == (1, 1)


async def test_a_source_may_not_list_a_name_twice():
    with pytest.raises(ConfigurationError, match="lists two tools named a"):
        await offered(Toolkit([Source("a", "a")]))
