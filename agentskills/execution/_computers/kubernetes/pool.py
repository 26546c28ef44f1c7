"""Which pod is whose. All of that is in the pods' labels, so every worker sees the same."""

import asyncio
import hashlib
import json
import logging
from contextlib import suppress

from agentskills.errors import SandboxUnavailableError
from agentskills.execution._computers.kubernetes.api import Json
from agentskills.execution._computers.kubernetes.pod import Pod
from agentskills.execution._computers.kubernetes.pods import Pods

_logger = logging.getLogger("agentskills")
OWNER = "agentskills/computer"
_WARM = "agentskills/warm"
_TIDY_SECONDS = 60
_ENDED_POD_SECONDS = 10  # So that a worker which waits for the pod can still read why it failed.


class PodPool:
    def __init__(
        self, pods: Pods, manifest: Json, *, warm: int, idle_seconds: float, start_seconds: float
    ) -> None:
        self._pods, self._manifest = pods, manifest
        self._warm, self._start_seconds = warm, start_seconds
        # A warm pod ends by itself after `idle_seconds`, and must not do so as it is taken.
        self._warm_seconds = idle_seconds * 0.75
        self._labels: Json = manifest["metadata"]["labels"]
        # A worker with another image or other limits has warm pods of its own.
        self._kind = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:20]
        self._was_drawn_on = asyncio.Event()

    async def pod_for(self, name: str) -> Pod:
        """The running pod of this computer: the one that it has, a warm one, or a new one."""
        own = [
            pod for pod in await self._pods.find(self._labels | {OWNER: name}) if not pod.failure
        ]
        pod = own[0] if own else await self._take_warm_pod(name)
        pod = pod or await self._pods.create(self._manifest, {OWNER: name})
        return await self._pods.started(pod, self._start_seconds)

    async def keep(self) -> None:
        """Delete the pods that have ended, and keep enough pods warm, until cancelled."""
        while True:
            self._was_drawn_on.clear()
            try:
                if await self._tidy():
                    await self._tidy()  # Another worker may have filled the same gap.
            except SandboxUnavailableError as error:
                _logger.warning("Pods could not be tidied or kept warm. %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_TIDY_SECONDS, self._warm_seconds / 4)):
                    await self._was_drawn_on.wait()

    async def _take_warm_pod(self, name: str) -> Pod | None:
        if not self._warm:
            return None
        try:
            warm = await self._pods.find(self._labels | {_WARM: self._kind})
            for pod in sorted(filter(self._is_warm, warm), key=lambda pod: not pod.is_running):
                # The label is never put back, so no pod serves a second session.
                if taken := await self._pods.relabel(pod, {_WARM: None, OWNER: name}):
                    return taken
            return None
        finally:
            self._was_drawn_on.set()

    def _is_warm(self, pod: Pod) -> bool:
        is_ours = pod.labels.get(_WARM) == self._kind
        return is_ours and not pod.failure and pod.age_seconds < self._warm_seconds

    async def _tidy(self) -> bool:
        """Returns whether it made pods."""
        pods = [pod for pod in await self._pods.find(self._labels) if not pod.is_being_deleted]
        warm = list(filter(self._is_warm, pods))
        kept = {pod.name for pod in warm[: self._warm]}
        for pod in pods:
            is_spare = self._warm > 0 and pod.labels.get(_WARM) == self._kind
            if is_spare and pod.failure:
                _logger.warning("The warm pod %s %s.", pod.name, pod.failure)
            if (is_spare and pod.name not in kept) or self._is_dead(pod):
                await self._pods.delete(pod, if_unchanged=True)  # A session may just have taken it.
        for _ in range(self._warm - len(warm)):
            await self._pods.create(self._manifest, {_WARM: self._kind})
        return len(warm) < self._warm

    def _is_dead(self, pod: Pod) -> bool:
        if pod.failure:
            return pod.age_seconds > _ENDED_POD_SECONDS
        return not pod.is_running and pod.age_seconds > 2 * self._start_seconds
