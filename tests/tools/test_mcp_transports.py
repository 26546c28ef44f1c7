"""Against the official SDK's server. Starting it is slow, so each test tells a longer story."""

import asyncio
import traceback

import pytest

from agentskills import Session, Toolkit
from agentskills.errors import ToolError
from agentskills.events import ActingChunkEvent
from agentskills.testing import tool_call
from agentskills.tools import MCPServer
from tests.support.helpers import children_with, eventually, results
from tests.tools.conftest import SDK_SERVER, agent_for, run


async def test_one_connection_serves_results_progress_crowds_and_changes(served):
    server, http = served
    async with Toolkit([server]) as toolkit:
        assert toolkit.get("meet").parameters["required"] == ["name", "of"]
        assert toolkit.get("meet").description.startswith("Answers only once")

        agent, chunks = agent_for(toolkit, [[tool_call("work"), tool_call("fail")], "Done."]), []
        agent.bus.subscribe(ActingChunkEvent, lambda e: chunks.append((e.channel, e.text)))
        worked, failed = results(await agent.call("Go."))
        assert chunks == [("progress", "1/2 half\n"), ("progress", "2\n")]
        assert (worked.text, worked.is_error) == ("done", False)
        assert worked.content[1].url == "data:image/png;base64," + "cG5n" * 500_000
        assert failed.is_error and "Out of stock." in failed.text
        [invalid] = await run(toolkit, tool_call("meet", name="a"))
        assert invalid.is_error and "of" in invalid.text

        # More than an HTTP client's usual pool.
        crowd = [run(toolkit, tool_call("meet", name=f"n{i}", of=110)) for i in range(110)]
        assert [r.text for [r] in await asyncio.gather(*crowd)] == [f"n{i}" for i in range(110)]
        assert len(children_with(SDK_SERVER)) == 1

        await run(toolkit, tool_call("grow"))
        while "grown" not in toolkit:
            await run(toolkit, tool_call("pid"))
        assert (await run(toolkit, tool_call("grown")))[0].text == "new"

    assert len(children_with(SDK_SERVER)) == (1 if http else 0)
    assert not [task for task in asyncio.all_tasks() if "agentskills" in repr(task.get_coro())]
    if http:
        url = http.url.replace("//", "//user:hunter2@") + "?key=query-secret"
        with pytest.raises(ToolError, match=r"cannot be reached: it answered HTTP 401") as caught:
            await Toolkit([MCPServer(url, headers={"X-Key": "header-secret"})]).__aenter__()
        report = "".join(traceback.format_exception(caught.value, limit=0))
        assert "hunter2" not in report and "-secret" not in report


async def test_time_outs_cancellation_and_death_in_mid_call(served, tmp_path):
    server, http = served
    async with Toolkit([server]) as toolkit:
        [before] = await run(toolkit, tool_call("pid"))

        agent = agent_for(toolkit, [tool_call("hang", note=str(tmp_path / "left"))])
        async with agent.stream("Go.", session=(session := Session())) as events:
            async for event in events:
                if isinstance(event, ActingChunkEvent):
                    break
        await eventually((tmp_path / "left").exists)
        assert "may have had effects" in results(session)[0].text

        agent = agent_for(toolkit, [tool_call("hang", note=str(tmp_path / "late")), "Done."])
        toolkit.timeout = 1
        [late] = results(await agent.call("Go."))
        toolkit.timeout = 100
        assert late.text == "hang did not finish within 1 seconds."
        await eventually((tmp_path / "late").exists)
        assert (await run(toolkit, tool_call("pid")))[0].text == before.text

        note = tmp_path / "runs"
        lost = await run(
            toolkit, tool_call("meet", name="a", of=2), tool_call("die", note=str(note))
        )
        assert all(r.is_error and "may have had effects" in r.text for r in lost)
        if http:
            [down] = await run(toolkit, tool_call("pid"))
            assert down.text == "Not run: the tool's server cannot be reached just now."
            await asyncio.to_thread(http.start)
        [after] = await run(toolkit, tool_call("pid"))
        assert not after.is_error and after.text != before.text
        assert note.read_text() == "ran\n"

        if http:  # Restarted between calls, it no longer knows an old client's session.
            await asyncio.to_thread(http.start)
            assert (await run(toolkit, tool_call("pid")))[0].text == str(http.process.pid)
