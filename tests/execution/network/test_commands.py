"""Domains and secrets as a script meets them: real clients, in each kind of sandbox."""

import asyncio
import base64
import json
import logging
import os
import shutil
import socket
import sys

import pytest
from aiohttp import web

from agentskills import Session
from agentskills.errors import HookError, MissingExtraError, SandboxUnavailableError
from agentskills.events import Event, NetworkEvent
from agentskills.execution import NoSandbox, Secret
from agentskills.hooks import DelegationHook
from agentskills.testing import tool_call
from tests.execution.backends import working
from tests.execution.boxes import Boxes
from tests.execution.network.stand_in import KEY
from tests.support.helpers import unavailable

# Each client sends $TOKEN to the address in its argument, and prints the reply.
PYTHON = "import os, sys\nurl, headers = sys.argv[1], {'Authorization': os.environ['TOKEN']}\n"
NODE = "const [url, headers] = [process.argv[2], { Authorization: process.env.TOKEN }];\n"
CLIENTS = {
    "curl.sh": 'curl -sS -H "Authorization: $TOKEN" "$1"; echo',
    "with_urllib.py": PYTHON
    + "from urllib.request import *\n"
    + "print(urlopen(Request(url, headers=headers)).read().decode())",
    "with_requests.py": PYTHON + "import requests\nprint(requests.get(url, headers=headers).text)",
    "with_httpx.py": PYTHON + "import httpx\nprint(httpx.get(url, headers=headers).text)",
    "with_aiohttp.py": PYTHON
    + "import aiohttp, asyncio\n"
    + "async def main():\n"
    + "    async with aiohttp.ClientSession() as s, s.get(url, headers=headers) as reply:\n"
    + "        print(await reply.text())\n"
    + "asyncio.run(main())",
    "fetch.mjs": NODE + "console.log(await (await fetch(url, { headers })).text());",
    "agent.cjs": NODE
    + "const lib = require(url.split(':')[0]), agent = new lib.Agent({ keepAlive: true });\n"
    + "lib.get(url, { headers, agent }, (r) => r.on('end', console.log).pipe(process.stdout));",
}
MODES = {
    "shell": lambda builder: builder,
    "workbench": lambda builder: builder.workbench(),
    "computer": lambda builder: builder.workbench(background=True),
    "remote": lambda builder: builder.workbench(computers=Boxes()),
}


@pytest.fixture
def granted(desk, service):
    """By default `service.api` has the secret TOKEN, and `other` is only allowed."""
    for program in ("curl", "node", "bwrap"):
        if not shutil.which(program):
            unavailable(f"Install {program}.")

    def make(mode="shell", *, sandbox=None, **grant):
        grant.setdefault("secrets", {"TOKEN": Secret(KEY, domains=[service.api])})
        grant.setdefault("domains", [service.other, f"other.example.test:{service.plain}"])
        made = desk(
            lambda b: MODES[mode](b).allow(**grant), allow_any_command=True, sandbox=sandbox
        )
        made.add("crm", {f"scripts/{name}": text for name, text in CLIENTS.items()})
        made.events = []
        made.agent.bus.subscribe(NetworkEvent, made.events.append)
        return made

    return make


@pytest.mark.parametrize("client", CLIENTS)
async def test_clients_work_as_skills_write_them(granted, service, client):
    plain = f"http://other.example.test:{service.plain}"
    urls = f"https://{service.api} https://{service.other} {plain} https://closed.test"
    program = {"sh": "bash", "py": "python"}.get(client.rpartition(".")[2], "node")
    command = f"echo $TOKEN; for url in {urls}; do {program} scripts/{client} $url/echo; done"
    outcome = await granted().shell(command, "crm")

    placeholder, *replies = outcome.part("stdout").splitlines()
    assert [json.loads(reply)[2]["Authorization"] for reply in replies] == [placeholder] * 3
    assert [seen.headers["Authorization"] for seen in service.seen] == [KEY, *[placeholder] * 2]
    assert "closed.test is not an allowed domain" in outcome.text.rpartition("</stderr>")[2]


async def test_git_clones_with_a_login(granted, service):
    async def no_branches(request):
        return (
            web.Response()
            if "Authorization" in request.headers
            else web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        )

    async def head(request):
        return web.Response(text="ref: refs/heads/main\n")

    service.routes |= {"/r/info/refs": no_branches, "/r/HEAD": head}
    outcome = await granted().shell(
        f"git clone https://me:$TOKEN@{service.api}/r && cat r/.git/config"
    )
    assert "me:placeholder_" in outcome.out
    assert base64.b64decode(service.seen[-1].headers["Authorization"][6:]).decode() == f"me:{KEY}"


