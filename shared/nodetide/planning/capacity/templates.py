"""Builds each group's node template: its next node's shape, daemon pods, zone and price."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.device_sets import least_of, pools_of, sets_of
from nodetide.model.devices import as_gpus, device_counts
from nodetide.model.estimates import corrected
from nodetide.model.groups import Machine, Price, Rate, Zone
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import PODS, Resources, gpu_count, total
from nodetide.model.selectors import Labels, Requirement, Selector
from nodetide.model.state import LearnedShape
from nodetide.model.storage import Storage, StorageCapacity
from nodetide.model.world import World
from nodetide.planning.capacity.bill import price_of, rate_of_launch, running
from nodetide.planning.capacity.limits import capacity_of, type_label
from nodetide.planning.groups.learned_shapes import OWN_ZONE, common_labels
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.readiness import lasting_taints
from nodetide.scheduling.filters.node_selection import suits

NEW_NODE_OF = keys.OWN_PREFIX + "new-node-of"
"""A label of templates alone, by which they get the storage capacity of their group's nodes."""


@dataclass(frozen=True, eq=False)
class NodeTemplate:
    """A new node in one zone."""

    shape: NodeShape
    residents: tuple[PodShape, ...]
    """Its DaemonSet and static pods."""
    free: Resources
    """What is left beside those pods, with its devices by driver."""

    def resident_pods(self) -> list[Pod]:
        return [Pod("", "", resident) for resident in self.residents]


