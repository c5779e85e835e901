import json

import msgspec
import pytest

from nodetide.cluster.cache.store import view_of
from nodetide.cluster.kinds import ALL_KINDS, KINDS
from nodetide.cluster.redaction import redacted
from nodetide.planning.provisioning.sources.buffers.sizing import MOST_PODS, BadBuffer, Sizing
from nodetide.sandbox import manifests
from nodetide.settings import parse_settings
from tests.support.buffers import BUFFERS, of_template, of_workload
from tests.support.provisioning import template

WEB = manifests.workload("web", 11, kind="Deployment", cpu="500m")
OBJECTS = {
    "podtemplates": [template("pod", cpu="1", priorityClassName="high")],
    "deployments": [WEB],
    "statefulsets": [manifests.workload("db", 3, kind="StatefulSet")],
    "replicasets": [manifests.workload("none", 0)],
    "replicationcontrollers": [manifests.workload("old", 4, kind="ReplicationController")],
    "jobs": [manifests.job("train", 8)],
}


def sizes(*buffers, flags=(), **objects):
    everything = {name: [] for name in KINDS} | OBJECTS | objects
    view = view_of(everything | {"capacitybuffers": list(buffers)})
    sizing = Sizing(view, parse_settings([*BUFFERS, *flags]))
    return [sizing.from_spec(each) for each in view.buffers]


def quota(hard, used=None, namespace="default", **spec):
    status = {"hard": hard, "used": used or {}}
    return {"metadata": {"name": "team", "namespace": namespace}, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("buffer", "count"),
    [
        (of_template("b", replicas=3), 3),
        (of_template("b", replicas=0), 0),
        (of_template("b", limits={"cpu": "4500m", "example.com/other": 1}), 4),
        (of_template("b", replicas=9, limits={"cpu": 5, "memory": "128Mi"}), 2),
        (of_template("b", replicas=2**31 - 1), MOST_PODS),
        (of_workload("b", "web", percentage=10), 2),
        (of_workload("b", "web", percentage=10, replicas=5), 5),
        (of_workload("b", "web", percentage=200, replicas=5, limits={"cpu": "10"}), 20),
        (of_workload("b", "db", "StatefulSet", percentage=1), 1),
        (of_workload("b", "none", "ReplicaSet", percentage=50), 0),
        (of_workload("b", "none", "ReplicaSet", replicas=2), 2),
        (of_workload("b", "old", "ReplicationController", "", percentage=50), 2),
        (of_workload("b", "train", "Job", "batch", percentage=50), 4),
    ],
)
def test_the_count(buffer, count):
    assert sizes(buffer)[0].count == count


@pytest.mark.parametrize(
    ("buffer", "cause"),
    [
        (manifests.capacity_buffer("b", replicas=1), "either a podTemplateRef or a scalableRef"),
        (of_workload("b", "web", podTemplateRef={"name": "pod"}, replicas=1), "either a"),
        (of_template("b", percentage=10), "must have replicas, limits, or a percentage of a"),
        (of_template("b", replicas=-1), "must not be negative"),
        (of_template("b", "gone", replicas=1), "PodTemplate default/gone does not exist"),
        (of_template("b", limits={"cpu": "two"}), "spec.limits.cpu: 'two' is not a quantity"),
        (of_template("b", limits={"gpu": 1}), "requests none of the resources in its limits"),
        (of_workload("b", "web", "Rollout", "argoproj.io", replicas=1), "kind Rollout.argoproj"),
    ],
)
def test_a_bad_buffer_names_its_fault(buffer, cause):
    with pytest.raises(BadBuffer, match=cause):
        sizes(buffer)


@pytest.mark.parametrize(
    ("limit", "counts"),
    [
        (quota({"requests.cpu": "6"}, {"requests.cpu": "1500m"}), [3, 1]),
        (quota({"cpu": "1"}, {"cpu": "2"}), [0, 0]),
        (quota({"cpu": "1"}, namespace="other"), [3, 3]),
        (quota({"cpu": "1"}, scopes=["Terminating"]), [3, 3]),
        (quota({"cpu": "1"}, scopes=["NotTerminating", "NotBestEffort"]), [1, 0]),
        *(
            (quota({"cpu": "1"}, scopeSelector={"matchExpressions": [scope]}), counts)
            for name, counts in (("high", [1, 0]), ("low", [3, 3]))
            for scope in [{"scopeName": "PriorityClass", "operator": "In", "values": [name]}]
        ),
    ],
)
def test_buffers_share_what_a_quota_leaves(limit, counts):
    found = sizes(*(of_template(name, replicas=3) for name in "ab"), resourcequotas=[limit])

    assert [each.count for each in found] == counts


@pytest.mark.parametrize(("admits", "memory"), [("true", {"memory": 2**30}), ("false", {})])
def test_a_template_is_defaulted_and_admitted(admits, memory):
    pod = template("pod")
    pod["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "2"}}
    limits = [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]

    (size,) = sizes(
        of_template("b", replicas=1),
        flags=[f"--capacity-buffer-pod-dry-run-enabled={admits}"],
        podtemplates=[pod],
        limitranges=[{"metadata": {"name": "defaults"}, "spec": {"limits": limits}}],
    )

    assert size.pod.shape.requests == {"cpu": 2000, **memory}


def test_a_workloads_newest_scheduled_pod_shows_what_webhooks_add():
    def pod(name, cpu, year, owner="web-abc", node="n"):
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        metadata = {
            "name": name,
            "creationTimestamp": f"{year}-01-01T00:00:00Z",
            "labels": {"pod-template-hash": "abc"},
            "ownerReferences": [reference | {"name": owner, "uid": owner}],
        }
        spec = template(name, cpu=cpu, nodeName=node)["template"]["spec"]
        return {"metadata": metadata, "spec": spec}

    pods = [pod("a", "600m", 2021), pod("b", "550m", 2020), pod("c", "2", 2022, "web-api-abc")]
    pods.append(pod("stuck", "600", 2023, node=""))

    (size,) = sizes(of_workload("b", "web", replicas=1), pods=pods)

    assert size.pod.shape.requests["cpu"] == 600


@pytest.mark.parametrize("kind", ["deployments", "statefulsets", "jobs"])
def test_a_snapshot_keeps_no_command_of_a_workload(kind):
    source = manifests.workload("web", image="hunter2")
    source["spec"]["template"]["spec"]["containers"][0]["args"] = ["--password=hunter2"]

    kept = json.dumps(redacted(msgspec.convert(source, ALL_KINDS[kind].form)))

    assert "100m" in kept and "hunter2" not in kept
