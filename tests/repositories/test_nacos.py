"""The real SDK against the stand-in, in states that a real server cannot be put in."""

import asyncio
import logging
import traceback
from dataclasses import replace

import pytest
from v2.nacos import ClientConfigBuilder
from v2.nacos.ai.nacos_ai_service import NacosAIService

from agentskills.errors import (
    InvalidSkillError,
    RepositoryError,
    SkillNotFoundError,
)
from agentskills.repositories import NacosSkillRepository
from tests.support.helpers import skill
from tests.support.nacos import PASSWORD, Nacos


@pytest.fixture
async def repository(nacos):
    async with NacosSkillRepository(nacos.url, timeout=2) as repository:
        await repository.save([skill(skill_content="first")])
        yield repository


async def body(url, **options):
    async with NacosSkillRepository(url, **options) as repository:
        return (await repository.get_skill("demo")).skill_content


def downloads(nacos):
    return sum("/client/" in path for path in nacos.seen)


async def test_a_skill_that_awaits_review_is_reported_and_not_listed(nacos, repository):
    nacos.review = True
    with pytest.raises(RepositoryError, match="awaits review"):
        await repository.save([skill("pending")])
    assert await repository.get_all_skill_names() == ["demo"]


@pytest.mark.parametrize("label", [None, "stable"])
async def test_saving_waits_until_the_server_serves_what_it_was_given(nacos, repository, label):
    nacos.lag = 1
    async with NacosSkillRepository(nacos.url, label=label) as writer:
        await writer.save(skill(resources={"a.md": "A"}), force=True)
        assert (await writer.get_skill("demo")).resources == {"a.md": b"A"}


async def test_a_server_that_names_no_draft_is_saved_to(nacos, repository):
    answer = nacos.answer
    nacos.answer = lambda *request: answer(*request).replace(b'"editingVersion"', b'"other"')
    await repository.save(skill(resources={"a.md": "A"}), force=True)
    assert (await repository.get_skill("demo")).resources == {"a.md": b"A"}


async def test_a_version_that_is_listed_before_it_is_served_is_read_again(nacos, repository):
    await repository.save(skill(description="Second."), force=True)
    nacos.skills["public"]["demo"]["lag"] = 1
    descriptions = [(await repository.list_summaries())[0].description for _ in range(2)]
    assert descriptions == ["About demo.", "Second."]


@pytest.mark.parametrize("moves", [1, 99])
async def test_a_skill_that_moves_between_pages_never_looks_deleted(
    nacos, repository, monkeypatch, moves
):
    await repository.save([skill("a"), skill("b")])
    monkeypatch.setattr("agentskills.repositories._nacos.listing._PAGE_SIZE", 2)
    answer, skills, left = nacos.answer, nacos.skills["public"].values(), iter(range(moves))

    def after_a_download_of_the_last(method, path, fields, token):
        if fields.get("pageNo") == "2" and next(left, None) is not None:
            last = min(skills, key=lambda each: each["updated"])
            answer("GET", "/v3/client/ai/skills", {"name": last["name"]}, token)
        return answer(method, path, fields, token)

    nacos.answer = after_a_download_of_the_last
    if moves == 1:
        assert await repository.get_all_skill_names() == ["a", "b", "demo"]
    else:
        with pytest.raises(RepositoryError, match="changed its listing"):
            await repository.list_summaries()


async def test_an_account_without_the_admin_api_names_its_skills(nacos, repository):
    nacos.anonymous, url = ("/client/ai/skills",), f"nacos://127.0.0.1:{nacos.server_port}"
    async with (
        NacosSkillRepository(url) as unnamed,
        NacosSkillRepository(url, names=["demo", "gone"]) as named,
    ):
        with pytest.raises(RepositoryError, match="HTTP 403"):
            await unnamed.list_summaries()
        assert await named.get_all_skill_names() == ["demo"]
        nacos.anonymous += ("/list",)
        assert await unnamed.get_all_skill_names() == ["demo"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ((404, b"<html>No upstream</html>"), "HTTP 404.*Nacos 3.2"),
        ((500, b'{"code": 30000, "message": "row 404 is not found"}'), "HTTP 500: row 404"),
        ((304, b""), "HTTP 304"),
        ((403, b""), "refused the login"),
        ((200, b"<html>Log in to the proxy first</html>"), "no ZIP|Nacos 3.2"),
        ((200, skill().to_zip()[:60]), "damaged ZIP|Nacos 3.2"),
        ((200, bytes(17 * 2**20)), "over 16 MiB"),
        ("hang", r"did not answer in 0\.3 s"),
    ],
    ids=["proxy", "500", "304", "403", "page", "truncated", "huge", "hang"],
)
async def test_an_outage_never_looks_like_not_found(nacos, repository, override, cause):
    nacos.override = override
    repository._api.timeout = 0.3 if override == "hang" else 5
    for attempt in (repository.get_skill, repository.skill_exists, repository.delete):
        with pytest.raises(RepositoryError, match=cause):
            await attempt("demo")
    with pytest.raises(RepositoryError, match=cause):
        await repository.list_summaries()


