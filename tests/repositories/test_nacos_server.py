"""What holds on a real Nacos and on the stand-in alike. AGENTSKILLS_TEST_NACOS names a real one."""

import asyncio
import math
import os
from urllib.parse import urlsplit

import pytest

from agentskills import ReActAgent, SkillBox
from agentskills.errors import ReadOnlyRepositoryError, RepositoryError, SkillNotFoundError
from agentskills.repositories import NacosSkillRepository
from agentskills.testing import ScriptedModel, load_skill
from tests.support.helpers import results, skill
from tests.support.nacos import REAL_SERVER

pytestmark = pytest.mark.timeout(600)
RESTART = os.environ.get("AGENTSKILLS_TEST_NACOS_RESTART")
PAUSE = 0.5 if REAL_SERVER else 0.01


class Counting(NacosSkillRepository):
    downloads = 0

    async def get_skill(self, name):
        self.downloads += 1
        return await super().get_skill(name)


@pytest.fixture
async def writer(nacos_url):
    async with NacosSkillRepository(nacos_url) as repository:
        await repository.save(skill(skill_content="first"))
        yield repository


@pytest.fixture
async def reader(nacos_url, writer):
    async with Counting(nacos_url) as repository:
        yield repository


async def body(url, **options):
    async with NacosSkillRepository(url, **options) as repository:
        [summary] = await repository.list_summaries()
        found = await repository.get_skill("demo")
        assert found.summary() == summary
        return found.skill_content


async def until(condition):
    async with asyncio.timeout(300 if REAL_SERVER else 20):
        while not await condition():
            await asyncio.sleep(PAUSE)


async def test_a_version_outranks_a_label_which_outranks_the_latest(nacos_url, writer):
    async with NacosSkillRepository(nacos_url, label="stable", public=True) as stable:
        assert await stable.list_summaries() == []
        await stable.save([skill(skill_content="second")], force=True)
        assert await stable.get_all_skill_names() == ["demo"]
    await writer.save([skill(skill_content="third")], force=True)

    assert await body(nacos_url) == "third"
    assert await body(nacos_url, label="stable") == "second"
    assert await body(nacos_url, label="stable", version="0.0.1") == "first"
    assert (await writer._api.admin("GET", skillName="demo"))["scope"] == "PUBLIC"
    async with NacosSkillRepository(nacos_url, version="9.9.9") as pinned:
        assert await pinned.list_summaries() == []
        with pytest.raises(SkillNotFoundError):
            await pinned.get_skill("demo")
        with pytest.raises(ReadOnlyRepositoryError):
            await pinned.delete("demo")


async def test_a_skill_names_its_version_and_a_taken_number_is_raised(writer):
    numbers = []
    for metadata in (
        {"version": "1.0.0"},
        {"version": "1.0.0"},
        {"metadata": {"version": "2.0.0"}},
    ):
        await writer.save(skill(metadata=metadata), force=True)
        numbers.append((await writer.get_skill("demo")).metadata["version"])
    assert numbers == ["1.0.0", "1.0.1", "2.0.0"]


async def test_blank_files_and_nested_names_and_versions_are_kept(writer):
    metadata = {
        "metadata": {"version": "1.0", "author": {"name": "Ada"}},
        "arguments": [{"name": "a"}, {"kind": "b", "name": "c"}],
    }
    files = {"scripts/__init__.py": "", "e.bin": "", "n.md": " \n", "my dir/a.xlsx": b"PK\0\xff"}
    files["a/" + "说" * 41] = "The longest path."
    sent = skill("odd", skill_content="a:\n  name: b", resources=files, metadata=metadata)
    await writer.save(sent)
    found = await writer.get_skill("odd")
    assert (found.resources, found.skill_content) == (sent.resources, sent.skill_content)
    assert found.metadata == {**sent.metadata, "version": "0.0.1"}


async def test_the_server_by_itself_loses_those(writer):
    """The reason for the packing. A skill that another client uploads is still read."""
    sent = skill("raw", resources={"empty.py": ""}, metadata={"by": {"name": "A", "version": "7"}})
    await writer._api.admin("POST", "/upload", file=sent.to_zip(), overwrite="false")
    assert await writer.get_all_skill_names() == ["demo"]  # A draft is not listed.
    await writer._api.admin("POST", "/submit", skillName="raw")
    await until(lambda: writer.skill_exists("raw"))
    found = await writer.get_skill("raw")
    assert (found.resources, found.metadata["by"]) == ({}, {"name": "raw", "version": "0.0.1"})


