"""TLS and the address's options, side by side with psql."""

import asyncio
import os
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from agentskills._internal import postgres_pool
from agentskills._internal.postgres_pool import PostgresPool, parse_postgres_address
from agentskills.errors import ConfigurationError, RepositoryError
from tests.support.helpers import eventually, unavailable
from tests.support.postgres import Postgres, sql

IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
RULES = """
host all postgres 127.0.0.1/32 trust
host all scram 127.0.0.1/32 scram-sha-256
host all clear 127.0.0.1/32 password
hostssl all client 127.0.0.1/32 cert
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Self-signed certificates, and a list in which the server's is revoked."""
    if not shutil.which("openssl"):
        unavailable("Install openssl.")
    folder = tmp_path_factory.mktemp("certificates")
    (folder / "index").touch()
    (folder / "ca.cnf").write_text("[ca]\ndefault_ca=c\n[c]\ndatabase=index\ndefault_md=sha256\n")
    commands = [
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        for name in ("server", "other", "client")
    ]
    as_authority = "ca -config ca.cnf -cert server.crt -keyfile server.key"
    commands += [
        f"{as_authority} -revoke server.crt",
        f"{as_authority} -gencrl -crldays 2 -out crl",
    ]
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    (folder / "services").write_text("[strict]\nsslmode=require\n")
    (folder / "home/.postgresql").mkdir(parents=True)
    shutil.copy(folder / "other.crt", folder / "home/.postgresql/root.crt")
    return folder


def install(server, files, name, as_name):
    for kind in ("crt", "key"):
        path = shutil.copy(files / f"{name}.{kind}", server.folder / f"data/{as_name}.{kind}")
        if server.user:
            shutil.chown(path, server.user)


@pytest.fixture(scope="module")
def server(files):
    settings = ("ssl=on", "ssl_ca_file=client.crt", "ssl_max_protocol_version=TLSv1.2")
    server = Postgres(*(word for setting in settings for word in ("-c", setting)))
    install(server, files, "server", "server")
    install(server, files, "client", "client")
    (server.folder / "data/pg_hba.conf").write_text(RULES)
    with server:
        for user in ("scram", "clear", "client"):
            sql(f"{server.url}/postgres", f"CREATE USER {user} PASSWORD 'pässword'")
        yield server


@pytest.fixture(autouse=True)
def no_settings_of_the_developer(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def pool_for(url, tls=False):
    return PostgresPool(parse_postgres_address(url, ()), 2, 30, tls, create=False)


def open_sockets():
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return {link for link in links if "socket:" in link}


async def ask(url, statement=IS_ENCRYPTED, tls=False):
    before, pool = open_sockets(), pool_for(url, tls)
    try:
        return (await pool.run(lambda connection: connection.query(statement)))[0][0]
    finally:
        await pool.aclose()
        # After a refused login, asyncpg ends TLS in the background. The loop must outlast that.
        await eventually(lambda: open_sockets() <= before)


# The server or the user, the address's options, the variables, and the outcome.
CASES = [
    ("plain", "", "", "plain"),
    ("plain", "sslmode=allow", "", "plain"),
    ("plain", "sslmode=require", "", "refused"),
    ("plain", "", "PGSSLMODE=verify-full", "refused"),
    ("plain", "", "PGREQUIRESSL=1", "refused"),
    ("plain", "", "PGSERVICE=strict PGSERVICEFILE={}/services", "refused"),
    ("plain", "", "PGGSSENCMODE=require", "refused"),
    ("plain", "", "PGCHANNELBINDING=require", "refused"),
    ("plain", "sslmode=disable", "PGSSLMODE=require", "plain"),
    ("postgres", "", "", "tls"),
    ("postgres", "sslmode=disable", "", "plain"),
    ("postgres", "sslmode=require", "", "tls"),
    ("postgres", "sslmode=require", "PGSSLROOTCERT={}/other.crt", "refused"),
    ("postgres", "sslmode=require", "HOME={}/home", "refused"),
    ("postgres", "sslmode=verify-ca", "", "refused"),
    ("postgres", "sslmode=verify-full&sslrootcert={}/server.crt", "", "tls"),
    ("postgres", "sslmode=verify-full&sslrootcert={}/absent.crt", "", "refused"),
    ("postgres", "sslrootcert={}/server.crt", "PGSSLMODE=verify-ca PGSSLCRL={}/crl", "refused"),
    ("postgres", "sslmode=require&ssl_min_protocol_version=TLSv1.3", "", "refused"),
    ("localhost", "sslmode=verify-ca&sslrootcert={}/server.crt", "", "tls"),
    ("localhost", "sslmode=verify-full&sslrootcert={}/server.crt", "", "refused"),
    ("client", "sslmode=require", "", "refused"),
    ("client", "sslmode=require&sslcert={}/client.crt", "PGSSLKEY={}/client.key", "tls"),
    ("scram", "sslmode=require&channel_binding=require&connect_timeout=30", "", "tls"),
    ("scram", "sslmode=disable&channel_binding=require", "", "refused"),
    ("scram", "sslmode=require&channel_binding=require&sslrootcert={}/other.crt", "", "refused"),
    ("clear", "channel_binding=prefer", "", "tls"),
    ("clear", "channel_binding=require", "", "refused"),
    ("postgres", "channel_binding=require", "", "refused"),
]


@pytest.mark.parametrize(("who", "options", "variables", "expected"), CASES)
def test_a_connection_is_as_psql_makes_it(
    who, options, variables, expected, server, postgres_server, files, monkeypatch
):
    start = {
        "plain": postgres_server,
        "localhost": f"postgresql://postgres@localhost:{server.port}",
    }
    url = start.get(who, f"postgresql://{who}:p%C3%A4ssword@127.0.0.1:{server.port}")
    url += f"/postgres?{options.replace('{}', str(files))}"
    for assignment in variables.replace("{}", str(files)).split():
        monkeypatch.setenv(*assignment.split("="))
    command = [server.programs / "psql", "-XAtw", "-c", IS_ENCRYPTED, url]
    said = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    assert {"t": "tls", "f": "plain", "": "refused"}[said] == expected
    outcome = "refused"
    with suppress(RepositoryError, ConfigurationError):
        outcome = "tls" if asyncio.run(ask(url)) else "plain"
    assert outcome == expected


@pytest.mark.parametrize("options", ["sslrootcert=system", "sslrootcert=system&sslmode=require"])
async def test_the_systems_authorities_mean_full_verification(
    options, server, postgres_server, files, monkeypatch
):
    """As psql has it from version 16."""
    url = f"{server.url}/postgres?{options}"
    with pytest.raises(RepositoryError, match="rejected SSL"):
        await ask(f"{postgres_server}/postgres?{options}")
    with pytest.raises(RepositoryError, match="certificate verify failed"):
        await ask(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "server.crt"))
    assert await ask(url)
    with pytest.raises(RepositoryError, match="not valid for 'localhost'"):
        await ask(url.replace("127.0.0.1", "localhost"))


