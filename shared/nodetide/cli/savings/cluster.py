"""A World between passes: orders become nodes, drained nodes go, and waiting pods are placed."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import Instance
from nodetide.model.nodes import Node
from nodetide.model.plan import Discard, Grow, Shrink
from nodetide.model.pods import Owner, Pod, PodShape
from nodetide.model.selectors import PREFER_NO_SCHEDULE
from nodetide.model.world import World
from nodetide.planning import (
    Decision,
    GroupTemplate,
    NodeInfo,
    changed,
    is_expendable,
    is_on_every_node,
    largest_first,
    undo_drain,
)
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation
from nodetide.settings import Settings


class SimulatedCluster:
    """Every launch succeeds, every pod starts at once, and a drain takes no time."""

    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._settings = world, settings
        self.nodes = {node.name: node for node in world.cluster.nodes}
        self.pods = {pod.uid: pod for pod in world.cluster.pods if not pod.finished}
        self.sizes = {group.id: group.size for group in world.fleet.groups}
        self.evictions = 0
        self.failed_drains: list[str] = []
        """The nodes that stayed, since one of their pods had nowhere to go."""
        self._names = (name for n in count(1) if (name := f"new-node-{n}") not in self.nodes)

    def world(self) -> World:
        world, nodes, pods = self._world, list(self.nodes.values()), list(self.pods.values())
        groups = tuple(replace(group, size=self.sizes[group.id]) for group in world.fleet.groups)
        return replace(
            world,
            cluster=replace(world.cluster, nodes=nodes, pods=pods),
            fleet=replace(world.fleet, groups=groups),
        )

    def waiting(self) -> list[Pod]:
        pods = (pod for pod in self.pods.values() if pod.node_name is None)
        return [pod for pod in pods if not pod.is_daemon and pod.scheduling != "SchedulingGated"]

    def carry_out(self, decision: Decision) -> bool:
        """Says whether anything but the marks on nodes has changed."""
        before, nodes = (dict(self.sizes), len(self.failed_drains)), decision.inventory.nodes
        self.nodes = {node.name: node.obj for node in nodes}
        for action in decision.plan.actions:
            if isinstance(action, Grow | Shrink):
                self.sizes[action.group] = replace(self.sizes[action.group], target=action.target)
            elif isinstance(action, Discard):
                self._end_instance(action.group, action.instance, keeps_size=action.replace)
        started = [self._boot(each, decision.plan.at) for each in decision.capacity.templates]
        ending = [n for n in nodes if n.status in ("forced", "gone") and not n.survives]
        self.remove(ending)
        if any(started) or ending or decision.inventory.draining():
            self.schedule(decision.inventory.draining())
        return any(started) or bool(ending) or before != (self.sizes, len(self.failed_drains))

    def remove(self, nodes: Sequence[NodeInfo]) -> None:
        """Their pods wait, whether or not there is room for them."""
        names = {node.name for node in nodes}
        for pod in [pod for pod in self.pods.values() if pod.node_name in names]:
            self._unbind(pod)
        for node in nodes:
            self._end(node)

    def schedule(self, draining: Sequence[NodeInfo] = ()) -> None:
        """Places the waiting pods, and then drains these nodes in turn."""
        for node in draining:
            self.nodes[node.name] = changed(node.obj, undo_drain(node.obj, node.drain))
        waiting = self.waiting()
        if not (waiting or draining):
            return
        scheduler = _Scheduler(self.world(), self._settings, draining)
        scheduler.place([pod for pod in waiting if not is_expendable(pod, self._settings)])
        for node in draining:
            if scheduler.drain(node):
                self._end(node)
            else:
                self.failed_drains.append(node.name)
        homes = scheduler.finish([pod for pod in waiting if is_expendable(pod, self._settings)])
        for pod in list(self.pods.values()):
            if (home := homes.get(pod.uid)) is None:
                self._unbind(pod)
            elif home != pod.node_name:
                self.evictions += pod.node_name is not None
                self.pods[pod.uid] = _running(pod, home)

    def _unbind(self, pod: Pod) -> None:
        if pod.node_name is None:
            scheduling = pod.scheduling or "Unschedulable"
            self.pods[pod.uid] = replace(pod, scheduling=scheduling, nominated_node=None)
        elif is_on_every_node(pod) or pod.owner is None:
            del self.pods[pod.uid]
        else:
            self.evictions += 1
            self.pods[pod.uid] = replace(
                pod, node_name=None, phase="Pending", ready=False, scheduling="Unschedulable"
            )

    def _end(self, node: NodeInfo) -> None:
        del self.nodes[node.name]
        if node.group and node.instance:
            keeps_size = node.is_replaced_by_cloud or bool(node.drain and node.drain.in_place)
            self._end_instance(node.group.id, node.instance.id, keeps_size=keeps_size)

    def _end_instance(self, group: str, instance_id: str, *, keeps_size: bool) -> None:
        size = self.sizes[group]
        left = replace(size, instances=tuple(i for i in size.instances if i.id != instance_id))
        lost = 0 if keeps_size else size.delivered - left.delivered
        least = min(size.target, max(size.minimum, left.delivered))
        self.sizes[group] = replace(left, target=max(size.target - lost, least))

    def _boot(self, template: GroupTemplate, now: float) -> bool:
        """Makes a ready node of all that the group has on its way, and says if it had any."""
        group, size = template.group, self.sizes[template.id]
        starting = [node for node in group.nodes if node.status == "starting"]
        for node in starting:
            due = template.once_started(node)
            for pod in filter(is_on_every_node, node.pods):
                del self.pods[pod.uid]
            self._join(replace(node.obj, shape=due.shape, ready=True, fault=None), due.residents)
        is_stuck = group.cloud.growth_hold or group.state.launches_fail
        owed = 0 if is_stuck else -((size.delivered - size.target) // template.weight)
        kind, joining = template.machine.instance_type, {}
        for number in range(owed):
            name, zone = next(self._names), template.zone_of_launch(number)
            joining[name] = Instance(name, zone, kind, template.weight)
        self.sizes[group.id] = replace(size, instances=(*size.instances, *joining.values()))
        for instance in group.unregistered:
            if instance.id and not group.why_not_joining(instance):
                joining[next(self._names)] = instance
        for name, instance in joining.items():
            due = template.by_zone.get(instance.zone, template.node)
            shape = replace(due.shape, labels=due.shape.labels | {keys.HOSTNAME: name})
            self._join(Node(name, shape, name, "", instance.id, created_at=now), due.residents)
        return bool(starting or joining)

    def _join(self, node: Node, residents: Sequence[PodShape]) -> None:
        self.nodes[node.name] = node
        for number, shape in enumerate(residents):
            name = f"{node.name}-daemon-{number}"
            owners = (
                Owner("DaemonSet", each.name, each.uid)
                for each in self._world.cluster.daemon_sets
                if (each.shape.namespace, each.shape.labels) == (shape.namespace, shape.labels)
            )
            owner = next(owners, None)
            annotations = {} if owner else {keys.MIRROR: name}
            pod = Pod(name, name, shape, node.created_at, owner=owner, annotations=annotations)
            self.pods[name] = _running(pod, node.name)


def _running(pod: Pod, node: str) -> Pod:
    return replace(
        pod, node_name=node, nominated_node=None, phase="Running", ready=True, scheduling=""
    )


class _Scheduler:
    """Expendable pods give way to all others, so they are placed last."""

    def __init__(self, world: World, settings: Settings, draining: Sequence[NodeInfo]) -> None:
        self._nodes, picture = world.cluster.nodes, world.cluster
        self._index = {node.name: index for index, node in enumerate(self._nodes)}
        self._bound: list[list[Pod]] = [[] for _ in self._nodes]
        self._expendable: defaultdict[int, list[Pod]] = defaultdict(list)
        for pod in picture.pods:
            if (index := self._index.get(pod.node_name or "")) is not None:
                gives_way = is_expendable(pod, settings) and not is_on_every_node(pod)
                (self._expendable if gives_way else self._bound)[index].append(pod)
        bound = [list(pods) for pods in self._bound]
        self._simulation = Simulation(
            self._nodes, bound, picture.storage, picture.namespaces, devices=picture.devices
        )
        self._open = np.array([node.ready for node in self._nodes], np.bool_)
        self._preferred = self._open & np.array(list(map(_is_untainted, self._nodes)), np.bool_)
        self._preferred[[self._index[node.name] for node in draining]] = False
        self._gone: set[int] = set()
        self._filled: set[int] = set()

    def place(self, pods: Sequence[Pod]) -> None:
        for batch in self._simulation.batches(pods):
            self._keep(self._try(batch, self._preferred, self._open))

    def drain(self, node: NodeInfo) -> bool:
        """If a pod has nowhere to go, the node stays with all of them, but for sleep."""
        index, simulation = self._index[node.name], self._simulation
        simulation.remove(index, "all")
        by_shape = defaultdict(list)
        for pod in sorted(self._bound[index], key=largest_first):
            if pod.owner and not is_on_every_node(pod):
                by_shape[pod.shape, pod.claims].append(replace(pod, node_name=None))
        placed: list[tuple[Pod, int]] = []
        for batch in by_shape.values():
            placed += (found := self._try(batch, self._preferred, self._open))
            if len(found) < len(batch) and not (node.drain and node.drain.for_sleep):
                for pod, home in reversed(placed):
                    simulation.unbind(pod, home)
                simulation.restore(index)
                return False
        simulation.remove(index)
        self._keep(placed)
        self._bound[index] = []
        self._gone.add(index)
        return True

    def finish(self, expendable: Sequence[Pod]) -> dict[str, str]:
        """Places these too. Returns the node of every pod that has one, by uid."""
        homeless = list(expendable)
        for index, pods in self._expendable.items():
            for pod in pods:
                is_preempted = index in self._filled and not self._simulation.feasible(pod)[index]
                if index not in self._gone and not is_preempted:
                    self._simulation.bind(pod, index)
                    self._bound[index].append(pod)
                elif pod.owner:
                    homeless.append(replace(pod, node_name=None))
        self.place(homeless)
        pairs = zip(self._nodes, self._bound, strict=True)
        return {pod.uid: node.name for node, pods in pairs for pod in pods}

    def _try(self, batch: Sequence[Pod], *choices: Mask) -> list[tuple[Pod, int]]:
        placed: list[tuple[Pod, int]] = []
        for among in choices:
            if rest := batch[len(placed) :]:
                pairs = zip(rest, self._simulation.spread_out(rest, among), strict=True)
                placed += (each for each in pairs if each[1] != NOWHERE)
        return placed

    def _keep(self, placed: Sequence[tuple[Pod, int]]) -> None:
        for pod, index in placed:
            self._bound[index].append(pod)
            self._filled.add(index)


def _is_untainted(node: Node) -> bool:
    return all(taint.effect != PREFER_NO_SCHEDULE for taint in node.shape.taints)
