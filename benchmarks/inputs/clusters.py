"""Generates a large, busy cluster from a seed.

Eight instance types each have a group in three zones. A few workloads are large and most are small.
A job of its own size fills each node, but for one in ten, which scale-down has to consider.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from nodetide.model import keys
from nodetide.model.groups import Fleet, Group, Instance, Machine, Size, Zone
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import (
    DaemonSet,
    Owner,
    Pod,
    PodDisruptionBudget,
    PodShape,
    PodTerm,
    Spread,
)
from nodetide.model.resources import CPU, GIB, MEMORY, MIB, PODS, Resources
from nodetide.model.selectors import Requirement, Selector, Taint, Toleration
from nodetide.model.world import ClusterView, World

NOW = 1_800_000_000.0

_LONG_AGO = NOW - 86_400
_ZONES = [Zone(name, {keys.ZONE: name}) for name in ("us-east-1a", "us-east-1b", "us-east-1c")]
_TYPES = (  # name, cores, GiB, dollars an hour, pool
    ("m6i.2xlarge", 8, 32, 0.384, "general"),
    ("m6i.4xlarge", 16, 64, 0.768, "general"),
    ("m6i.8xlarge", 32, 128, 1.536, "general"),
    ("c6i.4xlarge", 16, 32, 0.68, "general"),
    ("c6i.8xlarge", 32, 64, 1.36, "general"),
    ("r6i.4xlarge", 16, 128, 1.008, "general"),
    ("m6a.4xlarge", 16, 64, 0.6912, "batch"),
    ("r6a.4xlarge", 16, 128, 0.9072, "batch"),
)
_DAEMONS = ("cni", "proxy", "logs", "metrics")
_SMALL_MILLICORES = (50, 100, 100, 100, 200, 250, 250, 250, 500, 500, 500, 750, 1000, 1500)
_LARGE_MILLICORES = (250, 500, 1000, 1500, 2000, 3000, 4000, 6000, 7000)
_MIB_PER_CORE = (1024, 2048, 2048, 4096, 4096, 8192)
_REPLICAS = (1, 2, 2, 3, 3, 5, 8, 12, 20, 40, 80, 200)
_TRIES = 50
_MOST_WORKLOADS = 5000


@dataclass
class _Host:
    node: Node
    capacity: Resources
    busy: bool
    apps: set[str] = field(default_factory=set)


def generate(
    seed: int,
    *,
    anti_affinity: bool,
    nodes: int = 1000,
    running: int = 30_000,
    pending: int = 3000,
    underused: int | None = None,
) -> World:
    """With `anti_affinity`, a third of the workloads keep their replicas on separate nodes.

    `underused` gives an exact number of such nodes, and leaves capacity for their pods elsewhere.
    """
    random = Random(seed)
    groups, hosts = _fleet(random, nodes, underused)
    daemons = [_daemon_set(name) for name in _DAEMONS]
    pods = [
        _pod(daemon.shape, Owner("DaemonSet", daemon.name, daemon.uid), number, host)
        for daemon in daemons
        for number, host in enumerate(hosts)
    ]
    budgets, controllers = [], {}
    busy = [host for host in hosts if host.busy]
    replicated = running - len(busy)
    for owner, shape, replicas in _workloads(random, "app", _SMALL_MILLICORES, anti_affinity):
        if len(pods) == replicated:
            break
        controllers[owner.uid] = replicas
        if replicas > 2 and random.random() < 0.3:
            selector = _selector(owner.name)
            budgets.append(
                PodDisruptionBudget(
                    shape.namespace, owner.name, selector, 1, replicas, replicas - 1
                )
            )
        for number in range(min(replicas, replicated - len(pods))):
            if host := _find_host(random, hosts, shape):
                pods.append(_pod(shape, owner, number, host))
    spare = 0.0 if underused is None else 0.3
    for host in busy:
        owner = Owner("Job", f"job-{host.node.name}", f"job-{host.node.name}")
        controllers[owner.uid] = 1
        pods.append(_pod(_job_that_fills(host, owner.name, spare), owner, 0, host))
    for owner, shape, replicas in _workloads(random, "burst", _LARGE_MILLICORES, anti_affinity):
        if not (count := min(replicas, running + pending - len(pods))):
            break
        controllers[owner.uid] = count
        pods += [_pod(shape, owner, number, None) for number in range(count)]
    random.shuffle(pods)
    view = ClusterView(
        [each.node for each in hosts], pods, daemons, budgets, controllers=controllers
    )
    return World(view, Fleet(tuple(sorted(groups, key=lambda group: group.id))))


def _fleet(random: Random, nodes: int, underused: int | None) -> tuple[list[Group], list[_Host]]:
    places = [(_machine(*figures), zone) for figures in _TYPES for zone in _ZONES]
    chosen = random.choices(range(len(places)), k=nodes)
    groups, hosts = [], []
    for place, (machine, zone) in enumerate(places):
        numbers = [number for number, each in enumerate(chosen) if each == place]
        instances = tuple(Instance(f"i-{n}", zone.name, machine.instance_type) for n in numbers)
        size = Size(0, len(instances), nodes, instances)
        groups.append(Group(f"{machine.instance_type}-{zone.name}", size, (zone,), (machine,)))
        for number in numbers:
            name, like = f"node-{number}", machine.estimate
            labels = like.labels | zone.labels | {keys.HOSTNAME: name}
            shape = NodeShape(labels, like.taints, like.capacity, like.allocatable)
            node = Node(name, shape, provider_id=f"aws:///i-{number}", created_at=_LONG_AGO)
            busy = random.random() >= 0.1 if underused is None else number >= underused
            share = 0.9 if busy else 0.3
            capacity = {name: int(amount * share) for name, amount in like.allocatable.items()}
            hosts.append(_Host(node, capacity, busy))
    return groups, hosts


def _machine(name: str, cores: int, gibibytes: int, price: float, pool: str) -> Machine:
    capacity = {CPU: cores * 1000, MEMORY: gibibytes * GIB, PODS: 110}
    allocatable = capacity | {CPU: cores * 1000 - 110, MEMORY: int(gibibytes * GIB * 0.92)}
    taints = (Taint("pool", pool),) if pool == "batch" else ()
    labels = {keys.INSTANCE_TYPE: name, "pool": pool}
    return Machine(name, NodeShape(labels, taints, capacity, allocatable), price)


def _daemon_set(name: str) -> DaemonSet:
    requests = {CPU: 50, MEMORY: 128 * MIB}
    everywhere = (Toleration(operator="Exists"),)
    shape = PodShape("kube-system", {"app": name}, requests, tolerations=everywhere)
    return DaemonSet(name, name, "1", shape)


def _selector(app: str) -> Selector:
    return Selector((Requirement("app", "In", (app,)),))


def _workloads(
    random: Random, prefix: str, sizes: tuple[int, ...], anti_affinity: bool
) -> Iterator[tuple[Owner, PodShape, int]]:
    for number in range(_MOST_WORKLOADS):
        name, namespace = f"{prefix}-{number}", f"team-{random.randrange(40)}"
        millicores = random.choice(sizes)
        memory = millicores * random.choice(_MIB_PER_CORE) // 1000 * MIB
        batch, apart, spread = (random.random() < share for share in (0.2, 1 / 3, 0.15))
        term = PodTerm(keys.HOSTNAME, _selector(name), (namespace,))
        shape = PodShape(
            namespace,
            {"app": name},
            {CPU: millicores, MEMORY: memory},
            priority=random.choice((0, 0, 0, 1000)),
            node_selector={"pool": "batch"} if batch else {},
            tolerations=(Toleration("pool", value="batch"),) if batch else (),
            anti_affinity=(term,) if apart and anti_affinity else (),
            spread=(Spread(keys.ZONE, 1, _selector(name)),) if spread else (),
        )
        yield Owner("ReplicaSet", name, name), shape, random.choice(_REPLICAS)
    raise ValueError("the generated nodes cannot hold that many pods")


def _job_that_fills(host: _Host, name: str, spare: float) -> PodShape:
    allocatable = host.node.shape.allocatable
    capacity = {
        each: host.capacity[each] - int(allocatable[each] * spare) for each in (CPU, MEMORY)
    }
    requests = {each: amount for each, amount in capacity.items() if amount > 0}
    return PodShape("jobs", {"app": name}, requests, tolerations=(Toleration("pool", "Exists"),))


def _find_host(random: Random, hosts: list[_Host], shape: PodShape) -> _Host | None:
    app, needs = shape.labels["app"], shape.requests | {PODS: 1}
    for _ in range(_TRIES):
        host = random.choice(hosts)
        if (
            host.node.shape.labels["pool"] == shape.node_selector.get("pool", "general")
            and not (shape.anti_affinity and app in host.apps)
            and all(amount <= host.capacity[name] for name, amount in needs.items())
        ):
            host.capacity = {name: amount - needs[name] for name, amount in host.capacity.items()}
            host.apps.add(app)
            return host
    return None


def _pod(shape: PodShape, owner: Owner, number: int, host: _Host | None) -> Pod:
    name = f"{owner.name}-{number}"
    if host is None:
        return Pod(name, name, shape, NOW - 20, scheduling="Unschedulable", owner=owner)
    return Pod(name, name, shape, _LONG_AGO, host.node.name, None, "Running", True, owner=owner)
