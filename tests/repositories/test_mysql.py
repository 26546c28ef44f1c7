import asyncio
import itertools
import json
import random
import socket
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskills.errors import (
    InvalidSkillError,
    RepositoryError,
    SkillExistsError,
    SkillNotFoundError,
)
from agentskills.repositories import MySQLSkillRepository
from tests.support.helpers import eventually, skill
from tests.support.mariadb import MariaDB
from tests.support.strategies import skills

SKILLS, FILES = "DB.agentscope_skills", "DB.agentscope_skill_resources"


@pytest.fixture
async def repository(database):
    async with MySQLSkillRepository(database.url, create_tables=True) as repository:
        await repository.list_summaries()
        yield repository


def insert_as_java(database, name, metadata=None, files=(), body="Body."):
    columns = "name, description, skill_content, source, metadata_json"
    database.sql(
        f"INSERT INTO {SKILLS} ({columns}) VALUES (%s, 'Column.', %s, 'java', %s)",
        name,
        body,
        metadata,
    )
    for path, content in dict(files).items():
        sql = f"INSERT INTO {FILES} VALUES (LAST_INSERT_ID(), %s, %s, NOW(), NOW())"
        database.sql(sql, path, content)


async def test_what_java_wrote_is_read(database, repository):
    files = {"logo.png": "base64:iVA=", "a\\b.md": "base64: is a prefix", ".DS_Store": ""}
    insert_as_java(database, "full", '{"description": "Overridden", "tags": [1]}', files)
    insert_as_java(database, "unparsable", "{oops")
    insert_as_java(database, "hostile", files={"../../x": ""})
    insert_as_java(database, "hollow", body=" \n")

    full, unparsable = await repository.get_all_skills()
    assert full.metadata == {"name": "full", "description": "Column.", "tags": [1]}
    assert full.resources == {"logo.png": b"\x89P", "a/b.md": b"base64: is a prefix"}
    assert (full.skill_id, unparsable.description) == ("full_java", "Column.")
    assert [found.file.rpartition("/")[2] for found in repository.diagnostics] == [
        "hollow",
        "hostile",
    ]


async def test_what_is_written_is_in_javas_form(database, repository):
    await repository.save([skill(resources={"a.bin": b"\xff", "b.md": "中"}, metadata={"n": 1})])
    [(*columns, metadata)] = database.sql(
        f"SELECT name, skill_content, source, metadata_json FROM {SKILLS}"
    )
    assert columns == ["demo", "Instructions of demo.", "custom"]
    assert json.loads(metadata) == {"name": "demo", "description": "About demo.", "n": 1}
    assert database.sql(f"SELECT resource_content FROM {FILES} ORDER BY 1") == [
        ("base64:/w==",),
        ("中",),
    ]
    await repository.delete("demo")
    assert database.sql(f"SELECT * FROM {FILES}") == []


async def test_the_old_schema_works_with_a_warning_until_it_is_upgraded(
    database, repository, caplog
):
    database.sql(f"ALTER TABLE {SKILLS} DROP metadata_json")
    tagged = skill(metadata={"tag": "x"}, resources={"a": "b"})
    async with MySQLSkillRepository(database.url) as old:
        await old.save([tagged])
        assert await old.get_all_skills() == [skill(resources={"a": "b"})]
        database.sql(caplog.records[0].getMessage().partition("the rest: ")[2])
        await old.save([tagged], force=True)
        assert await old.get_all_skills() == [tagged]


async def test_tables_are_created_only_on_request(database):
    async with MySQLSkillRepository(database.url) as repository:
        with pytest.raises(RepositoryError, match="create_tables=true"):
            await repository.get_skill("a")
    assert database.sql("SHOW DATABASES LIKE 'DB'") == []


async def test_edits_in_place_change_the_revision_even_within_a_second(database, repository):
    await repository.save([skill(resources={"a": "1"})])
    revisions = {(await repository.list_summaries())[0].revision}
    for edit in (
        f"UPDATE {FILES} SET resource_content = '2'",
        f"UPDATE {SKILLS} SET skill_content = 'x'",
        f"DELETE FROM {FILES}",
    ):
        database.sql(edit)
        revisions.add((await repository.list_summaries())[0].revision)
    assert len(revisions) == 4


async def test_polling_transfers_no_bodies(database, repository):
    await repository.save([skill(skill_content="x" * 10**6, resources={"a": "y" * 10**6})])

    def bytes_sent():
        return int(database.sql("SHOW GLOBAL STATUS LIKE 'Bytes_sent'")[0][1])

    before = bytes_sent()
    await repository.list_summaries()
    assert bytes_sent() - before < 10_000
    for table in (SKILLS, FILES):
        database.sql(f"UPDATE {table} SET updated_at = NOW() - INTERVAL 1 HOUR")
    assert (await repository.list_summaries())[0] is (await repository.list_summaries())[0]


