"""The real AgentScope Java reads what we write, and we read what it writes. Run `nox -s java`.

A test is skipped if Maven cannot find the jar that it needs, and the reason names that jar.
"""

import asyncio
import base64
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from agentskills import AgentSkill
from agentskills.bundle._folder import write_folder
from agentskills.bundle._skill import files_of
from agentskills.registry import SkillRegistry
from agentskills.repositories import FileSystemSkillRepository, open_repository
from tests.java.jars import EXTENSIONS, ArtifactNotFoundError, available_jars
from tests.repositories.conftest import GitRemote, nacos, nacos_url  # noqa: F401
from tests.support.helpers import skill
from tests.support.mariadb import Database, MariaDB
from tests.support.postgres import Postgres, PostgresDatabase, sql

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

OWN_JARS = os.environ.get("AGENTSKILLS_TEST_JAVA", "").split(os.pathsep)
FILES = {
    "assets/a.bin": bytes(range(256)),
    "说明/销售.md": "中文 😀\r\n",
    "empty": "",
    "nul": "a\0b",
}
PLAIN = AgentSkill(
    "plain", 'Use when: "退款" # 😀\nit\'s due', "按步骤执行。\n\n---\nThen stop.", FILES
)
NESTED = {"owner": {"team": "数据"}, "tags": ["a", 1, True, None], "on": "no", "v": "1.10"}
RICH = skill("rich", metadata={"allowed-tools": ["Read"], "metadata": NESTED})


