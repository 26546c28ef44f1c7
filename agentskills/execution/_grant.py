"""The rights that one call of `allow` gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentskills.errors import ConfigurationError
from agentskills.execution._network.grants import NetworkGrant


@dataclass(slots=True)
class Grant:
    """Rights beyond the default, for the scripts of one skill or (None) for every command."""

    skill: str | None = None
    network: bool = False
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    env: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    proxied: NetworkGrant = field(default_factory=NetworkGrant)
    _resolved: bool = False

    def resolve(self) -> None:
        """Follow the paths' links, once, before any script can plant one. This blocks."""
        if not self._resolved:
            self.read = [path.expanduser().resolve() for path in self.read]
            self.write = [path.expanduser().resolve() for path in self.write]
            self._resolved = True

    def check(self) -> None:
        for path in (*self.read, *self.write):
            if not path.exists() or path.resolve() != path:
                raise ConfigurationError(
                    f"Scripts were granted {path}; it is missing or now a link."
                )
