"""The proxy by itself, with clients in this process."""

import asyncio
import base64
import gzip
import logging
import ssl
from contextlib import AsyncExitStack, suppress
from functools import partial
from ipaddress import ip_address
from types import SimpleNamespace

import httpx
import pytest
import trustme
from aiohttp import web
from anyio import to_thread

from agentskills import Session
from agentskills.errors import ConfigurationError
from agentskills.execution._network import proxy as proxy_module
from agentskills.execution._network.access import Access
from agentskills.execution._network.certificates import Authority, trusted_by_host
from agentskills.execution._network.grants import NetworkGrant, Secret
from agentskills.execution._network.outbound import Outbound
from agentskills.execution._network.proxy import Proxy
from agentskills.execution._services import MAX_CONNECTIONS, on_hosts_loopback
from tests.execution.network.stand_in import KEY
from tests.support.helpers import eventually


@pytest.fixture
async def command(service, caplog):
    """Makes a command's account. By default `service.api` has a secret, and `other` has none."""
    caplog.set_level(logging.DEBUG, "agentskills")

    async def make(domains=None, private_ranges=()):
        plain = f"api.example.test:{service.plain}"
        secrets = {"K": Secret(KEY, domains=[service.api, plain])}
        domains = domains or [service.other, f"other.example.test:{service.plain}"]
        grant = NetworkGrant.parse(domains, secrets, private_ranges)
        access = await Access.of([grant], Session(), has_network=False)
        trusted, authority = await to_thread.run_sync(trusted_by_host), Authority()
        proxy, events = Proxy(await to_thread.run_sync(Outbound, trusted), authority), []

        async def report(*event):
            events.append(event)

        port = await stack.enter_async_context(on_hosts_loopback(partial(proxy.serve, "ours")))
        running = await stack.enter_async_context(AsyncExitStack())
        account = running.enter_context(proxy.account("ours", access, report))
        tls = ssl.create_default_context(cadata=trusted + authority.certificate)
        address = f"http://{account.login}@127.0.0.1:{port}"
        client = httpx.AsyncClient(proxy=address, verify=tls, timeout=60, trust_env=False)
        await stack.enter_async_context(client)

        async def raw(line, headers="", login=account.login):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(writer.close)
            login = f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"
            writer.write(f"{line} HTTP/1.1\r\nHost: x\r\n{login}\r\n{headers}\r\n".encode())
            return (await reader.readuntil(b"\r\n\r\n")).decode(), reader, writer

        key, notes, end = access.secrets["K"].placeholder, account.notes, running.aclose
        return SimpleNamespace(**locals())

    async with AsyncExitStack() as stack:
        yield make
    assert not [r for r in caplog.get_records("call") if r.name == "agentskills"]


async def test_the_value_goes_into_headers_a_login_and_the_query_only(service, command):
    made = await command()
    key, url = made.key, f"https://{service.api}"
    await made.client.post(f"{url}/{key}?k={key}", headers={"X-Key": f"a {key}"}, content=key)
    await made.client.get(url, auth=("ada", key))

    first, second = service.seen
    assert first.target == f"/{key}?k=sk-live%2F4f9a%2B%22Zq%3D0123456789"
    assert (first.headers["X-Key"], first.body) == (f"a {KEY}", key.encode())
    assert base64.b64decode(second.headers["Authorization"][6:]) == f"ada:{KEY}".encode()
    assert first.connection == second.connection
    assert made.events == [(service.api, True)]


async def test_the_value_goes_to_no_other_host_and_never_without_tls(service, command):
    made = await command()
    plain = [f"http://{name}.example.test:{service.plain}" for name in ("api", "other")]
    for url in (f"https://{service.other}", *plain):
        redirect = f"https://{service.api}/redirect?to={url}/?k={made.key}"
        await made.client.get(redirect, headers={"X-Key": made.key}, follow_redirects=True)
        assert service.seen[-2].headers["X-Key"] == KEY
        arrived = service.seen[-1]
        assert (arrived.host, arrived.target) == (url.partition("//")[2], f"/?k={made.key}")
        assert arrived.headers["X-Key"] == made.key
        assert "Proxy-Authorization" not in arrived.headers


