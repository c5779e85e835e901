"""Simulates the cluster once its starting and ordered nodes are ready, and its drains are over."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.devices import Devices
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import Pod
from nodetide.planning.capacity.platforms import Platforms
from nodetide.planning.capacity.templates import (
    GroupTemplate,
    NodeTemplate,
    template_in,
    template_of,
    with_new_node_storage,
)
from nodetide.planning.capacity.unreadable_groups import still_awaited
from nodetide.planning.groups.learned_shapes import daemon_pods
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import changed
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import (
    Replicas,
    is_on_every_node,
    is_overdue,
    is_spread_over_nodes,
)
from nodetide.planning.inventory.workloads import workload_of
from nodetide.scheduling.simulation import NOWHERE, Domains, Mask, Simulation


class Capacity:
    """The simulation that scale-up and scale-down place pods in.

    It has only the nodes that have a Node, until `add_ordered_nodes` is called.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, view = inventory, inventory.cluster
        self._daemons = daemon_pods(view.daemon_sets, inventory.state.daemon_sizes)
        built = (template_of(each, self._daemons, inventory.world) for each in inventory.groups)
        self.templates = [template for template in built if template]
        self.template_of = {template.group: template for template in self.templates}
        self._labels_groups = any(each.wants_one_group for each in view.requests)
        for template in self.templates if self._labels_groups else ():
            template.by_zone = {
                zone: NodeTemplate(_in_group(each.shape, template.id), each.residents, each.free)
                for zone, each in template.by_zone.items()
            }
        self.storage = with_new_node_storage(view.storage, self.templates)
        self.platforms = Platforms(inventory, self.templates)
        self.upcoming: dict[str, list[int]] = {}
        """By group, the nodes that are starting or have yet to appear."""
        self.expected: dict[int, list[Pod]] = {}
        """By node, the pods that are not there yet, and that the simulation has put there."""
        self.booked: dict[int, str] = {}
        """By node, the key of a ProvisioningRequest that it holds capacity for."""
        self.without_bookings: Simulation | None = None
        """The simulation as the scheduler sees it, which knows nothing of requests."""
        self.buffers: list[Replicas] = []
        """The placeholders of each CapacityBuffer. `simulation` has none of them."""
        self.buffered: dict[int, list[Pod]] = {}
        """By ready node, the placeholders that fit on it."""
        self.kept_for_buffers: list[int] = []
        """The draining nodes that the buffers need."""
        self.buffer_with_unread_claims: str | None = None
        """The key of a buffer whose capacity may be on any node with devices."""
        self.in_way_of_pending: set[int] = set()
        """The nodes that no buffer may keep, as their removal lets pending pods get a node."""
        self._expendable: list[tuple[Pod, int]] = []
        self.moving_last: set[str] = set()
        """The uids of pods under a forced drain that move only after their workload's others."""
        pairs = [self._as_simulated(node) for node in inventory.nodes]
        nodes, pods = [node for node, _ in pairs], [pods for _, pods in pairs]
        self.simulation = Simulation(
            nodes, pods, self.storage, view.namespaces, inventory.scoring, view.devices
        )
        coming = {index for indices in self.upcoming.values() for index in indices}
        for node in inventory.nodes:
            if node.status == "forced" and not node.survives and (last := self._last_to_move(node)):
                self.moving_last.update(pod.uid for pod in last)
                self.simulation.close(node.index)
                for pod in (each for each in pods[node.index] if each.uid not in self.moving_last):
                    self.simulation.unbind(pod, node.index)
            elif node.is_leaving:
                self.remove(node)
            elif node.is_in_shifted_zone or (node.status != "ready" and node.index not in coming):
                self.simulation.close(node.index)
        ready = (n for n in inventory.nodes if n.status == "ready" and not n.is_in_shifted_zone)
        self.ready = mask_of(self.simulation, (node.index for node in ready))
        """The real nodes that take pods now."""

    def fork(self, without: Iterable[NodeInfo] = ()) -> "Capacity":
        """Returns an independent copy, in which no pod is moved to those nodes."""
        fork = copy(self)
        fork.simulation, fork.ready, fork.expected = (
            self.simulation.fork(),
            self.ready.copy(),
            dict(self.expected),
        )
        fork.ready[[node.index for node in without]] = False
        return fork

    def remove(self, node: NodeInfo) -> None:
        """Takes a node that is being removed out of the simulation.

        Its zone still counts in a topology spread until the drain is over, as it does for the
        scheduler. Its hostname does not, unless the Node stays, or each such pod would get a new
        node.
        """
        kept: Domains = "all" if node.survives else "none" if node.status == "gone" else "wide"
        self.simulation.remove(node.index, kept)

    def restore(self, node: NodeInfo) -> None:
        """Puts a node whose drain is cancelled back in the simulation."""
        self.simulation.restore(node.index)
        self.ready[node.index] = node.obj.ready and not node.is_in_shifted_zone
        if not self.ready[node.index]:
            self.simulation.close(node.index)

    def place(self, batch: Sequence[Pod], among: Mask | None = None) -> list[NodeInfo]:
        """Puts as many pods as fit on ready nodes, and returns the node of each that was placed."""
        indices = self.spread_out(batch, self.ready if among is None else among)
        for pod, index in zip(batch, indices, strict=False):
            self.expect(pod, index)
        return [self.inventory.nodes[index] for index in indices]

    def spread_out(self, batch: Sequence[Pod], among: Mask) -> list[int]:
        with nullcontext() if batch[0].shape.preempts else self.expendable_pods_bound():
            return [each for each in self.simulation.spread_out(batch, among) if each != NOWHERE]

    @contextmanager
    def expendable_pods_bound(self) -> Iterator[None]:
        for pod, index in self._expendable:
            self.simulation.bind(pod, index)
        yield
        for pod, index in self._expendable:
            self.simulation.unbind(pod, index)

    def expect(self, pod: Pod, index: int) -> None:
        self.expected[index] = [*self.expected.get(index, ()), pod]

    def placeholders_on(self, index: int) -> list[Pod]:
        """Returns the buffers' placeholders on a node, each with a uid of its own."""
        pods = enumerate(self.buffered.get(index, ()))
        return [replace(pod, uid=f"{pod.uid} {index} {number}") for number, pod in pods]

    def for_scale_up(self, batches: Sequence[Sequence[Pod]]) -> Simulation:
        """Returns the simulation in which to look for nodes for these pods.

        Capacity that expendable pods use is free only to pods that may preempt them.
        """
        if all(batch[0].shape.preempts for batch in batches):
            return self.simulation
        simulation = self.simulation.fork()
        for pod, index in self._expendable:
            simulation.bind(pod, index)
        return simulation

    def add_ordered_nodes(self) -> None:
        """Adds the nodes that are ordered and have no Node yet.

        Call it after ready nodes are filled: a zone with no Node yet is no part of a spread.
        """
        for template in self.templates:
            self._add_upcoming(
                template.id, add_launches(self.simulation, template, template.upcoming_zones())
            )
        for group in self.inventory.groups:
            if awaited := still_awaited(group):
                for zone, count in awaited.zones:
                    node = template_in(awaited.node, zone, self._daemons, group.id)
                    self._add_upcoming(group.id, add_nodes(self.simulation, group.id, node, count))
        self.ready = np.pad(self.ready, (0, len(self.simulation) - len(self.ready)))

    def add_ready_nodes(self, template: GroupTemplate, zones: Sequence[str]) -> None:
        added = add_launches(self.simulation, template, zones)
        self.ready = np.pad(self.ready, (0, len(self.simulation) - len(self.ready)))
        self.ready[added] = True

    def empty_nodes(self, templates: Sequence[NodeTemplate]) -> Simulation:
        """Returns a simulation with one node of each template, and no cluster around them."""
        nodes = [
            Node(name, replace(each.shape, labels=each.shape.labels | {keys.HOSTNAME: name}))
            for number, each in enumerate(templates)
            if (name := f"new node {number}")
        ]
        bound = [each.resident_pods() for each in templates]
        namespaces = self.inventory.cluster.namespaces
        return Simulation(nodes, bound, self.storage, namespaces, devices=self._unused_devices)

    @cached_property
    def _unused_devices(self) -> Devices:
        """The devices as if no pod held any of a node's own."""
        holders = {uid for node in self.inventory.nodes for uid in node.held_devices}
        return self.inventory.cluster.devices.without_consumers(holders)

    def _add_upcoming(self, group: str, indices: Sequence[int]) -> None:
        if indices:
            self.upcoming.setdefault(group, []).extend(indices)

    def _last_to_move(self, node: NodeInfo) -> list[Pod]:
        """Returns one pod of each hostname spread whose budget needs other replicas moved first."""
        inventory, forced = self.inventory, node.forced
        if forced is None or (forced.is_urgent and forced.deadline):
            return []
        spread = [
            p for p in node.work(inventory.now) if is_spread_over_nodes(p) and not p.deleted_at
        ]
        needed = inventory.budgets.disruptions(spread)
        short = {budget for budget, count in needed.items() if count > budget.disruptions_allowed}
        held = (pod for pod in spread if not short.isdisjoint(inventory.budgets.covering(pod)))
        return list({workload_of(pod): pod for pod in held}.values())

    def _as_simulated(self, node: NodeInfo) -> tuple[Node, list[Pod]]:
        """Returns the node and its pods for the simulation. A starting node is taken as ready."""
        template = self.template_of.get(node.group) if node.group else None
        obj = changed(node.obj, node.drain.undo(node.obj)) if node.drain else node.obj
        if self._labels_groups and node.group:
            obj = replace(obj, shape=_in_group(obj.shape, node.group.id))
        pods, cutoff = [], self.inventory.settings.expendable_pods_priority_cutoff
        for pod in node.pods:
            if pod.shape.priority >= cutoff or is_overdue(pod, self.inventory.now):
                pods.append(pod)
                continue
            self._expendable.append((pod, node.index))
            if is_on_every_node(pod):
                # Its capacity can be taken, but other pods' affinity still finds it.
                pods.append(replace(pod, shape=replace(pod.shape, requests={})))
        if node.status != "starting" or template is None:
            return obj, pods
        self._add_upcoming(template.id, [node.index])
        started = template.once_started(node)
        work = [pod for pod in pods if not is_on_every_node(pod)]
        return replace(obj, shape=started.shape, cordoned=False), work + started.resident_pods()


def _in_group(shape: NodeShape, group: str) -> NodeShape:
    return replace(shape, labels=shape.labels | {keys.NODE_GROUP: group})


def add_launches(
    simulation: Simulation, template: GroupTemplate, zones: Sequence[str]
) -> list[int]:
    """Adds a node of the group in each of these zones, and returns their indices in that order."""
    added = {
        zone: iter(
            add_nodes(simulation, template.id, template.by_zone.get(zone, template.node), count)
        )
        for zone, count in Counter(zones).items()
    }
    return [next(added[zone]) for zone in zones]


def add_nodes(simulation: Simulation, group: str, node: NodeTemplate, count: int) -> range:
    names = [f"{group} (new {len(simulation) + each})" for each in range(count)]
    return simulation.add_nodes(names, node.shape, node.residents)


def mask_of(simulation: Simulation, indices: Iterable[int]) -> Mask:
    mask = np.zeros(len(simulation), np.bool_)
    mask[list(indices)] = True
    return mask
