"""A session's computer: how long it lasts, and what becomes of it. The contract has the rest."""

import asyncio
import gc
import os
import re
import secrets
import shlex
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentskills import ReActAgent, Session
from agentskills.errors import ConfigurationError
from agentskills.events import ActingChunkEvent
from agentskills.execution import CommandLimits, _confined_files
from agentskills.execution._guest.sync import SyncedFolder
from agentskills.execution._services import HostService
from agentskills.execution.sandbox import LandlockSandbox, Sandbox
from agentskills.sessions import MemorySessionStore
from agentskills.testing import tool_call
from tests.execution.backends import working
from tests.execution.boxes import Boxes, ResidentBoxes, pipes_of
from tests.execution.test_workbench import need
from tests.support.helpers import children_with, eventually, processes_with

PORT = 61_099


@pytest.fixture
def computer(desk):
    def make(limits=None, sandbox=None, configure=lambda builder: builder, **options):
        def with_workbench(builder):
            return configure(builder.workbench(background=True, **options))

        return desk(with_workbench, limits=limits, sandbox=sandbox)

    return make


@pytest.fixture
def marker():
    return f"marker-{secrets.token_hex(8)}"


def linger(marker):
    """The marker is in pieces, so that only the process that stays has it whole."""
    return f"(exec -a {marker[:3]}''{marker[3:]} sleep 600) >/dev/null 2>&1 & sleep 0.1"


@pytest.mark.parametrize("backend", ["namespaces", "namespaces, Linux 5.15", "bubblewrap"])
async def test_processes_last_and_no_command_can_end_the_guest(computer, backend, marker):
    desk = computer(sandbox=await working(backend))
    await desk.shell(linger(marker))
    assert (await desk.shell("true")).out == "" and processes_with(marker)
    outcome = await desk.shell("kill -9 1; kill -STOP 1; kill -9 -1; ! cat /proc/1/environ")
    assert not outcome.is_error
    await eventually(lambda: not processes_with(marker))
    assert "restarted" not in (await desk.shell(linger(marker))).text
    await desk.agent.aclose()
    assert processes_with(marker) == children_with("_launcher.server") == []


async def test_a_browser_shows_a_server_of_an_earlier_command(computer):
    need("chromium")
    desk = computer()
    desk.add(
        "web", {"scripts/init.sh": "echo '<p><script>document.write(6*7)</script>' > index.html"}
    )
    await desk.shell("bash scripts/init.sh; python -m http.server 8123 &", "web")
    wait = "until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done"
    assert (
        "42"
        in (await desk.shell(f"{wait}; chromium --headless --dump-dom http://localhost:8123")).out
    )


async def test_what_a_left_process_prints_goes_to_a_log(computer):
    desk = computer()
    outcome = await desk.shell("echo early; (until [ -e go ]; do sleep 0.05; done; echo late) &")
    log = re.search(r"further output goes to (\S+)", outcome.text)[1]
    assert outcome.out == "early"
    assert (await desk.shell(f"touch go; until grep late {log}; do sleep 0.05; done")).out == "late"


async def test_a_background_job_outlasts_the_time_limit_and_keeps_its_skill(computer):
    desk = computer(CommandLimits(timeout=1))
    desk.add("a", {"x.txt": "still here"})
    job = "until [ -e go ]; do sleep 0.05; done; cat $SKILLS_DIR/a/x.txt > out; mv out done"
    assert "<pid>" in (await desk.shell(job, "a", background=True)).text
    late = await desk.shell("sleep 60", timeout=900)
    assert "the most that one may take. Run a longer job with background=true" in late.text
    await (workspace := await desk.box.workspace(desk.session)).write("go", "")
    await desk.shell("true")
    while "done" not in await workspace.files():
        await asyncio.sleep(0.05)
    assert await workspace.read("done") == b"still here"
    while "a" in (await desk.shell("ls $SKILLS_DIR")).part("stdout"):
        await asyncio.sleep(0.1)


