"""What the default model is shown at each step. A script plays the model."""

from typing import Literal

import pytest

from agentskills import AgentSkill, ReActAgent, Session, SkillBox, Tool, Toolkit
from agentskills.errors import ToolError
from agentskills.models import ChatModel
from agentskills.models._local.guidance import generate_guided
from agentskills.testing import ScriptedModel, tool_call
from tests.support.helpers import results, tool_names

SHELL = "execute_shell_command"


class Guided(ChatModel):
    def __init__(self, *script):
        self.inner = ScriptedModel(script)
        self.requests = self.inner.requests

    async def generate(self, request, on_delta=None):
        return await generate_guided(self.inner, request, on_delta)


def picks(name):
    def pick(request):
        assert f'\\"{name}\\"' in request.settings["grammar"]
        return f'The best tool is "{name}".'

    return pick


def count(product: Literal["kettle"]) -> int:
    return 7


COUNT = tool_call("count", product="kettle")


def stock_box(others=0, **options):
    box = SkillBox(**options)
    skill = AgentSkill(name="stock", description="Units <in> stock.", skill_content="Call count.")
    box.register_skill(skill, tools=[count])
    for number in range(others):
        box.register_skill(AgentSkill(name=f"s{number}", description="Other.", skill_content="x"))
    return box


def texts(request):
    return [message.text for message in request.messages]


async def test_it_chooses_calls_and_answers_in_three_short_requests():
    model = Guided(picks("stock"), COUNT, "Seven.")
    agent = ReActAgent(model=model, skill_box=stock_box(), system_prompt="Be kind.")
    reply = await agent.call("How many?")
    choosing, calling, answering = model.requests

    assert [result.name for result in results(reply)] == ["load_skill_through_path", "count"]
    assert "\nstock: Units <in> stock.\n" in texts(choosing)[0]
    assert (tool_names(calling), calling.settings["tool_choice"]) == (["count"], "required")
    assert texts(calling) == [f"Be kind.\n\n{results(reply)[0].text}", "How many?"]
    assert texts(answering) == [
        "Be kind.",
        "count(product=kettle) returned: 7\n\n"
        "Using the information above, answer in a sentence: How many?",
    ]
    assert not answering.tools


async def test_it_may_choose_nothing_or_a_tool_of_no_skill():
    model = Guided(picks("general"), "Hi.", picks("now"), tool_call("now"), "Noon.")
    box = stock_box(toolkit=Toolkit([Tool(lambda: "12:00", name="now")]))
    agent = ReActAgent(model=model, skill_box=box)
    assert not results(await agent.call("Hello"))
    assert [result.text for result in results(await agent.call("Time?"))] == ["12:00"]


async def test_a_follow_up_sees_the_earlier_choice_and_instructions():
    model = Guided(*[picks("stock"), COUNT, "Seven."] * 2)
    agent, session = ReActAgent(model=model, skill_box=stock_box()), Session()
    await agent.call("How many?", session=session)
    await agent.call("And now?", session=session)
    choosing, calling, _ = model.requests[3:]
    assert texts(choosing)[-3:] == ["How many?", 'The best tool is "stock".', "And now?"]
    assert "Call count." in texts(calling)[0]
    assert texts(calling)[1:] == ["How many?", "Seven.", "And now?"]


@pytest.mark.parametrize(
    ("question", "searches"),
    [("Is it in stock?", []), ("Any kettles?", [tool_call("search_skills", query="stock")])],
)
async def test_in_a_large_catalogue_it_searches_only_if_nothing_matched(question, searches):
    model = Guided(*searches, picks("stock"), COUNT, "Seven.")
    box = stock_box(others=40, catalogue_budget=2000)
    assert results(await ReActAgent(model=model, skill_box=box).call(question))[-1].text == "7"
    assert tool_names(model.requests[0]) == [call.name for call in searches]
    assert not any("<skill>" in text for request in model.requests for text in texts(request))


async def test_a_typed_answer_and_its_retries_see_the_result():
    tries = [tool_call("final_answer", value=value) for value in ("many", "lots", 7)]
    model = Guided(picks("stock"), COUNT, *tries)
    reply = await ReActAgent(model=model, skill_box=stock_box()).call("How many?", output=int)
    assert reply.output == 7
    for request in model.requests[2:]:
        assert tool_names(request) == ["final_answer"]
        assert request.settings["tool_choice"] == "required"
        assert "returned: 7" in texts(request)[1]


async def test_out_of_steps_it_answers_the_users_question():
    model = Guided(picks("stock"), COUNT, "Seven.")
    await ReActAgent(model=model, skill_box=stock_box(), max_iters=2).call("How many?")
    assert texts(model.requests[-1])[-1].endswith("in a sentence: How many?")


@pytest.mark.parametrize(
    ("instructions", "first"),
    [
        ("Run:\n\npython a.py\n\nor `node b.js -v`.", ["python a.py", "node b.js -v"]),
        ("python a.py <file>", None),
    ],
)
async def test_a_command_is_first_run_as_written_and_a_failure_is_not_answered(instructions, first):
    def fail(command: str, timeout: float = 1):
        raise ToolError("No such file.")

    box = SkillBox()
    skill = AgentSkill(name="report", description="Reports.", skill_content=instructions)
    box.register_skill(skill, tools=[Tool(fail, name=SHELL)])
    model = Guided(picks("report"), *[tool_call(SHELL, command="python a.py")] * 2, "It failed.")
    await ReActAgent(model=model, skill_box=box).call("Report")

    shown = [request.tools[0].parameters["properties"] for request in model.requests[1:3]]
    assert [(list(each), each["command"].get("enum")) for each in shown] == [
        (["command"], first),
        (["command"], None),
    ]
    assert texts(model.requests[-1])[-1].endswith("did not work, and why.")