@pytest.mark.parametrize(
    ("bad", "error_type", "message"),
    [
        (skill("DÉMO"), SkillExistsError, "cannot tell"),
        (
            skill("z", resources={"README.md": "", "readme.md": ""}),
            InvalidSkillError,
            "cannot tell",
        ),
        (skill("z/y"), InvalidSkillError, "cannot hold"),
        (skill("z", description="中" * 30_000), InvalidSkillError, "too long"),
        (
            skill("z", resources={"big": b"\xff" * 52 * 2**20}),
            RepositoryError,
            "max_allowed_packet",
        ),
    ],
    ids=["name", "paths", "slash", "description", "packet"],
)
async def test_a_batch_with_something_unstorable_writes_nothing(
    repository, bad, error_type, message
):
    await repository.save([skill("demo")])
    with pytest.raises(error_type, match=message):
        await repository.save([skill("A"), bad], force=True)
    assert await repository.get_all_skills() == [skill("demo")]


def test_any_skill_survives_the_database(database):
    @settings(max_examples=50)
    @given(skills(names=st.sampled_from(["a", "名字 🙂", "it's 100%"])))
    def check(original):
        async def round_trip():
            async with MySQLSkillRepository(database.url, create_tables=True) as repository:
                await repository.save([original], force=True)
                return await repository.get_skill(original.name)

        assert asyncio.run(round_trip()) == original

    check()


async def test_racing_saves_of_one_name(repository):
    outcomes = await asyncio.gather(
        *(repository.save([skill()]) for _ in range(10)), return_exceptions=True
    )
    assert sorted(isinstance(each, SkillExistsError) for each in outcomes) == [False, *[True] * 9]
    await asyncio.gather(*(repository.save([skill(), skill("b")], force=True) for _ in range(20)))
    assert await repository.get_all_skill_names() == ["b", "demo"]


async def test_a_refused_login_and_a_silent_server_are_errors_without_the_password(database):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = {database.url.partition("@")[2]: "Access denied"}
        hosts[f"127.0.0.1:{silent.getsockname()[1]}"] = "did not answer in 1 s"
        password = "pässw0rd-密码"
        for host, cause in hosts.items():
            async with MySQLSkillRepository(
                f"mysql://nobody:{password}@{host}", timeout=1
            ) as wrong:
                with pytest.raises(RepositoryError, match=cause) as caught:
                    await wrong.get_skill("a")
            assert password not in "".join(traceback.format_exception(caught.value))


async def test_a_server_killed_under_fifty_clients_loses_and_tears_nothing(tmp_path):
    def version(name, number):
        return skill(name, skill_content=f"{number}", resources=dict.fromkeys("abc", f"{number}"))

    acknowledged, counts, dice = {}, {"done": 0, "failed": 0, "cancelled": 0}, random.Random(1)
    stop = asyncio.Event()

    async def write(name, number):
        await repository.save([version(name, number), version(f"{name}-twin", number)], force=True)
        acknowledged[name] = number

    async def read(name, _):
        at_least = acknowledged.get(name, 0)
        try:
            found = await repository.get_skill(name)
        except SkillNotFoundError:
            assert not at_least
        else:
            assert found == version(name, found.skill_content)
            assert int(found.skill_content) >= at_least

    async def client(act, name):
        for number in itertools.takewhile(lambda _: not stop.is_set(), range(1, 10_000)):
            try:
                async with asyncio.timeout(dice.random() / 10 if dice.random() < 0.3 else None):
                    await act(name, number)
                counts["done"] += 1
            except TimeoutError:
                counts["cancelled"] += 1
            except RepositoryError:
                counts["failed"] += 1
                await asyncio.sleep(0.05)

    async def progress(amount):
        goal = counts["done"] + amount
        await eventually(lambda: counts["done"] >= goal or any(task.done() for task in clients))

    with MariaDB(tmp_path) as server:
        async with MySQLSkillRepository(server.url, create_tables=True) as repository:
            await repository.list_summaries()
            clients = [
                asyncio.create_task(client(act, f"s{n}"))
                for n in range(25)
                for act in (write, read)
            ]
            for _ in range(2):
                await progress(150)
                server.kill()
                await asyncio.to_thread(server.start)
            await progress(150)
            stop.set()
            await asyncio.gather(*clients)
            stored = {found.name: found for found in await repository.get_all_skills()}

    assert len(acknowledged) == 25 and counts["failed"] and counts["cancelled"]
    for name, number in acknowledged.items():
        assert int(stored[name].skill_content) >= number
        assert stored[f"{name}-twin"] == version(f"{name}-twin", stored[name].skill_content)
