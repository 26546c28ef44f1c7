import asyncio
import shutil

import pytest

from agentskills import ReActAgent, Session, SkillBox
from agentskills.errors import RepositoryError
from agentskills.events import PostActingEvent, RepositoryStatusEvent
from agentskills.repositories import AgentSkillRepository, FileSystemSkillRepository
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.skillbox.conftest import run_query
from tests.support.helpers import eventually, results, skill, write_skill


class Counting(AgentSkillRepository):
    """A user's own repository, which counts what it is asked."""

    source = "custom"

    def __init__(self, *skills):
        self.skills = {each.name: each for each in skills}
        self.listings, self.fetches = 0, []
        self.open = asyncio.Event()
        self.open.set()

    async def list_summaries(self):
        self.listings += 1
        await asyncio.sleep(0)
        return [each.summary() for each in self.skills.values()]

    async def get_skill(self, name):
        self.fetches.append(name)
        await self.open.wait()
        return self.skills[name]


def agent_on(script, *repositories, **options):
    box = SkillBox(repositories=repositories, **options)
    return ReActAgent(model=ScriptedModel(script), skill_box=box)


async def test_added_edited_and_removed_skills_reach_an_old_conversation(tmp_path):
    write_skill(tmp_path / "old")
    write_skill(tmp_path / "kept", files={"a.md": "first"})
    script = [load_skill("kept", "a.md"), "ok"] * 2
    tasks, session = asyncio.all_tasks(), Session()
    async with agent_on(script, FileSystemSkillRepository(tmp_path), watch_interval=0.01) as agent:
        await agent.call("go", session=session)
        (tmp_path / "kept/a.md").write_text("second")
        shutil.rmtree(tmp_path / "old")
        write_skill(tmp_path / "new")
        await eventually(lambda: [s.name for s in agent.skill_box.skills] == ["kept", "new"])
        await agent.skill_box.refresh()
        await agent.call("go", session=session)

    assert [result.text for result in results(session)] == ["first", "second"]
    assert "new_filesystem" in agent.model.requests[-1].messages[0].text
    assert asyncio.all_tasks() == tasks


async def test_a_running_call_keeps_the_version_that_it_loaded():
    store = Counting(skill(resources={"a.md": "first"}))
    agent = agent_on([load_skill("demo"), load_skill("demo", "a.md"), "ok"], store)

    @agent.bus.on(PostActingEvent)
    async def replace_everything(event):
        store.skills = {"other": skill("other")}
        await agent.skill_box.refresh()

    assert results(await agent.call("go"))[1].text == "first"
    assert len({request.messages[0].text for request in agent.model.requests}) == 1


async def test_many_first_calls_share_one_listing_and_one_fetch_even_if_one_is_cancelled():
    store = Counting(skill(), skill("unused"))
    store.open.clear()
    agent = agent_on(lambda request: "ok", store)
    first = asyncio.create_task(agent.call("go", skills=["demo"]))
    rest = [asyncio.create_task(agent.call("go", skills=["demo"])) for _ in range(50)]
    await eventually(lambda: store.fetches)
    await asyncio.sleep(0.05)
    first.cancel()
    await eventually(first.done)
    store.open.set()
    await asyncio.gather(*rest)
    await agent.call("go", skills=["demo"])
    assert store.listings == 1
    assert store.fetches in (["demo"], ["demo", "demo"])  # The second only if `first` began it.


async def test_the_cache_keeps_what_was_used_last_within_its_bytes():
    store = Counting(*(skill(name, resources={"data": bytes(1000)}) for name in "abc"))
    box = SkillBox(repositories=[store], cache_bytes=2500)
    for name in "abacab":
        await box.get_skill(name)
    assert store.fetches == list("abcb")


async def test_an_outage_keeps_the_last_listing_is_announced_and_heals(tmp_path):
    root = write_skill(tmp_path / "root/demo").parent
    script, statuses = [load_skill("demo"), "ok"] * 2, []
    async with agent_on(script, FileSystemSkillRepository(root), watch_interval=0.01) as agent:
        agent.bus.subscribe(RepositoryStatusEvent, lambda event: statuses.append(event.error))
        root.rename(tmp_path / "away")
        await eventually(lambda: statuses)
        assert "last good listing" in str(agent.skill_box.diagnostics[0])
        [during] = results(await agent.call("go"))
        (tmp_path / "away").rename(root)
        await eventually(lambda: len(statuses) == 2)
        [after] = results(await agent.call("go"))

    assert during.text == "The skill demo cannot be loaded just now."
    assert (type(statuses[0]), statuses[1], after.is_error) == (RepositoryError, None, False)


async def test_a_repository_that_was_never_read_is_an_error_until_it_can_be(tmp_path):
    agent = agent_on(["ok"], FileSystemSkillRepository(tmp_path / "typo"))
    with pytest.raises(RepositoryError, match="typo: No such file"):
        await agent.__aenter__()
    with pytest.raises(RepositoryError):
        await agent.call("go")
    write_skill(tmp_path / "typo/demo")
    assert (await agent.call("go")).text == "ok"


async def test_later_layers_override_earlier_ones_with_a_diagnostic():
    base, team = (Counting(*(skill(n, description=d) for n in "ab")) for d in ("base", "team"))
    box = SkillBox(repositories=[base, team])
    box.register_skill(skill("a", description="mine"))
    await box.refresh()
    assert [summary.description for summary in box.skills] == ["mine", "team"]
    assert "a from register_skill overrides" in str(box.diagnostics[-1])

    box.remove_skill("a")
    await box.refresh()
    assert [summary.name for summary in box.skills] == ["b"]


@pytest.mark.parametrize("key", ["demo", "demo_custom"])
async def test_a_skill_can_be_removed_before_its_repository_is_read(key):
    box = SkillBox(repositories=Counting(skill(), skill("kept")))
    box.remove_skill(key)
    await box.refresh()
    assert [summary.name for summary in box.skills] == ["kept"]


@pytest.mark.parametrize("key", ["demo", "demo_custom"])
async def test_tools_and_switches_can_be_set_before_the_repositories_are_read(key):
    agent = agent_on([tool_call("run_query"), "ok"], Counting(skill()))
    agent.skill_box.bind_tools(key, [run_query])
    agent.skill_box.set_skill_active(key, True)
    assert results(await agent.call("go"))[0].text == "3 rows"


async def test_a_version_newer_than_the_listing_is_filtered_again():
    store = Counting(skill())
    agent = agent_on(
        [load_skill("demo"), "ok"], store, skill_filter=lambda s, _: "secret" not in s.metadata
    )
    await agent.skill_box.refresh()
    store.skills["demo"] = skill(metadata={"secret": True})
    assert results(await agent.call("go"))[0].is_error


async def test_a_shared_box_is_watched_until_its_last_agent_leaves():
    store = Counting()
    async with agent_on([], store, watch_interval=0.01) as first:
        async with ReActAgent(model=first.model, skill_box=first.skill_box):
            pass
        store.skills["demo"] = skill()
        await eventually(lambda: first.skill_box.skills)
    assert first.skill_box._watcher._task is None
