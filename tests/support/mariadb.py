"""A real MariaDB of the tests' own, on a free loopback port."""

import getpass
import os
import shutil
import socket
import subprocess
import time

import pymysql

from tests.support.helpers import unavailable


class MariaDB:
    def __init__(self, folder):
        search = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/libexec"])
        self._server = shutil.which("mariadbd", path=search)
        installer = shutil.which("mariadb-install-db", path=search)
        if not (self._server and installer):
            unavailable(
                "Install MariaDB (apt-get install mariadb-server), or set AGENTSKILLS_TEST_MYSQL."
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        self._folder = folder
        self._options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        self._options += ["--innodb-log-file-size=16M"]
        extra = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([installer, *self._options, *extra], check=True, capture_output=True)

    def start(self):
        options = ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"]
        options += [f"--log-error={self._folder}/log", "--pid-file=pid"]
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
