import asyncio
import sys
import threading
import time

import pytest

from agentskills import Session, Tool, ToolContext, Toolkit
from agentskills.errors import ConfigurationError, HookError, ToolError
from agentskills.events import ActingChunkEvent, PostActingEvent
from agentskills.messages import ImageBlock, ToolResult
from agentskills.testing import tool_call
from tests.support.helpers import agent_with, results, tool_names


async def run(function, toolkit=None, **arguments):
    toolkit = toolkit or Toolkit()
    toolkit.add(function)
    name = getattr(function, "name", None) or function.__name__
    return results(await agent_with([tool_call(name, **arguments), "ok"], toolkit).call("go"))[0]


@pytest.mark.parametrize(
    ("value", "text"),
    [("plain", "plain"), (None, ""), ({"città": [1.5]}, '{"città":[1.5]}'), ([], "[]"), (0, "0")],
)
async def test_return_values_become_text(value, text):
    async def give():
        return value

    assert (await run(give)).text == text


async def test_a_sync_tool_runs_off_the_loop_and_gets_its_context():
    def whoami(context: ToolContext[str]):
        on_loop = threading.current_thread() is threading.main_thread()
        return [on_loop, context.session.user_id, context.deps, context.tool_call.name]

    agent = agent_with([tool_call("whoami"), "ok"], [whoami])
    reply = await agent.call("go", session=(session := Session(user_id="u1")), deps="db")
    assert results(reply)[0].text == '[false,"u1","db","whoami"]'
    assert session.deps is None


async def test_parallel_calls_overlap_and_their_results_keep_call_order():
    second_is_done = asyncio.Event()

    async def first():
        await second_is_done.wait()
        return "first"

    async def second():
        second_is_done.set()
        return "second"

    agent = agent_with([[tool_call("first"), tool_call("second")], "ok"], [first, second])
    assert [result.text for result in results(await agent.call("go"))] == ["first", "second"]


async def test_generators_stream_while_they_run():
    seen = []

    async def count():
        yield "one "
        assert seen == ["one "]
        yield {"n": 2}

    def count_sync():
        yield "a"
        yield ToolResult("only this")

    agent = agent_with([tool_call("count"), tool_call("count_sync"), "ok"], [count, count_sync])
    agent.bus.subscribe(ActingChunkEvent, lambda event: seen.append(event.text))
    assert [r.text for r in results(await agent.call("go"))] == ['one {"n":2}\n', "only this"]
    assert seen == ["one ", '{"n":2}\n', "a"]


async def test_bad_arguments_and_unknown_tools_say_what_to_fix():
    def add(a: int, b: int):
        raise AssertionError("must not run")

    script = [[tool_call("add", a="x", c=1), tool_call("sum")], "ok"]
    invalid, unknown = results(await agent_with(script, [add]).call("go"))
    assert invalid.is_error and unknown.is_error
    for problem in ("a: Input should be a valid integer", "b: Field required", "c: Extra inputs"):
        assert problem in invalid.text
    assert unknown.text == "There is no tool named 'sum'. Available tools: add."


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("bad"), "boom failed: ValueError: bad"),
        (ToolError("Try a later date."), "Try a later date."),
        (TimeoutError("db"), "boom failed: TimeoutError: db"),
        (SystemExit(2), "boom failed: SystemExit: 2"),
        (asyncio.CancelledError("inner"), "boom failed: CancelledError: inner"),
    ],
)
async def test_whatever_a_tool_raises_becomes_a_result(error, text):
    async def boom():
        raise error

    agent, seen = agent_with([tool_call("boom"), "ok"], [boom]), []
    agent.bus.subscribe(PostActingEvent, lambda event: seen.append(event.error))
    [result] = results(await agent.call("go"))
    assert (result.text, result.is_error, seen) == (text, True, [error])