@pytest.mark.parametrize("coding", ["", "gzip"])
async def test_a_reply_that_repeats_the_value_shows_the_placeholder(service, command, coding):
    made = await command()
    url = f"https://{service.api}/echo?k={made.key}&coding={coding}"
    for options in ({"headers": {"Authorization": made.key}}, {"auth": (made.key, "")}):
        reply = await made.client.get(url, **options)
        target, query, headers = reply.json()
        sent = reply.request.headers["Authorization"]
        assert (target, query["k"]) == (reply.url.raw_path.decode(), made.key)
        assert headers["Authorization"] == sent
        assert coding or (reply.headers["X-Said"], reply.reason_phrase) == (sent, f"OK {sent}")


async def test_a_reply_that_cannot_be_checked_is_withheld(service, command):
    made = await command()
    reply = await made.client.get(
        f"https://{service.api}/echo?coding=br", headers={"Upgrade": "h2c"}
    )
    assert (reply.status_code, made.notes) == (502, [reply.text.strip()])
    assert service.seen[0].headers["Accept-Encoding"] == "identity"
    assert "Upgrade" not in service.seen[0].headers


async def test_a_stream_passes_at_once_but_for_the_start_of_a_value(service, command):
    made = await command()
    parts = {"before": f"one {KEY[:9]}", "after": f"{KEY[9:]} two"}
    async with made.client.stream("GET", f"https://{service.api}/pause", params=parts) as reply:
        pieces = reply.aiter_text()
        assert await anext(pieces) == "one "
        service.go_on.set()
        assert "".join([piece async for piece in pieces]) == f"{made.key} two"


async def test_large_bodies_pass_whole(service, command):
    made, body = await command(), bytes(range(256)) * 8192

    async def packed(request):
        return web.Response(body=gzip.compress(body), headers={"Content-Encoding": "gzip"})

    async def pieces():
        yield body

    service.routes["/"] = packed
    for host in (service.api, service.other):
        for content in (body, pieces()):
            reply = await made.client.put(f"https://{host}", content=content)
            assert reply.content == service.seen[-1].body == body


async def test_replies_without_a_body_early_or_cut_short(service, command):
    made, url = await command(), f"https://{service.api}"

    async def cut(request):
        await (response := web.StreamResponse(headers={"Content-Length": "9"})).prepare(request)
        await response.write(b"half\n")
        request.transport.close()
        return response

    async def cut_gzip(request):
        return web.Response(
            body=gzip.compress(b"half\n")[:-4], headers={"Content-Encoding": "gzip"}
        )

    service.routes |= {"/cut": cut, "/cut.gz": cut_gzip}
    assert (await made.client.head(url)).headers["Content-Length"] == "5"
    assert (await made.client.put(f"{url}/early", content=bytes(2**24))).status_code == 413
    for path in service.routes:
        with pytest.raises(httpx.RemoteProtocolError):
            await made.client.get(url + path)


async def test_a_connection_that_the_server_closed_is_opened_again(service, command):
    made = await command()
    await made.client.get(f"https://{service.api}")
    [connection] = service.runner.server.connections
    connection.transport.abort()
    await eventually(lambda: not service.runner.server.connections)
    assert (await made.client.get(f"https://{service.api}")).text == "hello"


async def test_an_untrusted_certificate_gets_no_request(service, command):
    trustme.CA().cert_pem.write_to_path(service.ca_file)
    made = await command()
    reply = await made.client.get(f"https://{service.api}", headers={"X-Key": made.key})
    assert (reply.status_code, service.seen) == (502, [])
    assert "certificate is not trusted" in made.notes[0]


async def test_a_certificate_for_another_name_gets_no_request(service, command):
    service.api = f"stranger.test:{service.tls}"
    made = await command()
    assert "mismatch" in (await made.client.get(f"https://{service.api}")).text
    assert service.seen == []


