"""Packing a skill so that Nacos keeps it whole, and refusing what Nacos cannot keep."""

import codecs
import json
import re
from collections.abc import Mapping
from dataclasses import replace

from agentskills.bundle import AgentSkill, _zip
from agentskills.bundle._skill import files_of
from agentskills.errors import InvalidSkillError

NAME = re.compile(r"(?!.*--)[a-z0-9]([a-z0-9-]{0,62}[a-z0-9])?")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?|v[0-9]+")
_MAX_ZIP_BYTES, _MAX_UNPACKED_BYTES, _MAX_FILES = 10 * 2**20, 50 * 2**20, 500
_MAX_DESCRIPTION_CHARS = 2048
_MAX_PATH_BYTES = 125  # Nacos spells a path with a folder in hexadecimal, in 255 characters.
# Every build keeps the bytes of these. Early ones decode all other files as UTF-8.
_ALWAYS_BINARY = re.compile(r"(?i)\.(png|jpe?g|gif|webp|ico|cur|[ot]tf|woff2?|eot|pdf|bin)$")
# Nacos leaves blank files, such as __init__.py, out of its downloads. This file lists them.
_BLANK_FILES = "_blank_files.json"
# Nacos overwrites these keys at any depth of the front matter, unless they are quoted.
_NESTED_KEY = re.compile(r"(?m)^( +)(name|version):")


def pack(skill: AgentSkill) -> bytes:
    skill = _with_version(restore(skill))
    _check(skill)
    files = files_of(skill)
    front_matter, end, body = skill.to_markdown().partition("\n---\n")
    files["SKILL.md"] = (_NESTED_KEY.sub(r'\1"\2":', front_matter) + end + body).encode()
    if blank := {path: data.decode() for path, data in files.items() if not data.strip()}:
        files[_BLANK_FILES] = json.dumps(blank).encode()
    data = _zip.pack(skill.name, files)
    if (
        len(data) > _MAX_ZIP_BYTES
        or sum(map(len, files.values())) > _MAX_UNPACKED_BYTES
        or len(files) > _MAX_FILES
    ):
        raise InvalidSkillError(f"{skill.name} exceeds Nacos's 10 MiB packed, 50 MiB or 500 files.")
    return data


def unpack(data: bytes, source: str) -> AgentSkill:
    return restore(AgentSkill.from_zip(data, source))


def restore(skill: AgentSkill) -> AgentSkill:
    """The skill with its blank files in place of the list of them."""
    if _BLANK_FILES not in skill.resources:
        return skill
    resources = dict(skill.resources)
    try:
        blank = json.loads(resources.pop(_BLANK_FILES))
        return replace(skill, resources=blank | resources)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidSkillError(f"{_BLANK_FILES} does not list files: {error}") from None


def _with_version(skill: AgentSkill) -> AgentSkill:
    """Nacos numbers a skill by `metadata.version` too, but cannot see that key once quoted."""
    nested = skill.metadata.get("metadata")
    version = nested.get("version") if isinstance(nested, Mapping) else None
    if skill.metadata.get("version") or not _VERSION.fullmatch(str(version)):
        return skill
    return replace(skill, metadata={**skill.metadata, "version": version})


def _check(skill: AgentSkill) -> None:
    if not NAME.fullmatch(skill.name):
        remedy = "Use up to 64 lower-case letters, digits and single inner hyphens."
        raise InvalidSkillError(f"Nacos does not take the name {skill.name!r}.", remedy)
    if len(skill.description) > _MAX_DESCRIPTION_CHARS:
        raise InvalidSkillError(
            f"The description of {skill.name} exceeds Nacos's {_MAX_DESCRIPTION_CHARS} characters."
        )
    version = skill.metadata.get("version")
    if version not in (None, "") and not _VERSION.fullmatch(str(version)):
        raise InvalidSkillError(
            f"Nacos does not take the version {version!r} of {skill.name}.",
            "Write three numbers, as in 1.0.0, or v1.",
        )
    paths_by_id: dict[str, str] = {}
    for path, content in skill.resources.items():
        _check_file(skill.name, path, content)
        if (other := paths_by_id.setdefault(_resource_id(path), path)) != path:
            raise InvalidSkillError(
                f"Nacos would keep only one of {other} and {path} in {skill.name}.", "Rename one."
            )


def _check_file(name: str, path: str, content: bytes) -> None:
    if ".." in path:
        raise InvalidSkillError(f"Nacos clients refuse a file name with '..', as in {path}.")
    if path.endswith("SKILL.md"):
        raise InvalidSkillError(f"Nacos would drop {path} from {name}.", "Rename it.")
    if "/" in path and len(path.encode()) > _MAX_PATH_BYTES:
        raise InvalidSkillError(f"{path} in {name} exceeds Nacos's {_MAX_PATH_BYTES} bytes a path.")
    if _ALWAYS_BINARY.search(path) or content.decode(errors="replace").encode() == content:
        return
    if b"\0" not in content or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidSkillError(
            f"Nacos would corrupt {path} of {name}, which is not in UTF-8.",
            "Save it as UTF-8, or add .bin to its name.",
        )


def _resource_id(path: str) -> str:
    """The key under which Nacos holds a file. Both a/b.md and a_b.md have the key a_b__md."""
    folder, _, name = path.rpartition("/")
    name = re.sub(r"(?<=.)\.([A-Za-z0-9]+)$", r"__\1", name)
    return f"{folder.replace('/', '.')}_{name}" if folder else name
