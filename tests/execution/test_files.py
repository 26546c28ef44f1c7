"""Workspaces, the file tools and staging."""

import asyncio
import gc
import os
import subprocess
import sys
import threading

import pytest

from agentskills import Session
from agentskills.errors import WorkspaceError
from agentskills.execution import _confined_files
from agentskills.execution._workspace import SessionWorkspace
from agentskills.sessions import MemorySessionStore
from agentskills.testing import tool_call
from tests.support.helpers import eventually, results


def view(path, **arguments):
    return tool_call("view_text_file", file_path=path, **arguments)


def write(path, content="changed", **arguments):
    return tool_call("write_text_file", file_path=path, content=content, **arguments)


def insert(path, content="changed", line_number=1):
    return tool_call("insert_text_file", file_path=path, content=content, line_number=line_number)


def list_folder(path="."):
    return tool_call("list_directory", dir_path=path)


async def test_the_host_puts_files_in_and_collects_what_a_call_produced(desk):
    desk = desk()
    workspace = await desk.box.workspace(desk.session)
    await workspace.write("in/a.txt", "abc")
    await desk.python("open('out.txt', 'w').write(open('in/a.txt').read().upper())")
    assert (await workspace.produced(), await workspace.read("out.txt")) == (["out.txt"], b"ABC")
    assert await workspace.files() == ["in/a.txt", "out.txt"]
    await desk.use(list_folder())
    assert await workspace.produced() == []
    with pytest.raises(WorkspaceError, match="the limit is 2"):
        await workspace.read("out.txt", max_bytes=2)


async def test_a_temporary_workspace_goes_with_its_session_whatever_a_script_left(desk, tmp_path):
    desk, dropped = desk(), Session()
    (tmp_path / "keep").write_text("")
    closed_path, dropped_path = [
        (await desk.box.workspace(s)).path for s in (desk.session, dropped)
    ]
    outcome = await desk.python(f"""
        import os
        os.symlink({str(tmp_path)!r}, "link")
        os.mkdir("locked", 0)
        for _ in range(1500):
            os.mkdir("deep")
            os.chdir("deep")
    """)
    assert outcome.out == ""
    await desk.session.aclose()
    assert (closed_path.exists(), dropped_path.exists()) == (False, True)
    del dropped
    await eventually(lambda: not dropped_path.exists())
    assert (tmp_path / "keep").exists()


@pytest.mark.parametrize("per_session", [False, True])
async def test_a_given_folder_is_kept_and_shared_unless_it_is_per_session(
    desk, tmp_path, per_session
):
    desk = desk(lambda builder: builder.work_dir(tmp_path / "work", per_session))
    async with Session("../same", user_id="a") as first:
        await desk.use(write("note"), session=first)
    [note] = tmp_path.glob("work/*/note" if per_session else "work/note")

    assert not (await desk.use(view("note"), session=Session("../same", user_id="a"))).is_error
    stranger = Session("../same", user_id="b")
    assert (await desk.python(f"open({str(note)!r})", session=stranger)).is_error is per_session


async def test_scripts_do_not_run_if_they_could_read_other_sessions(desk, tmp_path):
    desk = desk(lambda builder: builder.work_dir(tmp_path / "work", True).allow(read=[tmp_path]))
    assert "all sessions' files" in (await desk.python("print(1)")).text


async def test_viewing_listing_and_editing(desk):
    desk = desk()
    desk.add("s", {"references/a.md": "From the skill."})
    await desk.use(
        write("d/a.txt", "one\ntwo\nthree"), insert("d/a.txt", "zero"), insert("d/a.txt", "end", 5)
    )
    await desk.use(write("d/a.txt", "1\n2", ranges=[2, 3]))

    assert (await desk.use(view("d/a.txt"))).text == "1: zero\n2: 1\n3: 2\n4: three\n5: end"
    assert (await desk.use(view("d/a.txt", ranges="-2,-1"))).text == "4: three\n5: end"
    assert [o.text for o in await desk.use(list_folder(), list_folder("d"))] == [
        "d/",
        "a.txt (19 bytes)",
    ]
    assert (await desk.use(view("references/a.md"), skills=["s"])).text == "1: From the skill."
    for wrong in (
        view("references/a.md"),
        view("d/a.txt", ranges=[9, 9]),
        insert("d/a.txt", "", 7),
    ):
        assert (await desk.use(wrong)).is_error