async def test_tls_true_or_a_context_verifies_whatever_the_address_says(server, files):
    url = f"{server.url}/postgres?sslmode=disable"
    with pytest.raises(RepositoryError, match="certificate verify failed"):
        await ask(url, tls=True)
    context = await asyncio.to_thread(ssl.create_default_context, cafile=files / "server.crt")
    assert await ask(url, tls=context)


@contextmanager
def with_certificate(server, files, name):
    def switch(name):
        install(server, files, name, "server")
        server.kill()
        server.start()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(switch, name).result()
        try:
            yield
        finally:
            thread.submit(switch, "server").result()


async def test_with_channel_binding_each_certificate_must_be_proven(server, files, monkeypatch):
    proofs, prove = [], postgres_pool.proven_certificate

    async def counted(*arguments):
        proofs.append(await prove(*arguments))
        return proofs[-1]

    monkeypatch.setattr(postgres_pool, "proven_certificate", counted)
    url = f"postgresql://scram:pässword@127.0.0.1:{server.port}/postgres?channel_binding=require"
    with pytest.raises(RepositoryError, match="password authentication failed"):
        await ask(url.replace("päss", "wrong"))
    pool = pool_for(url)
    for _ in range(2):
        await pool.run(lambda connection: connection.query("SELECT 1"))
        await pool.aclose()
    assert len(proofs) == 1
    with with_certificate(server, files, "other"):
        await pool.run(lambda connection: connection.query("SELECT 1"))
        await pool.aclose()
    assert len(set(proofs)) == 2


async def test_the_options_that_hosted_databases_hand_out_apply(postgres_server):
    url = f"{postgres_server}/postgres?application_name=mine&options=-c%20work_mem%3D7MB"
    url += "&target_session_attrs=read-write&pgbouncer=true&connect_timeout=0"
    both = "SELECT current_setting('application_name') || current_setting('work_mem')"
    assert await ask(url, both) == "mine7MB"
    timed_out = pytest.raises(RepositoryError, match="connect_timeout")
    with socket.create_server(("127.0.0.1", 0)) as silent, timed_out:
        await ask(f"postgresql://u@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=1")
    for wrong in ("connect_timeout=soon", "channel_binding=yes", "sslmode=on", "host=elsewhere"):
        with pytest.raises(ConfigurationError):
            pool_for(f"{postgres_server}/postgres?{wrong}")
