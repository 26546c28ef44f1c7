import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentskills.bundle._metadata import freeze_metadata

# An entry such as `Bash(gh issue:*)` may hold spaces and commas in its brackets.
_TOOL_ENTRY = re.compile(r"(?:[^\s,(]|\([^)]*\)?)+")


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
        """False under `disable-model-invocation`: then only the host can load the skill."""
        value = str(self.metadata.get("disable-model-invocation"))
        return value.strip().lower() not in ("true", "yes", "on", "1")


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
