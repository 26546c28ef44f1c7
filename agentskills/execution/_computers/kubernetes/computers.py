import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from agentskills._internal.concurrency import LoopResource, cancel_and_join
from agentskills.errors import ConfigurationError
from agentskills.execution._computers.base import IDLE_SECONDS, MAX_COMPUTERS, ByteStream, Computers
from agentskills.execution._computers.hard_limits import check_image_and_cpus, hard_limits
from agentskills.execution._computers.kubernetes import checks
from agentskills.execution._computers.kubernetes.api import Json, hold_api
from agentskills.execution._computers.kubernetes.manifest import as_manifest, merged, pod_manifest
from agentskills.execution._computers.kubernetes.pods import Pods
from agentskills.execution._computers.kubernetes.pool import OWNER, PodPool
from agentskills.execution.sandbox import CommandLimits

_MAX_WARM = 100


class KubernetesComputers(Computers):
    """Runs each session's commands in a pod of its own. Needs the extra `kubernetes`.

    A pod outlives its worker, and any other worker finds it again. The login is the service
    account of this process's pod, or else the kubeconfig. Only a NetworkPolicy keeps the pods
    from the network: see `check_network`.

    Args:
        image: Needs bash, and Python 3.10 or later as `python3`.
        namespace: Where the pods run. Give each service one of its own.
        pod: Merged into our manifest: fields of its spec, such as `{"runtimeClassName": "gvisor"}`,
            or `metadata` and `spec`. Named items merge by name, and None removes a field.
        warm: How many started pods wait for new sessions. All workers share them.
        cpus: How many cores one pod may use.
        start_seconds: How long a pod may take to be scheduled, to pull its image and to start.
    """

    def __init__(
        self,
        image: str,
        *,
        namespace: str,
        pod: Mapping[str, Any] | None = None,
        warm: int = 0,
        cpus: float = 1,
        start_seconds: float = 180,
        idle_seconds: float = IDLE_SECONDS,
        max_computers: int = MAX_COMPUTERS,
    ) -> None:
        super().__init__(idle_seconds=idle_seconds, max_computers=max_computers)
        check_image_and_cpus(image, cpus)
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", str(namespace or "")):
            raise ConfigurationError(f"{namespace!r} is not the name of a Kubernetes namespace.")
        if not isinstance(warm, int) or not 0 <= warm <= _MAX_WARM:
            raise ConfigurationError(f"warm must be from 0 to {_MAX_WARM}, not {warm!r}.")
        if not isinstance(start_seconds, int | float) or not start_seconds > 0:
            raise ConfigurationError(f"start_seconds must be above zero, not {start_seconds!r}.")
        self._image, self._namespace, self._cpus = image, namespace, cpus
        self._changes = as_manifest({} if pod is None else pod)
        self._warm, self._start_seconds = warm, start_seconds
        self._api = LoopResource(hold_api)
        self._pools: dict[CommandLimits, PodPool] = {}
        self._keepers: list[asyncio.Task[None]] = []

    async def open(self, limits: CommandLimits) -> None:
        """Checks the account's rights and that the namespace admits our pod."""
        try:
            api = await self._api.get()
            await checks.require_rights(api, self._namespace, for_warm_pods=self._warm > 0)
            await checks.require_admission(await self._pods(), self._manifest(limits))
            await checks.warn_without_policy(api, self._namespace)
            self._keepers.append(asyncio.create_task((await self._pool(limits)).keep()))
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Leaves the pods for other workers. They end by themselves once they are idle."""
        keepers, self._keepers, self._pools = self._keepers, [], {}
        try:
            await cancel_and_join(keepers)
        finally:
            await self._api.aclose()

    @asynccontextmanager
    async def connect(self, name: str, limits: CommandLimits) -> AsyncIterator[ByteStream]:
        pod = await (await self._pool(limits)).pod_for(name)
        attach = self.guest_command("attach")
        async with (await self._pods()).exec(pod, attach, self.idle_seconds) as stream:
            yield stream

    async def remove(self, name: str) -> None:
        pods, labels = await self._pods(), self._manifest(CommandLimits())["metadata"]["labels"]
        for pod in await pods.find(labels | {OWNER: name}):
            await pods.delete(pod)

    async def check_network(self) -> None:
        """Raises `SandboxUnavailableError` unless the cluster keeps computers from the network.

        This starts three pods for a few seconds, and tries connections between them.
        """
        self._api.retain()
        try:
            manifest = self._manifest(CommandLimits())
            await checks.require_closed_network(await self._pods(), manifest, self._start_seconds)
        finally:
            await self._api.release(close=not self._keepers)

    def _manifest(self, limits: CommandLimits) -> Json:
        command = self.guest_command("resident")
        ours = pod_manifest(self._image, command, hard_limits(limits), self._cpus)
        manifest: Json = merged(ours, self._changes)
        return manifest

    async def _pods(self) -> Pods:
        return Pods(await self._api.get(), self._namespace)

    async def _pool(self, limits: CommandLimits) -> PodPool:
        pods = await self._pods()
        if limits not in self._pools:
            self._pools[limits] = PodPool(
                pods,
                self._manifest(limits),
                warm=self._warm,
                idle_seconds=self.idle_seconds,
                start_seconds=self._start_seconds,
            )
        return self._pools[limits]
