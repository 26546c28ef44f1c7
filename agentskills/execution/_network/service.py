"""Gives each command its account at the proxy, and the variables that point programs there."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from agentskills._internal.concurrency import LoopResource
from agentskills.events import NetworkEvent
from agentskills.execution._grant import Grant
from agentskills.execution._network.access import Access
from agentskills.execution._packages.service import PRIVATE_PORT as MIRROR_PORT
from agentskills.execution._plan import Plan
from agentskills.execution._services import HostService, on_hosts_loopback
from agentskills.execution._start.provision import START
from agentskills.execution._workspaces import Workspaces
from agentskills.tools import ToolContext

if TYPE_CHECKING:
    from agentskills.execution._network.proxy import Proxy

_PORT = MIRROR_PORT + 1
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "SANDBOX_PROXY")
_CA_VARIABLES = """SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO
    NODE_EXTRA_CA_CERTS AWS_CA_BUNDLE HTTPLIB2_CA_CERTS""".split()  # noqa: SIM905
_LONE_SCRIPTS_ONLY = (
    "A skill's own domains and secrets hold only for a command that runs its script and nothing "
    "else: no cd, pipe, && or variable."
)


class NetworkService:
    """Every command gets an account, also one with no domain, so that it is told why it fails."""

    def __init__(
        self, grants: Sequence[Grant], workspaces: Workspaces, *, in_workbench: bool
    ) -> None:
        self._grants, self._workspaces, self._in_workbench = grants, workspaces, in_workbench
        self._opened = LoopResource(self._open)

    async def open(self) -> None:
        """Raises `ConfigurationError` if the host's settings cannot be used."""
        await self._opened.get()

    async def aclose(self) -> None:
        await self._opened.aclose()

    @asynccontextmanager
    async def for_command(
        self, context: ToolContext[Any], plan: Plan, mirror: HostService
    ) -> AsyncIterator[HostService]:
        session, grants = context.session, [grant.proxied for grant in plan.grants]
        if plan.has_network and not any(grant.secrets for grant in grants):
            yield HostService()
            return

        async def report(domain: str, allowed: bool) -> None:
            await context.publish(NetworkEvent(session, domain, allowed, plan.skill_name))
            if not allowed and self._lost_its_grant(plan) and not account.notes:
                account.notes.append(_LONE_SCRIPTS_ONLY)

        access = replace(await Access.of(grants, session, plan.has_network), own_ports=mirror.ports)
        proxy, authorities = await self._opened.get()
        # A login that leaks through a shared file must not work from another loopback.
        scope = self._workspaces.computer_name(session), plan.is_privileged
        serve = partial(proxy.serve, scope)
        async with AsyncExitStack() as stack:
            account = stack.enter_context(proxy.account(scope, access, report))
            if plan.has_network:
                port, ports = await stack.enter_async_context(on_hosts_loopback(serve)), {}
            else:
                port, ports = _PORT, {_PORT: serve}
            yield HostService(
                env=self._variables(access, f"http://{account.login}@127.0.0.1:{port}"),
                ports=ports,
                files=dict.fromkeys(_CA_VARIABLES, authorities),
                notes=account.notes,
            )

    def _lost_its_grant(self, plan: Plan) -> bool:
        keys = {key for skill, _ in plan.scripts for key in skill.keys}
        has_one = any(g.skill in keys and g.proxied.needs_proxy for g in self._grants)
        return has_one and not plan.is_privileged

    def _variables(self, access: Access, address: str) -> dict[str, str]:
        named = {domain.host for domain in access.domains}
        direct = [name for name in _LOOPBACK_NAMES if name not in named]
        env = dict.fromkeys(_PROXY_VARIABLES, address)
        env["NO_PROXY"] = env["no_proxy"] = ",".join(direct)
        env["GIT_HTTP_PROXY_AUTHMETHOD"] = "basic"  # Else git first tries without the login.
        if not self._in_workbench:  # In the workbench, node_preload.cjs loads this file.
            env["NODE_OPTIONS"] = f'--require "{START}/node_proxy.cjs"'
        return env | {name: each.placeholder for name, each in access.secrets.items() if each}

    async def _open(self) -> AsyncGenerator[tuple["Proxy", Path], None]:
        yield await to_thread.run_sync(self._make)

    def _make(self) -> tuple["Proxy", Path]:
        from agentskills.execution._network.certificates import Authority, trusted_by_host
        from agentskills.execution._network.outbound import Outbound
        from agentskills.execution._network.proxy import Proxy

        has_secrets = any(grant.proxied.secrets for grant in self._grants)
        trusted, authority = trusted_by_host(), Authority() if has_secrets else None
        pem = (trusted + (authority.certificate if authority else "")).encode()
        digest = hashlib.sha256(pem).hexdigest()[:16]
        path = self._workspaces.scratch.root() / f"authorities-{digest}.pem"
        path.write_bytes(pem)
        return Proxy(Outbound(trusted), authority), path
