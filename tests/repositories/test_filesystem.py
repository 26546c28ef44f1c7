import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest
from hypothesis import given, settings

from agentskills import AgentSkill
from agentskills.bundle._folder import SkillFolder
from agentskills.errors import (
    ReadOnlyRepositoryError,
    RepositoryError,
    SkillExistsError,
    SkillNotFoundError,
)
from agentskills.repositories import FileSystemSkillRepository
from tests.support.helpers import ROOT, skill, write_skill
from tests.support.strategies import skills


def version(number):
    return skill(skill_content=f"{number}", resources={f"{n}.txt": f"{number}" for n in range(10)})


def assert_whole(found):
    assert found == replace(version(found.skill_content), source="filesystem")


async def test_discovery_finds_skills_wherever_people_keep_them(tmp_path):
    root = tmp_path / "root"
    write_skill(root, "at-the-root")
    for path in ("a/b/c/d/deep", "skills/.curated/dotted", "parent", "parent/child"):
        write_skill(root / path)
    for path in ("parent/templates/template", "node_modules/vendored", ".git/internal"):
        write_skill(root / path)
    repository = FileSystemSkillRepository(root)

    assert await repository.get_all_skill_names() == [
        "at-the-root",
        "child",
        "deep",
        "dotted",
        "parent",
    ]
    assert list((await repository.get_skill("parent")).resources) == ["templates/template/SKILL.md"]


async def test_linked_folders_are_followed_and_dangling_links_and_loops_survived(tmp_path):
    root = write_skill(tmp_path / "root/group/plain").parents[1]
    (root / "linked").symlink_to(write_skill(tmp_path / "elsewhere/linked", files={"a.md": "a"}))
    for name, target in {"dangling": "nowhere", "self": "self", "group/up": ".."}.items():
        (root / name).symlink_to(target)
    repository = FileSystemSkillRepository(root)

    assert await repository.get_all_skill_names() == ["linked", "plain"]
    assert (await repository.get_skill("linked")).resources == {"a.md": b"a"}
    assert await repository.delete("linked")
    assert (tmp_path / "elsewhere/linked/a.md").exists()


async def test_a_bad_skill_is_skipped_with_a_diagnostic(tmp_path):
    write_skill(tmp_path / "good")
    write_skill(tmp_path / "twin", "good")
    write_skill(tmp_path / "empty", body="")
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe/SKILL.md")
    repository = FileSystemSkillRepository(tmp_path)

    assert [found.name for found in await repository.get_all_skills()] == ["good"]
    empty, pipe, twin = map(str, repository.diagnostics)
    assert (
        empty
        == f"{tmp_path}/empty/SKILL.md, line 4: There are no instructions after the front matter."
    )
    assert "no SKILL.md" in pipe and "taken by" in twin
    with pytest.raises(SkillNotFoundError, match="no instructions"):
        await repository.get_skill("empty")


async def test_a_later_listing_reads_only_what_changed(tmp_path, monkeypatch):
    for name in "abc":
        write_skill(tmp_path / name)
    repository, read, original = FileSystemSkillRepository(tmp_path), [], SkillFolder.read
    await repository.list_summaries()
    monkeypatch.setattr(SkillFolder, "read", lambda s, p: read.append(s.path) or original(s, p))
    write_skill(tmp_path / "b", description="Changed it.")
    assert (await repository.list_summaries())[1].description == "Changed it."
    assert read == [str(tmp_path / "b")]


async def test_every_published_skill_loads():
    folder = os.environ.get("AGENTSKILLS_TEST_SKILLS") or pytest.skip(
        "Set AGENTSKILLS_TEST_SKILLS to a folder of published skills."
    )
    found = await FileSystemSkillRepository(folder).get_all_skills()
    assert len(found) == sum("SKILL.md" in files for _, _, files in os.walk(folder)) > 0
    assert all(AgentSkill.from_zip(each.to_zip(), each.source) == each for each in found)


@settings(max_examples=50)
@given(skills())
def test_any_skill_survives_a_folder(original):
    async def round_trip(repository):
        await repository.save([original])
        return await repository.get_all_skills()

    with tempfile.TemporaryDirectory() as folder:
        assert asyncio.run(round_trip(FileSystemSkillRepository(folder, source="custom"))) == [
            original
        ]


async def test_saving_and_deleting_destroy_nothing_else(tmp_path):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/notes.txt").write_text("Not a skill.")
    write_skill(tmp_path / "parent/child")
    write_skill(tmp_path / "parent")
    write_skill(tmp_path / "cloned", files={"vendor/.git/HEAD": ""})
    write_skill(tmp_path / "keyed", files={"scripts/.env": "KEY=1"})
    (tmp_path / "keyed/shared").symlink_to("../demo/notes.txt")
    repository = FileSystemSkillRepository(tmp_path)

    await repository.save([skill("demo"), skill("../up"), skill("keyed")], force=True)
    assert sorted(os.listdir(tmp_path)) == ["cloned", "demo", "demo-2", "keyed", "parent", "up"]
    assert (tmp_path / "keyed/scripts/.env").read_text() == "KEY=1"
    assert (tmp_path / "keyed/shared").read_text() == "Not a skill."
    for name in ("parent", "cloned"):
        with pytest.raises(RepositoryError, match="other skills or a git history"):
            await repository.delete(name)
    with pytest.raises(RepositoryError, match="itself a skill"):
        await FileSystemSkillRepository(tmp_path / "up").delete("../up")
    with pytest.raises(ReadOnlyRepositoryError):
        await FileSystemSkillRepository(tmp_path, read_only=True).delete("demo")


async def test_of_many_who_save_one_name_exactly_one_wins(tmp_path):
    saves = [FileSystemSkillRepository(tmp_path).save([version(n)]) for n in range(10)]
    outcomes = await asyncio.gather(*saves, return_exceptions=True)
    assert sorted(isinstance(each, SkillExistsError) for each in outcomes) == [False, *[True] * 9]


async def test_a_reader_never_meets_half_a_skill(tmp_path):
    writer = FileSystemSkillRepository(tmp_path)
    await writer.save([version(0)])

    async def write():
        for number in range(60):
            await writer.save([version(number)], force=True)

    async def read():
        reader = FileSystemSkillRepository(tmp_path)
        while not writing.done():
            assert await reader.get_all_skill_names() == ["demo"]
            assert_whole(await reader.get_skill("demo"))

    writing = asyncio.create_task(write())
    await asyncio.gather(writing, read(), read())


async def test_a_crash_at_any_step_of_a_save_leaves_a_whole_skill(tmp_path):
    program = """
import asyncio, os, sys
from tests.repositories.test_filesystem import FileSystemSkillRepository, version
steps = iter(range(int(sys.argv[2]), -1, -1))
def crash(event, arguments):
    if event in ("open", "os.rename", "os.remove", "os.rmdir") and not next(steps):
        os._exit(9)
repository, skill = FileSystemSkillRepository(sys.argv[1]), version(2)
sys.addaudithook(crash)
repository._save([skill], True)
os._exit(0)
"""
    repository, seen = FileSystemSkillRepository(tmp_path), set()
    for step in itertools.count(1, 9):
        await repository.save([version(1)], force=True)
        assert os.listdir(tmp_path) == ["demo"]
        status = subprocess.run(
            [sys.executable, "-c", program, tmp_path, str(step)], cwd=ROOT
        ).returncode
        [found] = await repository.get_all_skills()
        assert_whole(found)
        seen.add((status, found.skill_content))
        if status != 9:
            break
    assert seen == {(9, "1"), (9, "2"), (0, "2")}
