"""Finds the nodes that have drifted or are too old, and checks that their replacements work.

Until a pod is Ready on a new node, a group replaces one node at a time and moves one pod at a time.
A new node or a moved pod that never turns Ready stops the group's roll-out. If the state is lost, a
stopped roll-out tries one more node.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.model.disruptions import RemovalReason
from nodetide.model.durations import format_duration
from nodetide.model.groups import Instance
from nodetide.model.plan import RolloutSummary
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import RolloutRecord
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.checks.budget_flag import NodeBudgets
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup, id_end
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_on_every_node

REASONS = ("drift", "age")


class Outdated(NamedTuple):
    """Why a node is to be replaced."""

    reason: RemovalReason
    why: str
    has_drifted: bool
    is_expired: bool

    def says(self, progress: str) -> Reason:
        code = ReasonCode.DRIFTED if self.reason == "drift" else ReasonCode.EXPIRED
        return Reason(code, f"{self.why}; {progress}")


def find_rollouts(inventory: Inventory, plan: PlanBuilder) -> dict[NodeGroup, "Rollout"]:
    found, budgets = {}, cache(partial(NodeBudgets, inventory))
    for group in (each for each in inventory.groups if not each.cloud.problem):
        if old := dict(_outdated(group, budgets, plan)):
            found[group] = Rollout(group, old, inventory, plan)
        elif group.state.rollout and not (_may_yet_drift(group) or nodes_that_fail(group)):
            group.remember(rollout=None)
    return found


def nodes_that_fail(group: NodeGroup) -> list[NodeInfo]:
    """Returns the nodes on which a pod that the group's roll-out moved is not Ready."""
    moved = group.state.rollout.moved if group.state.rollout else ()
    return [
        node
        for node in (group.nodes if moved else ())
        if any(not (pod.ready or pod.deleted_at) and _owner(pod) in moved for pod in node.pods)
    ]


def _may_yet_drift(group: NodeGroup) -> bool:
    """Whether the last old node's replacement has not joined, or its drift is unknown."""
    instances = group.size.instances
    is_coming = group.unregistered or group.size.delivered < group.target
    is_unsure = any(each.drift_unknown or each.drift for each in instances)
    return group.settings.replace_drifted and bool(is_coming or is_unsure)


def _outdated(
    group: NodeGroup, budgets: Callable[[], NodeBudgets], plan: PlanBuilder
) -> Iterator[tuple[NodeInfo, Outdated]]:
    """Yields the outdated nodes. One with both reasons gets that which the budgets allow more."""
    replaces_drifted, oldest = group.settings.replace_drifted, group.settings.max_node_age
    for node in group.nodes if replaces_drifted or oldest else ():
        assert node.instance
        if node.status in ("forced", "gone", "ignored"):
            continue
        whys: dict[RemovalReason, str] = {}
        if replaces_drifted and node.instance.drift:
            whys["drift"] = f"it has drifted: {node.instance.drift}"
        if oldest and group.now >= node.born_at + oldest:
            whys["age"] = f"it is past its maximum age of {format_duration(oldest)}"
        if whys:
            reason = max(whys, key=partial(budgets().most_allowed, group))
            yield node, Outdated(reason, whys[reason], "drift" in whys, "age" in whys)
        elif replaces_drifted and (why := node.instance.drift_unknown):
            plan.warn(f"group {group.id} may have drifted nodes, which are not replaced: {why}")


