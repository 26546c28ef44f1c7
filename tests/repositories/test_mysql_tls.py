"""Both users of MySQL, against a MariaDB with a self-signed certificate for 127.0.0.1."""

import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from agentskills import Message
from agentskills.errors import RepositoryError, SessionStoreError
from agentskills.repositories import MySQLSkillRepository
from agentskills.sessions import MySQLSessionStore
from tests.support.helpers import skill, unavailable
from tests.support.mariadb import Database, MariaDB


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        unavailable("Install openssl.")
    folder = tmp_path_factory.mktemp("certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=tests -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture(scope="module")
def server(tmp_path_factory, certificate):
    options = [f"--ssl-cert={certificate}", f"--ssl-key={certificate.with_name('key.pem')}"]
    with MariaDB(tmp_path_factory.mktemp("mariadb"), *options) as running:
        (admin := Database(running.url)).sql("CREATE USER secure@'%' REQUIRE SSL")
        admin.sql("GRANT ALL ON *.* TO secure@'%'")
        admin.connection.close()
        yield running


@pytest.fixture
def trusting(certificate):
    return ssl.create_default_context(cafile=certificate)


async def use_repository(url, **options):
    async with MySQLSkillRepository(url, create_tables=True, **options) as repository:
        await repository.save(skill(), force=True)
        assert await repository.get_all_skill_names() == ["demo"]


async def use_store(url, **options):
    async with MySQLSessionStore(url, create_tables=True, **options) as store:
        async with store.open("s") as session:
            session.messages[:] = [Message("user", "Hello.")]
        assert [message.text for message in (await store.load("s")).messages] == ["Hello."]


def sockets_to(port):
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    return [row for row in rows if row[2].endswith(f":{port:04X}") and row[9] != "0"]


both = pytest.mark.parametrize("use", [use_repository, use_store])
REFUSED = (RepositoryError, SessionStoreError)


@both
async def test_a_trusted_certificate_gives_an_encrypted_connection(
    use, server, certificate, trusting, monkeypatch
):
    url = f"mysql://secure@127.0.0.1:{server.port}/db"
    with pytest.raises(REFUSED, match="Access denied"):  # This user cannot connect in the clear.
        await use(url)
    await use(url, tls=trusting)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    await use(f"{url}?tls=true")
    assert sockets_to(server.port) == []


@both
async def test_an_untrusted_certificate_is_refused(use, server):
    await use(url := f"{server.url}/db")  # So falling back to the clear would succeed.
    with pytest.raises(REFUSED):
        await use(url, tls=True)
    with pytest.raises(REFUSED):
        await use(f"{url}?tls=true")


@both
async def test_a_trusted_certificate_for_another_name_is_refused(
    use, server, certificate, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    await use(url := f"mysql://root@localhost:{server.port}/db")
    with pytest.raises(REFUSED):
        await use(url, tls=True)


@both
async def test_the_refusal_names_the_certificate(use, server):
    with pytest.raises(REFUSED, match="certificate verify failed"):
        await use(f"{server.url}/db", tls=True)


@both
async def test_a_server_without_tls_is_refused(use, database):
    if database.sql("SHOW VARIABLES LIKE 'have_ssl'") != [("have_ssl", "DISABLED")]:
        pytest.skip("This server offers TLS.")
    with pytest.raises(REFUSED, match="does not offer TLS"):
        await use(database.url, tls=True)
