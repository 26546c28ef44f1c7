"""Metadata is JSON that cannot be changed. It is still a dict and lists, so `json` takes it."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any, NoReturn

from agentskills.bundle._limits import (
    MAX_FRONT_MATTER_CHARS,
    MAX_METADATA_DEPTH,
    MAX_METADATA_VALUES,
    MAX_NAME_CHARS,
)
from agentskills.errors import InvalidSkillError


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A skill is immutable. Make a changed copy with dataclasses.replace.")


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return FrozenDict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return FrozenList, (list(self),)


def require_text(value: object, what: str) -> str:
    if not isinstance(value, str | None):
        raise InvalidSkillError(f"The skill's {what} must be text, not {type(value).__name__}.")
    if value is None or not value.strip():
        raise InvalidSkillError(f"The skill has no {what}.")
    return _whole_characters(value)


def freeze_metadata(
    name: object, description: object, metadata: Mapping[str, Any] | None
) -> Mapping[str, Any]:
    """All the metadata, checked, with the name and the description first."""
    name = require_text(name, "name").strip()
    if len(name) > MAX_NAME_CHARS or len(name.splitlines()) > 1 or "\0" in name:
        raise InvalidSkillError(f"A skill's name is one line of up to {MAX_NAME_CHARS} characters.")
    if not isinstance(metadata, Mapping | None):
        raise InvalidSkillError("metadata is a dict.")
    required = {"name": name, "description": require_text(description, "description").strip()}
    frozen: FrozenDict = _Freezer().freeze({**required, **(metadata or {}), **required}, 1)
    return frozen


class _Freezer:
    """Counts as it goes, so a YAML alias that stands for a vast value is refused early."""

    def __init__(self) -> None:
        self._values = self._chars = 0

    def freeze(self, value: object, depth: int) -> Any:
        self._values += 1
        self._chars += len(value) if isinstance(value, str) else 0
        if self._values > MAX_METADATA_VALUES or self._chars > MAX_FRONT_MATTER_CHARS:
            raise InvalidSkillError(
                f"The metadata exceeds {MAX_METADATA_VALUES:,} values or "
                f"{MAX_FRONT_MATTER_CHARS:,} characters, with aliases expanded."
            )
        if isinstance(value, str):
            return _whole_characters(value)
        if isinstance(value, int) and value.bit_length() > 1024:
            raise InvalidSkillError("The metadata holds a number of over 300 digits.")
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, date):
            return value.isoformat()
        check_depth(depth)
        if isinstance(value, Mapping):
            return FrozenDict(
                (self.freeze(str(key), depth), self.freeze(item, depth + 1))
                for key, item in value.items()
            )
        if isinstance(value, list | tuple):
            return FrozenList(self.freeze(item, depth + 1) for item in value)
        raise InvalidSkillError(f"Metadata holds JSON values only, not {value!r}.")


def check_depth(depth: int, line: int | None = None) -> None:
    if depth > MAX_METADATA_DEPTH:
        raise InvalidSkillError(f"The metadata nests deeper than {MAX_METADATA_DEPTH}.", line=line)


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidSkillError("The text holds half of a character (a lone surrogate).") from None
    return str.__str__(text)  # A subclass, such as an enum, has no YAML form.
