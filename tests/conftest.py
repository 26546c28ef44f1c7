import os
from urllib.parse import urlsplit

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings
from pydantic import TypeAdapter

from tests.support.mariadb import Database, MariaDB
from tests.support.postgres import Postgres, PostgresDatabase
from tests.support.provider import Provider

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Its first use in a process scans the disk for plugins, which would fail whichever test came first.
TypeAdapter(int)


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": bool(os.environ.get("AGENTSKILLS_TEST_UVLOOP"))}


@pytest.fixture(autouse=True)
def blockbuster():
    """Fails on a blocking call in the event loop, if our code is anywhere on the stack."""
    with blockbuster_ctx("agentskills") as guard:
        for function in guard.functions.values():
            function.can_block_in("_side_loop.py", "pump")  # litellm, on a loop of its own.
            # Tests' own set-up, which calls our code or is called by it.
            function.can_block_in("tests/repositories/conftest.py", "commit")
            function.can_block_in("tests/repositories/test_contract.py", "create")
        yield guard


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch, tmp_path_factory):
    """No test may reach a real provider or the developer's own settings."""
    if request.node.get_closest_marker("live"):
        return
    for name in list(os.environ):
        ours = name.startswith("AGENTSKILLS_") and not name.startswith("AGENTSKILLS_TEST_")
        if ours or name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AGENTSKILLS_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="session")
def mysql_server(tmp_path_factory):
    """The URL, without a database, of a server on which the tests may create databases."""
    if url := os.environ.get("AGENTSKILLS_TEST_MYSQL"):
        yield urlsplit(url)._replace(path="", query="").geturl()
    else:
        with MariaDB(tmp_path_factory.mktemp("mariadb")) as server:
            yield server.url


@pytest.fixture
def database(mysql_server):
    database = Database(mysql_server)
    yield database
    database.sql("DROP DATABASE IF EXISTS DB")
    database.connection.close()


@pytest.fixture(scope="session")
def postgres_server():
    if url := os.environ.get("AGENTSKILLS_TEST_POSTGRES"):
        yield urlsplit(url)._replace(path="", query="").geturl()
    else:
        with Postgres() as server:
            yield server.url


@pytest.fixture
def postgres_database(postgres_server):
    yield (database := PostgresDatabase(postgres_server))
    database.drop()
