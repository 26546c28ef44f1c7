"""Every kind of repository passes the one contract, and serves an agent."""

import importlib
import secrets
import subprocess
import sys

import pytest
from uv import find_uv_bin

from agentskills import AgentSkill, ReActAgent, SkillBox
from agentskills.bundle._skill import files_of
from agentskills.errors import ConfigurationError, RepositoryError
from agentskills.repositories import FileSystemSkillRepository, open_repository
from agentskills.testing import RepositoryContract, ScriptedModel, load_skill, tool_call
from tests.support.helpers import results, skill
from tests.support.wheels import build_wheel


@pytest.fixture
def store(tmp_path, monkeypatch, request):
    """Makes a repository of a given kind that holds the given skills."""

    async def make(kind, skills):
        if kind == "git":
            (remote := request.getfixturevalue("remote")).commit(*skills)
            return open_repository(f"git+{remote.url}")
        if kind in ("wheel", "zipped package"):
            name = f"bundle_{secrets.token_hex(4)}"
            files = {
                f"skills/{s.name}/{p}": data for s in skills for p, data in files_of(s).items()
            }
            location = wheel = build_wheel(tmp_path, name, files)
            if kind == "wheel":
                install = [
                    find_uv_bin(),
                    "pip",
                    "install",
                    "-q",
                    "--offline",
                    "--python",
                    sys.executable,
                ]
                subprocess.run(
                    [*install, "--target", location := tmp_path / "site", wheel], check=True
                )
            monkeypatch.syspath_prepend(location)
            return open_repository(f"pkg://{name}/skills")
        if kind == "mysql":
            address = f"{request.getfixturevalue('database').url}?create_tables=true"
        elif kind == "postgres":
            address = f"{request.getfixturevalue('postgres_database').url}?create_tables=true"
        elif kind == "nacos":
            address = request.getfixturevalue("nacos_url")
        else:
            address = tmp_path / "folder"
        repository = open_repository(address)
        await repository.save(skills)
        return repository

    return make


class Contract(RepositoryContract):
    __test__ = False

    @pytest.fixture(autouse=True)
    def _store(self, store):
        self.store = store

    async def create(self, skills):
        return await self.store(self.kind, skills)

    async def test_a_skill_has_one_revision_listed_or_fetched(self):
        async with await self.create(
            [skill("plain", resources={"a": "1", "b.bin": b"\xff"})]
        ) as one:
            assert [(await one.get_skill("plain")).summary()] == await one.list_summaries()


class TestFolder(Contract):
    __test__, kind = True, "folder"


class TestInstalledWheel(Contract):
    __test__, kind, read_only = True, "wheel", True


class TestZippedPackage(Contract):
    __test__, kind, read_only = True, "zipped package", True


class TestGit(Contract):
    __test__, kind, read_only = True, "git", True


class TestMySQL(Contract):
    __test__, kind = True, "mysql"


class TestPostgres(Contract):
    __test__, kind = True, "postgres"


class TestMySQLTenant(Contract):
    __test__, kind = True, "mysql"

    async def create(self, skills):
        shared = await self.store(self.kind, [skill("shared"), skill("new")])
        await shared.for_tenant("other").save([skill("theirs"), skill("plain"), skill("new")])
        await (own := shared.for_tenant("acme")).save(skills)
        own.aclose = shared.aclose
        return own


class TestPostgresTenant(TestMySQLTenant):
    kind = "postgres"


class TestNacos(Contract):
    __test__, kind, added_metadata = True, "nacos", ("version",)


def test_the_contract_catches_a_store_that_corrupts_files(tmp_path):
    class Lossy(RepositoryContract):
        async def create(self, skills):
            repository = FileSystemSkillRepository(tmp_path)
            await repository.save(skills)
            (tmp_path / "rich/assets/font.bin").write_text("?")
            return repository

    with pytest.raises(AssertionError, match="expected"):
        Lossy().test_skills_come_back_whole()


