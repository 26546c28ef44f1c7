"""A catalogue that is over its budget, and search by meaning."""

import json
import re

import pytest

from agentskills import ReActAgent, Session, SkillBox
from agentskills.errors import ConfigurationError, ModelError
from agentskills.models import Embedder, LiteLLMEmbedder, LocalEmbedder
from agentskills.repositories import FileSystemSkillRepository
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import results, skill, tool_names, write_skill
from tests.support.provider import Response, fails

DESCRIBED = {
    "pdf": "Merges PDF documents & <forms>.",
    "payroll": "Pays salaries.",
    "weather": "Forecasts rain and sunshine.",
    "sheet": "分析销售数据表格",
}


def box_of(fillers=300, **options):
    box = SkillBox(**options)
    for name, description in DESCRIBED.items():
        box.register_skill(skill(name, description=description))
    for n in range(fillers):
        box.register_skill(skill(f"filler-{n}", description="Handles a chore. " * 10))
    return box


async def names(box, query, limit=5, **options):
    return [found.name for found in await box.search(query, limit, **options)]


def listed(text):
    return re.findall("<name>(.*)</name>", text)


async def test_matches_travel_with_the_turn_and_the_system_prompt_stays_the_same():
    script = [load_skill("pdf"), "Done.", "Done."]
    agent = ReActAgent(model=ScriptedModel(script), skill_box=box_of(pinned_skills=["weather"]))
    session = Session()
    await agent.call("Merge two documents about rain", session=session)
    await agent.call("帮我看看销售情况", session=session)

    first, second, third = agent.model.requests
    assert first.messages[0].text == third.messages[0].text
    assert listed(first.messages[0].text) == ["weather"]
    assert listed(first.messages[1].text) == ["pdf"]
    assert "&amp; &lt;forms&gt;" in first.messages[1].text
    assert second.messages[1] is first.messages[1]
    assert listed(third.messages[-1].text) == ["sheet"]
    assert "<skill>" not in "".join(message.text for message in session.messages)
    assert tool_names(first) == ["load_skill_through_path", "search_skills"]
    assert "enum" not in first.tools[0].parameters["properties"]["skillId"]


@pytest.mark.parametrize("budget", [2000, 5000, 32_000])
async def test_pins_and_matches_together_stay_within_the_budget(budget):
    box = box_of(catalogue_budget=budget, pinned_skills=[f"filler-{n}" for n in range(200)])
    box.register_skill(skill("huge", description="A chore. " * 5000))
    agent = ReActAgent(model=ScriptedModel(["Done."]), skill_box=box)
    await agent.call("chore")
    system, user = agent.model.requests[0].messages
    assert len(system.text) + len(user.content[1].text) <= budget
    assert listed(system.text) and listed(user.text)
    assert "filler-199 is pinned, but does not fit" in str(box.diagnostics[-1])


async def test_the_budget_is_exact():
    size = len(box_of(20).get_skill_prompt())
    assert len(listed(box_of(20, catalogue_budget=size).get_skill_prompt())) == 24
    assert not listed(box_of(20, catalogue_budget=size - 1).get_skill_prompt())


async def test_the_filter_and_switches_cover_pins_matches_searches_and_suggestions():
    box = box_of(
        pinned_skills=["payroll"],
        skill_filter=lambda s, u: s.name != "payroll" or u.user_id != "u2",
    )
    script = [tool_call("search_skills", query="salary"), load_skill("payroll-2"), "Done."]
    switched_off = Session()
    box.set_skill_active("payroll", False, switched_off)
    for session, sees in ((Session(), True), (Session(user_id="u2"), False), (switched_off, False)):
        agent = ReActAgent(model=ScriptedModel(script), skill_box=box)
        await agent.call("Pay the salaries", session=session)
        found, unknown = results(session)
        opening = "".join(message.text for message in agent.model.requests[0].messages)
        assert ["payroll_custom" in text for text in (opening, found.text, unknown.text)] == [
            sees
        ] * 3


