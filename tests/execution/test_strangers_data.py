"""What comes back from a computer is checked and bounded, whatever its guest sends."""

import asyncio
import io
import json
import os
import shutil
import stat
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentskills._internal.temporary import remove_tree
from agentskills.execution._computers import code
from agentskills.execution._computers.code import guest_code
from agentskills.execution._computers.connection import ComputerLost
from agentskills.execution._computers.guest import GuestClient
from agentskills.execution._guest import wire
from agentskills.execution._guest.sync import SyncedFolder
from agentskills.execution._guest.watcher import FolderWatcher
from agentskills.execution._listing import walk

FILE, LINK = stat.S_IFREG | 0o644, stat.S_IFLNK | 0o777


def record(path, mode=FILE, content=b"x", size=None, modified=0):
    line = json.dumps([path, mode, len(content) if size is None else size, modified])
    return line.encode() + b"\n" + content


def unpack(root, *records, max_bytes=2**20):
    return SyncedFolder(str(root)).unpack(io.BytesIO(b"".join(records)), max_bytes, keep_own=True)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.mark.parametrize(
    "bad",
    [
        *(
            record(path)
            for path in ("../out", "a/../../out", "", "a//b", "a\0", "a/" * 70 + "b", 7)
        ),
        record("device", stat.S_IFCHR | 0o666, b""),
        record("setuid", FILE | stat.S_ISUID),
        record("negative", size=-1),
        record("cut off", size=9),
        record("huge", size=2**40),
        record("link", LINK, b"x" * 5000),
        record("late", modified=2**70),
        b"[" * 30_000 + b"\n",
    ],
    ids=lambda bad: bad[:20].decode(),
)
def test_a_bad_record_is_refused_and_writes_nothing(root, bad):
    with pytest.raises(ValueError, match=r"bad record|cut off|more than 1 MiB"):
        unpack(root, bad)
    assert list(root.parent.rglob("*")) == [root]


def test_no_record_is_written_through_a_link(root):
    (outside := root.parent / "outside").mkdir()
    (outside / "file").write_text("canary")
    links = record("folder", LINK, bytes(outside)), record("file", LINK, bytes(outside / "file"))
    failures = unpack(
        root, *links, record("folder/file"), record("folder/file", 0, b""), record("file")
    )
    assert failures == ["folder/file: Not a directory. (Links are not followed.)"]
    assert (root / "file").read_text() == "x"
    assert (outside / "file").read_text() == "canary"


def test_many_small_records_reach_the_limit_too(root):
    with pytest.raises(ValueError, match="more than 1 MiB"):
        unpack(root, *(record(f"{number}", content=b"") for number in range(300)))


def move(source, target, keep_own):
    source.pack(changes := io.BytesIO())
    changes.seek(0)
    target.unpack(changes, 2**30, keep_own=keep_own)
    return changes.getvalue()


def test_an_upload_during_a_command_wins(root, tmp_path):
    (far := tmp_path / "far").mkdir()
    host, guest = SyncedFolder(str(root)), SyncedFolder(str(far))
    (root / "file").write_text("first")
    move(host, guest, False)
    (far / "file").write_text("the command's")
    (root / "file").write_text("uploaded")
    move(guest, host, True), move(host, guest, False)
    assert (root / "file").read_text() == (far / "file").read_text() == "uploaded"


def test_listing_a_workspace_spares_a_file_that_is_arriving(root):
    class Arriving(io.BytesIO):
        def read(self, size):
            walk(root)
            return super().read(size)

    source = Arriving(record("big", content=bytes(2**20)))
    assert SyncedFolder(str(root)).unpack(source, 2**30, keep_own=True) == []
    assert (root / "big").stat().st_size == 2**20


def test_a_users_file_that_is_named_like_a_draft_travels(root, tmp_path):
    (far := tmp_path / "far").mkdir()
    (far / ".quarterly-report.draft").write_text("mine")
    move(SyncedFolder(str(far)), SyncedFolder(str(root)), True)
    assert (root / ".quarterly-report.draft").read_text() == "mine"


def contents(root):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {path.relative_to(root): content(path) for path in root.rglob("*")}


