import signal
import socket
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from agentskills.cli import _options as option
from agentskills.cli import _service as service
from agentskills.cli._event_loop import run_service, tune_collector
from agentskills.cli._registry import open_registry
from agentskills.cli._terminal import note
from agentskills.errors import ConfigurationError

if TYPE_CHECKING:
    from agentskills.runs import Runner

_GRACE_SECONDS = 30


@option.with_agent_options
def serve(
    options: option.AgentOptions,
    host: Annotated[
        str, Option(envvar="AGENTSKILLS_HOST", help="Any but loopback needs --token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(envvar="AGENTSKILLS_PORT", min=0, max=65535)] = 8000,
    store: option.Store = None,
    token: Annotated[
        str | None,
        Option(envvar="AGENTSKILLS_TOKEN", help="The bearer token that clients must send."),
    ] = None,
    approve: service.Approve = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name by which a proxy reaches it; repeatable."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may call it; repeatable.")
    ] = None,
    expire_days: Annotated[
        float | None, Option(min=0.001, help="Delete sessions that are idle for this long.")
    ] = None,
    temporal: service.Temporal = None,
    task_queue: service.TaskQueue = "agentskills",
    claim_seconds: service.ClaimSeconds = 15,
    registry: service.Registry = None,
    propose: service.Propose = False,
) -> None:
    """Serve the agent over HTTP: a chat page, AG-UI, and OpenAI's chat API."""
    from agentskills import runs
    from agentskills.server import create_app  # First: it names the extra if that is missing.
    from agentskills.server._access import LOOPBACK_NAMES, is_loopback

    if not token and (allow_host or not is_loopback(host)):
        raise ConfigurationError(
            "To be reached from elsewhere, it needs --token or AGENTSKILLS_TOKEN."
        )
    skills = open_registry(registry, create=True) if registry else None
    agent = service.build_service_agent(
        options,
        store,
        approve,
        claim_seconds,
        has_workers=bool(temporal),
        registry=skills,
        propose=propose,
    )
    runner = (
        runs.TemporalRunner(agent, temporal, task_queue=task_queue, worker=False)
        if temporal
        else runs.LocalRunner(agent, outage_seconds=service.OUTAGE_SECONDS)
    )
    is_named = is_loopback(host) or allow_host
    app = create_app(
        agent,
        token=token,
        allowed_hosts=[*LOOPBACK_NAMES, host, *(allow_host or ())] if is_named else None,
        allowed_origins=allow_origin or (),
        expire_after=expire_days and expire_days * 86_400,
        runner=runner,
        registry=skills,
        can_manage=(lambda user: True) if skills else None,  # It has one user.
    )
    with _listen(host, port) as listener:
        run_service(_serve(runner, app, listener))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    # Connections inherit it. Without it, a stream's first events wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve(runner: "Runner", app: Any, listener: socket.socket) -> None:
    import uvicorn

    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
    # Entered here, not by the app, so that a failure at start-up is one line.
    async with runner:
        tune_collector()
        host, port = listener.getsockname()[:2]
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", "bold")
        server = uvicorn.Server(config)
        # uvicorn raises a signal again once it has stopped, which would skip the agent's clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        await server.serve([listener])