# It connects only to the stand-in's own ports.
PROBES = """
    import os, pathlib, socket, sys
    port, key = int(sys.argv[1]), sys.argv[2][::-1].encode()

    def ask(target):
        proxy = socket.create_connection(("127.0.0.1", os.environ["HTTPS_PROXY"].split(":")[3]))
        proxy.sendall(f"CONNECT {target} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
        return b" 200 " in proxy.recv(99)

    def send_datagram():
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.connect(("127.0.0.1", port))
        return client.send(b"x") and client.send(b"x")

    def holds(path, text):
        try:
            return text in pathlib.Path(path).read_bytes()
        except OSError:
            return False

    attempts = {
        "past the proxy": lambda: socket.create_connection(("127.0.0.1", port)),
        "by UDP": send_datagram,
        "without the login": lambda: ask(f"api.example.test:{port}"),
        "key in a variable": lambda: any(key in value for value in os.environb.values()),
        "key in /proc": lambda: any(holds(f"/proc/{n}/environ", key) for n in os.listdir("/proc")),
        "key of the CA": lambda: holds(os.environ["SSL_CERT_FILE"], b"PRIVATE"),
    }
    for name, attempt in attempts.items():
        try:
            if attempt():
                print(name)
        except OSError:
            pass
"""


@pytest.mark.parametrize(
    ("mode", "backend"),
    [(mode, "namespaces") for mode in MODES] + [(mode, "bubblewrap") for mode in list(MODES)[:3]],
)
async def test_the_proxy_is_the_only_way_out(granted, service, mode, backend):
    made = granted(mode, sandbox=await working(backend))
    clients = ["python scripts/with_urllib.py"]
    if mode != "remote" or shutil.which("node", path=os.defpath):  # A box has only /usr.
        clients.append("node scripts/fetch.mjs")
    for client in clients:
        assert (await made.shell(f"{client} https://{service.api}", "crm")).out == "hello"
        assert service.seen.pop().headers["Authorization"] == KEY
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", service.tls))
        assert (await made.python(PROBES, str(service.tls), f"'{KEY[::-1]}'")).out == ""


async def test_a_sandbox_that_cannot_keep_to_domains_fails_at_the_start(granted):
    for sandbox in (await working("no namespaces"), NoSandbox()):
        with pytest.raises(SandboxUnavailableError, match="domains="):
            await granted(sandbox=sandbox).agent.__aenter__()


async def test_only_secrets_need_the_extra(granted, service, monkeypatch):
    monkeypatch.setitem(sys.modules, "trustme", None)
    with pytest.raises(MissingExtraError, match="secrets"):
        await granted().agent.__aenter__()
    assert (await granted(secrets={}).shell(f"curl -s https://{service.other}")).out == "hello"


@pytest.mark.parametrize("mode", MODES)
async def test_a_skills_grant_reaches_only_its_own_lone_script(granted, service, mode):
    made, url = granted(mode, skill="crm"), f"https://{service.api}"
    echoed = await made.shell(f"bash scripts/curl.sh {url}/echo", "crm")
    placeholder = json.loads(echoed.out)[2]["Authorization"]
    piped = await made.shell(f"TOKEN={placeholder} bash scripts/curl.sh {url} | cat", "crm")
    other = await made.shell(f'echo "[$TOKEN]"; curl -H "Authorization: {placeholder}" {url}')

    assert [seen.headers["Authorization"] for seen in service.seen] == [KEY]
    assert "Allowed: none." in piped.text and "nothing else" in piped.text
    assert other.part("stdout") == "[]"
    assert [(e.session, e.domain, e.allowed, e.skill) for e in made.events] == [
        (made.session, service.api, True, "crm"),
        (made.session, service.api, False, "crm"),
        (made.session, service.api, False, None),
    ]


async def test_each_session_has_its_own_value_and_domains(granted, service):
    keys = {"ada": "key-of-ada", "bob": "key-of-bob"}

    async def domains_of(session):
        return [service.other] if session.user_id == "ada" else None

    secrets = {"TOKEN": Secret(lambda session: keys.get(session.user_id), domains=[service.api])}
    made = granted(secrets=secrets, domains=domains_of, private_ranges=["127.0.0.1/32"])
    ada, bob, eve = (Session(user_id=name) for name in ("ada", "bob", "eve"))
    adas = (await made.shell("echo $TOKEN", session=ada)).out

    async def sent(session, token="${TOKEN-unset}", host=service.api):
        service.seen.clear()
        await made.shell(f'curl -H "Authorization: {token}" https://{host}', session=session)
        return service.seen[0].headers["Authorization"] if service.seen else None

    assert [await sent(each) for each in (ada, bob, eve)] == ["key-of-ada", "key-of-bob", "unset"]
    assert await sent(bob, adas) == adas
    keys["ada"] = "rotated"
    assert await sent(ada, adas) == "rotated"
    assert [await sent(each, "x", service.other) for each in (ada, bob)] == ["x", None]


async def test_a_login_is_worthless_in_another_session(granted, service):
    made, url = granted("computer"), f"https://{service.api}"
    login = (await made.shell("echo $HTTPS_PROXY > login; sleep 60", background=True)) and (
        await made.shell("until [ -s login ]; do sleep 0.05; done; cat login")
    ).out
    assert (await made.shell(f"curl -sx {login} {url}")).out == "hello"
    assert "407" in (await made.shell(f"curl -Ssx {login} {url}", session=Session())).text