async def test_a_task_group_that_fails_inside_a_tool_does_not_cancel_the_call():
    async def fail():
        raise ValueError

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    agent = agent_with([tool_call("fan_out"), tool_call("fan_out"), "ok"], [fan_out])
    assert (await agent.call("go")).text == "ok"


async def test_time_outs_hold_for_async_and_sync_tools():
    release = threading.Event()

    async def slow():
        await asyncio.Event().wait()

    def stuck():
        release.wait(30)

    assert "within 0.01 seconds" in (await run(slow, Toolkit(timeout=0.01))).text
    assert "within 0.02 seconds" in (await run(Tool(stuck, timeout=0.02))).text
    release.set()


async def test_a_long_result_keeps_its_head_its_tail_and_its_images():
    image = ImageBlock.from_bytes(b"png", "image/png")

    async def flood():
        yield image
        for _ in range(1000):
            yield "0123456789"

    def dump():
        return "head" + "." * 1000 + "tail"

    streamed = await run(flood, Toolkit(max_result_chars=20))
    assert streamed.text == "0123456789\n[... 9,980 characters left out ...]\n0123456789"
    assert streamed.content[1] == image
    whole = await run(Tool(dump, max_result_chars=8))
    assert whole.text == "head\n[... 1,000 characters left out ...]\ntail"


async def test_a_hook_that_fails_on_a_chunk_fails_the_call_even_if_the_tool_catches_it():
    async def chatty(context: ToolContext):
        try:
            await context.emit("x")
        except Exception:
            return "swallowed"

    agent = agent_with([tool_call("chatty"), "ok"], [chatty])
    agent.bus.subscribe(ActingChunkEvent, lambda event: 1 / 0)
    with pytest.raises(HookError):
        await agent.call("go")


async def test_a_grouped_tool_is_offered_and_runs_only_where_its_group_is_active():
    def wipe():
        return "wiped"

    toolkit = Toolkit()
    toolkit.add(wipe, group="admin")
    agent = agent_with([tool_call("wipe"), "ok"] * 2, toolkit)
    admin = Session()
    admin.active_tool_groups.add("admin")

    assert results(await agent.call("go"))[0].is_error
    assert results(await agent.call("go", session=admin))[0].text == "wiped"
    assert [tool_names(request) for request in agent.model.requests[::2]] == [[], ["wipe"]]


def test_a_tool_stays_until_its_last_group_goes_and_names_are_unique():
    toolkit = Toolkit()
    toolkit.add(sys.getrecursionlimit, group="a")
    toolkit.add(sys.getrecursionlimit, group="b")
    toolkit.remove_group("a")
    assert toolkit.groups_of("getrecursionlimit") == ["b"]
    with pytest.raises(ConfigurationError, match="Two different tools"):
        toolkit.add(Tool(lambda: 1, name="getrecursionlimit"))
    toolkit.remove_group("b")
    assert list(toolkit) == []


async def test_waiting_for_a_thread_or_for_a_listener_is_not_timed():
    def nap():
        time.sleep(0.3)

    async def count():
        for number in range(5):
            yield number

    toolkit = Toolkit([nap, count], timeout=1, max_threads=1)
    agent = agent_with([[*[tool_call("nap")] * 5, tool_call("count")], "ok"], toolkit)
    agent.bus.subscribe(ActingChunkEvent, lambda event: asyncio.sleep(0.3))
    assert not any(result.is_error for result in results(await agent.call("go")))


async def test_an_endless_generator_that_never_awaits_times_out():
    async def spin():
        while True:
            yield "x"

    assert "did not finish" in (await run(spin, Toolkit(timeout=0.05))).text


async def test_text_and_images_mix_and_other_content_is_no_silent_blank():
    image = ImageBlock("https://example.com/a.png")
    assert (await run(Tool(lambda: ["chart:", image], name="f"))).content[1] == image
    assert "not a dict" in (await run(Tool(lambda: ToolResult({"total": 3}), name="f"))).text