async def test_a_voided_token_is_renewed_and_no_secret_shows(
    nacos, repository, caplog, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))
    caplog.set_level(logging.DEBUG)
    nacos.tokens.clear()
    assert (await repository.get_skill("demo")).source == "nacos:public"
    with pytest.raises(RepositoryError, match="refused the login of admin") as caught:
        await body(nacos.url.replace("word", "w0rd"))

    shown = (
        caplog.text + "".join(traceback.format_exception(caught.value, limit=0)) + str(nacos.seen)
    )
    assert not any(secret in shown for secret in ("word%23", "w0rd", PASSWORD, *nacos.tokens))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "bad",
    [
        skill("Upper"),
        skill("z", resources={"a..b": ""}),
        skill("z", metadata={"version": "1.0"}),
        skill("a--b"),
        skill("z", description="x" * 2049),
        skill("z", resources={"a/b.md": "1", "a_b.md": "2"}),
        skill("z", resources={"a/" + "说" * 42: "x"}),
        skill("z", resources={"sales.csv": "销售".encode("gbk")}),
        skill("z", resources={"notes.txt": "Hi".encode("utf-16")}),
        skill("z", resources={"templates/SKILL.md": "A template."}),
    ],
)
async def test_what_nacos_cannot_hold_is_refused_before_any_upload(repository, bad):
    with pytest.raises(InvalidSkillError, match="Nacos"):
        await repository.save([skill("a"), bad])
    assert await repository.get_all_skill_names() == ["demo"]


async def test_a_description_that_the_servers_database_refuses_is_named(nacos, repository):
    nacos.override = 500, b'{"code": 30000, "message": "insert ai_resource failed"}'
    with pytest.raises(RepositoryError, match="Shorten the description of long to 1024"):
        await repository.save(skill("long", description="x" * 1025), force=True)


async def test_a_skill_that_the_server_spoils_is_not_published(nacos, repository):
    sheet = skill("z", resources={"a.xlsx": b"PK\0\xff"}, metadata={"version": "1.0.0"})
    await repository.save(sheet)
    nacos.text_endings += (".xlsx",)
    repository._api.timeout = 0.5
    for name in ("z", "new"):
        with pytest.raises(RepositoryError, match=rf"corrupted a\.xlsx.* {name} was not published"):
            await repository.save(replace(sheet, name=name), force=True)
    assert (await repository.get_skill("z")).resources == sheet.resources
    assert list(nacos.skills["public"]) == ["demo", "z"]
    assert list(nacos.skills["public"]["z"]["versions"]) == ["1.0.0"]


@pytest.mark.parametrize("text", ["[", "[]", '{"../up": ""}', '{"a": 1}'])
async def test_a_bad_list_of_blank_files_breaks_only_its_skill(nacos, repository, text):
    await repository.save(skill("bad"))
    bad = skill("bad", resources={"_blank_files.json": text})
    nacos.skills["public"]["bad"]["versions"]["0.0.1"]["zip"] = bad.to_zip()
    assert await repository.get_all_skill_names() == ["demo"]
    assert "_blank_files.json" in str(repository.diagnostics[0])


def server_on_a_port_with_404():
    for port in range(24040, 24050):
        try:
            return Nacos(port)
        except OSError:
            continue
    raise AssertionError("no free port")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_the_users_own_client_downloads_but_its_errors_are_not_believed(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    before = asyncio.all_tasks()
    with server_on_a_port_with_404() as nacos:
        builder = ClientConfigBuilder().server_address(f"127.0.0.1:{nacos.server_port}")
        builder = (
            builder.username("admin")
            .password(PASSWORD)
            .log_dir(str(tmp_path))
            .cache_dir(str(tmp_path))
        )
        client = NacosAIService(builder.build())
        repository = NacosSkillRepository(client=client)
        await repository.save([skill()])
        before_reading = downloads(nacos)
        assert (await repository.get_skill("demo")).name == "demo"
        assert downloads(nacos) == before_reading + 1
        assert any("/v1/auth" in path for path in nacos.seen)
        with pytest.raises(SkillNotFoundError):
            await repository.get_skill("absent")
    with pytest.raises(RepositoryError, match="cannot be reached"):
        await repository.get_skill("demo")

    await repository.aclose()
    for task in asyncio.all_tasks() - before:  # The client's own.
        task.cancel()
    for handler in list((logger := logging.getLogger("naming")).handlers):
        logger.removeHandler(handler)
        handler.close()
    logged = caplog.text + "".join(path.read_text() for path in tmp_path.rglob("*.log"))
    assert not any(secret in logged for secret in (PASSWORD, *nacos.tokens))


async def test_one_damaged_skill_does_not_stop_the_others(nacos, repository):
    await repository.save([skill("bad")])
    stored = nacos.skills["public"]["bad"]["versions"]["0.0.1"]
    whole, stored["zip"] = stored["zip"], stored["zip"][:60]
    assert await repository.get_all_skill_names() == ["demo"]
    assert "damaged ZIP for bad" in str(repository.diagnostics[0])
    stored["zip"] = whole
    assert await repository.get_all_skill_names() == ["bad", "demo"]