class Java:
    def __init__(self, process, scratch, missing):
        self._process, self._scratch, self._missing = process, scratch, missing
        write_folder(scratch / "probe/demo", files_of(skill()))
        [probe] = self.ask(folder=scratch / "probe")["skills"]
        self.has_metadata = probe["metadata"] is not None
        self.skills = [PLAIN, RICH] if self.has_metadata else [PLAIN]

    def ask(self, **order):
        print(json.dumps(order, default=str), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "missing" in answer:
            lacked = answer["missing"]
            reasons = [why for name, why in self._missing.items() if name in lacked.lower()]
            pytest.skip(reasons[0] if reasons else f"This version is not tested with {lacked}.")
        return answer

    async def read(self, **order):
        answer = await asyncio.to_thread(self.ask, **order)
        assert "error" not in answer, answer["error"]
        return sorted(map(as_ours, answer["skills"]), key=lambda each: each.name)

    async def write(self, skills, **order):
        """Java reads them from a folder, and saves them in the repository."""
        folder = self._scratch / os.urandom(4).hex()
        await FileSystemSkillRepository(folder).save(skills)
        await self.read(**order, **{"from": folder})


def as_ours(found):
    resources = {
        path: base64.b64decode(text[7:]) if text.startswith("base64:") else text
        for path, text in found["resources"].items()
    }
    fields = found["name"], found["description"], found["body"], resources, found["metadata"]
    return AgentSkill(*fields, found["source"])


def content(skills):
    return [replace(each, source="any") for each in skills]


@pytest.fixture(scope="module", params=[*EXTENSIONS, *filter(None, OWN_JARS)])
def java(request, tmp_path_factory):
    try:
        is_own = request.param in OWN_JARS
        jars, missing = (request.param, {}) if is_own else available_jars(request.param)
    except ArtifactNotFoundError as error:
        pytest.skip(str(error))
    scratch = tmp_path_factory.mktemp("java")
    options = [f"-Duser.home={scratch}", f"-Djava.io.tmpdir={scratch}", "-XX:TieredStopAtLevel=1"]
    options += ["-Dnacos.server.grpc.port.offset=0"]  # Or it dials a port that is not the test's.
    with subprocess.Popen(
        ["java", *options, "-cp", f"{jars}/*", Path(__file__).with_name("Repositories.java")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
    ) as process:
        try:
            yield Java(process, scratch, missing)
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["mysql", "postgresql"])
def server(request, tmp_path_factory):
    """Always the tests' own, since Java's default database, `agentscope`, is dropped."""
    is_mysql = request.param == "mysql"
    with MariaDB(tmp_path_factory.mktemp("mysql")) if is_mysql else Postgres() as running:
        yield running.url


@pytest.fixture
def addresses(server):
    """Our address and Java's for one empty database."""
    parts = urlsplit(server)
    jdbc = f"jdbc:{parts.scheme}://127.0.0.1:{parts.port}/{{}}?user={parts.username}"
    if parts.scheme == "mysql":
        yield f"{server}/agentscope", jdbc.format("")
        (database := Database(server)).sql("DROP DATABASE IF EXISTS agentscope")
        database.connection.close()
    else:
        database = PostgresDatabase(server)
        sql(f"{server}/postgres", f"CREATE DATABASE {database.name}")
        yield database.url, jdbc.format(database.name)


async def test_each_reads_the_folders_that_the_other_writes(java, tmp_path):
    await FileSystemSkillRepository(tmp_path / "ours").save(java.skills)
    assert content(await java.read(folder=tmp_path / "ours")) == content(java.skills)
    (theirs := tmp_path / "theirs").mkdir()
    await java.write(java.skills, folder=theirs)
    assert content(await FileSystemSkillRepository(theirs).get_all_skills()) == content(java.skills)


async def test_a_zip_gives_the_same_skill_except_that_java_spoils_binary_files(java, tmp_path):
    for each in java.skills:
        (file := tmp_path / "skill.zip").write_bytes(each.to_zip())
        as_text = {path: data.decode(errors="replace") for path, data in each.resources.items()}
        assert content(await java.read(zip=file)) == content([replace(each, resources=as_text)])


async def test_a_git_repository_gives_the_same_skills(java, tmp_path):
    (remote := GitRemote(tmp_path / "team/tools")).commit(*java.skills)
    async with open_repository(f"git+{remote.url}") as ours:
        assert content(await java.read(git=remote.url)) == content(await ours.get_all_skills())


def test_the_stated_differences_in_reading_a_folder(java, tmp_path):
    head = "---\nname: {}\ndescription: D\n{}---\nDo it."
    write_folder(tmp_path / "bom", {"SKILL.md": ("\ufeff" + head.format("bom", "")).encode()})
    write_folder(tmp_path / "list", {"SKILL.md": head.format("list", "tags:\n- a\n").encode()})
    scalars = head.format("scalars", "v: 1.10\nw: no\n").encode()
    write_folder(tmp_path / "scalars", {"SKILL.md": scalars, ".gitignore": b""})
    ours = asyncio.run(FileSystemSkillRepository(tmp_path).get_all_skills())
    assert (len(ours), ours[-1].metadata["v"], ours[-1].metadata["w"]) == (3, "1.10", "no")
    assert list(ours[-1].resources) == [".gitignore"]

    *others, last = asyncio.run(java.read(folder=tmp_path))
    assert [each.name for each in others] == (["list"] if java.has_metadata else [])
    if java.has_metadata:
        assert (last.metadata["v"], last.metadata["w"], last.resources) == (1.1, False, {})


@pytest.mark.parametrize("creator", ["we", "Java"])
async def test_each_reads_the_rows_that_the_other_writes(java, addresses, creator):
    url, jdbc = addresses
    if creator == "Java":
        assert await java.read(jdbc=jdbc) == []
    async with open_repository(url + "?create_tables=true" * (creator == "we")) as ours:
        await ours.save(java.skills)
        assert await java.read(jdbc=jdbc) == java.skills
        before = await ours.list_summaries()

        # Java cannot write a NUL to PostgreSQL. It reads ours, which is stored as base64.
        files = {path: data for path, data in FILES.items() if path != "nul"}
        changed = [replace(each, skill_content="改了。", resources=files) for each in java.skills]
        await java.write(changed, jdbc=jdbc)
        assert content(await ours.get_all_skills()) == content(changed)
        assert not set(await ours.list_summaries()) & set(before)


async def test_java_sees_the_registrys_stable_version_and_its_write_is_a_version(java, addresses):
    url, jdbc = addresses
    first, second, third = (replace(RICH, skill_content=text) for text in "一二三")
    async with SkillRegistry(url, create_tables=True) as registry:
        await registry.save([PLAIN, first])
        await registry.for_tenant("acme").save(skill("theirs"))
        await registry.propose(second, by="ada")
        await registry.publish("rich", 2, by="maria", share=0.5)
        assert content(await java.read(jdbc=jdbc)) == content([PLAIN, first])
        await registry.publish("rich", 2, by="maria")
        assert content(await java.read(jdbc=jdbc)) == content([PLAIN, second])
        await registry.roll_back("rich", by="maria")
        assert content(await java.read(jdbc=jdbc)) == content([PLAIN, first])

        await java.write([third], jdbc=jdbc)
        await registry.list_summaries()
        assert content([await registry.get_skill("rich")]) == content([third])
        states = [version.state for version in await registry.versions("rich")]
        assert states == ["retired", "retired", "live"]


async def test_javas_nacos_client_reads_what_we_publish(java, nacos_url):  # noqa: F811
    parts = urlsplit(nacos_url)
    settings = {
        "serverAddr": parts.netloc.rpartition("@")[2],
        "namespace": parts.path[1:],
        "username": unquote(parts.username),
        "password": unquote(parts.password),
        "nacosAiTransportMode": "http",
    }
    published = replace(PLAIN, description="处理退款。", resources={"说明/销售.md": "中文"})
    files = {"a.bin": b"\xff", "empty": ""}
    async with open_repository(nacos_url) as ours:
        await ours.save([published, skill("odd", description="When: due", resources=files)])
        [found] = await java.read(nacos=settings, name="plain")
        assert replace(found, metadata=None) == replace(published, source=ours.source)
        await ours.save(replace(published, skill_content="改了。"), force=True)
        [found] = await java.read(nacos=settings, name="plain")
        assert found.skill_content == "改了。"

    [odd] = await java.read(nacos=settings, name="odd")
    assert odd.description == "'When: due'"  # Java's reader keeps YAML's quotes.
    assert odd.resources == {"a.bin": "\ufffd".encode(), "_blank_files.json": b'{"empty": ""}'}
