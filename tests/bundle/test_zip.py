import io
import shutil
import stat
import struct
import subprocess
import tracemalloc
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentskills import AgentSkill
from agentskills.errors import InvalidSkillError
from tests.support.helpers import skill, unavailable, write_skill
from tests.support.strategies import skills

MARKDOWN = skill().to_markdown()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def with_raw_name(name):
    """An entry named by these bytes, without the flag that says UTF-8."""
    return zipped({"SKILL.md": MARKDOWN, "?" * len(name): "x"}).replace(b"?" * len(name), name)


@given(skills())
def test_any_skill_survives_a_zip(original):
    assert AgentSkill.from_zip(original.to_zip()) == original


def test_paths_bytes_and_files_are_read_and_packing_is_repeatable(tmp_path):
    (path := tmp_path / "demo.skill").write_bytes(data := skill().to_zip())
    for file in (path, str(path), data, io.BytesIO(data)):
        assert AgentSkill.from_zip(file).to_zip() == data


@pytest.mark.parametrize(
    "files",
    [
        {"SKILL.md": MARKDOWN, "a/b.md": "x"},
        {"./x/y/": "", "./x/y/SKILL.md": MARKDOWN, "./x/y/a/b.md": "x", "README.md": ""},
        {"d/SKILL.md": MARKDOWN, "d/a/b.md": "x", "__MACOSX/d/._SKILL.md": "", "d/.DS_Store": ""},
        {"d\\a\\": "", "d\\skill.md": MARKDOWN, "d\\a\\b.md": "x", "d\\Thumbs.db": ""},
    ],
    ids=["no top folder", "deep", "Finder", "Windows"],
)
def test_the_root_is_wherever_skill_md_is(files):
    assert AgentSkill.from_zip(zipped(files)) == skill(resources={"a/b.md": "x"})


def test_what_the_zip_program_makes(tmp_path):
    if not shutil.which("zip"):
        unavailable("Install zip.")
    folder = write_skill(tmp_path / "demo", files={"参考/说明.md": "中文"})
    subprocess.run(["zip", "-qr", "demo.zip", "demo"], cwd=tmp_path, check=True)
    assert AgentSkill.from_zip(tmp_path / "demo.zip") == AgentSkill.from_directory(folder)


def test_file_names_from_chinese_windows_and_from_finder():
    gbk = with_raw_name("说明.md".encode("gbk"))
    with pytest.raises(InvalidSkillError, match='encoding="gbk"'):
        AgentSkill.from_zip(gbk)
    assert list(AgentSkill.from_zip(gbk, encoding="gbk").resources) == ["说明.md"]
    assert list(AgentSkill.from_zip(with_raw_name("cafe\u0301.md".encode())).resources) == [
        "caf\xe9.md"
    ]


LINK = zipfile.ZipInfo("link")
LINK.external_attr = (stat.S_IFLNK | 0o777) << 16


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *(
            (zipped({"SKILL.md": MARKDOWN, p: ""}), "inside the skill")
            for p in ("../x", "/x", "C:\\x")
        ),
        (zipped({"SKILL.md": MARKDOWN, LINK: "/etc/passwd"}), "is a link"),
        (zipped({"SKILL.md": MARKDOWN, "a": "", "./a": ""}), "twice"),
        (zipped({"a/SKILL.md": MARKDOWN, "b/SKILL.md": MARKDOWN}), "several skills"),
        (zipped({"README.md": ""}), r"no SKILL\.md"),
        (zipped({"SKILL.md": MARKDOWN}, zipfile.ZIP_BZIP2), "Deflate"),
        (zipped({"SKILL.md": MARKDOWN, **{f"{n}": "" for n in range(2001)}}), "2,000 files"),
        (zipped({f"{n}/": "" for n in range(20_001)}), "20,000 entries"),
        (MARKDOWN.encode(), "not a ZIP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsafe_and_unclear_archives_are_refused(data, cause):
    with pytest.raises(InvalidSkillError, match=cause):
        AgentSkill.from_zip(data)


def test_a_bomb_is_refused_in_little_memory_even_if_it_lies_about_its_size():
    honest = zipped({"SKILL.md": MARKDOWN, "bomb": bytes(size := 80 * 2**20)})
    lying = honest.replace(struct.pack("<I", size), struct.pack("<I", 10))
    tracemalloc.start()
    for data, cause in ((honest, "64 MiB"), (lying, "damaged")):
        with pytest.raises(InvalidSkillError, match=cause):
            AgentSkill.from_zip(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2**20


def test_an_endless_file_is_cut_off():
    with open("/dev/zero", "rb") as endless, pytest.raises(InvalidSkillError, match="72 MiB"):
        AgentSkill.from_zip(endless)


@settings(max_examples=1500)
@given(st.dictionaries(st.integers(0, 10_000), st.integers(0, 255), max_size=4), st.integers(0, 30))
def test_a_damaged_zip_raises_only_our_error(damage, cut):
    data = bytearray(skill(resources={"é.md": "x"}).to_zip())
    for position, value in damage.items():
        data[position % len(data)] = value
    with suppress(InvalidSkillError):
        assert AgentSkill.from_zip(data[: len(data) - cut // 25 * cut]).name == "demo"
