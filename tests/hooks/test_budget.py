import pytest

from agentskills import ReActAgent, Session, Toolkit
from agentskills.errors import ConfigurationError
from agentskills.hooks import BudgetHook
from agentskills.messages import Usage
from agentskills.testing import ScriptedModel, tool_call
from tests.support.helpers import assert_provider_accepts, results


def busy_agent(ran, name="busy", **options):
    """Calls two tools a step, at 100 tokens, until it is told to answer."""

    async def work():
        ran.append(1)

    def respond(request):
        must_answer = request.settings.get("tool_choice") == "none"
        return "So far." if must_answer else [tool_call("work"), tool_call("work")]

    model = ScriptedModel(respond, usage=Usage(90, 10))
    return ReActAgent(name, model=model, toolkit=Toolkit([work]), **options)


async def test_past_its_tool_calls_the_model_must_answer_and_each_call_starts_anew():
    ran, session = [], Session()
    agent = busy_agent(ran, hooks=[BudgetHook(tool_calls=3)])
    for total in (3, 6):
        reply = await agent.call("go", session=session)
        assert (len(ran), reply.text, reply.stop_reason) == (total, "So far.", "over_budget")
        assert [result.is_error for result in results(reply)] == [False, False, False, True]


async def test_past_its_tokens_no_request_or_tool_starts():
    ran, session = [], Session()
    agent = busy_agent(ran, hooks=[BudgetHook(tokens=lambda session: session.deps)])
    for budget, used in ((250, 300), (100, 100), (0, 0)):
        reply = await agent.call("go", session=session, deps=budget)
        assert (reply.usage.total_tokens, reply.stop_reason) == (used, "over_budget")
    assert len(ran) == 4
    assert_provider_accepts(session.messages)


@pytest.mark.parametrize("limit", [{"tool_calls": 3}, {"tokens": 300}])
async def test_a_sub_agent_spends_the_callers_budget(limit):
    ran = []
    boss = ReActAgent(
        model=ScriptedModel([tool_call("busy", task="Go."), "Done."], usage=Usage(90, 10)),
        toolkit=Toolkit([busy_agent(ran).as_tool(description="Works.")]),
        hooks=[BudgetHook(**limit)],
    )
    assert ((await boss.call("go")).stop_reason, len(ran)) == ("over_budget", 2)


async def test_a_call_within_its_budget_is_completed():
    agent = ReActAgent(model=ScriptedModel(["Hi."]), hooks=[BudgetHook(tokens=5, tool_calls=1)])
    assert (await agent.call("go")).stop_reason == "completed"
    with pytest.raises(ConfigurationError):
        BudgetHook(tokens="1000")