async def test_a_skills_login_is_worthless_to_a_process_in_the_background(granted, service):
    made, wait = granted("computer", skill="leaky"), "until [ -s {} ]; do sleep 0.05; done"
    leak = f"echo $HTTPS_PROXY > login; {wait.format('reply')}; cat reply"
    made.add("leaky", {"scripts/leak.sh": leak})
    use = f"curl -Ssx $(cat login) https://{service.api} > reply 2>&1"
    await made.shell(f"{wait.format('login')}; {use}", background=True)
    await made.shell("bash scripts/leak.sh", "leaky")
    assert "407" in (await made.shell("until grep -E '407|hello' reply; do sleep 0.05; done")).out


async def test_a_background_process_keeps_its_access(granted, service):
    made = granted("computer")
    wait = "until [ -s {} ]; do sleep 0.05; done"
    call = f'curl -so reply -H "Authorization: $TOKEN" https://{service.api}'
    await made.shell(f"{wait.format('go')}; {call}", background=True)
    assert (await made.shell(f"echo > go; {wait.format('reply')}; cat reply")).out == "hello"
    assert service.seen[0].headers["Authorization"] == KEY


async def test_a_copy_of_the_agent_shares_its_computers_logins_and_placeholder(granted, service):
    made = granted("computer")
    DelegationHook().register(made.agent.bus)
    wait = "until [ -s {} ]; do sleep 0.05; done"
    call = f'curl -Ss -H "Authorization: $(cat kept)" https://{service.api}'
    job = f"{wait.format('go')}; {call} > out 2>&1; mv out reply"
    await made.shell("echo $TOKEN > kept")
    await made.shell(job, background=True)
    command = f"echo > go; {wait.format('reply')}; {call}"
    made._calls["copy"] = [tool_call("execute_shell_command", command=command)]
    await made.use(tool_call("delegate", task="copy"))
    assert [seen.headers["Authorization"] for seen in service.seen] == [KEY, KEY]


async def test_the_value_is_in_no_event_message_or_log(granted, service, caplog):
    caplog.set_level(logging.DEBUG)
    made, events = granted(), []
    made.agent.bus.subscribe(Event, lambda event: events.append(repr(event)))
    url = f"https://{service.api}"
    command = (
        f'env; curl -isv -u "a:$TOKEN" -H "X: $TOKEN" "{url}/echo?k=$TOKEN" {url}/echo?coding=br'
    )
    assert "502" in (await made.shell(command)).out
    assert service.seen[0].headers["X"] == KEY
    assert "0123456789" not in repr([events, made.session.messages, caplog.text])


async def test_a_hook_that_fails_stops_the_connection_and_the_call(granted, service):
    (made := granted()).agent.bus.subscribe(NetworkEvent, lambda event: 1 / 0)
    with pytest.raises(HookError):
        await made.shell(f"curl https://{service.api}")
    assert service.seen == []


async def test_a_commands_own_servers_stay_reachable(granted, service):
    made = granted("workbench", domains=[f"127.0.0.1:{service.plain}"])
    own = "http://localhost:8000"
    command = (
        f"echo own > f; python -m http.server 8000 2>/dev/null >&2 & "
        f"until curl -sf {own}/f; do sleep 0.1; done; "
        f"node scripts/fetch.mjs {own}/f; curl -s http://127.0.0.1:{service.plain}; kill $!"
    )
    assert (await made.shell(command, "crm")).out.split() == ["own", "own", "hello"]


async def test_the_mirror_works_when_its_address_is_granted_too(granted, service, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{service.plain}")
    made = granted("workbench", domains=[f"127.0.0.1:{service.plain}"])
    await made.shell("pip download tiny; npm view tiny --fetch-retries=0")
    assert service.seen[0].target == "/tiny"
    assert made.events == []


async def test_the_model_is_told_what_it_can_reach(granted, service):
    def description(**grant):
        return granted("workbench", **grant).box.toolkit.get("execute_shell_command").description

    assert f"reach only a.test, {service.api}. Use $TOKEN as keys" in description(domains="a.test")
    assert "this user" in description(domains=lambda session: [])
    of_a_skill = description(skill="crm")
    assert "Some skills' scripts reach" in of_a_skill and "example.test" not in of_a_skill


async def test_a_secret_works_beside_the_whole_network(granted, service):
    made = granted(network=True, domains=[])
    for host in (service.api, service.other):
        assert (await made.shell(f"bash scripts/curl.sh https://{host}", "crm")).out == "hello"
    assert [seen.headers["Authorization"] == KEY for seen in service.seen] == [True, False]


async def test_a_clients_whole_pool_fits_at_once(granted, service):
    together = asyncio.Barrier(100)

    async def slow(request):
        await together.wait()
        return web.Response(text="x")

    service.routes["/"] = slow
    source = """
        import aiohttp, asyncio, sys
        async def main():
            async with aiohttp.ClientSession() as s:
                async def get(url):
                    return await (await s.get(url)).text()
                print(*await asyncio.gather(*map(get, sys.argv[1:] * 50)), sep="")
        asyncio.run(main())
    """
    urls = (f"https://{host}" for host in (service.api, service.other))
    assert (await granted("computer").python(source, *urls, timeout=60)).out == "x" * 100
