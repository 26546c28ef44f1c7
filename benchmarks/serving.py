"""One server process on loopback: 1,000 streams at once, then memory over 20,000 calls.

Each call is a new user's: it loads a skill, calls a tool and answers in 20 chunks, over AG-UI, with
its session in SQLite. The model is in the server's process.
"""

import asyncio
import json
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvicorn

from agentskills import AgentSkill, ReActAgent, SkillBox, ToolContext
from agentskills.server import create_app
from agentskills.sessions import SQLiteSessionStore
from agentskills.testing import ScriptedModel, load_skill, tool_call

AT_ONCE, ROUNDS = 1000, 20


def serve(descriptor, database):
    all_open = asyncio.Barrier(AT_ONCE)

    async def whoami(context: ToolContext[None]) -> str:
        await all_open.wait()  # Nobody goes on until all the streams are open together.
        return context.session.user_id

    def respond(request):
        if len(request.messages) < 6:
            return load_skill("who") if len(request.messages) == 2 else tool_call("whoami")
        return (
            "word " * 18 + f"{request.messages[1].text} {request.messages[-1].tool_results[0].text}"
        )

    async def authenticate(request):
        return request.headers["x-user"]

    box = SkillBox()
    box.register_skill(AgentSkill("who", "Names the user.", "Call whoami."), tools=[whoami])
    model, store = ScriptedModel(respond, record=False), SQLiteSessionStore(database)
    app = create_app(ReActAgent(model=model, skill_box=box, store=store), authenticate=authenticate)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=60)
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


async def converse(http, user):
    body = {
        "threadId": "t",
        "runId": "r",
        "messages": [{"id": "1", "role": "user", "content": user}],
    }
    async with http.post("/ag-ui", json=body, headers={"x-user": user}) as response:
        last = (await response.text()).strip().rpartition("data: ")[2]
    assert json.loads(last)["result"]["text"].endswith(f" {user} {user}"), last


async def load(port, pid):
    options = {"connector": aiohttp.TCPConnector(limit=0), "raise_for_status": True}
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", **options) as http:
        started = time.monotonic()
        for round in range(1, ROUNDS + 1):
            await asyncio.gather(*(converse(http, f"u{round}-{n}") for n in range(AT_ONCE)))
            if round in (1, 2) or round % 5 == 0:
                print(f"{round * AT_ONCE:6,} calls: {resident_megabytes(pid):.0f} MB resident")
        print(f"{ROUNDS * AT_ONCE / (time.monotonic() - started):.0f} calls a second, none wrong")


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main():
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.listen(2 * AT_ONCE)
        command = [sys.executable, __file__, str(listener.fileno()), f"{folder}/sessions.db"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                asyncio.run(load(listener.getsockname()[1], server.pid))
            finally:
                server.kill()


if sys.argv[1:]:
    serve(int(sys.argv[1]), sys.argv[2])
else:
    main()