PATHS = st.lists(st.sampled_from(["a", "b", "odd\udcff\n"]), min_size=1, max_size=3).map("/".join)
STEPS = st.tuples(
    st.booleans(), PATHS, st.sampled_from(["file", "folder", "link", "gone", "moved", "edited"])
)


@pytest.fixture(scope="module")
def watcher():
    return FolderWatcher()


@settings(max_examples=80)
@example([(True, "a/b/a", "file"), (True, "a", "moved"), (True, "a/b/b", "file")])
@given(st.lists(STEPS, max_size=12))
def test_both_copies_agree_after_any_changes_and_then_nothing_moves(
    tmp_path_factory, watcher, steps
):
    roots = [tmp_path_factory.mktemp("copy") for _ in "ab"]
    copies = [SyncedFolder(str(roots[0])), SyncedFolder(str(roots[1]), watcher=watcher)]
    for number, (side, name, kind) in enumerate(steps):
        path = roots[side] / name
        for above in reversed(path.parents[: name.count("/")]):
            if not above.is_dir():
                above.unlink(missing_ok=True)
                above.mkdir()
        if kind == "moved" and os.path.lexists(path):
            path.rename(roots[side] / f"moved-{number}")
        if kind != "edited" or not path.is_file():
            remove_tree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if kind in ("file", "edited", "moved"):
            path.write_text("x" * number)
        elif kind == "folder":
            path.mkdir()
        elif kind == "link":
            path.symlink_to(f"nowhere-{number}")
        move(copies[side], copies[not side], side)
        assert contents(roots[0]) == contents(roots[1])
    copies[1].list_known(listing := io.BytesIO())
    (another_worker := SyncedFolder(str(roots[0]))).adopt(io.BytesIO(listing.getvalue()))
    assert move(another_worker, copies[1], False) == move(copies[1], copies[0], True) == b""


def test_a_guest_is_outdated_once_the_programs_that_start_commands_change(tmp_path, monkeypatch):
    """A pod outlives its worker, and keeps the copy of those programs that it was given."""
    package = Path(code.__file__).parents[2]
    for name in ("_internal", "execution"):
        shutil.copytree(package / name, tmp_path / name, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(package / "errors.py", tmp_path)
    monkeypatch.setattr(code, "__file__", str(tmp_path / "execution/_computers/code.py"))
    versions = {guest_code.__wrapped__()[1]}
    for name in ("_start/launch.bash", "sandbox/_site/sitecustomize.py"):
        (tmp_path / "execution" / name).write_text("changed")
        versions.add(guest_code.__wrapped__()[1])
    assert len(versions) == 3


def frame(kind, data=b"", channel=1):
    return wire.HEADER.pack(channel, kind, len(data)) + data


@pytest.mark.parametrize(
    "answer",
    [
        wire.HEADER.pack(1, wire.DATA, 2**31),
        frame(99),
        frame(wire.DATA, b"x") * 1000,
        frame(wire.VALUE, b'{"status": "0"}'),
        frame(wire.VALUE, json.dumps({"error": "x" * 5000}).encode()),
        frame(wire.OPEN, b"{}", channel=3),
        b"".join(frame(wire.OPEN, b'{"port": 1}', channel=n) for n in range(2, 4000, 2)),
    ],
    ids=["length", "kind", "window", "type", "text", "number", "channels"],
)
async def test_a_guest_that_breaks_the_rules_is_dropped(answer):
    class Stream:
        def __init__(self):
            self.answers = asyncio.Queue()

        async def send(self, data):
            is_code = data.startswith(b"exec")
            self.answers.put_nowait(wire.READY + f"{version}\n".encode() if is_code else answer)

        async def receive(self):
            return await self.answers.get()

    version, guest = (await asyncio.to_thread(guest_code))[1], GuestClient()
    await guest.start(nullcontext(Stream()))
    with pytest.raises(ComputerLost, match=r"broke the rules|makes no sense"):
        await guest.run(
            None, lambda *_: asyncio.sleep(0), {1: lambda _: asyncio.sleep(60)}, AsyncExitStack()
        )
    await guest.aclose()
    assert not guest.is_connected
