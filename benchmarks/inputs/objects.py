"""A full cluster as the API server would hold it, and the node groups behind it, from a seed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple
from uuid import UUID

import msgspec

from nodetide.model import keys
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox import nodes
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.simulated import SimulatedAws
from nodetide.sandbox.objects import Json
from tools.sandbox.aws_server import AwsServer

GROUPS = 10
PODS_PER_NODE = 30
WAITING_PER_NODE = 3
WAITING_SHAPES = 50

_TYPES = ("m5.4xlarge", "m6i.4xlarge", "r5.4xlarge", "m5a.4xlarge", "r6i.4xlarge")
"""Thirty pods of about half a core fill each."""
_NAMESPACE = "default"
_PAST = "2025-01-01T00:00:00Z"


class Item(NamedTuple):
    kind: str
    key: str
    """Its namespace, if it has one, and its name."""
    data: bytes


@dataclass(frozen=True)
class Workload:
    name: str
    uid: str
    millicores: int
    mebibytes: int
    apart: bool = False


@contextmanager
def fleet(node_count: int, groups: int = GROUPS) -> Iterator[tuple[SimulatedAws, dict[str, str]]]:
    """The account, and the environment that leads to it. New instances never boot."""
    with ExitStack() as stack:
        aws = stack.enter_context(closing(SimulatedAws(SystemClock())))
        for number in range(groups):
            size = (0, node_count // groups, max(node_count, 1000))
            aws.add_group(f"group-{number}", size, instance_type=_TYPES[number % len(_TYPES)])
        yield aws, stack.enter_context(AwsServer(aws)).environment


def ready_node(instance: SimulatedInstance) -> Json:
    phase = nodes.BootPhase(powered=True, ready=True, started=True, has_gpus=False)
    return nodes.new_node(instance, phase, instance.in_service_at)


def running(aws: SimulatedAws, seed: int, replicas: int = 100) -> Iterator[Item]:
    """A Node for each instance, filled by workloads of so many replicas. Each has its own spec."""
    random, instances = Random(seed), aws.instances()
    for instance in instances:
        node = ready_node(instance)
        node["metadata"] |= {"uid": new_uid(random), "resourceVersion": "1"}
        yield Item("nodes", instance.node_name, msgspec.json.encode(node))
    places = [instance.node_name for instance in instances] * PODS_PER_NODE
    for number, start in enumerate(range(0, len(places), replicas)):
        sizes = random.randint(522, 529), random.randint(256, 1800)
        workload = Workload(f"app-{number}", new_uid(random), *sizes)
        yield from replica_set(workload, places[start : start + replicas], random)


def pending(count: int, seed: int, *, shapes: int, apart: bool = False) -> Iterator[Item]:
    """Pods that fit on no node. With `apart`, no two of a workload may share a node."""
    random = Random(seed)
    for number in range(shapes):
        sizes = random.randrange(250, 3001, 50), random.randrange(256, 8193, 256)
        workload = Workload(f"burst-{number}", new_uid(random), *sizes, apart)
        yield from replica_set(workload, [""] * len(range(number, count, shapes)), random)


def new_uid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128)))


def replica_set(workload: Workload, places: list[str], random: Random) -> Iterator[Item]:
    """The ReplicaSet, and a pod on each of these nodes. For an empty name, the pod is pending."""
    labels = {"app": workload.name, "pod-template-hash": workload.uid[:8]}
    spec = _pod_spec(workload)
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": _metadata(workload.name, workload.uid),
        "spec": {
            "replicas": len(places),
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }
    yield Item("replicasets", f"{_NAMESPACE}/{workload.name}", msgspec.json.encode(owner))
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
    shared = {
        "labels": labels,
        "ownerReferences": [reference | {"name": workload.name, "uid": workload.uid}],
        "managedFields": _MANAGED_FIELDS,
    }
    for number, place in enumerate(places):
        name, uid = f"{workload.name}-{number}", new_uid(random)
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _metadata(name, uid) | shared,
            "spec": spec | {"nodeName": place},
            "status": _started(spec, uid) if place else _UNSCHEDULABLE,
        }
        if not place:
            lately = datetime.fromtimestamp(int(SystemClock().now()) - 30, UTC)
            pod["metadata"] = _metadata(name, uid) | shared | {"creationTimestamp": lately}
        yield Item("pods", f"{_NAMESPACE}/{name}", msgspec.json.encode(pod))


def _metadata(name: str, uid: str) -> Json:
    known = {"namespace": _NAMESPACE, "resourceVersion": "1", "creationTimestamp": _PAST}
    return {"name": name, "uid": uid, **known}


def _pod_spec(workload: Workload) -> Json:
    requests = {"cpu": f"{workload.millicores}m", "memory": f"{workload.mebibytes}Mi"}
    container = {
        "name": "main",
        "image": f"registry.example/{workload.name}:1.0.0",
        "env": [{"name": f"SETTING_{n}", "value": f"{workload.name}-{n}"} for n in range(8)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": requests},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets", "readOnly": True}],
    }
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    spec: Json = {
        "containers": [container],
        "volumes": [{"name": "token", "projected": {"sources": [token]}}],
        "priority": 0,
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
        ],
    }
    if workload.apart:
        own = {"matchLabels": {"app": workload.name}}
        terms = [{"topologyKey": keys.HOSTNAME, "labelSelector": own}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        spec["affinity"] = {"podAntiAffinity": required}
    return spec


def _started(spec: Json, uid: str) -> Json:
    container = spec["containers"][0]
    status = {
        "name": container["name"],
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": _PAST}},
        "image": container["image"],
        "containerID": f"containerd://{uid}",
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
    }
    return {"phase": "Running", "conditions": _CONDITIONS, "containerStatuses": [status]}


_CONDITIONS = [
    {"type": kind, "status": "True", "lastTransitionTime": _PAST}
    for kind in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
]
_UNSCHEDULABLE = {
    "phase": "Pending",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
}
_MANAGED_FIELDS = [
    {
        "manager": manager,
        "operation": "Update",
        "apiVersion": "v1",
        "time": _PAST,
        "fieldsType": "FieldsV1",
        "fieldsV1": {f"f:{part}": {f"f:field{n}": {".": {}} for n in range(20)}},
    }
    for manager, part in (("kube-controller-manager", "spec"), ("kubelet", "status"))
]
"""As bulky as the real ones."""
