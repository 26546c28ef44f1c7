import asyncio
import signal
from typing import TYPE_CHECKING, Annotated

from typer import Option

from agentskills.cli import _options as option
from agentskills.cli import _service as service
from agentskills.cli._event_loop import run_service, tune_collector
from agentskills.cli._registry import open_registry
from agentskills.cli._terminal import note
from agentskills.errors import ConfigurationError

if TYPE_CHECKING:
    from agentskills.runs import Runner


@option.with_agent_options
def worker(
    options: option.AgentOptions,
    temporal: service.Temporal = None,
    task_queue: service.TaskQueue = "agentskills",
    store: option.Store = None,
    approve: service.Approve = None,
    claim_seconds: service.ClaimSeconds = 15,
    max_runs: Annotated[int, Option(min=1, help="How many runs it carries out at once.")] = 200,
    registry: service.Registry = None,
    propose: service.Propose = False,
) -> None:
    """Carry out the runs that `serve --temporal` accepts. Give both the same options."""
    if not temporal:
        raise ConfigurationError("A worker needs --temporal ADDRESS, such as localhost:7233.")
    from agentskills.runs import TemporalRunner

    skills = open_registry(registry, create=True) if registry else None
    agent = service.build_service_agent(
        options, store, approve, claim_seconds, has_workers=True, registry=skills, propose=propose
    )
    runner = TemporalRunner(
        agent,
        temporal,
        task_queue=task_queue,
        max_runs=max_runs,
        outage_seconds=service.OUTAGE_SECONDS,
    )
    run_service(_work(runner, task_queue))


async def _work(runner: "Runner", task_queue: str) -> None:
    loop, must_stop = asyncio.get_running_loop(), asyncio.Event()
    async with runner:
        tune_collector()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(must_stop.set))
        note(f"Working on the task queue {task_queue}", "bold")
        await must_stop.wait()
