import asyncio
import json
import os
import socket
import sys
import uuid

import pytest

from agentskills import ReActAgent, SkillBox, Toolkit
from agentskills.cli._references import add_tools
from agentskills.errors import ConfigurationError, MissingExtraError, ToolError
from agentskills.messages import ImageBlock, ToolUseBlock
from agentskills.testing import ScriptedModel, load_skill, tool_call
from agentskills.tools import MCPServer
from tests.support.helpers import (
    children_with,
    eventually,
    processes_with,
    results,
    skill,
    tool_names,
)
from tests.tools.conftest import PLAIN_SERVER, agent_for, plain, run


def names(toolkit):
    return [tool.name for tool in toolkit]


async def test_every_page_is_listed_under_names_that_providers_accept():
    given = ["a.b", "a_b", "files/read", "天气", "时间", "x" * 70, "x" * 71]
    async with Toolkit([plain(*given, prefix="p_")]) as toolkit:
        assert names(toolkit)[1:3] == ["p_a_b", "p_files_read"]
        assert toolkit.get("p_a_b").parameters == {"type": "object", "properties": {}}
        arguments = {"context": 1, "name": "é", "arguments": None}
        calls = [ToolUseBlock("", name, arguments) for name in names(toolkit)]
        answers = [json.loads(result.text) for result in await run(toolkit, *calls)]
        assert answers == [[name, arguments] for name in given]


async def test_tools_can_be_chosen_and_a_misspelt_choice_is_an_error():
    chosen = [plain("a", "b", "c", include=["c", "a"]), plain("d", "ee", exclude="ee")]
    async with Toolkit(chosen) as toolkit:
        assert names(toolkit) == ["a", "c", "d"]
    for option in ("include", "exclude"):
        with pytest.raises(ConfigurationError, match=r"no tool named dlete\. It has: delete"):
            await Toolkit([plain("delete", **{option: ["dlete"]})]).__aenter__()


async def test_a_clash_of_names_says_what_to_do_and_leaves_no_process():
    with pytest.raises(ConfigurationError, match=r"MCPServer\('two'\).*taken: b\. Give it a pre"):
        await Toolkit([plain("a", "b"), plain("b", "c", name="two")]).__aenter__()
    assert not children_with(PLAIN_SERVER)


async def test_a_skills_server_is_hidden_until_the_skill_is_loaded():
    box, server = SkillBox(), plain("query")
    box.register_skill(skill("db"), tools=[server])
    box.register_skill(skill("other"))
    box.bind_tools("other", server)
    model = ScriptedModel([tool_call("query"), load_skill("db"), tool_call("query"), "Done."])
    agent = ReActAgent(model=model, skill_box=box)
    early, loaded, answered = results(await agent.call("Go."))
    assert "its skill is not loaded" in early.text
    assert "Tools for this skill: query" in loaded.text
    assert answered.text == '["query", {}]'
    assert ["query" in tool_names(request) for request in model.requests] == [0, 0, 1, 1]
    assert len(children_with(PLAIN_SERVER)) == 1
    await agent.aclose()
    assert not children_with(PLAIN_SERVER)


@pytest.mark.parametrize("shape", [lambda s: s, lambda s: [s], lambda s: Toolkit([s])])
async def test_the_command_line_takes_a_server_where_it_takes_tools(shape):
    add_tools(box := SkillBox(), shape(plain("a")))
    async with box.toolkit:
        assert names(box.toolkit) == ["a"]


async def test_a_changed_list_reaches_the_next_request_of_the_same_call():
    async with Toolkit([plain("relist", "old")]) as toolkit:
        agent = agent_for(toolkit, [tool_call("relist", names=["relist", "new"]), "Done."])
        await agent.call("Go.")
    assert list(map(tool_names, agent.model.requests)) == [["relist", "old"], ["relist", "new"]]