@dataclass(eq=False)
class GroupTemplate:
    """What a scale-up of one group would add.

    The cloud picks the instance type, so plans count only on the least that any of them gives.
    """

    group: NodeGroup
    machine: Machine
    """The instance type that prices the group: the first of the least weight."""
    price: Price
    rate: Rate
    """The most that a launch can add to the bill."""
    least: LearnedShape
    """The least that a launch gives, in whichever zone."""
    largest: NodeShape
    """The most that a launch can add to the cluster's totals."""
    by_zone: dict[str, NodeTemplate]
    launch_zones: list[str]
    """Its zones, except those that the cloud's recent launches skipped."""
    possible: list[tuple[str, NodeTemplate]]
    """Nodes that a launch might give, by instance type: another type, or a larger estimate."""
    _zone_counts: Counter[str]
    _next_zones: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.group.id

    @property
    def weight(self) -> int:
        return self.machine.weight

    @property
    def learned(self) -> bool:
        return self.machine.instance_type in self.group.state.shapes

    @property
    def has_gpus(self) -> bool:
        """Whether a launch may give a node with GPUs, from a device plugin or a DRA driver."""
        return bool(gpu_count(self.largest.capacity))

    @property
    def node(self) -> NodeTemplate:
        return next(iter(self.by_zone.values()))

    def promises(self, domain: Labels) -> bool:
        """Whether a launch gives a node with these labels, whatever zone and type it gets."""
        if keys.INSTANCE_TYPE in domain and len(self.group.cloud.machines) > 1:
            return False
        return all(domain.items() <= each.shape.labels.items() for each in self.by_zone.values())

    def zone_of_launch(self, number: int) -> str:
        """Predicts the zone of the nth next launch, which is the zone with the fewest instances."""
        while len(self._next_zones) <= number:
            zone = min(self.launch_zones, key=self._zone_counts.__getitem__)
            self._zone_counts[zone] += 1
            self._next_zones.append(zone)
        return self._next_zones[number]

    @property
    def launches_owed(self) -> int:
        """How many instances the cloud has yet to launch to reach the group's target."""
        group, size = self.group, self.group.size
        target = group.target
        if group.just_terminated and target == size.target:
            target = max(target - group.just_terminated, size.minimum)
        return max(0, -((self._staying - target) // self.weight))

    @property
    def _staying(self) -> int:
        """The capacity that stays. If a termination has failed, a later pass corrects this."""
        return self.group.staying - self.group.just_terminated

    def billed(self, world: World) -> Counter[Rate]:
        """Returns the most that the group will cost once its upcoming nodes have launched."""
        ending = (
            node.instance
            for node in self.group.nodes
            if node.is_replaced_by_cloud or (node.status == "gone" and node.is_terminated_by_us)
        )
        rates = running(self.group, world, {each.id for each in ending if each}, at_most=True)
        return rates + Counter({self.rate: self.launches_owed})

    def upcoming_zones(self) -> list[str]:
        """Returns the zone of each node that is on its way and has no Node yet."""
        group = self.group
        zones = [each.zone for each in group.unregistered if not group.why_not_joining(each)]
        if not (group.cloud.growth_hold or group.state.launches_fail):
            zones += [self.zone_of_launch(number) for number in range(self.launches_owed)]
        return zones

    def once_started(self, node: NodeInfo) -> NodeTemplate:
        """Returns a starting node as it will be: what it reports, completed from the template."""
        due = self.by_zone.get(node.instance.zone if node.instance else "", self.node)
        real, given = (
            node.obj.shape,
            {name: n for name, n in node.obj.shape.allocatable.items() if n},
        )
        pools = [pool for pool in real.device_pools if pool.is_complete and pool.devices]
        drivers = {pool.driver for pool in pools}
        shape = replace(
            real,
            labels=due.shape.labels | real.labels,
            taints=due.shape.taints,
            allocatable=due.shape.allocatable | given,
            volume_limits=due.shape.volume_limits | real.volume_limits,
            device_pools=(*pools, *(p for p in due.shape.device_pools if p.driver not in drivers)),
        )
        return NodeTemplate(shape, due.residents, {})

    def target_after(self, nodes: int) -> int:
        """Returns the group's target size with that many more nodes."""
        # Weighted groups overshoot, and launch nothing until the target passes what they hold.
        return self._staying + (self.launches_owed + nodes) * self.weight


def price_of_node(node: NodeInfo, world: World) -> Price | None:
    """Returns the node's price, or None if it is unmanaged or its group no longer has its type."""
    if node.group and node.instance:
        cloud, kind = node.group.cloud, node.instance.instance_type
    elif node.forced:
        # It is detached from its group, and is paid for until it is terminated.
        cloud = next(each for each in world.fleet.groups if each.id == node.forced.group)
        kind = node.obj.shape.labels.get(keys.INSTANCE_TYPE, "")
    else:
        return None
    return next(
        (price_of(cloud, m, world) for m in cloud.machines if m.instance_type == kind), None
    )


def template_of(
    group: NodeGroup, daemons: Sequence[PodShape], world: World
) -> GroupTemplate | None:
    """Returns the group's template, or None if the group is unreadable or can launch nothing."""
    cloud = group.cloud
    if cloud.problem or not cloud.machines or not cloud.zones:
        return None
    machines = sorted(cloud.machines, key=lambda machine: machine.weight)
    known, margins = zip(*(_known_shape(group, machine) for machine in machines), strict=True)
    smallest = NodeShape(
        labels=known[0].shape.labels,
        taints=tuple(sorted({taint for each in known for taint in each.shape.taints})),
        capacity=_least(each.shape.capacity for each in known),
        allocatable=_least(each.shape.allocatable for each in known),
        volume_limits=_lowest_limits(each.shape.volume_limits for each in known),
    )
    least = LearnedShape(
        smallest,
        max((each.static_pods for each in known), key=len),
        storage=_least(each.storage for each in known),
        devices=least_of(*(each.devices for each in known)),
    )
    possible = [
        (machine.instance_type, template_in(_at_best(each, margin), zone, daemons, cloud.id))
        for machine, each, margin in zip(machines, known, margins, strict=True)
        if len(machines) > 1 or each.doubted or machine.instance_type not in group.state.shapes
        for zone in cloud.zones
    ]
    counts = Counter(each.zone for each in group.size.instances if each.counts)
    return GroupTemplate(
        group,
        replace(machines[0], margin=margins[0]),
        price_of(cloud, machines[0], world),
        rate_of_launch(cloud, world),
        least=least,
        largest=replace(
            smallest,
            labels=smallest.labels | {keys.INSTANCE_TYPE: ",".join(map(type_label, machines))},
            capacity=_most(capacity_of(_with_pools(each)) for each in known),
        ),
        by_zone={zone.name: template_in(least, zone, daemons, cloud.id) for zone in cloud.zones},
        launch_zones=_launch_zones(group, counts),
        possible=possible,
        _zone_counts=counts,
    )


def _launch_zones(group: NodeGroup, counts: Counter[str]) -> list[str]:
    """Returns the zones that the cloud is expected to launch in.

    A launch into a zone that had more than another shows that the other has no capacity.
    """
    zones = [zone.name for zone in group.cloud.zones]
    since = group.now - group.settings.max_node_provision_time
    if group.state.grew_at is None or group.state.grew_at < since:
        return zones
    recent = [each.zone for each in group.unregistered] + [
        node.instance.zone
        for node in group.nodes
        if node.instance and node.obj.created_at >= max(since, int(group.state.grew_at))
    ]
    fullest = max((counts[zone] for zone in recent if zone in zones), default=0)
    return [zone for zone in zones if counts[zone] >= fullest - 1]


def _known_shape(group: NodeGroup, machine: Machine) -> tuple[LearnedShape, Resources]:
    """Returns the shape to count on for an instance type, and how much more it might offer."""
    estimate, shapes = machine.estimate, group.state.shapes
    if learned := shapes.get(machine.instance_type):
        limits = learned.shape.volume_limits or estimate.volume_limits
        return replace(learned, shape=replace(learned.shape, volume_limits=limits)), {}
    if shapes:
        like, sibling = corrected(machine, group.cloud.machines, shapes), shapes[min(shapes)]
        shape = replace(like.estimate, taints=lasting_taints(like.estimate, group.settings))
        known = LearnedShape(shape, sibling.static_pods, storage=sibling.storage)
        return _with_sets(known), like.margin
    # Nodes of an earlier configuration are not remembered, but while they live they are the only
    # source of the labels and devices that the user's own boot script and plugins add.
    older = [node for node in group.nodes if node.status == "ready"]
    labels = (common_labels(group, older) if older else {}) | estimate.labels
    shape = replace(estimate, labels=labels, taints=lasting_taints(estimate, group.settings))
    kind = machine.instance_type
    same_type = [n for n in group.nodes if n.instance and n.instance.instance_type == kind]
    offered = _most(node.obj.shape.allocatable for node in same_type if node.status == "ready")
    unexplained = {name: n for name, n in offered.items() if name not in estimate.allocatable}
    # Even a node that is being drained shows the devices that its replacement will have.
    example = next((n.obj.shape for n in same_type if n.obj.shape.device_pools), None)
    if example and not shape.device_pools:
        shape = _with_drivers_of(shape, example)
    return _with_sets(LearnedShape(shape)), machine.margin | unexplained


def _with_drivers_of(shape: NodeShape, real: NodeShape) -> NodeShape:
    """Returns the shape with a real node's DRA devices, in place of a device plugin's GPUs."""
    absent = as_gpus(device_counts(real.device_pools)).keys() - real.allocatable.keys()
    allocatable = {name: n for name, n in shape.allocatable.items() if name not in absent}
    return replace(shape, allocatable=allocatable, device_pools=real.device_pools)


def _with_sets(known: LearnedShape) -> LearnedShape:
    shape = known.shape
    return replace(
        known, shape=replace(shape, device_pools=()), devices=sets_of(shape.device_pools)
    )


def _with_pools(known: LearnedShape) -> NodeShape:
    return replace(known.shape, device_pools=pools_of(known.devices))


def _at_best(known: LearnedShape, margin: Resources) -> LearnedShape:
    taints = tuple(each for each in known.shape.taints if each not in known.doubted)
    allocatable = total([known.shape.allocatable, margin])
    return replace(known, shape=replace(known.shape, taints=taints, allocatable=allocatable))


def _least(amounts: Iterable[Resources]) -> Resources:
    first, *others = amounts
    return {name: min([n, *(each.get(name, 0) for each in others)]) for name, n in first.items()}


def _most(amounts: Iterable[Resources]) -> Resources:
    most: Resources = {}
    for each in amounts:
        most |= {name: n for name, n in each.items() if n > most.get(name, 0)}
    return most


def _lowest_limits(limits: Iterable[dict[str, int]]) -> dict[str, int]:
    lowest: dict[str, int] = {}
    for each in limits:
        for driver, count in each.items():
            lowest[driver] = min(count, lowest.get(driver, count))
    return lowest


def with_new_node_storage(storage: Storage, templates: Sequence[GroupTemplate]) -> Storage:
    added = tuple(
        StorageCapacity(name, Selector((Requirement(NEW_NODE_OF, "In", (each.id,)),)), size)
        for each in templates
        for name, size in each.least.storage.items()
    )
    return replace(storage, capacities=storage.capacities + added) if added else storage


def template_in(
    known: LearnedShape, zone: Zone, daemons: Sequence[PodShape], group: str
) -> NodeTemplate:
    labels = {
        key: zone.name if value == OWN_ZONE else value for key, value in known.shape.labels.items()
    }
    labels |= {NEW_NODE_OF: group} if known.storage else {}
    shape = replace(_with_pools(known), labels=labels | zone.labels)
    static = [PodShape("kube-system", requests=requests) for requests in known.static_pods]
    free, residents = dict(shape.allocatable), []
    for pod in [*static, *(daemon for daemon in daemons if suits(daemon, shape))]:
        needs = {**pod.requests, PODS: 1}
        if all(amount <= free.get(name, 0) for name, amount in needs.items()):
            residents.append(pod)
            free.update({name: free.get(name, 0) - amount for name, amount in needs.items()})
    return NodeTemplate(shape, tuple(residents), free | device_counts(shape.device_pools))