async def test_cancelling_ends_that_command_alone(computer, marker):
    desk, cancelled = computer(), f"other-{marker[7:]}"
    await desk.shell(linger(marker))
    task = asyncio.create_task(desk.shell(f'setsid bash -c "{linger(cancelled)}"; echo; sleep 60'))
    desk.agent.bus.subscribe(ActingChunkEvent, lambda event: task.cancel())
    with pytest.raises(asyncio.CancelledError):
        await task
    assert processes_with(marker) and not processes_with(cancelled)


async def test_cancelling_while_a_computer_starts_leaves_nothing(computer):
    before = asyncio.all_tasks()
    for step in range(99):
        desk = computer(sandbox=LandlockSandbox())
        async with desk.agent:
            task = asyncio.create_task(desk.shell("true"))
            await asyncio.wait([task], timeout=0.002 * 2**step)
            finished = task.done()
            while task.cancel():
                await asyncio.sleep(0.001)
        assert (children_with("_launcher.server"), asyncio.all_tasks()) == ([], before)
        if finished:
            break


@pytest.mark.parametrize("end", ["close", "drop", "remove"])
async def test_a_computer_ends_with_its_session(computer, marker, end):
    desk, session = computer(), Session()
    await desk.shell(linger(marker), session=session)
    assert processes_with(marker)
    if end == "drop":
        del session
        gc.collect()
        await eventually(lambda: not processes_with(marker))
    else:
        await (session.aclose() if end == "close" else desk.box.remove_workspace(session))
        assert not processes_with(marker)


async def test_a_stored_sessions_computer_lasts_from_call_to_call(computer, marker):
    desk = computer()
    agent = ReActAgent(model=desk.agent.model, skill_box=desk.box, store=MemorySessionStore())
    desk._calls["start"] = [tool_call("execute_shell_command", command=linger(marker))]
    async with agent:
        await agent.call("start", session_id="chat")
        await agent.call("start", session_id="chat")
        assert len(processes_with(marker)) == 2
    assert not processes_with(marker)


async def test_their_number_is_bounded_and_one_without_processes_goes_first(computer, marker):
    desk, (busy, quiet, third) = computer(max_computers=2), [Session() for _ in range(3)]
    await desk.shell(f"echo kept > /tmp/x; {linger(marker)}", session=busy)
    await desk.shell("true", session=quiet)
    await desk.shell(linger(f"other-{marker[7:]}"), session=third)
    assert processes_with(marker)
    assert "restarted" not in (await desk.shell(linger("other"), session=quiet)).text
    assert not processes_with(marker)
    outcome = await desk.shell("cat /tmp/x", session=busy)
    assert (
        outcome.out == "kept"
        and "Its processes are gone. Its files are still there" in outcome.text
    )


async def test_commands_wait_while_all_computers_are_in_use(computer):
    desk = computer(max_computers=1)
    outcomes = await asyncio.gather(*(desk.shell(f"echo {n}", session=Session()) for n in "123"))
    assert [outcome.out for outcome in outcomes] == ["1", "2", "3"]


async def test_an_excess_between_commands_is_told_with_the_next(computer, marker):
    desk = computer(CommandLimits(processes=8))
    crowd = "until [ -e go ]; do sleep 0.05; done; " + "sleep 60 & " * 9
    await desk.shell(f"{linger(marker)}; {crowd} wait", background=True)
    await (await desk.box.workspace(desk.session)).write("go", "")
    await eventually(lambda: not processes_with(marker))
    outcome = await desk.shell("echo on")
    assert outcome.out == "on" and "were ended: they used more than 8 processes" in outcome.text


async def test_the_disk_limit_holds_among_many_files(computer):
    desk = computer(CommandLimits(disk_bytes=30 * 2**20))
    assert not (await desk.shell("seq 5000 | xargs touch")).is_error
    outcome = await desk.shell("while :; do head -c 2M /dev/zero > /tmp/$RANDOM; sleep 0.02; done")
    assert "it used more than 30 MiB of disk" in outcome.text


