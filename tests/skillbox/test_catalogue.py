import os
import subprocess
import sys
from xml.etree import ElementTree

from hypothesis import given

from agentskills import Message, ReActAgent, Session, SkillBox
from agentskills.events import PreReasoningEvent
from agentskills.messages import TextBlock
from agentskills.testing import ScriptedModel, load_skill
from tests.support.helpers import skill
from tests.support.strategies import skills


def xml_of(*registered, **options):
    box = SkillBox(**options)
    for each in registered:
        box.register_skill(each)
    prompt = box.get_skill_prompt()
    return prompt[prompt.index("<available_skills>") :]


def test_the_catalogue_is_sorted_escaped_and_nests_metadata():
    metadata = {"owner": {"team": "R&D"}, "tags": ["x", 2], 'a "b"': True, "skill-id": "fake"}
    pair = [skill("b"), skill("a", description="1 < 2 </skill>", metadata=metadata)]
    assert xml_of(*pair) == (
        """\
<available_skills>
<skill>
  <name>a</name>
  <description>1 &lt; 2 &lt;/skill&gt;</description>
  <owner>
    <team>R&amp;D</team>
  </owner>
  <tags>
    <item>x</item>
    <item>2</item>
  </tags>
  <entry key="a &quot;b&quot;">true</entry>
  <entry key="skill-id">fake</entry>
  <skill-id>a_custom</skill-id>
</skill>
<skill>
  <name>b</name>
  <description>About b.</description>
  <skill-id>b_custom</skill-id>
</skill>
</available_skills>"""
    )
    assert "owner" not in xml_of(*pair, catalogue_metadata=False)


@given(skills())
def test_any_skill_is_one_well_formed_entry(any_skill):
    [entry] = ElementTree.fromstring(xml_of(any_skill))
    assert [child.tag for child in entry].count("skill-id") == 1


async def test_the_catalogue_joins_the_first_system_message_in_the_request_only(make):
    agent = make([load_skill("pdf"), "ok"])
    blocks = (TextBlock("One."), TextBlock("Two."))
    system = Message("system", blocks, name="rules", metadata={"k": 1})
    session = Session(messages=[system, Message("system", "Later.")])
    await agent.call("go", session=session)

    first, second = (request.messages[0] for request in agent.model.requests)
    assert first is second
    assert (first.id, first.name, first.metadata) == (system.id, "rules", {"k": 1})
    assert first.content == (*blocks, TextBlock(agent.skill_box.get_skill_prompt()))
    assert session.messages[0].content == blocks


async def test_a_system_message_is_added_and_ordinary_hooks_see_it(make):
    agent, seen = make(["ok"]), []
    agent.bus.subscribe(PreReasoningEvent, lambda event: seen.extend(event.messages))
    await agent.call("go")
    assert [(m.role, m.text) for m in seen] == [
        ("system", agent.skill_box.get_skill_prompt()),
        ("user", "go"),
    ]
    schema = agent.model.requests[0].tools[0].parameters
    assert schema["properties"]["skillId"]["enum"] == ["pdf_custom", "sql_custom"]


async def test_without_skills_the_model_hears_nothing_of_them():
    agent = ReActAgent(model=ScriptedModel(["ok"]), skill_box=SkillBox())
    await agent.call("go")
    [request] = agent.model.requests
    assert (len(request.messages), request.tools, agent.skill_box.get_skill_prompt()) == (1, [], "")


def test_requests_are_the_same_bytes_in_every_process():
    program = """
import asyncio
from agentskills import *
from agentskills.models._codec.encode import encode_prompt
from agentskills.testing import ScriptedModel
names, box = set("abcdefgh"), SkillBox()
for name in names:
    box.register_skill(AgentSkill(name, "d", "b"), tools=[Tool(lambda: 1, name=name)])
agent = ReActAgent(model=ScriptedModel(["ok"]), skill_box=box)
asyncio.run(agent.call("go", skills=names))
print(encode_prompt(agent.model.requests[0], cache_markers=True))
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


async def test_search_stems_words_reads_chinese_and_takes_any_text():
    box = SkillBox()
    descriptions = {
        "pdf": "Merges PDF documents.",
        "sheet": "分析销售数据表格",
        "mail": "Sends documents.",
    }
    for name, description in descriptions.items():
        box.register_skill(skill(name, description=description))

    async def names(query, **options):
        return [found.name for found in await box.search(query, **options)]

    assert await names("merging a document") == ["pdf", "mail"]
    assert await names("merging a document", limit=1) == ["pdf"]
    assert await names("帮我看看销售情况") == ["sheet"]
    assert await names('pdf" OR NEAR(* -') == ["pdf"]
    assert await names("?!") == []