async def test_a_script_cannot_ask_an_allowed_address_for_another_site(service, command):
    made = await command()
    await made.client.get(f"https://{service.api}", headers={"Host": "a.wild.test"})
    assert service.seen.pop().host == service.api
    made.tls.check_hostname = False
    for name in ("a.wild.test", None):
        *_, writer = await made.raw(f"CONNECT {service.other}")
        with pytest.raises(ConnectionError):
            await writer.start_tls(made.tls, server_hostname=name)
    assert made.notes == [f"TLS to {service.other} must ask for that same name."]


async def test_the_address_that_was_checked_is_the_one_that_is_used(service, command, monkeypatch):
    answers = [[ip_address("127.0.0.1")]]

    async def resolve_once(self, host):
        return answers.pop()

    monkeypatch.setattr(Outbound, "resolve", resolve_once)
    made = await command([f"*.wild.test:{service.tls}"], ["127.0.0.1/32"])
    assert (await made.client.get(f"https://a.wild.test:{service.tls}")).text == "hello"


async def test_each_host_on_one_plain_connection_is_checked(service, command):
    made = await command()
    hosts = [f"{name}.example.test:{service.plain}" for name in ("api", "other", "closed")]
    _, reader, writer = await made.raw(f"HEAD http://{hosts[0]}/")
    for host, status in zip(hosts[1:], (b" 200 ", b" 403 "), strict=True):
        writer.write(f"HEAD http://{host}/ HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert status in await reader.readuntil(b"\r\n\r\n")
    assert [seen.host for seen in service.seen] == hosts[:2]
    assert made.events == list(zip(hosts, (True, True, False), strict=True))


async def test_failures_are_told_apart_from_refusals_and_notes_are_few(service, command):
    made = await command(["unknown.test"])
    assert "was not found" in (await made.client.get("http://unknown.test")).text
    for number in range(9):
        with pytest.raises(httpx.ProxyError, match=f"403 {number}.test is not an allowed domain"):
            await made.client.get(f"https://{number}.test")
    assert (len(made.notes), made.events[0]) == (5, ("unknown.test", True))


async def test_a_login_works_in_its_scope_until_its_command_ends(service, command):
    made = await command()
    with made.proxy.account("another session", made.access, made.report) as foreign:
        for login in ("sandbox:guess", foreign.login):
            assert " 407 " in (await made.raw(f"CONNECT {service.api}", login=login))[0]
    head, reader, _ = await made.raw(f"CONNECT {service.api}")
    assert " 200 " in head
    await made.end()
    assert await reader.read() == b""
    assert " 407 " in (await made.raw(f"CONNECT {service.api}"))[0]


async def test_malformed_and_oversized_requests_are_refused(service, command):
    made, url = await command(), f"http://api.example.test:{service.plain}/"
    for status, line, headers in [
        (400, "GET /", ""),
        (400, "GET ftp://api.example.test/", ""),
        (400, f"GET http://{service.api}@closed.test/", ""),
        (400, f"GET {url}", "no header\r\n"),
        (400, f"CONNECT {service.api}", "Content-Length: 1\r\n\r\nx"),
        (431, f"GET {url}", f"X: {'x' * 70_000}\r\n"),
        (431, f"GET {url}", f"X: {'x' * 300_000}\r\n"),
    ]:
        assert f" {status} " in (await made.raw(line, headers))[0], line
    _, reader, writer = await made.raw(f"CONNECT {service.api}")
    writer.write(b"GET http://closed.test/ HTTP/1.1\r\nHost: x\r\n\r\n")
    assert b" 400 " in await reader.readline()
    assert service.seen == []


async def test_a_request_with_two_lengths_is_passed_with_one(service, command):
    made = await command()
    lengths = "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n"
    await made.raw(f"PUT http://other.example.test:{service.plain}/", lengths)
    assert service.seen[0].body == b"hi"
    assert "Content-Length" not in service.seen[0].headers


async def test_extra_connections_wait_and_idle_ones_end(service, command, monkeypatch):
    made = await command()
    held = [await made.raw(f"CONNECT {service.other}") for _ in range(MAX_CONNECTIONS)]
    waiting = asyncio.create_task(made.raw(f"CONNECT {service.other}"))
    await asyncio.sleep(0.1)
    assert not waiting.done()
    monkeypatch.setattr(proxy_module, "IDLE_SECONDS", 0.5)
    held[0][2].close()
    _, reader, _ = await waiting
    assert await reader.read() == b""


async def test_a_connection_without_a_next_request_ends(service, command, monkeypatch):
    monkeypatch.setattr(proxy_module, "NEXT_REQUEST_SECONDS", 0.5)
    _, reader, _ = await (await command()).raw(f"GET http://other.example.test:{service.plain}/")
    assert await reader.read() == b"hello"


async def test_a_script_that_hangs_up_frees_the_servers_connection(service, command):
    made = await command()
    async with made.client.stream("GET", f"https://{service.api}/pause?before=a&after=b"):
        assert service.runner.server.connections
    await eventually(lambda: not service.runner.server.connections)


@pytest.fixture
async def hosts_proxy(service, monkeypatch):
    """A company's proxy, which sends everything to `service`. Yields the heads that it got."""
    heads = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        is_tunnel = head.startswith("CONNECT")
        far = await asyncio.open_connection(
            "127.0.0.1", service.tls if is_tunnel else service.plain
        )
        (writer if is_tunnel else far[1]).write(
            b"HTTP/1.1 200 OK\r\n\r\n" if is_tunnel else head.encode()
        )
        await asyncio.gather(copy(reader, far[1]), copy(far[0], writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        service.ports.add(port := server.sockets[0].getsockname()[1])
        for name in ("HTTPS_PROXY", "http_proxy"):
            monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{port}")
        yield heads


async def test_the_hosts_own_proxy_is_used(service, hosts_proxy, command, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "other.example.test")
    made = await command([f"*.wild.test:{service.tls}", service.other], ["127.0.0.1/32"])
    plain = f"http://api.example.test:{service.plain}"
    for url in (service.api, f"a.wild.test:{service.tls}", service.other):
        assert (await made.client.get(f"https://{url}")).text == "hello"
    assert (await made.client.get(plain)).text == "hello"

    # A name that had to be checked is passed on as the address that was checked.
    targets = [service.api, f"127.0.0.1:{service.tls}", f"{plain}/"]
    assert [head.split()[1] for head in hosts_proxy] == targets
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in hosts_proxy)


def test_the_hosts_certificates_are_gathered_without_its_keys(tmp_path, monkeypatch):
    first, second, third = (trustme.CA() for _ in range(3))
    (tmp_path / "with key").write_bytes(first.cert_pem.bytes() + first.private_key_pem.bytes())
    second.cert_pem.write_to_path(tmp_path / "0123abcd.0")
    third.cert_pem.write_to_path(tmp_path / "requests")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "with key"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "requests"))
    trusted = trusted_by_host()
    assert all(ca.cert_pem.bytes().decode() in trusted for ca in (first, second, third))
    assert "PRIVATE" not in trusted

    monkeypatch.setenv("https_proxy", "socks5://me:hunter2@127.0.0.1:1")
    with pytest.raises(ConfigurationError, match="must be http"):
        Outbound(trusted)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    with pytest.raises(ConfigurationError, match="missing"):
        trusted_by_host()


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_a_certificates_line_ends_do_not_matter(line_end, tmp_path, monkeypatch):
    pem = trustme.CA().cert_pem.bytes()
    (tmp_path / "ca.pem").write_bytes(pem.replace(b"\n", line_end))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert pem.decode() in trusted_by_host()


def test_a_damaged_certificate_is_a_configuration_error():
    lines = trustme.CA().cert_pem.bytes().decode().splitlines(keepends=True)
    with pytest.raises(ConfigurationError, match="CA certificates is damaged"):
        Outbound("".join(lines[:2] + lines[3:]))
