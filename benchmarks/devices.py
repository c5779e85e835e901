"""Measures the CPU time of one decision on 1,000 nodes of 8 GPUs, with 1,000 pending claims.

The GPUs have the attributes that NVIDIA's driver publishes. Most are allocated, so that some of the
pending pods fit and the others need new nodes. The claims come from 40 templates. It runs in
memory, with and without --one-boot-round, and each figure is the median of five.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from random import Random
from uuid import UUID

from msgspec.structs import replace

from benchmarks.harness.measuring import Failed, Measurement, cpu_seconds
from benchmarks.inputs.clusters import NOW
from nodetide.cluster.decode.devices import device
from nodetide.model import keys
from nodetide.model.devices import (
    Allocation,
    ClaimSpec,
    Device,
    DeviceClass,
    DevicePool,
    DeviceRequest,
    Devices,
    MatchAttribute,
    PodClaim,
    ResourceClaim,
)
from nodetide.model.groups import Fleet, Group, Instance, Machine, Size, Zone
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import Owner, Pod, PodShape
from nodetide.model.reasons import ReasonCode
from nodetide.model.resources import CPU, GIB, MEMORY, PODS
from nodetide.model.state import State
from nodetide.model.world import ClusterView, World
from nodetide.planning import decide
from nodetide.settings import Settings

_REPEATS = 5
_WORKLOADS = 40
_LONG_AGO = NOW - 86_400
_DRIVER = "gpu.nvidia.com"
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_ZONES = [Zone(name, {keys.ZONE: name}) for name in ("us-east-1a", "us-east-1b", "us-east-1c")]
_TYPES = (  # name, dollars an hour, then the GPU's product, architecture, capability and memory
    ("p4d.24xlarge", 22.0, "NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi"),
    ("p5.48xlarge", 55.0, "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81559Mi"),
)
_ATTRIBUTES = f"device.attributes['{_DRIVER}']"
_SELECTORS = (
    (),
    (f"{_ATTRIBUTES}.productName.lowerAscii().matches('^.*a100.*$')",),
    (f"device.capacity['{_DRIVER}'].memory.isGreaterThan(quantity('60Gi'))",),
    (f"{_ATTRIBUTES}.cudaComputeCapability.compareTo(semver('8.0.0')) >= 0",),
    (f"cel.bind(gpu, {_ATTRIBUTES}, gpu.architecture == 'Hopper' && gpu.brand == 'Nvidia')",),
)


def run(seed: int, nodes: int = 1000, pending: int = 1000) -> Iterator[Measurement]:
    world = generate(seed, nodes, pending)
    yield _measure("pending claims", world, pending, Settings())
    yield _measure("pending claims, one wave", world, pending, Settings(one_boot_round=True))


def _measure(name: str, world: World, pending: int, settings: Settings) -> Measurement:
    seconds, plan = cpu_seconds(partial(decide, world, State(), settings, NOW), _REPEATS)
    pods = Counter(verdict.reason.code for verdict in plan.pods)
    later = 0 if settings.one_boot_round else pods[ReasonCode.NEXT_ROUND]
    served = pods[ReasonCode.SCALE_UP] + pods[ReasonCode.FITS] + later
    if served != pending:
        found = ", ".join(f"{count} {code}" for code, count in pods.most_common())
        raise Failed(f"of {pending} pods with claims, {served} fit or get a node: {found}")
    added = sum(group.planned - group.current for group in plan.groups)
    detail = (
        f"{len(world.cluster.nodes)} nodes of 8 devices, "
        f"{len(world.cluster.pods) - pending} running pods, "
        f"{pending} pending; {added} nodes added for {pods[ReasonCode.SCALE_UP]} pods, "
        f"and {later} left to a second wave"
    )
    return Measurement(name, seconds, "CPU s", 2.0, detail)


def generate(seed: int, count: int, pending: int) -> World:
    random = Random(seed)
    groups, nodes = _fleet(random, count)
    templates = {f"ml/{number}": _spec(random) for number in range(_WORKLOADS)}
    pods: list[Pod] = []
    claims = {}

    def add(template: str, created_at: float) -> Pod:
        name, shape = f"pod-{len(pods)}", shapes[template]
        pods.append(
            Pod(name, name, shape, created_at, owner=Owner("ReplicaSet", template, template))
        )
        return pods[-1]

    single = ClaimSpec(((DeviceRequest("gpu", _DRIVER),),))
    shapes = {key: _shape(random, key) for key in (*templates, "ml/single")}
    for node in nodes:
        (pool,) = node.shape.device_pools
        for each in random.sample(pool.devices, random.choice((*[8] * 16, 7, 6, 4, 1))):
            pod = add("ml/single", _LONG_AGO)
            pods[-1] = replace(pod, node_name=node.name, phase="Running", ready=True)
            allocation = Allocation(((_DRIVER, pool.name, each.name),))
            claims[pod.key] = ResourceClaim(single, allocation, (pod.uid,))
    for template in random.choices(list(templates), k=pending):
        pod = add(template, NOW - 20)
        pods[-1] = replace(pod, scheduling="Unschedulable", generated_claims=(("gpu", pod.name),))
        claims[pod.key] = ResourceClaim(templates[template])
    selector = f"device.driver == '{_DRIVER}' && {_ATTRIBUTES}.type == 'gpu'"
    devices = Devices(
        {_DRIVER: DeviceClass((selector,))}, claims, templates | {"ml/single": single}
    )
    replicas = Counter(pod.owner.uid for pod in pods if pod.owner)
    view = ClusterView(nodes, pods, controllers=dict(replicas), devices=devices)
    return World(view, Fleet(tuple(groups)))


def _fleet(random: Random, count: int) -> tuple[list[Group], list[Node]]:
    places = list(product(_TYPES, _ZONES))
    capacity = {CPU: 96_000, MEMORY: 1100 * GIB, PODS: 110}
    groups, nodes = [], []
    for place, ((kind, price, *gpu), zone) in enumerate(places):
        numbers = range(place, count, len(places))
        machine = Machine(
            kind, NodeShape({keys.INSTANCE_TYPE: kind}, (), capacity, capacity), price
        )
        instances = tuple(Instance(f"i-{number}", zone.name, kind) for number in numbers)
        size = Size(0, len(instances), 2000, instances)
        groups.append(Group(f"{kind}-{zone.name}", size, (zone,), (machine,)))
        for number in numbers:
            name = f"node-{number}"
            pool = DevicePool(_DRIVER, name, tuple(_gpu(random, index, *gpu) for index in range(8)))
            labels = machine.estimate.labels | zone.labels | {keys.HOSTNAME: name}
            shape = replace(machine.estimate, labels=labels, device_pools=(pool,))
            nodes.append(
                Node(name, shape, name, provider_id=f"aws:///i-{number}", created_at=_LONG_AGO)
            )
    return groups, nodes


def _gpu(
    random: Random, index: int, name: str, architecture: str, capability: str, memory: str
) -> Device:
    strings = {
        "architecture": architecture,
        "brand": "Nvidia",
        "pcieBusID": f"0000:{random.randrange(256):02x}:{index:02x}.0",
        "productName": name,
        "type": "gpu",
        "uuid": f"GPU-{UUID(int=random.getrandbits(128))}",
        _PCIE_ROOT: f"pci0000:{index // 2:x}0",
    }
    versions = {
        "cudaComputeCapability": capability,
        "cudaDriverVersion": "13.0.0",
        "driverVersion": "580.95.5",
    }
    attributes = {
        **{key: {"string": value} for key, value in strings.items()},
        **{key: {"version": value} for key, value in versions.items()},
        **{key: {"int": index} for key in ("index", "minor")},
    }
    capacity = {"memory": {"value": memory}}
    return device(_DRIVER, {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity})


def _spec(random: Random) -> ClaimSpec:
    count = random.choice((1, 1, 1, 1, 2, 2, 4, None))
    alternatives = tuple(
        DeviceRequest(f"gpu/{number}", _DRIVER, selectors, count)
        for number, selectors in enumerate(random.sample(_SELECTORS, random.choice((1, 1, 2))))
    )
    return ClaimSpec((alternatives,), (MatchAttribute(_PCIE_ROOT),) if count == 2 else ())


def _shape(random: Random, template: str) -> PodShape:
    name, cores = template.partition("/")[2], random.choice((2, 4, 6, 8, 10))
    requests = {CPU: cores * 1000, MEMORY: cores * random.choice((4, 8)) * GIB}
    return PodShape(
        "ml", {"app": name}, requests, resource_claims=(PodClaim("gpu", template=name),)
    )
