"""What one command may reach, and with which secrets. Every refusal is decided here."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from agentskills._internal.text import name_list
from agentskills.execution._network.domains import (
    Address,
    AddressRange,
    Destination,
    Domain,
    as_address,
    is_public,
)
from agentskills.execution._network.grants import NetworkGrant
from agentskills.execution._services import ConnectionHandler
from agentskills.sessions import Session
from agentskills.sessions._session import workspace_owner

Resolver: TypeAlias = Callable[[str], Awaitable[list[Address]]]


class Refusal(Exception):
    """The proxy answers in the server's place. The text goes to the script and to the model."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True, slots=True)
class SessionSecret:
    """A secret as one session has it."""

    placeholder: str
    value: str = field(repr=False)
    domains: Sequence[Domain]


@dataclass(frozen=True, slots=True)
class Route:
    """An allowed destination.

    Attributes:
        addresses: The addresses that were checked. With none, any address will do.
        handler: Serves the destination in this process instead.
    """

    destination: Destination
    addresses: Sequence[Address] = ()
    handler: ConnectionHandler | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """The grants of one command, with their functions answered for its session.

    Attributes:
        secrets: By variable. None if the session has no value, which leaves the variable unset.
        has_network: The command has `network=True`, and needs the proxy only for its secrets.
        own_ports: The host's services on the command's loopback. Requests for them reach the proxy
            if a grant names that address.
    """

    domains: Sequence[Domain] = ()
    secrets: dict[str, SessionSecret | None] = field(default_factory=dict)
    private_ranges: Sequence[AddressRange] = ()
    has_network: bool = False
    own_ports: Mapping[int, ConnectionHandler] = field(default_factory=dict)

    @classmethod
    async def of(cls, grants: Sequence[NetworkGrant], session: Session, has_network: bool) -> Self:
        domains = [domain for grant in grants for domain in await grant.domains.of(session)]
        secrets: dict[str, SessionSecret | None] = {}
        latest = {name: secret for grant in grants for name, secret in grant.secrets.items()}
        for name, secret in latest.items():
            domains += (own := await secret.domains.of(session))
            value = await secret.value_for(session, name)
            secrets[name] = (
                SessionSecret(_placeholder(session, name), value, own) if value else None
            )
        ranges = [each for grant in grants for each in grant.private_ranges]
        return cls(domains=domains, secrets=secrets, private_ranges=ranges, has_network=has_network)

    def secrets_for(self, destination: Destination) -> list[SessionSecret]:
        return [
            secret
            for secret in self.secrets.values()
            if secret and any(domain.covers(destination) for domain in secret.domains)
        ]

    async def route(self, destination: Destination, resolve: Resolver) -> Route:
        """Raises `Refusal`. A name that is not granted is not looked up, since DNS carries data."""
        if destination.host == "127.0.0.1" and (handler := self.own_ports.get(destination.port)):
            return Route(destination, handler=handler)
        covering = [domain for domain in self.domains if domain.covers(destination)]
        if self.has_network or any(domain.may_be_private for domain in covering):
            return Route(destination)
        if not covering:
            open_domains = name_list(list(dict.fromkeys(map(str, self.domains))))
            raise Refusal(403, f"{destination} is not an allowed domain. Allowed: {open_domains}.")
        literal = as_address(destination.host)
        found = [literal] if literal else await resolve(destination.host)
        if not (addresses := list(filter(self._is_open, found))):
            raise Refusal(403, f"{destination} is not allowed, because its address is private.")
        return Route(destination, addresses)

    def _is_open(self, address: Address) -> bool:
        return is_public(address) or any(address in each for each in self.private_ranges)


def _placeholder(session: Session, name: str) -> str:
    """The same on every worker, and for all who share the workspace, so a file can keep it.

    It need not be hard to guess: a proxy fills in only the placeholders of its own command.
    """
    key = json.dumps([session.tenant, session.user_id, workspace_owner(session).id, name])
    return f"placeholder_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
