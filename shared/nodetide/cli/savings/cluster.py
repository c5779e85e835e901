"""Applies a plan to a World: adds the new nodes, removes drained ones, and schedules pods."""

from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from nodetide.cli.savings.scheduler import Scheduler
from nodetide.model import keys
from nodetide.model.groups import Instance
from nodetide.model.nodes import Node
from nodetide.model.plan import Discard, Grow, Shrink
from nodetide.model.pods import Owner, Pod, PodShape
from nodetide.model.world import World
from nodetide.planning import (
    Decision,
    GroupTemplate,
    NodeInfo,
    changed,
    is_expendable,
    is_on_every_node,
    undo_drain,
)
from nodetide.settings import Settings


class SimulatedCluster:
    """Every launch succeeds, every pod starts at once, and a drain takes no time."""

    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._settings = world, settings
        self.nodes = {node.name: node for node in world.cluster.nodes}
        self.pods = {pod.uid: pod for pod in world.cluster.pods if not pod.finished}
        self.sizes = {group.id: group.size for group in world.fleet.groups}
        self.failed_drains: list[str] = []
        """The nodes that stayed, since one of their pods fit nowhere else."""
        self._moved: set[str] = set()
        """The uids of the pods that have left the devices which they were allocated."""
        self._names = (name for n in count(1) if (name := f"new-node-{n}") not in self.nodes)

    def world(self) -> World:
        world, nodes, pods = self._world, list(self.nodes.values()), list(self.pods.values())
        groups = tuple(replace(group, size=self.sizes[group.id]) for group in world.fleet.groups)
        devices = world.cluster.devices.without_consumers(self._moved)
        return replace(
            world,
            cluster=replace(world.cluster, nodes=nodes, pods=pods, devices=devices),
            fleet=replace(world.fleet, groups=groups),
        )

    def pending(self) -> list[Pod]:
        return pending_pods(self.pods.values())

    def carry_out(self, decision: Decision) -> bool:
        """Applies the plan. Returns whether anything but taints and annotations has changed."""
        before, nodes = self._progress(), decision.inventory.nodes
        self.nodes = {node.name: node.obj for node in nodes}
        for action in decision.plan.actions:
            if isinstance(action, Grow | Shrink):
                self.sizes[action.group] = replace(self.sizes[action.group], target=action.target)
            elif isinstance(action, Discard):
                self._end_instance(action.group, action.instance, keeps_size=action.replace)
        started = [self._boot(each, decision.plan.at) for each in decision.capacity.templates]
        ending = [n for n in nodes if n.status in ("forced", "gone") and not n.survives]
        self.remove(ending)
        self.schedule(decision.inventory.draining())
        return any(started) or before != self._progress()

    def _progress(self) -> tuple[object, ...]:
        return dict(self.sizes), len(self.nodes), len(self.failed_drains), len(self.pending())

    def remove(self, nodes: Sequence[NodeInfo]) -> None:
        """Removes the nodes. Their pods become pending, whether or not they fit elsewhere."""
        names = {node.name for node in nodes}
        for pod in [pod for pod in self.pods.values() if pod.node_name in names]:
            self._unbind(pod)
        for node in nodes:
            self._end(node)

    def schedule(self, draining: Sequence[NodeInfo] = ()) -> None:
        """Schedules the pending pods, and then drains these nodes in turn."""
        for node in draining:
            self.nodes[node.name] = changed(node.obj, undo_drain(node.obj, node.drain))
        pending = self.pending()
        if not (pending or draining):
            return
        scheduler = Scheduler(self.world(), self._settings, [node.name for node in draining])
        scheduler.place([pod for pod in pending if not is_expendable(pod, self._settings)])
        for node in draining:
            if scheduler.drain(node.name, for_sleep=bool(node.drain and node.drain.for_sleep)):
                self._end(node)
            else:
                self.failed_drains.append(node.name)
        node_of = scheduler.finish([pod for pod in pending if is_expendable(pod, self._settings)])
        for pod in list(self.pods.values()):
            if (target := node_of.get(pod.uid)) is None:
                self._unbind(pod)
            elif target != pod.node_name:
                self._moved.add(pod.uid)
                self.pods[pod.uid] = _running(pod, target)

    def _unbind(self, pod: Pod) -> None:
        self._moved.add(pod.uid)
        if pod.node_name is None:
            scheduling = pod.scheduling or "Unschedulable"
            self.pods[pod.uid] = replace(pod, scheduling=scheduling, nominated_node=None)
        elif is_on_every_node(pod) or pod.owner is None:
            del self.pods[pod.uid]
        else:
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
        """Makes the group's starting and requested nodes Ready. Returns whether it had any."""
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


def pending_pods(pods: Iterable[Pod]) -> list[Pod]:
    unbound = (pod for pod in pods if not (pod.node_name or pod.finished or pod.deleted_at))
    return [pod for pod in unbound if not pod.is_daemon and pod.scheduling != "SchedulingGated"]


def _running(pod: Pod, node: str) -> Pod:
    return replace(
        pod, node_name=node, nominated_node=None, phase="Running", ready=True, scheduling=""
    )
