"""What the sandbox's proxy adds to a script's request, and to the host's memory in a download.

Run as a module, this file is the HTTPS server on loopback that the script calls.

The script sends 200 requests with 1 KB replies on one open HTTPS connection, and then downloads
500 MB. Memory is the rise of the host's peak resident size.
"""

import asyncio
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from unittest import mock

import trustme
from aiohttp import web

from agentskills import AgentSkill, ReActAgent, SkillBox
from agentskills.execution import Secret
from agentskills.testing import ScriptedModel
from benchmarks.report import Outcome, Target, number, spread
from benchmarks.roster import ROOT
from benchmarks.scenario import require
from benchmarks.workbench_start import respond

KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
REQUESTS_IN_A_ROUND, DOWNLOAD_MB = 200, 500
DIRECT = "No proxy: network=True"
SCRIPT = """
import base64, http.client, json, os, statistics, sys, time, urllib.parse
port, path, count = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", ""))
connection = http.client.HTTPSConnection("127.0.0.1", proxy.port or port)
if proxy.port:
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    connection.set_tunnel("127.0.0.1", port, {"Proxy-Authorization": f"Basic {login}"})
seconds = []
for _ in range(count):
    started, size = time.perf_counter(), 0
    connection.request("GET", path, headers={"Authorization": f"Bearer {os.environ['KEY']}"})
    reply = connection.getresponse()
    while piece := reply.read(2**16):
        size += len(piece)
    assert reply.status == 200
    seconds.append(time.perf_counter() - started)
print(json.dumps([statistics.median(seconds), size]))
"""


async def answer(request):
    if request.headers["Authorization"] != f"Bearer {KEY}":
        return web.Response(status=401)
    if request.path == "/small":
        return web.json_response({"text": "x" * 1000})
    piece, response = os.urandom(10**5), web.StreamResponse()
    response.content_length = DOWNLOAD_MB * 10**6
    await response.prepare(request)
    for _ in range(DOWNLOAD_MB * 10):
        await response.write(piece)
    return response


async def serve(ca_file):
    context, listener = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        socket.create_server(("127.0.0.1", 0)),
    )
    (ca := trustme.CA()).cert_pem.write_to_path(ca_file)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    server = await asyncio.get_running_loop().create_server(
        web.Server(answer, access_log=None), sock=listener, ssl=context
    )
    print(listener.getsockname()[1], flush=True)
    await server.serve_forever()


def ways(domain, ca_file):
    secrets = {"KEY": Secret(KEY, domains=[domain])}
    direct = {"network": True, "read": ca_file, "env": {"KEY": KEY, "SSL_CERT_FILE": ca_file}}
    return {
        DIRECT: lambda execution: execution.with_shell().allow(**direct),
        "domains=": lambda execution: execution.with_shell().allow(
            domains=domain, env={"KEY": KEY}
        ),
        "secrets=": lambda execution: execution.with_shell().allow(secrets=secrets),
        "secrets=, on a computer": (
            lambda execution: execution.workbench(background=True).allow(secrets=secrets)
        ),
    }


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


async def measure(port, ca_file, rounds):
    async def call(agent, path, count):
        reply = await agent.call(f"python scripts/call.py {port} {path} {count}", skills=["demo"])
        result = reply.messages[-2].tool_results[0]
        require(not result.is_error, result.text)
        return json.loads(re.search(r"\[.*\]", result.text)[0])

    async def download(agent):
        Path("/proc/self/clear_refs").write_text("5")  # noqa: ASYNC240  Forgets the peak so far.
        before = megabytes("VmRSS")
        seconds, size = await call(agent, "/large", 1)
        require(size == DOWNLOAD_MB * 10**6, f"{size} bytes arrived")
        return {"rate": DOWNLOAD_MB / seconds, "memory": max(0, megabytes("VmHWM") - before)}

    async with AsyncExitStack() as stack:
        agents = {}
        for name, configure in ways(f"127.0.0.1:{port}", ca_file).items():
            box, model = SkillBox(), ScriptedModel(respond, record=False)
            box.register_skill(
                AgentSkill("demo", "A demo.", "Do.", resources={"scripts/call.py": SCRIPT})
            )
            configure(box.code_execution()).enable()
            agents[name] = await stack.enter_async_context(ReActAgent(model=model, skill_box=box))
        figures = {name: {"ms": [], "cpu": []} for name in agents}
        for _ in range(rounds):
            for name, agent in agents.items():
                before = time.process_time()
                seconds, _ = await call(agent, "/small", REQUESTS_IN_A_ROUND)
                cpu_seconds = (time.process_time() - before) / REQUESTS_IN_A_ROUND
                figures[name]["ms"].append(seconds * 1000)
                figures[name]["cpu"].append(cpu_seconds * 1000)
        return {name: figures[name] | await download(agent) for name, agent in agents.items()}


def run(bench):
    ca_file = str(bench.scratch / "ca.pem")
    command = [sys.executable, "-m", "benchmarks.network", ca_file]
    settings = {"SSL_CERT_FILE": ca_file, "no_proxy": "*"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as server:
        try:
            port = int(server.stdout.readline())
            with mock.patch.dict(os.environ, settings):
                figures = asyncio.run(measure(port, ca_file, bench.rounds))
        finally:
            server.kill()
    added = {
        name: median(each["ms"]) - median(figures[DIRECT]["ms"]) for name, each in figures.items()
    }
    rows = [
        [
            "Grant",
            "A request, ms",
            "Added, ms",
            "Host's CPU, ms",
            "Download, MB/s",
            "Host's memory added, MB",
        ]
    ]
    rows += [
        [
            name,
            spread(each["ms"]),
            *map(number, (added[name], median(each["cpu"]), each["rate"], each["memory"])),
        ]
        for name, each in figures.items()
    ]
    memory = max(each["memory"] for each in figures.values())
    targets = [
        Target("What a secret adds to a request", max(added.values()), 2, "ms"),
        Target(f"What a {DOWNLOAD_MB} MB download adds to the host's memory", memory, 20, "MB"),
    ]
    return Outcome("A script's requests", rows, figures, targets)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