async def test_an_edit_keeps_line_ends_and_refuses_what_it_would_garble(desk, tmp_path):
    (tmp_path / "win.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    (tmp_path / "old.txt").write_bytes(b"caf\xe9")
    edited, refused = await desk(work_dir=tmp_path).use(
        insert("win.txt", "x\ny"), insert("old.txt")
    )
    assert (tmp_path / "win.txt").read_bytes() == b"\xef\xbb\xbfx\r\ny\r\na\r\nb\r\n"
    assert (edited.is_error, "not UTF-8" in refused.text) == (False, True)


async def test_file_tools_cannot_be_led_outside_and_never_hang(desk, tmp_path):
    (work := tmp_path / "work").mkdir()
    (secret := tmp_path / "secret").write_text("classified")
    (work / "file").symlink_to(secret)
    (work / "folder").symlink_to(tmp_path)
    os.mkfifo(work / "pipe")
    paths = ["../secret", str(secret), f"{work}/../secret", "folder/secret", "a\0"]
    calls = [make(path) for path in paths for make in (view, write, insert)]
    calls += [make(path) for path in ("file", "pipe") for make in (view, insert, list_folder)]

    desk = desk(work_dir=work)
    outcomes = await desk.use(*calls, list_folder(".."), list_folder("folder"))
    assert all(outcome.is_error and "failed" not in outcome.text for outcome in outcomes)
    await desk.use(write("file"), write("pipe"))
    assert (secret.read_text(), (work / "pipe").read_text()) == ("classified", "changed")


async def test_nor_by_a_link_that_appears_meanwhile(desk, tmp_path):
    for name, text in (("work/real", "harmless"), ("outside", "classified")):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(text)
    (tmp_path / "work/link").symlink_to(tmp_path / "outside")
    done, swapped = threading.Event(), tmp_path / "work/swapped"

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                (tmp_path / "work" / name).rename(swapped).rename(tmp_path / "work" / name)

    # Until a read has met the folder and another the link, so the race did take place.
    desk, seen = desk(work_dir=tmp_path / "work"), ""
    swapping = asyncio.create_task(asyncio.to_thread(swap))
    try:
        while seen.count("harmless") < 20 or seen.count("Links are not followed") < 20:
            outcomes = await desk.use(*[view("swapped/file")] * 200, session=Session())
            seen += "".join(outcome.text for outcome in outcomes)
    finally:
        done.set()
        await swapping
    assert "classified" not in seen


async def test_staging_is_whole_and_drops_versions_that_are_no_longer_used(desk):
    desk = desk()
    desk.add("s", {"scripts/old.py": "print('old')", "references/a.md": "a"})
    old = (await desk.box.upload_skill_files())["s"]
    files = {path.relative_to(old).as_posix() for path in old.rglob("*.*")}
    assert files == {"SKILL.md", "scripts/old.py", "references/a.md"}
    assert (await desk.box.upload_skill_files())["s"] == old

    desk.add("s", {"scripts/new.py": "print('new')"})
    assert (await desk.shell("python scripts/new.py", "s")).out == "new"
    assert (await desk.shell("python scripts/old.py", "s")).is_error
    gc.collect()
    await eventually(lambda: not old.exists())


async def test_a_workspace_with_too_many_files_lists_those_at_the_top(desk, monkeypatch):
    monkeypatch.setattr(_confined_files, "MAX_ENTRIES", 4)
    desk = desk()
    await desk.use(*(write(f"modules/{name}") for name in "abcde"))
    await desk.python("open('report', 'w')")
    workspace = await desk.box.workspace(desk.session)
    assert len(files := await workspace.files()) == 3 and "report" in files
    assert "report" in await workspace.produced()


async def test_every_file_that_can_be_written_is_counted(desk):
    workspace = await (desk := desk()).box.workspace(desk.session)
    await workspace.write(deepest := "d/" * 64 + "file", "abc")
    assert await workspace.sizes() == {deepest: 3}
    with pytest.raises(WorkspaceError, match="64 folders deep"):
        await workspace.write(f"d/{deepest}", "")


async def test_a_streamed_file_appears_whole_or_not_at_all(desk):
    workspace = await (desk := desk()).box.workspace(desk.session)

    async def pieces(*items):
        for item in items:
            assert await workspace.files() in ([], ["a/b"])
            yield bytes(item)

    await workspace.write("a/b", pieces(300_000, 1))
    with pytest.raises(ValueError):
        await workspace.write("a/b", pieces(5, -1))
    assert [len(piece) async for piece in workspace.stream("a/b")] == [2**18, 300_001 - 2**18]
    await workspace.delete("a/b")
    assert [path.name for path in workspace.path.rglob("*")] == ["a"]


@pytest.mark.parametrize("work_dir", [None, "shared", "per session"])
async def test_what_a_call_by_session_id_produced_is_known_afterwards(desk, tmp_path, work_dir):
    desk = desk(lambda b: b.work_dir(tmp_path, work_dir == "per session") if work_dir else b)
    desk.agent.store = store = MemorySessionStore()
    for name in ("first", "second"):
        desk._calls[name] = [write(name)]
        await desk.agent.call(name, session_id="chat", user_id="u")
        workspace = await desk.box.workspace(await store.load("chat", "u"))
        assert await workspace.produced() == [name]


async def test_a_call_without_a_session_leaves_no_folder(desk, tmp_path):
    desk = desk(lambda builder: builder.workbench().work_dir(tmp_path, per_session=True))
    desk._calls["go"] = [write("a"), write("/tmp/b")]
    assert not any(result.is_error for result in results(await desk.agent.call("go")))
    assert list(tmp_path.iterdir()) == []


async def test_the_draft_of_a_killed_writer_is_swept_and_a_living_ones_is_not(tmp_path):
    async def pieces():
        yield b"first"
        await may_end.wait()

    def drafts():
        return [path for path in tmp_path.glob(".*.draft") if path.stat().st_size]

    program = (
        "import os, pathlib, sys; from agentskills.execution._confined_files import Draft\n"
        "os.write(Draft(pathlib.Path(sys.argv[1]), 'a').descriptor, b'lost')\n"
        "os.kill(os.getpid(), 9)"
    )
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, tmp_path])
    workspace, may_end = SessionWorkspace(tmp_path), asyncio.Event()
    writing = asyncio.create_task(workspace.write("b", pieces()))
    await eventually(lambda: len(drafts()) == 2)
    assert await workspace.files() == [] and len(drafts()) == 1
    may_end.set()
    await writing
    assert await workspace.sizes() == {"b": 5} and drafts() == []


