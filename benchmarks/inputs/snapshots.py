"""Generates snapshots of clusters whose cost could grow faster than their size."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random

import msgspec

from benchmarks.inputs.objects import Item, Workload, new_uid, replica_set
from nodetide.cluster.kinds import KINDS
from nodetide.cluster.redaction import redacted
from nodetide.model import keys
from nodetide.model.groups import Fleet, Group, Instance, Machine, Size, Zone
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, GIB, MEMORY, PODS
from nodetide.runtime.bootstrap import SystemClock

PODS_PER_NODE = 20
REPLICAS = 3

_ZONES = [Zone(name, {keys.ZONE: name}) for name in ("us-east-1a", "us-east-1b", "us-east-1c")]
_TYPE = "m5.xlarge"
_CORES, _GIBIBYTES, _SLOTS = 4, 16, 58
_PAST = "2025-01-01T00:00:00Z"


def deployments(seed: int, nodes: int, *, budgets: bool = False, apart: bool = False) -> bytes:
    """Underused nodes in three zones, so that scale-down has to place every pod again.

    With `budgets`, each Deployment has a PodDisruptionBudget. With `apart`, it has required
    anti-affinity by hostname. The pods and their nodes are the same either way.
    """
    random, names = Random(seed), [f"node-{number}" for number in range(nodes)]
    groups = [_group(number, names[number :: len(_ZONES)]) for number in range(len(_ZONES))]
    items = [_node(instance) for group in groups for instance in group.size.instances]
    for number, places in enumerate(_places(random, names)):
        sizes = random.randint(40, 60), random.randint(128, 256)
        workload = Workload(f"app-{number}", new_uid(random), *sizes, apart)
        items += replica_set(workload, places, random)
        if budgets:
            items.append(_budget(workload, len(places)))
    return _snapshot(groups, items)


def oversized_pods(seed: int, groups: int, pods: int) -> bytes:
    """Empty groups, and pending pods that each ask for a different CPU that no group has."""
    random = Random(seed)
    items: list[Item] = []
    for number in range(pods):
        workload = Workload(f"app-{number}", new_uid(random), _CORES * 1000 + 1 + number, 256)
        items += replica_set(workload, [""], random)
    return _snapshot([_group(number, ()) for number in range(groups)], items)


def _places(random: Random, nodes: Sequence[str]) -> Iterator[list[str]]:
    """Different nodes for each Deployment, until every node has its pods."""
    for _ in range(PODS_PER_NODE):
        order = random.sample(nodes, len(nodes))
        for start in range(0, len(order), REPLICAS):
            yield order[start : start + REPLICAS]


def _group(number: int, nodes: Sequence[str]) -> Group:
    zone = _ZONES[number % len(_ZONES)]
    capacity = {CPU: _CORES * 1000, MEMORY: _GIBIBYTES * GIB, PODS: _SLOTS}
    machine = Machine(_TYPE, NodeShape({keys.INSTANCE_TYPE: _TYPE}, (), capacity, capacity), 0.192)
    instances = tuple(Instance(f"i-{name}", zone.name, _TYPE) for name in nodes)
    size = Size(0, len(nodes), len(nodes) + 100, instances)
    return Group(f"group-{number}", size, (zone,), (machine,))


def _node(instance: Instance) -> Item:
    name = instance.id.removeprefix("i-")
    labels = {keys.HOSTNAME: name, keys.ZONE: instance.zone, keys.INSTANCE_TYPE: _TYPE}
    capacity = {CPU: _CORES, MEMORY: f"{_GIBIBYTES}Gi", PODS: _SLOTS}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": _PAST}
    node = {
        "metadata": {"name": name, "uid": name, "labels": labels, "creationTimestamp": _PAST},
        "spec": {"providerID": f"aws:///{instance.zone}/{instance.id}"},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
    }
    return Item("nodes", name, msgspec.json.encode(node))


def _budget(workload: Workload, replicas: int) -> Item:
    status = {"disruptionsAllowed": 1, "currentHealthy": replicas, "desiredHealthy": replicas - 1}
    budget = {
        "metadata": {"name": workload.name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": workload.name}}},
        "status": status,
    }
    return Item("poddisruptionbudgets", f"default/{workload.name}", msgspec.json.encode(budget))


def _snapshot(groups: Iterable[Group], items: Iterable[Item]) -> bytes:
    cluster: dict[str, list[object]] = {name: [] for name in KINDS}
    for kind, _, data in items:
        cluster[kind].append(redacted(msgspec.json.decode(data, type=KINDS[kind].form)))
    return msgspec.json.encode(
        {
            "kind": "nodetide-snapshot",
            "version": 1,
            "at": SystemClock().now(),
            "arguments": [],
            "fleet": Fleet(tuple(sorted(groups, key=lambda group: group.id))),
            "cluster": cluster,
        }
    )
