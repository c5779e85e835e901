"""Terminates drained nodes. Lowers the group's size unless the cloud is to replace them."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import Fleet
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import Release, Terminate
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import NO_EXECUTE, Taint
from nodetide.model.world import ClusterView
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.minimums import Minimums, surplus
from nodetide.planning.capacity.zone_balance import zones_kept_even
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.drain.passive_pods import unevictable
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import (
    FALSE_ALARM_SECONDS,
    ForcedRecord,
    changed,
    forced_record_on,
    own_drain,
)
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_on_every_node

_OUT_OF_SERVICE = Taint(keys.OUT_OF_SERVICE_TAINT, "nodeshutdown", NO_EXECUTE)


def awaiting_confirmation(view: ClusterView, fleet: Fleet) -> list[str]:
    """Returns the instances of unreachable, drained Nodes that still have pods or volumes."""
    silent = (n for n in view.nodes if n.silent_since and not n.taint(_OUT_OF_SERVICE.key))
    ids = {n.name: n.instance_id for n in silent if forced_record_on(n) or own_drain(n)}
    if not ids:
        return []
    used = {pod.node_name for pod in view.pods if not is_on_every_node(pod)}
    used |= {each.node_name for each in view.storage.attachments}
    running = {each.id for group in fleet.groups for each in group.size.instances if each.counts}
    return sorted(id_ for name, id_ in ids.items() if id_ and name in used and id_ not in running)


class Terminations:
    """Plans one pass's terminations, and counts them against each group's size."""

    def __init__(self, inventory: Inventory, drainer: Drainer, plan: PlanBuilder) -> None:
        self._inventory, self._now = inventory, inventory.now
        self._drainer, self._plan = drainer, plan
        self._ended: Counter[NodeGroup] = Counter()

    def release(self, node: NodeInfo) -> bool:
        """Detaches an interrupted spot instance, so that its group replaces it now, and only once.

        Where it cannot be detached, no node is requested ahead: the notice is two minutes, an OKE
        node takes several to start, and the group would replace the instance all the same.
        """
        forced, group, instance = node.forced, node.group, node.instance
        if not (forced and group and instance and group.cloud.can_release):
            return False
        # Outside its group, an instance that only stops would stay for ever.
        ends = forced.cause == "interruption" and forced.detail not in ("stop", "hibernate")
        is_running = instance.state == "running" and self._now < (forced.deadline or 0)
        if not (ends and is_running and node.is_replaced_by_cloud):
            return False
        node.forced = forced = replace(forced, released=True)
        self._plan.add(
            Release(node.name, forced.group, forced.instance, forced.change(), forced.why)
        )
        node.obj = changed(node.obj, forced.change())
        return True

    def free_pods(self, node: NodeInfo) -> None:
        """Taints a terminated node out-of-service, so that its pods and volumes are released."""
        is_gone = node.obj.instance_id in self._inventory.world.terminated
        if is_gone and node.disruption and node.obj.silent_since:
            why = f"the cloud confirms that {node.obj.instance_id} is terminated"
            self._plan.mark(node, "out-of-service", NodeChange((_OUT_OF_SERVICE,)), why)

    def end_forced(self, node: NodeInfo, *, is_released: bool) -> None:
        """Terminates a node whose forced drain is complete."""
        forced, group, instance = node.forced, node.group, node.instance
        assert forced
        if group and instance and instance.counts and not is_released:
            size = group.size
            target = min(group.target, size.target) - sum(each.weight for each in group.removed)
            # Where the cloud has launched a replacement, a lower size would terminate another.
            has_surplus = size.delivered - self._ended[group] - instance.weight >= target
            at_minimum = target + size.overage - instance.weight < size.minimum
            in_place = forced.in_place and not forced.replacement_ordered
            keeps_size = node.is_replaced_by_cloud or has_surplus or at_minimum or in_place
            why = forced.why if forced.is_dead else f"{forced.why}, and it is fully drained"
            if self._terminate(node, why, keeps_size=keeps_size) and forced.fault:
                group.note_repair(forced.at)
        elif self._has_outlived_its_notice(node, forced):
            why = "it left its group for a reclaim that has not come"
            action = Terminate(node.name, forced.group, forced.instance, self._change(node), why)
            self._add(node, replace(action, released=True))
        else:
            self._drainer.report(node, "it is fully drained")

    def end_drained(self, nodes: Sequence[NodeInfo]) -> None:
        """Terminates drained nodes, keeping zones even. One that a minimum needs is kept."""
        draining = set(self._inventory.draining())
        minimums = Minimums(self._inventory, staying=draining)
        # A group's terminations share one call where they follow each other.
        left = sorted(nodes, key=lambda node: node.group.id if node.group else "")
        while node := next((each for each in left if not minimums.why_needed(each)), None):
            assert node.group and node.instance
            left.remove(node)
            is_surplus = surplus(node.group) - self._ended[node.group] >= node.instance.weight
            keeps_size = is_surplus or bool(node.drain and node.drain.in_place)
            if self._terminate(node, "it is fully drained", keeps_size=keeps_size):
                minimums.take(node)
                node.group.remember(shrank_at=self._now)
        for node in left:
            if any(each.group is node.group for each in draining.difference(left)):
                self._drainer.report(
                    node, "it waits for a node in a fuller zone to be removed first"
                )
            elif reason := minimums.why_needed(node):
                self._drainer.cancel(node, reason.message)

    def _terminate(self, node: NodeInfo, why: str, *, keeps_size: bool) -> bool:
        group, instance = node.group, node.instance
        assert group and instance
        hold = group.cloud.problem or group.cloud.shrink_hold
        if not (hold or keeps_size) and group.is_unsettled:
            hold = "a scale-up is too recent, or the cloud has not confirmed it"
        if hold:
            self._drainer.report(node, f"it waits for {group.id}: {hold}")
            return False
        action = Terminate(node.name, group.id, instance.id, self._change(node), why, keeps_size)
        if node.drain:
            staying = unevictable(node, self._now) if node.drain.for_sleep else ()
            uids = tuple(pod.uid for pod in staying)
            action = replace(action, even_zones=zones_kept_even(group.cloud), riders=uids)
        self._add(node, action)
        self._ended[group] += instance.weight
        group.removed += [] if keeps_size else [instance]
        return True

    def _change(self, node: NodeInfo) -> NodeChange:
        assert node.disruption
        return node.disruption.advanced("terminating", node.obj, self._now).change()

    def _add(self, node: NodeInfo, action: Terminate) -> None:
        self._plan.add(action)
        self._plan.explain_node(
            node, Reason(ReasonCode.TERMINATING, action.reason), removal_at=self._now
        )

    def _has_outlived_its_notice(self, node: NodeInfo, forced: ForcedRecord) -> bool:
        is_overdue = self._now > (forced.deadline or forced.at) + FALSE_ALARM_SECONDS
        # The Node of a reclaimed instance can linger, and is worth one call at most.
        may_be_alive = node.obj.ready or forced.terminating_at is None
        return forced.released and is_overdue and node.instance is None and may_be_alive
