from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from agentskills.bundle import _front_matter, _yaml
from agentskills.bundle._diagnostic import Diagnostic, reading
from agentskills.bundle._folder import SkillFolder
from agentskills.bundle._limits import MAX_ZIP_BYTES, check_markdown_size
from agentskills.bundle._metadata import freeze_metadata, require_text
from agentskills.bundle._paths import (
    ONE_SKILL_MARKER,
    SKILL_FILE,
    folder_name_for,
    freeze_resources,
    is_skill_file,
)
from agentskills.bundle._specification import violations
from agentskills.bundle._summary import Described, SkillSummary
from agentskills.errors import InvalidSkillError


@dataclass(frozen=True, slots=True)
class _Provenance:
    """How a skill was written. It is no part of the skill's value."""

    file: str | None = None
    folder: str | None = None
    lines: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True, init=False, repr=False)
class AgentSkill(Described):
    """Instructions for a model, with the files that they refer to. Immutable.

    Attributes:
        name: Unique within a skill box.
        description: What the skill does and when to use it; all that the model sees at first.
        skill_content: The body of SKILL.md, with Unix line ends and no blank lines around it.
        resources: The other files, by relative path. Text is stored as UTF-8.
        metadata: The whole front matter, as JSON values.
        source: Where the skill came from; the second part of `skill_id`.
    """

    name: str
    description: str
    skill_content: str
    resources: Mapping[str, bytes]
    metadata: Mapping[str, Any]
    source: str
    _provenance: ClassVar[_Provenance] = _Provenance()
    _revision: ClassVar[str | None] = None

    def __init__(
        self,
        name: str,
        description: str,
        skill_content: str,
        resources: Mapping[str, bytes | str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        source: str = "custom",
    ) -> None:
        metadata = freeze_metadata(name, description, metadata)
        body = _front_matter.tidy(require_text(skill_content, "skill_content"))
        check_markdown_size(len(body.encode()))
        self.__dict__.update(
            name=metadata["name"],
            description=metadata["description"],
            skill_content=body,
            resources=freeze_resources(resources),
            metadata=metadata,
            source=require_text(source, "source"),
        )

    @staticmethod
    def builder() -> SkillBuilder:
        """Start to build a skill field by field, as in AgentScope Java."""
        return SkillBuilder()

    @classmethod
    def from_markdown(
        cls, text: str, resources: Mapping[str, bytes | str] | None = None, source: str = "custom"
    ) -> Self:
        """Read the text of a SKILL.md."""
        parsed = _front_matter.parse(require_text(text, "text"))
        return cls._from_parsed(parsed, resources, source)

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str], source: str = "custom") -> Self:
        """Read a skill's folder. This blocks: in a coroutine, use a repository or a thread."""
        folder = os.path.abspath(os.path.expanduser(path))
        if is_skill_file(os.path.basename(folder)):
            folder = os.path.dirname(folder)
        with reading(file := os.path.join(folder, SKILL_FILE)):
            scan = SkillFolder(folder)
            scan.scan()
            files = scan.read_all()
            text = _front_matter.decode(files.pop(SKILL_FILE))
            parsed = _front_matter.parse(text, os.path.basename(folder))
            parsed.warnings.extend(scan.warnings)
            for nested in scan.nested:
                remedy = f"To keep it in this one, add an empty file named {ONE_SKILL_MARKER}."
                parsed.warnings.append(Diagnostic("This is a skill of its own.", remedy, nested))
            return cls._from_parsed(parsed, files, source, file, os.path.basename(folder))

    @classmethod
    def from_zip(
        cls,
        file: str | os.PathLike[str] | bytes | IO[bytes],
        source: str = "custom",
        *,
        encoding: str | None = None,
    ) -> Self:
        """Read a ZIP or `.skill` file: by path, as bytes or from an open file. This blocks.

        Args:
            encoding: Of the file names, if they are not UTF-8: "gbk" for Chinese Windows.
        """
        from agentskills.bundle import _zip

        path = os.fspath(file) if isinstance(file, str | os.PathLike) else None
        with reading(path or "the ZIP"):
            unpacked = _zip.unpack(_read_bounded(file), encoding)
        with reading(place := f"{path}/{SKILL_FILE}" if path else SKILL_FILE):
            text = _front_matter.decode(unpacked.files.pop(SKILL_FILE))
            parsed = _front_matter.parse(text, unpacked.folder_name or Path(path or "").stem)
            parsed.warnings.extend(unpacked.warnings)
            return cls._from_parsed(parsed, unpacked.files, source, place, unpacked.folder_name)

    def to_zip(self) -> bytes:
        """A ZIP with the skill in one top folder."""
        from agentskills.bundle import _zip

        return _zip.pack(folder_name_for(self.name), files_of(self))

    def to_markdown(self) -> str:
        """The text of SKILL.md."""
        return f"---\n{_yaml.dump(self.metadata)}---\n\n{self.skill_content}\n"

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings from reading this skill."""
        return self._provenance.warnings

    def validate(self) -> list[Diagnostic]:
        """Each way in which the skill, as it was written, breaks the Agent Skills specification."""
        read = self._provenance
        broken = [
            Diagnostic(cause, remedy, read.file, read.lines.get(key))
            for key, cause, remedy in violations(self.metadata, read.folder)
        ]
        return [replace(found, severity="error") for found in (*read.warnings, *broken)]

    @cached_property
    def digest(self) -> str:
        """A hash of all the skill's content, whatever its source."""
        sizes = {path: len(content) for path, content in self.resources.items()}
        digest = hashlib.sha256(json.dumps([self.metadata, self.skill_content, sizes]).encode())
        for content in self.resources.values():
            digest.update(content)
        return digest.hexdigest()

    def summary(self) -> SkillSummary:
        """Its `revision` is the one that the skill's repository lists, or else the `digest`."""
        return SkillSummary(
            name=self.name,
            description=self.description,
            metadata=self.metadata,
            source=self.source,
            revision=self._revision or self.digest,
        )

    def __hash__(self) -> int:
        return hash((self.skill_id, self.skill_content))

    def __repr__(self) -> str:
        return f"<AgentSkill {self.skill_id}, {len(self.resources)} resources>"

    @classmethod
    def _from_parsed(
        cls,
        parsed: _front_matter.ParsedMarkdown,
        resources: Mapping[str, bytes | str] | None,
        source: str,
        file: str | None = None,
        folder: str | None = None,
    ) -> Self:
        metadata = parsed.metadata
        skill = cls(
            metadata["name"], metadata["description"], parsed.body, resources, metadata, source
        )
        warnings = tuple(replace(warning, file=warning.file or file) for warning in parsed.warnings)
        skill.__dict__["_provenance"] = _Provenance(file, folder, parsed.lines, warnings)
        return skill