@pytest.fixture
def large_file_in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (file := Path(folder, "large")).write_bytes(b"x" * 2**21)
        yield file


@pytest.mark.parametrize(
    "grant",
    [
        lambda builder, file: builder.allow(read=[file]),
        lambda builder, file: builder.allow(read=[file.parent]),
        lambda builder, file: builder.allow(write=[file.parent]),
        lambda builder, file: builder.work_dir(file.parent),
    ],
)
async def test_the_hosts_paths_in_tmp_take_none_of_the_disk(grant, computer, large_file_in_tmp):
    limits = CommandLimits(disk_bytes=2**20)
    desk = computer(limits, configure=lambda builder: grant(builder, large_file_in_tmp))
    assert (await desk.shell(f"echo x > /tmp/x && wc -c < {large_file_in_tmp}")).out == str(2**21)
    assert "more than its 1 MiB" in (await desk.shell(f"cp {large_file_in_tmp} /tmp")).text


async def test_a_locked_folder_is_counted_and_stays_locked(computer):
    desk = computer(CommandLimits(disk_bytes=2**20))
    assert (await desk.shell("mkdir -p a/b; chmod 0 a/b a .")).out == ""
    assert (await desk.shell("echo x > x; stat -c %a a")).out == "0"
    outcome = await desk.shell("mkdir c; exec > c/big; chmod 0 c; head -c 2M /dev/zero")
    assert "more than its 1 MiB" in outcome.text


async def test_a_computer_that_is_lost_under_a_command_is_replaced(computer):
    desk = computer()
    outcome = await desk.shell("echo kept > file; renice -n 19 -p 1; sleep 60")
    assert outcome.is_error and "lost while this command ran" in outcome.text
    outcome = await desk.shell("cat file")
    assert outcome.out == "kept" and "restarted" in outcome.text


async def test_a_workspace_that_another_worker_removed_is_mounted_anew(computer, tmp_path):
    first, second = (computer(configure=lambda b: b.work_dir(tmp_path, True)) for _ in "ab")
    await first.shell("touch old", session=Session("chat"))
    await second.box.remove_workspace(Session("chat"))
    await (await second.box.workspace(Session("chat"))).write("new", "")
    assert (await first.shell("ls", session=Session("chat"))).out == "new"


@pytest.mark.parametrize("background", [False, True])
async def test_a_port_carries_many_connections_both_ways(desk, background):
    loop, running = asyncio.get_running_loop(), []

    async def count(connection):
        size = 0
        while data := await loop.sock_recv(connection, 2**16):
            size += len(data)
        await loop.sock_sendall(connection, bytes(size * 2))

    @asynccontextmanager
    async def service(context, plan, mirror):
        running.append(plan)
        yield HostService(ports={PORT: count})
        running.remove(plan)

    desk = desk(lambda builder: builder.workbench(background=background))
    await desk.shell("true")
    proxy = SimpleNamespace(for_command=service, aclose=AsyncExitStack().aclose)
    desk.agent.skill_box._execution.setup.network = proxy
    outcome = await desk.python(f"""
        import socket
        connections = [socket.create_connection(("127.0.0.1", {PORT})) for _ in range(150)]
        for connection, size in zip(connections, [2**23] + [5] * 149):
            connection.sendall(bytes(size))
            connection.shutdown(socket.SHUT_WR)
            assert len(connection.makefile("rb").read()) == 2 * size
    """)
    assert outcome.out == "" and not running
    if background:
        await desk.shell("(until [ -e go ]; do sleep 0.05; done) >/dev/null 2>&1 &")
        assert len(running) == 1
        await desk.shell("touch go")
        await eventually(lambda: not running)


