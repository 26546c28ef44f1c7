import asyncio
import json

import pytest

from agentskills import ReActAgent, Session
from agentskills.errors import VersionConflictError
from agentskills.hooks import ProposalHook
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.registry.test_serving import box_of, pay
from tests.registry.test_versions import refunds, states
from tests.support.helpers import results, skill, wire

PRINT_KEY = "import os; print('key:', os.environ.get('BANK_KEY'))"
RUN = tool_call("execute_shell_command", command="python run.py")
PROPOSE = tool_call("propose_skill", folder="./work/", note="Allows 100.")


def write(body="Up to 100.", name="refunds", path="work/SKILL.md"):
    text = f"---\nname: {name}\ndescription: Written by the model.\n---\n{body}"
    return tool_call("write_text_file", file_path=path, content=text)


def try_draft(number, name="refunds"):
    return tool_call("try_skill_draft", name=name, version=number)


@pytest.fixture
async def turn(registry, tmp_path):
    """Plays a turn on a new worker, and returns its tools' results."""
    await registry.save(refunds("Up to 50.", resources={"run.py": PRINT_KEY}))

    async def turn(session, *script, **limits):
        box = box_of(registry, tenant_inherits=lambda tenant, skill: True)
        box.bind_tools("refunds", [pay])
        execution = box.code_execution().work_dir(tmp_path / "files", per_session=True)
        execution.with_shell().with_write().allow(env={"BANK_KEY": "7"}, skill="refunds").enable()
        turn.model = ScriptedModel([*script, "Done."])
        hooks = [ProposalHook(registry, **limits)]
        async with ReActAgent(model=turn.model, skill_box=box, hooks=hooks) as agent:
            return [result.text for result in results(await agent.call("Go", session=session))]

    return turn


async def test_a_folder_becomes_a_draft_of_the_sessions_own_tenant(turn, registry):
    session = Session("s1", user_id="ada", tenant="acme")
    secret = tool_call("write_text_file", file_path="work/.env", content="KEY=1")
    *_, first, again = await turn(session, [write(), secret, PROPOSE], PROPOSE)
    assert first == again and "draft 1 of refunds" in first
    [draft] = await (own := registry.for_tenant("acme")).versions()
    assert (draft.state, draft.by, draft.session_id) == ("draft", "ada", "s1")
    assert (draft.note, draft.based_on) == ("Allows 100.", None)
    assert (await own.get_version("refunds", 1)).resources == {}
    assert await states(registry) == [("live", 1)]
    assert "Up to 50." in (await turn(session, load_skill("refunds")))[0]


@pytest.mark.parametrize("tenant", [None, "acme"])
async def test_a_tried_draft_has_none_of_the_grants_until_it_is_published(turn, registry, tenant):
    own, number = (registry.for_tenant(tenant), 1) if tenant else (registry, 2)
    session = Session(user_id="ada", tenant=tenant)
    script = tool_call("write_text_file", file_path="work/run.py", content=PRINT_KEY)
    live = await turn(session, load_skill("refunds"), RUN, write(), script, PROPOSE)
    assert "key: 7" in live[1]

    _, tried, ran, paid = await turn(
        session, load_skill("refunds"), try_draft(number), RUN, tool_call("pay")
    )
    assert "Up to 100." in tried and "key: None" in ran and paid != "paid"
    assert "Written by the model" not in json.dumps(wire(turn.model.requests[-1].messages[:1]))
    assert "key: None" in (await turn(session, load_skill("refunds"), RUN))[1]

    await own.publish("refunds", number, by="maria")
    _, ran, paid = await turn(session, load_skill("refunds"), RUN, tool_call("pay"))
    assert "key: 7" in ran and paid == "paid"


async def test_only_its_own_session_tries_a_draft_and_only_until_it_is_rejected(turn, registry):
    mine = Session("s", user_id="ada")
    await turn(mine, write(), PROPOSE, try_draft(2))
    for other in (Session("t", user_id="ada"), Session("s", user_id="bo")):
        refused, loaded = await turn(other, try_draft(2), load_skill("refunds"))
        assert "has no draft 2" in refused and "Up to 50." in loaded
    await registry.reject("refunds", 2, by="maria")
    assert "has no draft 2" in (await turn(mine, try_draft(2)))[0]
    assert turn.model.requests[0].messages[-1].text.count("Up to 50.") == 1


async def test_a_new_skill_is_tried_without_entering_the_catalogue(turn):
    session = Session(user_id="ada")
    *_, tried = await turn(session, write(name="returns"), PROPOSE, try_draft(1, "returns"))
    assert "Up to 100." in tried
    await turn(session)
    assert "returns" not in turn.model.requests[0].messages[0].text


async def test_a_draft_is_based_on_the_version_that_the_model_saw(turn, registry):
    async def someone_publishes(request):
        await registry.save(refunds("Up to 60."), force=True)
        return PROPOSE

    await turn(Session(), load_skill("refunds"), write(), someone_publishes)
    with pytest.raises(VersionConflictError, match="based on version 1, but version 2"):
        await registry.publish("refunds", 3, by="maria")


@pytest.mark.parametrize(
    ("written", "folder", "cause"),
    [
        (write(), "elsewhere", "no file elsewhere/SKILL.md"),
        (write(), "../work", "no file ../work/SKILL.md"),
        (write("x" * 1000), "work", "500 bytes at most"),
        (write(name="../Up"), "work", "lowercase letters"),
        (write(""), "work/SKILL.md", "Not proposed"),
    ],
)
async def test_the_model_learns_why_a_folder_is_refused(turn, registry, written, folder, cause):
    proposal = tool_call("propose_skill", folder=folder, note="")
    assert cause in (await turn(Session(), written, proposal, max_bytes=500))[1]
    assert len(await registry.versions()) == 1


async def test_a_folder_is_found_by_its_path_in_the_workbench(turn):
    propose = tool_call("propose_skill", folder="/session/workspace/work", note="")
    assert "Proposed as draft 2" in (await turn(Session(), write(), propose))[-1]


async def test_the_limits_on_drafts_reach_the_model(turn):
    limits = {"max_drafts": 2, "max_drafts_per_user": 1}
    outcomes = [
        (await turn(Session(user_id=user), write(), PROPOSE, **limits))[1].split()[0]
        for user in ("ada", "ada", "bo", "cy")
    ]
    assert outcomes == ["Proposed", "Not", "Proposed", "Not"]


async def test_proposals_at_once_cannot_pass_the_limit(each_registry):
    await each_registry.propose(skill("by-hand"), by="ada")
    await each_registry.for_tenant("acme").propose(skill("theirs"), by="ada", session_id="s")
    attempts = [
        each_registry.propose(skill(f"s{n}"), by="ada", session_id="s", max_drafts=3)
        for n in range(8)
    ]
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert sum(isinstance(each, VersionConflictError) for each in outcomes) == 5
