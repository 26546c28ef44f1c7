"""A real MariaDB of the tests' own, on a free loopback port.

With AGENTSKILLS_TEST_MYSQLD, it is that build of MySQL instead.
"""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import time
from urllib.parse import unquote, urlsplit

import pymysql

from tests.support.helpers import unavailable


def pytest_itemcollected(item):
    """With `-p tests.support.mariadb`, `-k mysql` also finds tests by their fixtures."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if "mysql_server" in item.fixturenames or "database" in parameters:
        item.extra_keyword_matches.add("mysql")


class MariaDB:
    def __init__(self, folder, *server_options):
        search = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/libexec"])
        mysqld = os.environ.get("AGENTSKILLS_TEST_MYSQLD")
        self._server = mysqld or shutil.which("mariadbd", path=search)
        installer = mysqld or shutil.which("mariadb-install-db", path=search)
        if not (self._server and installer):
            unavailable(
                "Install MariaDB (apt-get install mariadb-server), or set AGENTSKILLS_TEST_MYSQL."
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        self._folder = folder
        self._server_options = server_options
        self._options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        # A starting server deletes the temporary tables that it finds, including those of others.
        self._options += [f"--tmpdir={folder}"]
        if mysqld:
            self._options += ["--loose-mysqlx=OFF"]
            extra = ["--initialize-insecure"]
        else:
            self._options += ["--innodb-log-file-size=16M"]
            extra = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([installer, *self._options, *extra], check=True, capture_output=True)

    def start(self):
        options = ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"]
        options += [f"--log-error={self._folder}/log", "--pid-file=pid", *self._server_options]
        self._process = subprocess.Popen(
            [self._server, *self._options, *options], stderr=subprocess.DEVNULL
        )
        for _ in range(600):
            assert self._process.poll() is None, (self._folder / "log").read_text()
            try:
                return pymysql.connect(host="127.0.0.1", port=self.port, user="root").close()
            except pymysql.OperationalError:
                time.sleep(0.05)
        raise TimeoutError("MariaDB did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.kill()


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