async def test_a_listing_reads_every_page(writer, reader, monkeypatch):
    monkeypatch.setattr("agentskills.repositories._nacos.listing._PAGE_SIZE", 5)
    names = [f"s{n:02}" for n in range(11)]
    await writer.save([skill(name) for name in names])
    assert await reader.get_all_skill_names() == ["demo", *names]


async def test_a_download_is_no_change_but_a_new_skill_with_the_same_number_is(writer, reader):
    async def time_of_change():
        return (await writer._api.admin("GET", skillName="demo"))["updateTime"]

    async def has_moved():
        return await time_of_change() != before

    before, [first] = await time_of_change(), await reader.list_summaries()
    await until(has_moved)  # Nacos records downloads every 10 s.
    assert (await reader.list_summaries(), reader.downloads) == ([first], 1)

    await writer.delete("demo")
    await writer.save(skill(skill_content="again"))
    [second] = await reader.list_summaries()
    assert second.metadata == first.metadata and second.revision != first.revision


async def test_a_version_that_is_taken_offline_leaves_the_listing(nacos_url, writer):
    await writer.save(skill(), force=True)
    async with NacosSkillRepository(nacos_url, version="0.0.1") as pinned:
        assert await pinned.get_all_skill_names() == ["demo"]
        await writer._api.admin("POST", "/offline", skillName="demo", version="0.0.1")
        assert await pinned.get_all_skill_names() == []


def agent_on(repository):
    box = SkillBox(repositories=[repository], watch_interval=PAUSE)
    return ReActAgent(model=ScriptedModel([load_skill("demo"), "Done."] * 2000), skill_box=box)


async def loaded_by(agent):
    return results(await agent.call("Go."))[0].text


async def test_a_changed_skill_reaches_a_running_agent(writer, reader):
    async def has_arrived():
        return "第二版" in await loaded_by(agent)

    async with agent_on(reader) as agent:
        assert "first" in await loaded_by(agent)
        await writer.save(skill(skill_content="第二版"), force=True)
        await until(has_arrived)


async def test_an_expired_token_is_replaced(request, reader):
    if not REAL_SERVER:
        request.getfixturevalue("nacos").token_seconds = 0.5
    await reader.list_summaries()
    api, token = reader._api, reader._api._token
    if api._token_expires - asyncio.get_running_loop().time() > 60:
        pytest.skip("Set nacos.core.auth.plugin.nacos.token.expire.seconds to 60 or less.")
    api._token_expires = math.inf  # As if the clocks disagreed: only the server's refusal tells.

    async def is_replaced():
        assert (await reader.get_skill("demo")).skill_content == "first"
        return api._token != token

    await until(is_replaced)


async def test_a_wrong_password_and_no_login_are_refused(nacos_url):
    parts = urlsplit(nacos_url)
    host = parts.netloc.rpartition("@")[2]
    for login, cause in ((f"{parts.username}:wrong@", "refused the login"), ("", "HTTP 403")):
        with pytest.raises(RepositoryError, match=cause):
            await body(parts._replace(netloc=login + host).geturl())


async def test_an_agent_keeps_its_skills_through_a_restart(writer, reader):
    if not (REAL_SERVER and RESTART):
        pytest.skip("Set AGENTSKILLS_TEST_NACOS and AGENTSKILLS_TEST_NACOS_RESTART.")
    outages = []

    async def is_back():
        assert "first" in await loaded_by(agent)
        try:
            assert await writer.get_all_skill_names() == ["demo"]
            assert await writer.skill_exists("demo")
        except RepositoryError as error:
            outages.append(error)
            return False
        return bool(outages)

    async def has_arrived():
        return "second" in await loaded_by(agent)

    async with agent_on(reader) as agent:
        assert "first" in await loaded_by(agent)
        restart = await asyncio.create_subprocess_shell(RESTART)
        await until(is_back)
        assert await restart.wait() == 0
        await writer.save(skill(skill_content="second"), force=True)
        await until(has_arrived)
