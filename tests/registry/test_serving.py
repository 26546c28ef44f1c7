"""A box over a registry: canaries, and trials of versions that are not live."""

import json

import pytest

from agentskills import ReActAgent, Session, SkillBox
from agentskills.errors import SkillNotFoundError
from agentskills.sessions import SQLiteSessionStore
from agentskills.sessions._session import sub_agent_session
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.registry.test_versions import refunds
from tests.support.helpers import results, skill, wire


async def pay():
    return "paid"


def box_of(registry, **options):
    return SkillBox(
        repositories=[registry],
        tenant_repositories=lambda tenant: [registry.for_tenant(tenant)],
        **options,
    )


async def text_for(box, user, **fields):
    return (await box.get_skill("refunds", Session(user_id=user, **fields))).skill_content


async def users_with(box, text, **fields):
    return {n for n in range(1000) if await text_for(box, f"user-{n}", **fields) == text}


@pytest.fixture
async def drafted(registry):
    await registry.save([refunds("One."), skill("shipping")])
    await registry.propose(refunds("Two."), by="ada")
    return registry


async def test_a_sub_agent_gets_the_version_of_its_caller(drafted):
    await drafted.publish("refunds", 2, by="maria", share=0.5)
    box = box_of(drafted)
    for caller in (Session(f"chat-{number}") for number in range(20)):
        child = sub_agent_session("child", caller, shares_workspace=True, stored=False)
        assert await box.get_skill("refunds", child) == await box.get_skill("refunds", caller)


async def test_a_canary_goes_to_the_same_users_everywhere_and_keeps_them(drafted):
    await drafted.publish("refunds", 2, by="maria", share=0.1)
    box, other_worker = box_of(drafted), box_of(drafted)
    tenth = await users_with(box, "Two.")
    assert 60 < len(tenth) < 140
    assert await users_with(other_worker, "Two.") == tenth
    catalogues = {box.get_skill_prompt(Session(user_id=f"user-{n}")) for n in range(100)}
    assert catalogues == {box.get_skill_prompt()}

    await drafted.publish("refunds", 2, by="maria", share=0.5)
    await box.refresh()
    assert tenth < (half := await users_with(box, "Two.")) and 450 < len(half) < 550
    await drafted.roll_back("refunds", by="maria")
    await box.refresh()
    assert not await users_with(box, "Two.")


async def test_a_canary_yields_to_overrides_and_to_the_filter(drafted):
    await drafted.propose(refunds("Two.", metadata={"beta": True}), by="ada")
    await drafted.publish("refunds", 3, by="maria", share=0.999)
    await (acme := drafted.for_tenant("acme")).save(refunds("Acme's."))
    await acme.propose(refunds("Acme's next."), by="ada")
    await acme.publish("refunds", 2, by="maria", share=0.5)
    box = box_of(drafted, skill_filter=lambda s, u: "beta" not in s.metadata or u.user_id == "bo")
    assert [await text_for(box, user) for user in ("al", "bo")] == ["One.", "Two."]
    assert (await text_for(box, "bo", tenant="acme")).startswith("Acme's")
    assert 450 < len(await users_with(box, "Acme's next.", tenant="acme")) < 550
    box.register_skill(refunds("Registered."))
    assert await text_for(box, "bo") == "Registered."


@pytest.mark.parametrize("fillers", [0, 30])
async def test_a_canary_is_found_and_has_the_tools_of_its_name(drafted, fillers, caplog):
    await drafted.save([skill(f"chore-{n}", description="A chore. " * 10) for n in range(fillers)])
    await drafted.propose(skill("returns", description="Parcels that come back."), by="ada")
    for name, number in (("refunds", 2), ("returns", 1)):
        await drafted.publish(name, number, by="maria", share=0.999)
    (box := box_of(drafted, catalogue_budget=2000)).bind_tools("refunds", [pay])
    model = ScriptedModel([load_skill("refunds"), tool_call("pay"), "Done."])
    async with ReActAgent(model=model, skill_box=box) as agent:
        loaded, paid = results(await agent.call("Parcels", session=Session(user_id="bo")))
    assert "Two." in loaded.text and paid.text == "paid"
    assert "Parcels that come back." in json.dumps(wire(model.requests[0].messages))
    assert not caplog.records


async def test_the_model_cannot_reach_a_draft(drafted):
    await drafted.propose(skill("secret"), by="ada")
    names = ["refunds@2", "refunds_custom@2", "secret", "secret@1"]
    model = ScriptedModel([[load_skill(name) for name in names], "Done."])
    async with ReActAgent(model=model, skill_box=(box := box_of(drafted))) as agent:
        assert all(result.is_error for result in results(await agent.call("Go")))
        assert await box.search("secret") == []
    assert "secret" not in json.dumps(wire(model.requests[0].messages))


async def test_the_host_tries_a_version_in_one_session_on_any_worker(drafted, tmp_path):
    async def turn(session_id, *script, **options):
        (box := box_of(drafted)).bind_tools("refunds", [pay])
        model, store = ScriptedModel([*script, "Done."]), SQLiteSessionStore(tmp_path / "s.db")
        async with ReActAgent(model=model, skill_box=box, store=store) as agent:
            await agent.call("Go", session_id=session_id, **options)
        seen = json.dumps(wire(model.requests[-1].messages))
        return max(("One.", "Two."), key=seen.rfind), "paid" in seen

    assert await turn("mine", tool_call("pay"), skills=["refunds@2"]) == ("Two.", True)
    assert await turn("other", load_skill("refunds")) == ("One.", False)
    assert (await turn("mine", load_skill("refunds")))[0] == "Two."
    assert (await turn("mine", skills=["refunds"]))[0] == "One."
    assert (await turn("mine", load_skill("refunds")))[0] == "One."


async def test_a_trial_stays_within_the_tenant_and_the_filter(drafted):
    await drafted.for_tenant("acme").propose(skill("own"), by="ada")
    box = box_of(drafted, skill_filter=lambda skill, session: session.user_id != "guest")
    acme, globex = (Session(tenant=name) for name in ("acme", "globex"))
    assert (await box.load_skill("own@1", acme)).name == "own"
    guest = Session(user_id="guest")
    for name, session in [("own@1", globex), ("refunds@3", globex), ("refunds@2", guest)]:
        with pytest.raises(SkillNotFoundError):
            await box.load_skill(name, session)
        assert not session.plugin_state