async def test_a_user_with_few_skills_gets_them_all_and_no_search_tool():
    box = box_of(skill_filter=lambda skill, session: skill.name in DESCRIBED)
    agent = ReActAgent(model=ScriptedModel(["Done."]), skill_box=box)
    await agent.call("pdf")
    [request] = agent.model.requests
    assert listed(request.messages[0].text) == sorted(DESCRIBED)
    assert (tool_names(request), request.messages[1].text) == (["load_skill_through_path"], "pdf")


async def test_odd_catalogues_and_queries():
    box = SkillBox()
    assert await box.search("anything") == []
    box.register_skill(skill("the", description="It is."))
    assert await box.search("the") == []
    box = box_of()
    assert await names(box, "ＰＤＦ \ud800" + " " * 10**6) == ["pdf"]
    assert await names(box, "chore", 3) == ["filler-0", "filler-1", "filler-10"]


class Topics(Embedder):
    name = "topics"

    def __init__(self):
        self.seen, self.is_down = [], False

    async def embed(self, texts):
        if self.is_down:
            raise ModelError("Down.")
        self.seen += texts
        return [[1, 0] if re.search("rain|umbrella", text) else [0, 1] for text in texts]


async def test_only_changed_skills_are_embedded_again_even_by_another_process(tmp_path):
    def box_with(embedder):
        return SkillBox(repositories=[FileSystemSkillRepository(tmp_path)], embedder=embedder)

    write_skill(tmp_path / "weather", description="Forecasts rain.")
    write_skill(tmp_path / "mail", description="Sends mail.")
    box = box_with(first := Topics())
    assert await names(box, "umbrella", 1) == ["weather"]
    write_skill(tmp_path / "mail", description="Sends letters.")
    await box.refresh()
    await box.search("umbrella")
    assert first.seen[2:] == ["umbrella", "mail: Sends letters.", "umbrella"]
    assert await names(box_with(second := Topics()), "umbrella", 1) == ["weather"]
    assert second.seen == ["umbrella"]


@pytest.mark.parametrize("indexed_first", [True, False])
async def test_without_its_embedder_search_goes_on_by_keywords(indexed_first, caplog):
    box = box_of(0, embedder=(embedder := Topics()))
    if indexed_first:
        await box.search("rain")
    embedder.is_down = True
    assert await names(box, "salary") == await names(box, "salaries") == ["payroll"]
    assert caplog.text.count("keywords alone") == 1


@pytest.mark.timeout(600)
async def test_the_real_local_model_finds_by_meaning_and_obeys_the_filter():
    def may_use(skill, session):
        return skill.name != "weather"

    async with box_of(3, embedder=LocalEmbedder(), skill_filter=may_use) as box:
        assert await names(box, "Do I need an umbrella tomorrow?", 1) == ["weather"]
        assert await names(box, "When do staff get their wages?", 1) == ["payroll"]
        assert "weather" not in await names(box, "umbrella", 10, session=Session())


async def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"has no onnx/model\.onnx"):
        await box_of(0, embedder=LocalEmbedder(tmp_path)).search("rain")


async def test_litellm_embeds_in_order_and_hides_its_key(provider):
    data = [{"object": "embedding", "index": i, "embedding": [i, 0.5]} for i in (1, 0)]
    body = {"object": "list", "model": "m", "data": data}
    body["usage"] = {"prompt_tokens": 1, "total_tokens": 1}
    answer = Response([json.dumps(body).encode()], headers={"Content-Type": "application/json"})
    provider.play(answer, fails(401, "sk-very-secret is wrong"))
    embedder = LiteLLMEmbedder("openai/m", api_base=provider.url, api_key="sk-very-secret")
    assert await embedder.embed(["a", "b"]) == [[0, 0.5], [1, 0.5]]
    with pytest.raises(ModelError, match=r"\[hidden\] is wrong"):
        await embedder.embed(["a"])
