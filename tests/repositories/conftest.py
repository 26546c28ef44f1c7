import secrets
import subprocess
from urllib.parse import urlsplit

import pytest

from agentskills.bundle._folder import write_folder
from agentskills.bundle._skill import files_of
from tests.support.nacos import REAL_SERVER, Nacos


@pytest.fixture
def nacos():
    with Nacos() as server:
        yield server


@pytest.fixture
def nacos_url(request):
    """An empty namespace: on the real server if one is named, and else on the stand-in."""
    server = urlsplit(REAL_SERVER or request.getfixturevalue("nacos").url)
    return server._replace(path=f"/agentskills-test-{secrets.token_hex(6)}").geturl()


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
            write_folder(self.path / "skills" / skill.name, files_of(skill))
        self.git("-c", "core.autocrlf=false", "add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def remote(tmp_path):
    return GitRemote(tmp_path / "team/tools")
