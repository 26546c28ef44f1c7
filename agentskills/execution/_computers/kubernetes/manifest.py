"""The pod that a session gets. It meets the "restricted" Pod Security Standard."""

from collections.abc import Mapping
from typing import Any

from agentskills.errors import ConfigurationError
from agentskills.execution._computers.hard_limits import USER, HardLimits
from agentskills.execution._computers.kubernetes.api import Json

CONTAINER = "computer"
ROLE = "agentskills/role"  # The NetworkPolicy selects the pods whose role is "computer".
_LONGEST_LIFE_SECONDS = 24 * 3600  # A command can keep the guest from ending by itself.


def pod_manifest(image: str, command: list[str], limits: HardLimits, cpus: float) -> Json:
    # The scheduler reserves the requests, and most computers are idle most of the time.
    requests = {"cpu": f"{min(cpus, 0.1):g}", "memory": "128Mi", "ephemeral-storage": "256Mi"}
    ceilings = {
        "cpu": f"{cpus:g}",
        "memory": str(limits.memory_bytes),
        "ephemeral-storage": str(limits.disk_bytes),
    }
    folders = {"session": "/session", "tmp": "/tmp", "shm": "/dev/shm"}
    container = {
        "name": CONTAINER,
        "image": image,
        "command": command,
        "workingDir": "/",
        "resources": {"requests": requests, "limits": ceilings},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    spec = {
        "containers": [container],
        "volumes": [
            {"name": name, "emptyDir": {"medium": "Memory"} if name == "shm" else {}}
            for name in folders
        ],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": "computer",
        # Looking a name up then fails at once, where the NetworkPolicy would let it time out.
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _LONGEST_LIFE_SECONDS,
        "terminationGracePeriodSeconds": 1,  # With 0, an evicted pod is gone before we learn why.
    }
    labels = {"app.kubernetes.io/managed-by": "agentskills", ROLE: "computer"}
    metadata = {"generateName": "computer-", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def as_manifest(pod: Mapping[str, Any]) -> Json:
    """The user's `pod`, which is either part of a manifest or only fields of its `spec`."""
    if not isinstance(pod, Mapping):
        raise ConfigurationError('pod must be a dict, such as {"runtimeClassName": "gvisor"}.')
    outer = {key: pod[key] for key in ("apiVersion", "kind", "metadata", "spec") if key in pod}
    metadata = _section(pod, "metadata")
    if "name" in metadata:
        raise ConfigurationError("pod cannot set metadata.name, since there are many pods.")
    if ROLE in _section(metadata, "labels"):
        raise ConfigurationError(f"pod cannot set the label {ROLE}: the NetworkPolicy needs it.")
    loose = {key: pod[key] for key in pod if key not in outer}
    return outer | {"spec": {**loose, **_section(pod, "spec")}}


def _section(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """A key with nothing under it is None in YAML, which would remove all of our section."""
    if not isinstance(section := parent.get(key, {}), Mapping):
        raise ConfigurationError(f"In pod, {key} must be a dict or be left out, not {section!r}.")
    return section


def merged(ours: Any, theirs: Any) -> Any:
    """Dicts merge by key, and None removes a key. Our lists of named items merge by name."""
    if isinstance(theirs, Mapping):
        ours = ours if isinstance(ours, dict) else {}
        both = ours | {key: merged(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in both.items() if value is not None}
    if _is_list_of_dicts(ours) and _is_list_of_dicts(theirs) and all("name" in o for o in ours):
        items = {item["name"]: item for item in ours}
        for item in theirs:
            name = item.get("name", CONTAINER)
            items[name] = merged(items.get(name), item)
        return list(items.values())
    return theirs


def _is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)
