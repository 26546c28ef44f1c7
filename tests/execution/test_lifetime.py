"""Limits, and that nothing outlives its command."""

import asyncio
import itertools
import os
import secrets
import subprocess
import sys
import tempfile

import pytest

from agentskills import Session
from agentskills.events import ActingChunkEvent
from agentskills.execution import CommandLimits
from tests.execution.backends import working
from tests.support.helpers import (
    ROOT,
    assert_provider_accepts,
    children_with,
    eventually,
    processes_with,
    results,
)

# A grandchild in a session of its own, which ignores polite signals.
DETACH = """
    import os, signal, sys, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            print("detached")
            time.sleep(60)
        os._exit(0)
    os.wait()
    time.sleep(float(sys.argv[2]))
"""


@pytest.fixture
def marker():
    return f"marker-{secrets.token_hex(8)}"


def our_launchers():
    return children_with("_launcher.server")


async def test_a_finished_command_takes_its_detached_children_along(desk, sandbox, marker):
    assert (await desk(sandbox=sandbox).python(DETACH, marker, "0.2")).out == "detached"
    assert processes_with(marker) == our_launchers() == []


async def test_a_time_out_ends_the_tree_and_the_model_cannot_raise_it(desk, sandbox, marker):
    desk = desk(sandbox=sandbox, limits=CommandLimits(timeout=0.7))
    outcome = await desk.python(DETACH, marker, "60", timeout=9999)
    assert outcome.is_error and "stopped after 0.7 seconds" in outcome.text
    assert processes_with(marker) == []


async def test_cancelling_ends_the_tree_before_it_returns(desk, sandbox, marker):
    desk = desk(sandbox=sandbox)
    task = asyncio.create_task(desk.python(DETACH, marker, "60"))
    desk.agent.bus.subscribe(ActingChunkEvent, lambda event: task.cancel())
    with pytest.raises(asyncio.CancelledError):
        await task
    assert processes_with(marker) == our_launchers() == []
    assert_provider_accepts(desk.session.messages)
    assert "Interrupted" in results(desk.session)[0].text


async def test_cancelling_while_a_command_starts_leaves_nothing(desk, marker):
    before = asyncio.all_tasks()
    for step in itertools.count():
        fresh = desk()
        task = asyncio.create_task(fresh.python("pass", marker))
        await asyncio.wait([task], timeout=0.001 * 1.3**step)
        finished = task.done()
        while task.cancel():
            await asyncio.sleep(0.001)
        assert processes_with(marker) == our_launchers() == []
        assert asyncio.all_tasks() == before
        if finished:
            assert task.result().out == ""
            break


@pytest.mark.parametrize("backend", ["namespaces", "no namespaces", "bubblewrap"])
async def test_the_hosts_death_ends_the_tree_and_its_folders_are_swept(
    desk, backend, marker, tmp_path, monkeypatch
):
    await working(backend)
    program = f"""
import asyncio, os
from tests.execution.backends import BACKENDS
from tests.execution.conftest import Desk
from tests.execution.test_lifetime import DETACH, ActingChunkEvent
desk = Desk(sandbox=BACKENDS[{backend!r}]())
desk.agent.bus.subscribe(ActingChunkEvent, lambda event: os.kill(os.getpid(), 9))
asyncio.run(desk.python(DETACH, {marker!r}, "60"))
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == -9
    await eventually(lambda: not processes_with(marker))
    [abandoned] = tmp_path.iterdir()
    await desk().box.workspace(Session())
    assert not abandoned.exists()


async def test_a_launcher_that_was_killed_is_replaced(desk):
    desk = desk()
    async with desk.agent:
        await eventually(our_launchers)
        [launcher] = our_launchers()
        os.kill(launcher, 9)
        await eventually(lambda: not our_launchers())
        assert (await desk.python("print(1)")).out == "1"
    assert our_launchers() == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("bytearray(200 * 2**20)", "MemoryError"),
        (
            "import mmap, time\nm = mmap.mmap(-1, 200 * 2**20)\n"
            "for _ in range(200): m.write(bytes(2**20))\ntime.sleep(20)",
            "more than 100 MiB of memory",
        ),
        (
            "import os\nos.system('sleep 20 & ' * 12 + 'wait')",
            "more than 8 processes",
        ),
        ("open('big', 'wb').write(bytes(2**21))", "File too large"),
        ("import ctypes; assert ctypes.CDLL(None).memfd_create(b'x', 0) > 0", "AssertionError"),
    ],
    ids=["memory", "shared memory", "processes", "file size", "memory files"],
)
async def test_limits_hold(desk, sandbox, source, message):
    limits = CommandLimits(memory_bytes=100 * 2**20, processes=8, file_bytes=2**20)
    outcome = await desk(sandbox=sandbox, limits=limits).python(source)
    assert outcome.is_error and message in outcome.text


async def test_two_hundred_runs_leave_no_process_descriptor_or_folder(
    desk, marker, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    desk, slots = desk(), asyncio.Semaphore(20)
    desk.add("s", {"x.py": DETACH})

    async def run(number):
        async with slots, Session() as session:
            if number % 6 == 0:
                outcome = await desk.shell(
                    f"python x.py {marker} 60", "s", session=session, timeout=0.3
                )
                assert "stopped after" in outcome.text
            elif number % 6 == 1:
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(number / 400):
                        await desk.shell(f"python x.py {marker} 60", "s", session=session)
            else:
                assert not (
                    await desk.shell(f"python x.py {marker} 0", "s", session=session)
                ).is_error

    async with desk.agent:
        pass  # uvloop sets one descriptor aside when it first starts a process.
    before = os.listdir("/proc/self/fd")
    async with desk.agent:
        await asyncio.gather(*map(run, range(200)))
        assert processes_with(marker) == []
        await eventually(
            lambda: sorted(path.name[:5] for path in tmp_path.glob("*/*")) == ["links", "skill"]
        )
    assert (our_launchers(), list(tmp_path.iterdir())) == ([], [])
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def test_much_output_leaves_our_memory_flat():
    program = """
import asyncio, resource
from tests.execution.conftest import Desk

async def main():
    desk, peaks = Desk(), []
    for megabytes in (10, 100):
        outcome = await desk.python(f"for _ in range({megabytes}): print('x' * 999_999)")
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert "99,980,000 characters left out" in outcome.text
    print(peaks[1] - peaks[0])

asyncio.run(main())
"""
    assert int(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) < 10_000
