"""What `KubernetesComputers` needs no cluster for. `nox -s kubernetes` has the rest."""

import socket

import pytest
import yaml

from agentskills.errors import ConfigurationError, SandboxUnavailableError
from agentskills.execution import CommandLimits, KubernetesComputers
from agentskills.execution._computers.hard_limits import hard_limits
from agentskills.execution._computers.kubernetes.manifest import as_manifest, merged, pod_manifest
from agentskills.execution._computers.kubernetes.pod import Pod
from tests.support.helpers import ROOT

OURS = pod_manifest("image", ["python3"], hard_limits(CommandLimits()), 1)


def test_the_users_fields_merge_into_ours():
    pod = {
        "metadata": {"labels": {"team": "a"}},
        "runtimeClassName": "gvisor",
        "securityContext": {"runAsUser": None},
        "containers": [{"resources": {"limits": {"cpu": "4"}}}],
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}, {"name": "fonts"}],
    }
    manifest = merged(OURS, as_manifest(pod))
    spec = manifest["spec"]
    assert manifest["metadata"]["labels"] == OURS["metadata"]["labels"] | {"team": "a"}
    assert spec["runtimeClassName"] == "gvisor"
    assert "runAsUser" not in spec["securityContext"] and spec["securityContext"]["runAsNonRoot"]
    [container] = spec["containers"]
    assert container["resources"]["limits"]["cpu"] == "4" and container["image"] == "image"
    assert container["resources"]["limits"]["memory"] == str(2 * 2**30 + 2**28)
    assert [volume["name"] for volume in spec["volumes"]] == ["session", "tmp", "shm", "fonts"]
    assert merged(OURS, as_manifest({"spec": {"hostname": None}})) == merged(
        OURS, as_manifest({"hostname": None})
    )


def test_the_shipped_policy_selects_our_pods_and_allows_nothing():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes/computers.yaml").read_text())
    [policy] = [each["spec"] for each in documents if each["kind"] == "NetworkPolicy"]
    assert policy.pop("podSelector")["matchLabels"].items() <= OURS["metadata"]["labels"].items()
    assert policy == {"policyTypes": ["Ingress", "Egress"]}


def ended(**state):
    return {"containerStatuses": [{"name": "computer", "state": {"terminated": state}}]}


@pytest.mark.parametrize(
    ("status", "failure"),
    [
        ({"phase": "Pending"}, None),
        (ended(reason="OOMKilled", exitCode=137), "ran out of memory"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory. "},
            "was ended by its node (Evicted: The node was low on memory.)",
        ),
        (ended(exitCode=1, message="x" * 4096), f"ended with status 1 ({'x' * 500})"),
    ],
)
def test_a_pods_status_names_the_cause(status, failure):
    assert Pod({"metadata": {}, "status": status}).failure == failure


@pytest.mark.parametrize(
    "settings",
    [
        {"namespace": "a/../b"},
        {"namespace": None},
        {"warm": -1},
        {"start_seconds": 0},
        {"pod": "gvisor"},
        {"pod": {"metadata": {"name": "one"}}},
        {"pod": yaml.safe_load("metadata:")},
        {"pod": yaml.safe_load("spec:")},
        # Each of these would take the pod out of the NetworkPolicy.
        {"pod": yaml.safe_load("metadata:\n  labels:")},
        {"pod": {"metadata": {"labels": {"agentskills/role": "support"}}}},
    ],
)
def test_bad_arguments_are_refused(settings):
    with pytest.raises(ConfigurationError):
        KubernetesComputers("image", **{"namespace": "agents"} | settings)


async def test_a_missing_login_and_a_silent_server_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    computers = KubernetesComputers("image", namespace="agents")
    with pytest.raises(SandboxUnavailableError, match="no login"):
        await computers.open(CommandLimits())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed.getsockname()[1]}"
        config = {
            "clusters": [{"name": "a", "cluster": {"server": server}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        with pytest.raises(SandboxUnavailableError, match=f"{server} does not answer"):
            await computers.open(CommandLimits())
