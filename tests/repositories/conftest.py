import os
import secrets
import subprocess
from urllib.parse import unquote, urlsplit

import pymysql
import pytest

from agentskills.bundle._folder import write_folder
from tests.support.mariadb import MariaDB
from tests.support.nacos import Nacos


@pytest.fixture(scope="session")
def mysql_server(tmp_path_factory):
    """The URL, without a database, of a server on which the tests may create databases."""
    if url := os.environ.get("AGENTSKILLS_TEST_MYSQL"):
        yield urlsplit(url)._replace(path="", query="").geturl()
    else:
        with MariaDB(tmp_path_factory.mktemp("mariadb")) as server:
            yield server.url


class Database:
    """A database of one test's own, and another client's connection to its server."""

    def __init__(self, server):
        parts = urlsplit(server)
        self.name = f"agentskills_test_{secrets.token_hex(6)}"
        self.url = f"{server}/{self.name}"
        self.connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username),
            password=unquote(parts.password or ""),
            autocommit=True,
        )

    def sql(self, statement, *values):
        with self.connection.cursor() as cursor:
            cursor.execute(statement.replace("DB", self.name), values or None)
            return list(cursor.fetchall())


@pytest.fixture
def database(mysql_server):
    database = Database(mysql_server)
    yield database
    database.sql("DROP DATABASE IF EXISTS DB")
    database.connection.close()


@pytest.fixture
def nacos():
    with Nacos() as server:
        yield server


class GitRemote:
    def __init__(self, path):
        self.path, self.url = path, path.as_uri()
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def commit(self, *skills):
        for skill in skills:
            write_folder(self.path / "skills" / skill.name, skill._files())
        self.git("-c", "core.autocrlf=false", "add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def remote(tmp_path):
    return GitRemote(tmp_path / "team/tools")
