"""The cluster as it is about to be: starting nodes ready, ordered nodes there, ending ones gone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node
from nodetide.model.pods import Pod
from nodetide.model.world import Picture
from nodetide.planning.bookings import Bookings
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.groups.orders import upcoming_zones
from nodetide.planning.inventory.annotations import without_drain
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.provisioning.sources.pods import is_expendable
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation
from nodetide.settings import Settings


@dataclass
class Capacity:
    simulation: Simulation
    hosts: Sequence[NodeInfo]
    ready: Mask
    """The real nodes that take pods now."""
    upcoming: dict[str, list[int]]
    """By group, the nodes that are starting or have yet to appear."""
    bookings: Bookings | None = None

    def settle(self, batch: Sequence[Pod], among: Mask | None = None) -> list[NodeInfo]:
        """Places as many as fit on real nodes, and returns where the leading pods went."""
        placed = self.simulation.spread_out(batch, self.ready if among is None else among)
        homes = [self.hosts[index] for index in placed if index != NOWHERE]
        for pod, home in zip(batch, homes, strict=False):
            home.expected.append(pod)
        return homes

    def add_ordered_nodes(self, offers: Sequence[GroupTemplate], now: float) -> None:
        for offer in offers:
            if added := add_launches(self.simulation, offer, upcoming_zones(offer, now)):
                self.upcoming.setdefault(offer.id, []).extend(added)
        self._pad_ready()

    def add_upcoming(self, group: str, template: NodeTemplate, count: int) -> None:
        added = _add_nodes(self.simulation, group, template, count)
        self.upcoming.setdefault(group, []).extend(added)
        self._pad_ready()

    def _pad_ready(self) -> None:
        self.ready = np.pad(self.ready, (0, len(self.simulation) - len(self.ready)))

    def without(self, hosts: Iterable[NodeInfo]) -> "Capacity":
        """The same simulation, in which no pod is to be moved to these nodes."""
        ready = self.ready.copy()
        ready[[host.index for host in hosts]] = False
        return Capacity(self.simulation, self.hosts, ready, self.upcoming, self.bookings)

    def take_back(self, host: NodeInfo) -> None:
        self.simulation.restore(host.index)
        self.ready[host.index] = host.node.ready


def build_capacity(
    census: Inventory, offers: Sequence[GroupTemplate], picture: Picture, settings: Settings
) -> Capacity:
    """Holds only the nodes that have a Node, until `add_ordered_nodes`."""
    by_roster = {offer.roster: offer for offer in offers}
    upcoming: defaultdict[str, list[int]] = defaultdict(list)
    nodes, bound = [], []
    for host in census.hosts:
        node = without_drain(host.node, host.drain) if host.drain else host.node
        pods = [pod for pod in host.pods if not is_expendable(pod, settings)]
        offer = by_roster.get(host.roster) if host.roster else None
        if host.status == "starting" and offer and host.instance:
            node, pods = _once_started(node, pods, _template_of(host, offer))
            upcoming[offer.id].append(host.index)
        nodes.append(node)
        bound.append(pods)

    simulation = Simulation(nodes, bound, picture.storage, picture.namespaces)
    coming = {index for indices in upcoming.values() for index in indices}
    for host in census.hosts:
        if host.status in ("draining", "doomed", "gone"):
            simulation.remove(host.index)
        elif host.status != "ready" and host.index not in coming:
            simulation.close(host.index)
    ready = mask_of(simulation, (host.index for host in census.hosts if host.status == "ready"))
    return Capacity(simulation, census.hosts, ready, dict(upcoming))


def add_launches(simulation: Simulation, offer: GroupTemplate, zones: Sequence[str]) -> list[int]:
    """Adds a node of the group in each of these zones, and returns their indices in that order."""
    added = {}
    for zone, count in Counter(zones).items():
        template = offer.by_zone.get(zone, offer.template)
        added[zone] = iter(_add_nodes(simulation, offer.id, template, count))
    return [next(added[zone]) for zone in zones]


def _add_nodes(
    simulation: Simulation, group: str, template: NodeTemplate, count: int
) -> Iterable[int]:
    names = [f"{group} (new {len(simulation) + each})" for each in range(count)]
    return simulation.add_nodes(names, template.shape, template.residents)


def empty_nodes(templates: Sequence[NodeTemplate], picture: Picture) -> Simulation:
    """One node of each template, with no cluster around them."""
    nodes = [
        Node(f"new node {number}", replace(each.shape, labels=_named(each, f"new node {number}")))
        for number, each in enumerate(templates)
    ]
    bound = [_resident_pods(template) for template in templates]
    return Simulation(nodes, bound, picture.storage, picture.namespaces)


def mask_of(simulation: Simulation, indices: Iterable[int]) -> Mask:
    mask = np.zeros(len(simulation), np.bool_)
    mask[list(indices)] = True
    return mask


def _named(template: NodeTemplate, name: str) -> dict[str, str]:
    return template.shape.labels | {keys.HOSTNAME: name}


def _resident_pods(template: NodeTemplate) -> list[Pod]:
    return [Pod("", "", resident) for resident in template.residents]


def empty_once_started(host: NodeInfo, offer: GroupTemplate) -> NodeTemplate:
    template = _template_of(host, offer)
    node, _ = _once_started(host.node, [], template)
    return NodeTemplate(node.shape, template.residents, {})


def _template_of(host: NodeInfo, offer: GroupTemplate) -> NodeTemplate:
    assert host.instance
    return offer.by_zone.get(host.instance.zone, offer.template)


def _once_started(node: Node, pods: list[Pod], template: NodeTemplate) -> tuple[Node, list[Pod]]:
    """What the node already reports is kept, and the template fills in what it does not."""
    real, due = node.shape, template.shape
    shape = replace(
        real,
        labels=due.labels | real.labels,
        taints=due.taints,
        allocatable=due.allocatable | {name: n for name, n in real.allocatable.items() if n},
        volume_limits=due.volume_limits | real.volume_limits,
    )
    workers = [pod for pod in pods if not pod.is_daemon and not pod.is_mirror]
    return replace(node, shape=shape, cordoned=False), workers + _resident_pods(template)