async def test_a_skill_travels_through_every_store_and_serves_an_agent_from_each(store):
    script = "import hashlib, sys; print(hashlib.md5(open(sys.argv[1], 'rb').read()).hexdigest())"
    resources = {"assets/a.bin": bytes(range(256)), "说明.md": "中文\r\n", "scripts/sum.py": script}
    metadata = {"metadata": {"owner": {"team": "数据"}, "tags": ["a", 1]}}
    original = skill(
        "traveller", skill_content="按步骤执行。", resources=resources, metadata=metadata
    )

    async with await store("folder", [original]) as folder:
        travelling = AgentSkill.from_zip((await folder.get_skill("traveller")).to_zip())
        await folder.delete("traveller")
    for kind in ("mysql", "nacos", "folder", "git", "wheel"):
        box = SkillBox(repositories=[await store(kind, [travelling])])
        box.code_execution().with_shell().enable()
        run = tool_call("execute_shell_command", command="python scripts/sum.py assets/a.bin")
        model = ScriptedModel([load_skill("traveller"), run, "ok"])
        async with ReActAgent(model=model, skill_box=box) as agent:
            loaded, ran = results(await agent.call("go"))
            travelling = await box.get_skill("traveller")
        assert "按步骤执行。" in loaded.text
        assert "e2c865db4162bed963bfaa9ef6ac18f0" in ran.text
        assert travelling.resources == original.resources
        assert travelling.metadata["metadata"] == metadata["metadata"]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        (
            "git+https://u:s3cret@example.com/team/x.git@release/1#subdirectory=a",
            "git-team/x@release/1",
        ),
        ("git+https://s3cret@example.com/team/x.git", "git-team/x"),
        ("git+ssh://git@example.com/team/x.git@v1", "git-team/x@v1"),
        ("git+git@example.com:team/x.git", "git-team/x"),
        ("mysql://u:s3cret@example.com", "mysql_agentscope_agentscope_skills"),
        ("nacos://u:s3cret@example.com/prod?label=stable", "nacos:prod"),
    ],
)
def test_an_address_gives_a_source_without_its_password(address, shown):
    repository = open_repository(address)
    assert repository.source == shown
    assert "s3cret" not in repr(repository)


@pytest.mark.parametrize(
    "address",
    [
        "https://u:s3cret@example.com/x.git",
        "git+https://u:s3cret/x@example.com/x.git",
        "git+https://u:s3cret/x@example.com",
        "git+https://u:s3cret#x@example.com/x.git",
        "git+ssh://u:s3cret@example.com/x.git",
        "git+https://example.com/x.git@--upload-pack=s3cret",
        "git+ext::s3cret",
        "git+https://ab/s3cret@example.com/x.git",
        "mysql:/u:s3cret@example.com/db",
        "",
        "mysql://u:s3cret#x@example.com/db",
        "mysql://u:123/s3cret@example.com/db",
        "mysql://example.com/db?password=s3cret",
        "mysql://example.com/db;s3cret",
        "nacos://u:s3cret@",
    ],
)
def test_a_malformed_address_is_refused_without_being_quoted(address):
    with pytest.raises(ConfigurationError) as caught:
        open_repository(address)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "cause"), [("pkg://no_such", "Cannot import"), ("pkg://json", "no folder")]
)
async def test_a_wrong_package_or_folder_is_named(address, cause):
    with pytest.raises(RepositoryError, match=cause):
        await open_repository(address).list_summaries()


@pytest.mark.parametrize("extra", ["mysql", "nacos"])
async def test_a_missing_extra_names_its_install_command(monkeypatch, extra):
    def missing(name):
        raise ModuleNotFoundError(name)

    monkeypatch.setattr(importlib, "import_module", missing)
    with pytest.raises(ConfigurationError, match=rf'pip install ".\[{extra}\]"$'):
        await open_repository(f"{extra}://127.0.0.1:1").get_skill("a")