class Rollout:
    """The replacement of one group's outdated nodes."""

    def __init__(
        self,
        group: NodeGroup,
        old: dict[NodeInfo, Outdated],
        inventory: Inventory,
        plan: PlanBuilder,
    ) -> None:
        self.group, self.old, self._inventory, self._plan = group, old, inventory, plan
        self._now, self._timeout = group.now, group.settings.max_node_startup_time
        self.waits: dict[NodeInfo, str] = {}
        """Why each old node that has been looked at is not being replaced yet."""
        self.kept: set[NodeInfo] = set()
        """Those of them that their pods block."""
        self._record = self._resumed()
        self.new = [
            node
            for node in group.nodes
            if node not in old and node.status not in ("forced", "gone", "ignored")
            if node.instance and self._is_current(node.instance, node.born_at)
        ]
        """The nodes that show what the group launches now."""
        self._update()

    @property
    def stopped(self) -> str | None:
        return self._record.stopped

    @property
    def hold(self) -> str | None:
        """Why none of its nodes is replaced."""
        if self.stopped:
            return f"the roll-out is stopped until the group is changed, as {self.stopped}"
        return self.group.cloud.updating

    @cached_property
    def is_proven(self) -> bool:
        working = (node for node in self.new if self.is_fit(node))
        return any(pod.ready for node in working for pod in node.work(self._now))

    def is_fit(self, node: NodeInfo) -> bool:
        """Whether the node is ready, and so are the DaemonSet pods that are Ready on old nodes."""
        return node.status == "ready" and not any(
            not pod.ready and is_on_every_node(pod) and _owner(pod) in self._expected
            for pod in node.pods
        )

    @cached_property
    def starting(self) -> int:
        """How many new nodes are on their way."""
        group, size = self.group, self.group.size
        young = (n for n in self.new if self._now - n.born_at < self._timeout and not n.is_leaving)
        joining = (e for e in group.unregistered if not (e.drift or group.why_not_joining(e)))
        weight = min((machine.weight for machine in group.cloud.machines), default=1)
        owed = max(0, -((size.delivered - group.target) // weight))
        return sum(not self.is_fit(node) for node in young) + len(list(joining)) + owed

    @cached_property
    def doubts(self) -> list[tuple[Pod, NodeInfo]]:
        """Pods on new nodes whose controller had Ready pods on old ones, and has none on these."""
        unproven = self._expected - self._working
        return [
            (pod, node)
            for node in self.new
            for pod in node.pods
            if not (pod.ready or pod.deleted_at) and _owner(pod) in unproven
        ]

    def failed_nodes(self) -> list[NodeInfo]:
        """Returns a stopped roll-out's new nodes on which a moved pod failed, or nothing works."""
        if not self.stopped:
            return []
        doubted = {node for _, node in self.doubts}
        with_moved = {node for pod, node in self.doubts if not is_on_every_node(pod)}
        failed = (node for node in self.new if node.status == "unready" or node in doubted)
        return [n for n in failed if n in with_moved or not any(p.ready for p in n.work(self._now))]

    def is_draining(self, node: NodeInfo) -> bool:
        drain = node.drain if node in self.old else None
        return drain is not None and drain.reason in REASONS and drain.step != "terminating"

    def why_drain_is_undone(self, node: NodeInfo) -> str | None:
        assert node.drain
        if node.drain.started_at < self._record.since:
            return "what its group launches has changed, and has to be tried first"
        return self.hold if self.stopped or node.drain.step == "tainted" else None

    def why_drain_waits(self, node: NodeInfo) -> str | None:
        """Says which moved pod must be Ready first. Until then, the old node is the fallback."""
        assert node.drain
        work = node.work(self._now)
        if self.doubts and not (self.is_proven and work):
            pod, host = self.doubts[0]
            return f"it waits for {pod.key} to be Ready on the new node {host.name}"
        if self.is_proven or not self.new:
            return None
        moving = [pod for pod in work if (pod.deleted_at or 0) > self._now]
        since = max(int(node.drain.started_at), self._now - self._timeout)
        moving += (p for p in self._unready if p.created_at >= since and _owner(p) in self._moved)
        return f"it waits for {moving[0].key}, which is moved first as a trial" if moving else None

    def note_blocked(self, node: NodeInfo, reason: Reason) -> None:
        if node in self.old and not node.is_leaving:
            self.waits[node] = reason.message
            if node.protection or node.local_data:
                self.kept.add(node)
            self._plan.explain_node(node, self.old[node].says("it stays for now"), is_note=True)

    def report(self) -> None:
        overdue = [n for n in self.waits if n in self.kept and self.old[n].is_expired]
        if overdue:
            self._plan.warn(
                f"group {self.group.id} keeps {count_of(len(overdue), 'node')} past the maximum "
                f"age, such as {overdue[0].name}: {self.waits[overdue[0]]}"
            )

    def replacing(self) -> int:
        replaced = self._inventory.state.replacements_requested()
        return sum(node.is_leaving or node.name in replaced for node in self.old)

    def summary(self) -> RolloutSummary:
        replacing = self.replacing()
        drifted = sum(each.has_drifted for each in self.old.values())
        waits = (f"{node.name}: {why}" for node, why in self.waits.items())
        return RolloutSummary(
            drifted,
            len(self.old) - drifted,
            replacing,
            len(self.kept),
            self.stopped,
            None if replacing or self.stopped else self.hold or next(waits, None),
        )

    def _resumed(self) -> RolloutRecord:
        """Returns the stored record, or a new one if what the group launches has changed."""
        group, stored = self.group, self.group.state.rollout
        stamp = group.cloud.launch_stamp or (stored.stamp if stored else "")
        if stored is None:
            # The state may have been lost while a new node was starting.
            return RolloutRecord(stamp, group.cloud.configuration, self._now - group.longest_start)
        if (stamp, group.cloud.configuration) == (stored.stamp or stamp, stored.configuration):
            return replace(stored, stamp=stamp)
        if stored.stopped:
            group.remember(backoff=None)
        store = ReplacementStore(self._inventory, self._plan)
        store.end_back_offs([group.id], [node.name for node in self.old])
        for record in store.stored.ordered:
            if record.reason in REASONS and group.id in record.new_nodes:
                store.swap(record, None)
        return RolloutRecord(stamp, group.cloud.configuration, int(self._now), moved=stored.moved)

    def _is_current(self, instance: Instance, launched_at: float) -> bool:
        if self.group.settings.replace_drifted and not instance.drift_unknown:
            return not instance.drift
        return not instance.outdated and launched_at >= self._record.since

    def _update(self) -> None:
        """Stops or resumes the roll-out by what its new nodes show, and stores the record."""
        record = self._record
        if self.group.cloud.updating:  # It may launch from another configuration meanwhile.
            record = replace(record, began_at=None, joining=())
        elif record.began_at is None:
            joining = tuple(sorted(id_end(each.id) for each in self.group.unregistered))
            record = replace(record, began_at=int(self._now), joining=joining)
        doubted_at = (record.doubted_at or self._now) if self.doubts else None
        record = replace(record, moved=tuple(sorted(self._moved)), doubted_at=doubted_at)
        if record.failed_owner in self._working if record.failed_owner else self.is_proven:
            record = replace(record, stopped=None, failed_owner=None)
        # While the cloud updates the group, its old nodes may be the ones that look current.
        if not (record.stopped or self.group.cloud.updating):
            why, owner = next(self._failures(doubted_at or self._now), (None, None))
            record = replace(record, stopped=why, failed_owner=owner)
        self._record = record
        self.group.remember(rollout=record)
        if self.stopped:
            self._plan.warn(f"group {self.group.id}: {self.hold}")

    def _failures(self, doubted_at: float) -> Iterator[tuple[str, str | None]]:
        """Yields each failure of a new node, with the controller of the pod that failed, if any."""
        group, timeout = self.group, format_duration(self._timeout)
        for pod, node in self.doubts:
            why = f"{pod.key} did not turn Ready on the new node {node.name}"
            if self._now - max(pod.created_at, doubted_at) > self._timeout:
                yield f"{why} in {timeout}", _owner(pod)
            elif _owner(pod) in self._timed_out:
                yield f"{why} within its Deployment's progress deadline", _owner(pod)
        for node in filter(self._came_drifted, self.old):
            assert node.instance
            yield f"the new node {node.name} has drifted too ({node.instance.drift})", None
        if self.is_proven or any(map(self.is_fit, self.new)):
            return
        for node in self.new:
            if node.status == "unready" and node.born_at >= self._record.since:
                yield f"the new node {node.name} did not start: {node.why}", None
        # A failure that the cloud reports, such as a lack of capacity, only backs the group off.
        for instance in (each for each in group.unregistered if not each.failure):
            since = group.state.unregistered_since.get(instance.id, self._now)
            if self._is_current(instance, since) and (late := group.why_not_joining(instance)):
                yield late, None

    def _came_drifted(self, node: NodeInfo) -> bool:
        """Whether the node launched during the roll-out, and has drifted all the same."""
        assert node.instance
        began_at, joining = self._record.began_at, self._record.joining
        is_new = began_at is not None and node.born_at > began_at
        return is_new and self.old[node].has_drifted and id_end(node.instance.id) not in joining

    @cached_property
    def _timed_out(self) -> set[str]:
        """Controllers whose released pod has timed out. Its replacement is about to be deleted."""
        pods = (pod for node in self.old for pod in node.pods if pod.deleted_at is None)
        return {_owner(pod) for pod in pods if pod.released and self._now > pod.released.until}

    @cached_property
    def _unready(self) -> list[Pod]:
        pods = self._inventory.cluster.pods
        return [pod for pod in pods if not (pod.ready or pod.finished or pod.deleted_at)]

    @cached_property
    def _moved(self) -> set[str]:
        """Controllers that had Ready pods on the drained nodes, while they have pods on the way."""
        work = [p for node in self.old if self.is_draining(node) for p in node.work(self._now)]
        on_the_way = set(map(_owner, (*work, *self._unready))) if self._record.moved else set()
        serving = (pod for pod in work if pod.ready and pod.owner and pod.owner.kind != "Job")
        return set(map(_owner, serving)) | on_the_way.intersection(self._record.moved)

    @cached_property
    def _expected(self) -> set[str]:
        """Controllers whose pods should turn Ready: those moved, and DaemonSets that mostly are."""
        daemons = [p for node in self.old for p in node.pods if p.owner and is_on_every_node(p)]
        margin = dict.fromkeys(map(_owner, daemons), 0)
        for pod in daemons:
            margin[_owner(pod)] += 1 if pod.ready else -1
        return self._moved | {owner for owner in margin if margin[owner] > 0}

    @cached_property
    def _working(self) -> set[str]:
        return {_owner(pod) for node in self.new for pod in node.pods if pod.ready}


def _owner(pod: Pod) -> str:
    return id_end(pod.owner.uid) if pod.owner else ""
