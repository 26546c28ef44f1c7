"""The mirror serves the file that the host's own pip or uv would install, and fails as they do."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import aclosing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from uv import find_uv_bin

from agentskills.execution._packages.service import PackageService
from tests.support.wheels import build_wheel

SIGNED = "/signed/acme-1.0-py3-none-any.whl?key=a%2Fb%3A%7E%2B&c=%3D"
INDEXES = {"private": "1.0", "public": "99.0", "twin": "1.0", "old": "0.1"}


class Indexes(SimpleHTTPRequestHandler):
    """/401/ answers 401. /linking/ and /redirecting/ lead to an address with a signature."""

    def do_GET(self):
        _, index, rest = self.path.split("/", 2)
        if index.isdigit():
            self.send_error(int(index))
        elif index == "redirecting" and rest.endswith(".whl"):
            self.send_response(302)
            self.send_header("Location", SIGNED)
            self.end_headers()
        elif index == "signed" and self.path != SIGNED:
            self.send_error(403)
        else:
            super().do_GET()

    def do_HEAD(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Takes the host's settings, in which {} stands for the server's address."""
    for name in list(os.environ):
        if name.lower().startswith(("pip_", "uv_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    for name, version in {**INDEXES, "redirecting": "1.0"}.items():
        (folder := tmp_path / name / "acme").mkdir(parents=True)
        build_wheel(folder, "acme", {"origin": name}, version)
    for name in ("signed", "empty/acme", "linking/acme", "user/uv", "system/uv"):
        (tmp_path / name).mkdir(parents=True)
    build_wheel(tmp_path / "signed", "acme", {"origin": "signed"})
    link = f'<a href="{SIGNED.replace("&", "&amp;")}">acme-1.0-py3-none-any.whl</a>'
    (tmp_path / "linking/acme/index.html").write_text(link)

    def configure(user="", system="", **variables):
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("agentskills.execution._packages.settings._PYPI", f"{address}/public")
        (tmp_path / "user/uv/uv.toml").write_text(user.replace("{}", address))
        (tmp_path / "system/uv/uv.toml").write_text(system.replace("{}", address))
        for name, value in variables.items():
            monkeypatch.setenv(name, value.replace("{}", address))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Indexes, directory=tmp_path)) as server:
        threading.Thread(target=partial(server.serve_forever, 0.02)).start()
        yield configure
        server.shutdown()


def install(tool, target):
    """The index that `acme` came from, or None if the installation failed."""
    commands = {
        "uv": [find_uv_bin(), "pip", "install", "--no-cache", f"--python={sys.executable}"],
        "pip": [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-input"],
    }
    env = os.environ | {"UV_HTTP_RETRIES": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env.setdefault("PIP_INDEX_URL", f"{target.parent.as_uri()}/old")  # Never the real PyPI.
    command = [*commands[tool], "--target", target, "acme"]
    if subprocess.run(command, env=env, cwd="/", capture_output=True, check=False).returncode:
        return None
    return (target / "acme/origin").read_text()


async def install_through_the_mirror(target):
    async with aclosing(PackageService(is_on=True)) as service:
        index = (await service.access(on_hosts_network=True)).env["UV_DEFAULT_INDEX"]
        command = ["env", "-i", find_uv_bin(), "pip", "install", "--no-config", "--no-cache"]
        command += [f"--python={sys.executable}", f"--target={target}", f"--default-index={index}"]
        done = await asyncio.to_thread(subprocess.run, [*command, "acme"], capture_output=True)
    return None if done.returncode else await asyncio.to_thread((target / "acme/origin").read_text)


def index(name, *lines):
    return "\n".join(["[[index]]", f'url = "{{}}/{name}"', *lines, ""])


PUBLIC = index("public", "default = true")
CASES = {
    "the first index that has it": ("private", {"user": PUBLIC + index("private")}),
    "past one that lacks it": ("private", {"user": index("404") + index("private") + PUBLIC}),
    "a refusal": (None, {"user": index("401") + PUBLIC}),
    "an outage": (None, {"user": index("500") + PUBLIC}),
    "an ignored code": ("public", {"user": index("403", "ignore-error-codes = [403]") + PUBLIC}),
    "another code": (None, {"user": index("401", "ignore-error-codes = [403]") + PUBLIC}),
    "a page without files": (None, {"user": index("empty") + PUBLIC}),
    "the system's beside the user's": ("private", {"user": PUBLIC, "system": index("private")}),
    "the user's first": ("twin", {"user": index("twin"), "system": index("private") + PUBLIC}),
    "a flat index": ("private", {"user": index("private/acme", 'format = "flat"') + PUBLIC}),
    "an explicit index": (
        "public",
        {"user": index("private", 'name = "a"', "explicit = true") + PUBLIC},
    ),
    "pip's names": (
        "private",
        {"user": '[pip]\nindex-url = "{}/public"\nextra-index-url = ["{}/private"]'},
    ),
    "variables": ("twin", {"user": index("private") + PUBLIC, "UV_INDEX": "ours={}/twin"}),
    "the best of all": (
        "public",
        {"user": index("private") + PUBLIC, "UV_INDEX_STRATEGY": "unsafe-best-match"},
    ),
    "links beside an index": (
        "private",
        {"user": index("old", "default = true"), "UV_FIND_LINKS": "{}/private/acme/"},
    ),
    "one name among links and in an index": (
        "private",
        {"user": index("twin", "default = true"), "UV_FIND_LINKS": "{}/private/acme/"},
    ),
    "though pip has an index": (
        "private",
        {"user": index("private") + PUBLIC, "PIP_INDEX_URL": "{}/public"},
    ),
    "a signed link": ("signed", {"UV_DEFAULT_INDEX": "{}/linking"}),
    "a signed redirect": ("signed", {"UV_DEFAULT_INDEX": "{}/redirecting"}),
    "pip: one name in two": (
        "private",
        {"PIP_INDEX_URL": "{}/twin", "PIP_EXTRA_INDEX_URL": "{}/private"},
    ),
    "pip: beside uv's main index": (
        "private",
        {"user": index("old", "default = true"), "PIP_EXTRA_INDEX_URL": "{}/private"},
    ),
    "pip: the highest version": (
        "private",
        {"PIP_INDEX_URL": "{}/old", "PIP_EXTRA_INDEX_URL": "{}/401 {}/private"},
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_the_mirror_chooses_as_the_hosts_tool_does(host, tmp_path, case):
    expected, settings = CASES[case]
    await asyncio.to_thread(host, **settings)
    tool = "pip" if case.startswith("pip:") else "uv"
    assert await asyncio.to_thread(install, tool, tmp_path / "direct") == expected
    assert await install_through_the_mirror(tmp_path / "mirrored") == expected


async def test_a_malformed_uv_file_is_named_and_no_index_is_asked(host, tmp_path, caplog):
    await asyncio.to_thread(host, user="index-url = {}/private")
    assert await install_through_the_mirror(tmp_path / "mirrored") is None
    assert "The host's uv.toml is not valid TOML" in caplog.text
