"""Computes the hourly cost of a set of nodes. Prepaid instances cost the same, running or not."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from copy import copy
from itertools import chain

from msgspec.structs import replace

from nodetide.model.groups import ESTIMATED_SPOT_SHARE, Group, Instance, Machine, Price, Rate
from nodetide.model.resources import CPU
from nodetide.model.world import World
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo


class Bill:
    """The hourly cost of a set of nodes, which can be added to and taken from."""

    def __init__(self, world: World, nodes: Iterable[Mapping[Rate, int]] = ()) -> None:
        """Each of `nodes` says how many there are at each rate."""
        self._prepaid, self._listed = world.prepaid, world.price_list
        self._nodes: Counter[Rate] = Counter()
        self._by_key: Counter[str] = Counter()
        self.usd_per_hour = sum(count * self._listed[key] for key, count in self._prepaid.items())
        for counts in nodes:
            for rate, count in counts.items():
                self.add(rate, count)

    def copy(self) -> "Bill":
        twin = copy(self)
        twin._nodes, twin._by_key = self._nodes.copy(), self._by_key.copy()
        return twin

    def add(self, rate: Rate, count: int = 1) -> None:
        """Adds nodes at that rate. A negative count removes them."""
        before = self.paid_hourly(rate)
        self._nodes[rate] += count
        self._by_key[rate.key] += count
        added = self.paid_hourly(rate) - before if rate.key in self._prepaid else count
        self.usd_per_hour += added * rate.usd_per_hour

    def unused(self, rate: Rate) -> int:
        """How many more such nodes would cost nothing, being prepaid."""
        return self._unused(rate.key) if rate.key in self._prepaid else 0

    def paid_hourly(self, rate: Rate) -> int:
        """How many nodes of its type there are beyond the prepaid ones."""
        return max(0, self._by_key[rate.key] - self._prepaid.get(rate.key, 0))

    def is_prepaid(self, rate: Rate) -> bool:
        """Whether one such node fewer would save nothing."""
        return rate.key in self._prepaid and not self.paid_hourly(rate)

    @property
    def prepaid_used(self) -> float:
        """The hourly cost of the prepaid instances that run."""
        return sum((n - self._unused(key)) * self._listed[key] for key, n in self._prepaid.items())

    @property
    def prepaid_unused(self) -> float:
        return sum(self._unused(key) * self._listed[key] for key in self._prepaid)

    @property
    def is_estimated(self) -> bool:
        return any(rate.estimated for rate in +self._nodes)

    def _unused(self, key: str) -> int:
        return max(0, self._prepaid[key] - self._by_key[key])


def price_of(group: Group, machine: Machine, world: World) -> Price:
    """Returns an instance type's price: from --prices, or else the cloud, or else an estimate."""
    listed = world.price_list.get(group.list_key(machine.instance_type))
    if listed is not None:
        return Price(listed, "file")
    estimate = Price(machine.estimated_usd_per_hour, "estimate")
    return world.quotes.get(group.price_key(machine), estimate)


def rate_of(group: Group, machine: Machine, world: World) -> Rate:
    price = price_of(group, machine, world)
    # Which of a mixed group's instances are on-demand is unknown, so none counts as prepaid.
    key = "" if group.mixes_markets else group.list_key(machine.instance_type)
    return Rate(key, price.usd_per_hour, price.source == "estimate")


def rate_of_launch(group: Group, world: World) -> Rate:
    """Returns the most that the group's next node may cost.

    Where the cloud picks the instance type, none counts as prepaid.
    """
    group = _at_most(group)
    rates = [rate_of(group, machine, world) for machine in group.machines]
    if len({rate.key for rate in rates}) == 1 and not group.mixes_markets:
        return rates[0]
    highest = max(rate.usd_per_hour for rate in rates)
    return Rate("", highest, any(rate.estimated for rate in rates))


def rate_of_node(node: NodeInfo, world: World, *, at_most: bool = False) -> Rate | None:
    """Returns the node's rate, or None if it is in no group's bill."""
    if not (node.group and node.instance and node.instance.counts):
        return None
    cloud = _at_most(node.group.cloud) if at_most else node.group.cloud
    return _rate_of_instance(cloud, node.group.nodes, node.instance, world)


def running(
    group: NodeGroup, world: World, without: Container[str] = (), *, at_most: bool = False
) -> Counter[Rate]:
    """Counts the group's instances by rate, `without` those ids.

    An unreadable group's are as last recorded.
    """
    if group.cloud.problem and group.state.billed:
        return Counter(dict(group.state.billed))
    instances = [each for each in group.size.instances if each.counts and each.id not in without]
    one_of_each = {each.instance_type: each for each in instances}
    cloud = _at_most(group.cloud) if at_most else group.cloud
    rates: Counter[Rate] = Counter()
    for kind, count in Counter(each.instance_type for each in instances).items():
        rates[_rate_of_instance(cloud, group.nodes, one_of_each[kind], world)] += count
    return rates


def bill_without(inventory: Inventory, leaving: Iterable[NodeInfo]) -> Bill:
    """Returns the bill without these nodes, and without those that are being removed already."""
    nodes = chain(leaving, (node for node in inventory.nodes if node.is_leaving))
    ids, world = {node.instance.id for node in nodes if node.instance}, inventory.world
    return Bill(world, (running(group, world, ids) for group in inventory.groups))


def prepaid_among(nodes: Iterable[NodeInfo], bill: Bill, world: World) -> set[NodeInfo]:
    """Returns the nodes whose removal, in this order, would not lower the bill."""
    bill, prepaid = bill.copy(), set()
    for node in nodes:
        if (rate := rate_of_node(node, world)) and rate.key in world.prepaid:
            if bill.is_prepaid(rate):
                prepaid.add(node)
            bill.add(rate, -1)
    return prepaid


def _at_most(group: Group) -> Group:
    """Returns the group at its highest prices.

    Any instance of a group that mixes spot and on-demand ones may be on-demand.
    """
    if not (group.mixes_markets and group.capacity_type == "spot"):
        return group
    machines = (
        replace(each, estimated_usd_per_hour=each.estimated_usd_per_hour / ESTIMATED_SPOT_SHARE)
        for each in group.machines
    )
    return replace(group, capacity_type="on-demand", machines=tuple(machines))


def _rate_of_instance(
    cloud: Group, nodes: Iterable[NodeInfo], instance: Instance, world: World
) -> Rate:
    kind = instance.instance_type
    if machine := next((each for each in cloud.machines if each.instance_type == kind), None):
        return rate_of(cloud, machine, world)
    if (key := cloud.list_key(kind)) in world.price_list:
        return Rate("" if cloud.mixes_markets else key, world.price_list[key])
    if not cloud.machines:
        return Rate("", 0.0, estimated=True)
    if not kind:
        return rate_of_launch(cloud, world)
    # The group no longer names this type, which is priced by its cores.
    like = cloud.machines[0]
    alike = (n for n in nodes if n.instance and n.instance.instance_type == kind)
    cores = next((node.obj.shape.capacity.get(CPU) for node in alike), None)
    share = cores / like.estimate.capacity.get(CPU, cores) if cores else 1
    rate = rate_of(cloud, like, world)
    return replace(rate, key="", usd_per_hour=rate.usd_per_hour * share, estimated=True)
