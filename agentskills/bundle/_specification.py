"""The rules of the Agent Skills specification, which loading does not insist on."""

from collections.abc import Iterator, Mapping
from typing import Any
from unicodedata import normalize

_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
# Claude Code reads these only at the top level, so moving one would change what the skill does.
_CLAUDE_CODE_FIELDS = {
    *("disable-model-invocation", "user-invocable", "disallowed-tools", "paths", "hooks"),
    *("argument-hint", "arguments", "when_to_use", "shell"),
    *("context", "agent", "background", "model", "effort"),
}
_KEEP_IT = "Claude Code reads it only here. Keep it, unless the skill is for a stricter client."
_MAX_CHARS = {"name": 64, "description": 1024, "compatibility": 500}


def violations(metadata: Mapping[str, Any], folder: str | None) -> Iterator[tuple[str, str, str]]:
    """The key, the cause and the remedy of each."""
    # As the reference validator does: macOS writes an accent apart from its letter.
    name = normalize("NFKC", metadata["name"])
    metadata = {**metadata, "name": name}
    if name != name.lower() or not all(part.isalnum() for part in name.split("-")):
        remedy = "Use lower-case letters and digits, with single hyphens between them."
        yield "name", f"The name {name!r} is not allowed.", remedy
    if folder and normalize("NFKC", folder) != name:
        yield "name", f"The name {name!r} is not its folder's, {folder!r}.", "Rename one."
    for key, value in metadata.items():
        if key not in _FIELDS:
            remedy = _KEEP_IT if key in _CLAUDE_CODE_FIELDS else _remedy_for_unknown(key)
            yield key, f"The specification has no field {key}.", remedy
        elif key == "metadata":
            if not isinstance(value, dict) or not all(isinstance(v, str) for v in value.values()):
                yield key, "metadata must map names to text.", "Quote numbers; flatten the rest."
        elif not isinstance(value, str) or not value.strip():
            yield key, f"{key} must be text.", "Write it on one line, with spaces between entries."
        elif len(value) > _MAX_CHARS.get(key, len(value)):
            yield (
                key,
                f"{key} has {len(value):,} characters.",
                f"Shorten it to {_MAX_CHARS[key]:,}.",
            )


def _remedy_for_unknown(key: str) -> str:
    """A misspelt `disable-model-invocation` would leave the skill open to the model."""
    from difflib import get_close_matches

    known = [*_FIELDS, *_CLAUDE_CODE_FIELDS]
    if meant := get_close_matches(key.lower(), known, 1, 0.85):
        return f"Did you mean {meant[0]}? If not, move it under metadata."
    return "Move it under metadata."