@pytest.mark.parametrize("folder", ["", "./", "{baseDir}/", ".claude/skills/a/"])
async def test_file_tools_and_commands_read_a_skills_path_alike(desk, folder):
    desk, path = desk(), f"{folder}docs/x.md"
    desk.add("a", {"docs/x.md": "text"})
    shown = await desk.use(tool_call("view_text_file", file_path=path), skills=["a"])
    printed = await desk.shell(f"python -c 'import sys; print(*open(sys.argv[1]))' {path}", "a")
    assert (shown.text, printed.out) == ("1: text", "text")


async def test_among_many_files_changes_are_found_and_room_is_counted_when_due(desk):
    desk = desk(allow_any_command=True)
    await desk.shell("mkdir a b; touch b/moved; cd a; seq 1500 | xargs touch; sleep 0.05")
    await desk.shell("echo new > a/1400; mv b c")
    workspace = await desk.box.workspace(desk.session)
    assert await workspace.produced() == ["a/1400", "c/moved"]

    assert [await workspace.size(p) for p in ("a/1400", "a", "./a/1", "../x")] == [4, *[None] * 3]

    await desk.shell("mkdir a/deep; head -c 3M /dev/zero > a/deep/big")
    assert await workspace.room(2**21) > 0
    assert await workspace.room(2**23, adding=2**21) == 3 * 2**20 - 4
    await workspace.write("upload", bytes(2**20))
    assert await workspace.room(2**21) < 0 and await workspace.room(2**21) < 0