async def test_each_kind_of_result_reaches_the_model_within_limits():
    def answer(*content, **fields):
        return tool_call("answer", result={"content": content, **fields})

    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    server = plain("answer", max_result_chars=200, env={"TOKEN": "token-value"})
    async with Toolkit([server]) as toolkit:
        structured, both, others, images, long, error, empty, malformed = await run(
            toolkit,
            answer(structuredContent={"né": 1}),
            answer({"type": "text", "text": "One."}, structuredContent={"n": 1}),
            answer(
                {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
                {**image, "mimeType": "image/svg+xml"},
                {"type": "resource_link", "name": "log", "uri": "file:///log"},
                {"type": "resource", "resource": {"uri": "file:///a", "text": "A."}},
                {"type": "resource", "resource": {"uri": "file:///b", "blob": "AA=="}},
            ),
            answer(*[image] * 11),
            answer({"type": "text", "text": "x" * 1000}),
            answer({"type": "text", "text": "Bad token-value."}, isError=True),
            answer(),
            answer({"type": "text"}),
        )
    assert (structured.text, both.text, empty.text) == ('{"né": 1}', 'One.\n\n{"n": 1}', "")
    assert others.text.split("\n\n") == [
        "[3 bytes of audio/wav were left out.]",
        "[3 bytes of image/svg+xml were left out.]",
        "[log](file:///log)",
        "file:///a:\nA.",
        "[1 bytes of binary data were left out.]",
    ]
    assert images.content[:10] == (ImageBlock("data:image/png;base64,AAAA"),) * 10
    assert "at most 10" in images.content[10].text
    assert "800 characters left out" in long.text
    assert (error.text, error.is_error) == ("Bad ***.", True)
    assert malformed.is_error and "may have had effects" in malformed.text


async def test_the_hosts_environment_is_only_handed_over_on_request(monkeypatch):
    monkeypatch.setenv("HOST_KEY", "private")
    servers = [
        plain("environment", env={"GIVEN": "1"}),
        plain("environment", env=os.environ, prefix="all_"),
    ]
    async with Toolkit(servers) as toolkit:
        seen = await run(toolkit, tool_call("environment"), tool_call("all_environment"))
    little, everything = [json.loads(result.text) for result in seen]
    assert (little["GIVEN"], little["PATH"]) == ("1", os.environ["PATH"])
    assert "HOST_KEY" not in little and everything["HOST_KEY"] == "private"


@pytest.mark.parametrize("ending", ["die", "flood"])
async def test_a_lost_server_is_noticed_though_its_child_holds_the_pipes(ending, caplog):
    mark = uuid.uuid4().hex
    async with Toolkit([plain("spawn", "relist", ending)]) as toolkit:
        await run(toolkit, tool_call("spawn", mark=mark))
        await eventually(lambda: processes_with(mark))
        await run(toolkit, tool_call("relist", names=["spawn", ending]))
        [lost] = await run(toolkit, tool_call(ending))
        assert lost.is_error and "may have had effects" in lost.text
        await eventually(lambda: not processes_with(mark))
        cause = "exited with status 3" if ending == "die" else "sent over"
        await eventually(lambda: cause in caplog.text)

        assert not (await run(toolkit, tool_call("spawn", mark=mark)))[0].is_error
        assert "relist" in toolkit  # The new process was asked for its own list.
    await eventually(lambda: not processes_with(mark))


async def test_a_server_that_ignores_every_request_to_end_is_killed(monkeypatch):
    async with Toolkit([plain("freeze", timeout=0.3)]) as toolkit:
        monkeypatch.setattr("agentskills.tools._mcp.stdio._GRACE_SECONDS", 0.2)
        assert "did not finish" in (await run(toolkit, tool_call("freeze")))[0].text
    await eventually(lambda: not children_with(PLAIN_SERVER))


async def test_a_cancelled_start_leaves_no_process():
    mark = uuid.uuid4().hex
    silent = MCPServer([sys.executable, "-c", "import sys; sys.stdin.read()", mark])
    entering = asyncio.create_task(Toolkit([silent]).__aenter__())
    await eventually(lambda: processes_with(mark))
    entering.cancel()
    await asyncio.wait([entering])
    assert entering.cancelled() and not processes_with(mark)


def test_a_toolkit_that_is_never_closed_works_in_one_loop_after_another():
    toolkit = Toolkit([plain("a")])
    for _ in range(2):
        assert asyncio.run(run(toolkit, tool_call("a")))[0].text == '["a", {}]'
        assert not children_with(PLAIN_SERVER)


CRASH = "import os; raise KeyError(os.environ['KEY'] + ' db://me:pw@host')"


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (["no-such-program", "--token", "my-secret"], {}, "No such file.*'no-such-program'"),
        ([sys.executable], {"cwd": "/no/such/folder"}, "No such file.*/no/such/folder"),
        (
            [sys.executable, "-c", CRASH],
            {"env": {"KEY": "my-secret"}},
            r"it exited with status 1: KeyError: '\*\*\* db://\*\*\*@host'",
        ),
        ([sys.executable, "-c", ""], {}, "it exited with status 0"),
        (
            [sys.executable, "-c", "import sys; sys.stdin.read()"],
            {"connect_timeout": 0.2},
            "no answer within 0.2 seconds",
        ),
    ],
)
async def test_a_server_that_cannot_start_gives_one_line(command, options, cause):
    if os.environ.get("AGENTSKILLS_TEST_UVLOOP") and cause.startswith("No such file"):
        cause = "No such file"  # uvloop's error does not name the file.
    agent = agent_for(Toolkit([MCPServer(command, **options)]), [])
    with pytest.raises(ToolError, match=f"^The MCP server .* cannot be started: .*{cause}") as info:
        await agent.call("Go.")
    assert "\n" not in str(info.value) and "my-secret" not in str(info.value)
    await agent.aclose()


async def test_an_unreachable_url_is_named_without_its_secrets():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        server = MCPServer(f"http://me:secret@{host}/secret/mcp?key=secret")
        with pytest.raises(ToolError, match=f"server http://{host} cannot be reached") as info:
            await Toolkit([server]).__aenter__()
    assert "secret" not in f"{info.value} {server!r}" and not info.value.__cause__


@pytest.mark.parametrize(
    ("server", "options", "advice"),
    [
        ("python server.py --key secret", {}, "as a list"),
        ("http://me:secret/x@host", {}, "a URL such as"),
        ([], {}, "is a list"),
        (["server", "--port", 80], {}, "is a list"),
        (["server"], {"headers": {"A": "secret"}}, "for a URL"),
        (["server"], {"env": {"KEY": None}}, r"env\['KEY'\] is a NoneType"),
        (["server"], {"prefix": "a."}, "A prefix is"),
        (["server"], {"connect_timeout": 0}, "above zero"),
        ("http://host", {"env": {"A": "secret"}}, "for a command"),
        ("http://host", {"headers": {"A": "secret\nb"}}, "one line"),
        ("http://host", {"headers": {"A: secret": ""}}, "one word"),
    ],
)
def test_a_slip_in_the_arguments_gets_advice(server, options, advice):
    with pytest.raises(ConfigurationError, match=advice) as info:
        MCPServer(server, **options)
    assert "secret" not in str(info.value)


async def test_without_the_sdk_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "agentskills.tools._mcp.connection", raising=False)
    with pytest.raises(MissingExtraError, match="'mcp' extra"):
        await run(Toolkit([plain("a")]), tool_call("a"))