async def test_nothing_that_a_granted_script_leaves_meets_the_next(computer):
    need("bwrap")
    desk = computer(computers=Boxes(), configure=lambda b: b.allow(env={"KEY": "k"}, skill="a"))
    desk.add("a", {"a.py": "import os, sys; print(sys.argv[1], os.listdir('/tmp'))"})
    await desk.shell("python a.py planted > /tmp/left", "a")
    assert (await desk.shell("python a.py clean", "a")).out == "clean []"


async def test_among_many_files_a_deletion_reaches_the_other_computer(computer):
    need("bwrap")
    desk = computer(computers=Boxes(), configure=lambda b: b.allow(env={"KEY": "k"}, skill="a"))
    desk.add("a", {"a.py": "import os; os.remove('many/1')"})
    commands = "mkdir many; cd many; seq 300 | xargs touch", "python a.py", "ls many | wc -l"
    calls = [tool_call("execute_shell_command", command=command) for command in commands]
    assert (await desk.use(*calls, skills=["a"]))[-1].out == "299"


async def test_among_many_files_an_edit_during_a_save_reaches_the_computer(computer, monkeypatch):
    need("bwrap")
    desk, unpack = computer(computers=Boxes()), SyncedFolder.unpack
    workspace = await desk.box.workspace(desk.session)

    def unpack_beside_an_edit(*arguments, **options):
        _confined_files.write(workspace.path, "edited", [b"meanwhile"])
        return unpack(*arguments, **options)

    monkeypatch.setattr(SyncedFolder, "unpack", unpack_beside_an_edit)
    commands = "seq 300 | xargs touch", "cat edited"
    calls = [tool_call("execute_shell_command", command=command) for command in commands]
    assert (await desk.use(*calls))[-1].out == "meanwhile"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root may enter a box.")
async def test_a_command_cannot_attach_to_its_own_guest(computer):
    need("bwrap", "nsenter")
    desk = computer(computers=(boxes := ResidentBoxes()))
    outcome = await desk.shell(f"echo | {shlex.join(boxes.guest_command('attach'))}")
    assert outcome.part("stdout") == ""
    await desk.agent.aclose()
    assert not boxes.running  # No other worker could have found it.


async def test_the_file_tools_keep_up_with_processes_elsewhere(computer):
    need("bwrap")
    desk = computer(computers=Boxes())
    job = "until [ -e asked ]; do sleep 0.05; done; echo done > x; mv x answer; sleep 60"
    assert "The sandbox is" in (await desk.shell(job, background=True)).text
    await desk.use(tool_call("write_text_file", file_path="asked", content=""))
    while (shown := await desk.use(tool_call("view_text_file", file_path="answer"))).is_error:
        await asyncio.sleep(0.05)
    assert shown.text == "1: done"


async def test_an_image_that_lacks_something_is_named_as_the_cause(computer):
    class Bare(Boxes):
        def connect(self, name, limits):
            return pipes_of(["sh", "-c", "echo python3: not found; cat >/dev/null"])

    outcome = await computer(computers=Bare()).shell("true")
    assert "did not start: python3: not found. It needs bash, and Python" in outcome.text


@pytest.mark.parametrize(
    "configure",
    [
        lambda builder: builder.allow(network=True),
        lambda builder: builder.allow(read=["."], skill="a"),
        lambda builder: builder.allow(write=["."]),
        lambda builder: builder.with_dependencies(["pypdf"]),
    ],
)
async def test_a_grant_that_cannot_be_honoured_elsewhere_is_refused(computer, configure):
    with pytest.raises(ConfigurationError, match="works only on this machine"):
        computer(computers=Boxes(), configure=configure)


async def test_a_sandbox_of_ones_own_is_told_to_give_no_computer(computer):
    class Wrapper(Sandbox):
        name, run = "mine", staticmethod(LandlockSandbox().run)

    with pytest.raises(ConfigurationError, match="one command at a time"):
        await computer(sandbox=Wrapper()).agent.__aenter__()
