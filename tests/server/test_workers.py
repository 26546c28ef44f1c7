"""Two `agentskills serve` processes on one MariaDB."""

import asyncio
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from agentskills.repositories import MySQLSkillRepository
from tests.cli.conftest import COMMAND
from tests.server.conftest import Client, answer, decide
from tests.support.helpers import eventually, skill
from tests.support.provider import calls, says


@pytest.fixture
def start(http, provider):
    with ExitStack() as stack:

        def start(*options):
            common = [
                "--port",
                "0",
                "--token",
                "secret",
                "--model",
                "m",
                "--base-url",
                provider.url,
            ]
            command = [*COMMAND, "serve", *common, *options]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            line = process.stderr.readline()
            assert line.startswith("Serving on "), line
            return process, Client(http, line.split()[-1], "secret")

        yield start


async def test_two_workers_share_conversations_approvals_skills_and_files(
    start, provider, database, tmp_path
):
    url = f"{database.url}?create_tables=true"
    (doomed, a), (_, b) = (
        start("--store", url, "--skills", url, "--work-dir", tmp_path) for _ in range(2)
    )
    shell = calls("execute_shell_command", command="tr a-z A-Z < in.txt")
    provider.play(says("One."), says("Two."), shell, says("Three."), says("Four."), says("Five."))

    assert [answer(await a.run("1")), answer(await b.run("2"))] == ["One.", "Two."]
    await a.status("PUT", "/sessions/t/files/in.txt", data="shared")
    approved = await b.run(resume=decide(await a.run("3")))
    assert "SHARED" in next(event["content"] for event in approved if "content" in event)

    async with MySQLSkillRepository(url) as repository:
        await repository.save([skill("fresh")])
    deadline = time.monotonic() + 30
    while not (await a.get("/skills") and await b.get("/skills")):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.1)

    assert answer(await a.run("4")) == "Four."
    doomed.kill()
    assert answer(await b.run("5")) == "Five."
    sent = provider.requests[-1]["messages"]
    assert "fresh_custom" in sent[0]["content"]
    words = [m["content"] for m in sent[1:] if m["role"] != "tool" and m["content"]]
    assert words == ["1", "One.", "2", "Two.", "3", "Three.", "4", "Four.", "5"]


async def test_shutdown_lets_a_running_call_finish(start, provider, tmp_path):
    process, client = start("--store", tmp_path / "sessions.db")
    provider.play(
        calls("execute_shell_command", command="python -c 'import time; time.sleep(1)'"),
        says("Done."),
    )
    running = asyncio.create_task(client.run("go"))
    await eventually(lambda: provider.requests)
    process.send_signal(signal.SIGTERM)
    assert answer(await running) == "Done."
    assert await asyncio.to_thread(process.wait) == 0
    assert process.stderr.read() == ""


async def test_with_sqlite_files_outlive_a_restart(start, tmp_path):
    process, client = start("--store", tmp_path / "sessions.db")
    await client.status("PUT", "/sessions/t/files/a.csv", data="kept")
    process.kill()
    _, client = start("--store", tmp_path / "sessions.db")
    assert await client.get("/sessions/t/files/a.csv") == b"kept"