def with_revision(skill: AgentSkill, revision: str) -> AgentSkill:
    """Marks a skill that was just read with the revision under which its repository lists it."""
    skill.__dict__["_revision"] = revision
    return skill


def _read_bounded(file: str | os.PathLike[str] | bytes | IO[bytes]) -> bytes:
    if isinstance(file, str | os.PathLike):
        with open(os.path.expanduser(file), "rb") as opened:
            return _read_bounded(opened)
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    if isinstance(file, io.TextIOBase):
        raise InvalidSkillError("It was opened as text.", 'Open it with "rb".')
    data = bytearray()
    while len(data) <= MAX_ZIP_BYTES and (piece := file.read(2**20)):
        data += piece
    return bytes(data)


class SkillBuilder:
    """Collects a skill's parts one at a time. `build` checks them."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {"name": "", "description": "", "skill_content": ""}
        self._resources: dict[str, bytes | str] = {}

    def name(self, name: str) -> Self:
        """Set the skill's name."""
        return self._set(name=name)

    def description(self, description: str) -> Self:
        """Set the description, which the model reads in the catalogue."""
        return self._set(description=description)

    def skill_content(self, skill_content: str) -> Self:
        """Set the instructions: the body of SKILL.md."""
        return self._set(skill_content=skill_content)

    def metadata(self, metadata: Mapping[str, Any]) -> Self:
        """Set the fields of the front matter."""
        return self._set(metadata=metadata)

    def source(self, source: str) -> Self:
        """Set the label of where the skill comes from, which is part of its id."""
        return self._set(source=source)

    def add_resource(self, path: str, content: bytes | str) -> Self:
        """Add a file, by its path inside the skill's folder."""
        self._resources[path] = content
        return self

    def build(self) -> AgentSkill:
        """Make the skill. Raises `InvalidSkillError` if a field is invalid."""
        return AgentSkill(**self._fields, resources=self._resources)

    def _set(self, **fields: object) -> Self:
        self._fields.update(fields)
        return self


def files_of(skill: AgentSkill) -> dict[str, bytes]:
    """The content of the skill's folder by path, SKILL.md included."""
    return {SKILL_FILE: skill.to_markdown().encode(), **skill.resources}


def skill_from_files(files: Mapping[str, bytes]) -> AgentSkill:
    """Goes through a ZIP, so that the same rules find the skill and skip clutter. This blocks."""
    from agentskills.bundle import _zip

    return AgentSkill.from_zip(_zip.pack(".", files))
