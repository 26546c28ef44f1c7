"""The real uv, on wheels that the tests build."""

import asyncio
import io
import os
import tarfile
from pathlib import Path

import pytest

from agentskills import Session
from tests.support.wheels import build_wheel

INLINE = '# /// script\r\n# dependencies = [\r\n#  "greeting<2",\r\n# ]\r\n# ///\r\n'
SHOW = "import greeting; print(greeting.VERSION)"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        build_wheel(tmp_path, "greeting", {"__init__.py": f"VERSION = {version!r}"}, version)
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{tmp_path}"]')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return tmp_path


def environments():
    return list(Path(os.environ["AGENTSKILLS_CACHE"], "environments").iterdir())


@pytest.mark.parametrize(
    ("files", "packages"),
    [
        (
            {"x.py": INLINE + SHOW},
            [],
        ),
        (
            {
                "x.py": SHOW,
                "requirements.txt": "\ufeff# Pinned.\r\n\r\ngreeting == 1.0  # Why.\r\n",
            },
            [],
        ),
        ({"x.py": SHOW}, ["greeting<2"]),
    ],
    ids=["PEP 723", "requirements.txt", "the host's list"],
)
async def test_dependencies_are_installed_once_and_only_on_request(desk, files, packages):
    without, opted_in = desk(), desk(lambda builder: builder.with_dependencies(packages))
    for each in (without, opted_in):
        each.add("s", files)
    assert "with_dependencies" in (await without.shell("python x.py", "s")).text
    runs = [opted_in.shell("python x.py", "s", session=Session()) for _ in range(3)]
    assert [outcome.out for outcome in await asyncio.gather(*runs)] == ["1.0"] * 3
    assert len(environments()) == 1


async def test_a_script_cannot_change_the_shared_environment(desk, sandbox):
    desk = desk(lambda builder: builder.with_dependencies(["greeting"]), sandbox=sandbox)
    assert (await desk.python("import greeting; open(greeting.__file__, 'a')")).is_error
    assert (await desk.python(SHOW)).out == "2.0"


@pytest.mark.parametrize(
    "line",
    [
        "--index-url http://127.0.0.1:1",
        "-e .",
        "a @ file:///tmp/a.whl",
        "./a",
        "a-1.0-py3-none-any.whl",
    ],
)
async def test_a_skill_cannot_choose_where_packages_come_from(desk, line):
    desk = desk(lambda builder: builder.with_dependencies())
    desk.add("s", {"x.py": "", "requirements.txt": line})
    assert "only names and versions" in (await desk.shell("python x.py", "s")).text


async def test_a_source_package_is_never_built(desk, index):
    setup = f"open({str(index / 'built')!r}, 'w')".encode()
    with tarfile.open(index / "sourceonly-1.0.tar.gz", "w:gz") as archive:
        (member := tarfile.TarInfo("sourceonly-1.0/setup.py")).size = len(setup)
        archive.addfile(member, io.BytesIO(setup))
    outcome = await desk(lambda builder: builder.with_dependencies(["sourceonly"])).python("")
    assert "Could not install sourceonly" in outcome.text and "No solution" in outcome.text
    assert ((index / "built").exists(), environments()) == (False, [])


async def test_the_hosts_list_alone_installs_nothing_that_a_skill_asks_for(desk):
    desk = desk(lambda builder: builder.with_dependencies(["greeting"]))
    desk.add("s", {"x.py": SHOW, "requirements.txt": "greeting<2"})
    assert (await desk.shell("python x.py", "s")).out == "2.0"
