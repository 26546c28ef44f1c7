import os
from collections.abc import Sequence
from typing import Any

from agentskills.execution.sandbox._base import Policy
from agentskills.execution.sandbox._launched import LaunchedSandbox


class BubblewrapSandbox(LaunchedSandbox):
    """The `bwrap` program, for kernels without Landlock. Needs user namespaces."""

    name = "bubblewrap"

    def _confinement(self, command: Sequence[str], policy: Policy) -> dict[str, Any]:
        options = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        options += ["--share-net"] if policy.network else []
        options += ["--proc", "/proc", "--dev", "/dev"]
        options += ["--size", str(policy.limits.memory_bytes), "--tmpfs", "/dev/shm"]
        binds = [(path, "--ro-bind") for path in policy.read]
        binds += [(path, "--bind") for path in policy.write]
        for path, kind in sorted(binds, key=lambda bind: len(bind[0].parts)):  # Parents first.
            options += [kind, str(path), str(path)]
        # Root keeps its uid inside, and so could write to /proc/sys and change the devices' modes.
        options += ["--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"]
        options += ["--chdir", str(policy.cwd)]
        host_path = os.environ.get("PATH") or os.defpath
        return {"command": ["bwrap", *options, "--", *command], "bubblewrap": host_path}
