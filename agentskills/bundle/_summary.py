import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentskills.bundle._metadata import freeze_metadata

# An entry such as `Bash(gh issue:*)` may hold spaces and commas in its brackets.
_TOOL_ENTRY = re.compile(r"(?:[^\s,(]|\([^)]*\)?)+")
_TRUE, _FALSE = {"true", "yes", "on", "1"}, {"false", "no", "off", "0"}


class Described:
    """What a skill and its summary have in common."""

    __slots__ = ()
    name: str
    source: str
    metadata: Mapping[str, Any]

    @property
    def skill_id(self) -> str:
        return f"{self.name}_{self.source}"

    @property
    def allowed_tools(self) -> tuple[str, ...]:
        """The entries of `allowed-tools`, however they were separated. They grant nothing here."""
        value = self.metadata.get("allowed-tools") or []
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        return tuple(_TOOL_ENTRY.findall(text))

    @property
    def model_invocable(self) -> bool:
        """False under `disable-model-invocation`: then the model cannot load the skill."""
        return _TRUE.isdisjoint(_switches(self.metadata, "disable-model-invocation"))

    @property
    def user_invocable(self) -> bool:
        """False under `user-invocable: false`: then no "/" menu has the skill."""
        return _FALSE.isdisjoint(_switches(self.metadata, "user-invocable"))

    @property
    def argument_hint(self) -> str:
        """What to type after "/name", such as "[issue]". It is "" without an `argument-hint`."""
        hint = next(iter(_values(self.metadata, "argument-hint")), "")
        return " ".join(_as_typed(hint).split())


def _as_typed(value: object) -> str:
    """YAML reads the usual hints, [issue] and {issue}, as a list and a mapping."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        pairs = (k if v is None else f"{k}: {_as_typed(v)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    return str(value)


def _values(front_matter: Mapping[str, Any], key: str) -> list[object]:
    """A field of Claude Code's, also where the specification wants it: under `metadata`."""
    nested = front_matter.get("metadata")
    found = front_matter.get(key), nested.get(key) if isinstance(nested, dict) else None
    return [value for value in found if value is not None]


def _switches(front_matter: Mapping[str, Any], key: str) -> list[str]:
    return [str(value).strip().lower() for value in _values(front_matter, key)]


@dataclass(frozen=True, slots=True, kw_only=True)
class SkillSummary(Described):
    """A skill without its body and files. `revision` changes whenever any part of it does."""

    name: str
    description: str
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    source: str
    revision: str

    def __post_init__(self) -> None:
        metadata = freeze_metadata(self.name, self.description, self.metadata)
        object.__setattr__(self, "metadata", metadata)
        object.__setattr__(self, "name", metadata["name"])
        object.__setattr__(self, "description", metadata["description"])
