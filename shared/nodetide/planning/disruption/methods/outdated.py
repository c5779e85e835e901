"""Proposes nodes that have drifted or are past their maximum age, oldest first.

One whose pods fit on up-to-date nodes is just drained. For any other, its own group grows first.
"""

from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.checks.blockers import unfinished_pods
from nodetide.planning.disruption.checks.rescheduling import Rescheduling
from nodetide.planning.disruption.replacement import replacement
from nodetide.planning.disruption.replacement.rollouts import REASONS, Rollout
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.health import why_group_cannot_grow
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo

_MOST_NEW_NODES = 8
"""The most new nodes for one old node."""
_MOST_TRIALS = 20
"""The most scale-ups that one pass simulates. Each copies the simulation."""


def propose(context: Context) -> Iterator[Candidate]:
    records = context.inventory.state.replacements.ordered
    if context.rollouts or any(record.reason in REASONS for record in records):
        yield from _Outdated(context).candidates()


class _Outdated:
    def __init__(self, context: Context) -> None:
        self.context, self._inventory, self._now = context, context.inventory, context.inventory.now
        self.store = ReplacementStore(context.inventory, context.plan)
        self.movable: dict[NodeInfo, Rollout] = {}
        """The outdated nodes that have no lasting blocker, oldest first."""
        self._tainted: list[NodeInfo] = []
        self._trials = 0
        old = {node: each for each in context.rollouts.values() for node in each.old}
        for node in sorted(old.keys() & context.free, key=lambda n: (n.born_at, n.index)):
            self._sort(node, old[node])

    def candidates(self) -> Iterator[Candidate]:
        context, store = self.context, self.store
        context.next_to_remove += self._tainted
        context.reserved += self.movable
        for record in (each for each in store.stored.ordered if each.reason in REASONS):
            node = self._inventory.by_name.get(record.nodes[0]) if record.nodes else None
            rollout = context.rollouts.get(node.group) if node and node.group else None
            if node and rollout and (node in self.movable or node.drain) and node in rollout.old:
                yield from _Replacement(record, rollout, self).candidates()
            elif node and node in context.cancelled and rollout and not rollout.hold:
                store.back_off([node], [], "its drain was cancelled")
                store.swap(record, None)
            elif not (node and node.group and node.group.cloud.problem):
                store.swap(record, None)
                store.end_back_offs(record.new_nodes if node is None or node.is_leaving else ())
        for rollout in context.rollouts.values():
            reason = next(iter(rollout.old.values())).reason
            for node in (each for each in rollout.failed_nodes() if each in context.free):
                why = f"it stopped the roll-out, as {rollout.stopped}"
                yield Candidate(node, why, is_replaced=True, reason=reason)
        # A new node is tried before an empty one is removed. After that, empty ones go first.
        queue = [(node, each) for node, each in self.movable.items() if node in context.free]
        for node, rollout in sorted(queue, key=lambda e: e[1].is_proven == self._has_work(e[0])):
            outcome = self._why_not_now(node, rollout) or self._start(node, rollout)
            if isinstance(outcome, Candidate):
                yield outcome
            elif outcome:
                rollout.waits[node] = outcome
        for rollout in context.rollouts.values():
            for node in (each for each in rollout.waits if each in context.free):
                context.plan.explain_node(node, rollout.old[node].says(rollout.waits[node]))
            if rollout.replacing():
                self._keep_unused(rollout)

    def _keep_unused(self, rollout: Rollout) -> None:
        """Keeps empty new nodes, as one that an old node could not use may suit the next."""
        unused = [n for n in rollout.new if n in self.context.free and not self._has_work(n)]
        for node in unused[: sum(each is rollout for each in self.movable.values())]:
            if node.status == "ready":
                why = "it is kept for the pods of its group's outdated nodes"
                self.context.claim(node, Reason(ReasonCode.REPLACEMENT, why))

    @cached_property
    def unwanted(self) -> list[NodeInfo]:
        """The nodes that no pod is moved to in the simulation, so that each pod moves only once."""
        rollouts, ordered = self.context.rollouts.values(), self.store.stored.ordered
        unfit = [node for each in rollouts for node in each.new if not each.is_fit(node)]
        # Under a very short maximum age, a node may have passed it before it is used.
        since = min((int(each.ordered_at or 0) for each in ordered), default=self._now)
        return unfit + [n for n in self._tainted if n.born_at < since or self._has_drifted(n)]

    @cached_property
    def on_current(self) -> Rescheduling:
        """A simulation that moves pods to up-to-date nodes only."""
        return Rescheduling(self.context.capacity, self.unwanted)

    def why_not_drained(self, node: NodeInfo) -> str | None:
        """Says what temporarily blocks its drain, so that no new node stands idle meanwhile."""
        reason = next(iter(self.context.blockers.of_pods(node)), None)
        reason = reason or self.context.budget.why_replicas_wait(node)
        return reason.message if reason else None

    def count_needed(self, node: NodeInfo, template: GroupTemplate, most: int) -> int | str:
        """Returns how many new nodes its pods need, or why new nodes cannot help."""
        trial = Rescheduling(self.context.capacity, [node, *self.unwanted, *self.context.arrived])
        why = "its pods need too many new nodes"
        for count in range(1, most + 1):
            zone = template.zone_of_launch(template.launches_owed + count - 1)
            trial.capacity.add_ready_nodes(template, [zone])
            if not (reason := trial.move_pods(node)):
                return count
            why = f"new nodes of its group would not help, as {reason.message}"
        return why

    def _sort(self, node: NodeInfo, rollout: Rollout) -> None:
        """Adds the node to `movable`, or records why it waits."""
        assert node.instance
        context, reason = self.context, rollout.old[node].reason
        forbidden = context.budget.nodes.why_forbidden(node, reason)
        why = rollout.hold or node.instance.being_replaced or (forbidden and forbidden.message)
        if not context.idleness.why_awake:
            why = "the cluster is about to sleep"
        if not why:
            self._tainted.append(node)
            blockers = context.blockers.of_pods(node, with_budgets=False)
            if blockers := blockers or unfinished_pods(node, self._now):
                why = f"its removal is blocked, as {blockers[0].message}"
                rollout.kept.add(node)
            elif node.status != "ready" and self._has_work(node):
                why = "its pods cannot be moved while it is not ready"
        if why:
            rollout.waits[node] = why
        else:
            self.movable[node] = rollout

    def _why_not_now(self, node: NodeInfo, rollout: Rollout) -> str | None:
        context, group = self.context, rollout.group
        if backoff := self.store.of_node(node.name):
            return f"it is backed off for {format_duration(backoff.seconds)}: {backoff.cause}"
        if blockers := context.blockers.of_pods(node):
            # While pods are being moved, a PodDisruptionBudget is only in use.
            if not any(each.is_leaving for each in group.nodes):
                rollout.kept.add(node)
            return blockers[0].message
        if self._are_taints_due:
            return "the old nodes get their PreferNoSchedule taint first"
        if reason := context.budget.why_not_replacing(group, rollout.old[node].reason, node):
            return f"it waits its turn: {reason.message}"
        added = sum(each.new_nodes.get(group.id, 0) for each in self.store.stored.ordered)
        if rollout.starting > added:
            return "it waits for the nodes that are starting in its group"
        if rollout.doubts:
            return f"it waits for {rollout.doubts[0][0].key} to be Ready on a new node"
        if not rollout.is_proven and (added or any(n.is_leaving for n in group.nodes)):
            return "one node is replaced at a time until a pod is Ready on a new one"
        reason = context.budget.why_replicas_wait(node)
        return reason.message if reason else None

    @cached_property
    def _are_taints_due(self) -> bool:
        """Whether more nodes need their soft taint than this pass can set."""
        most = self._inventory.settings.max_bulk_soft_taint_count
        return 0 < most < sum(not node.is_soft_tainted for node in self._tainted)

    def _start(self, node: NodeInfo, rollout: Rollout) -> Candidate | str | None:
        """Returns the node if it can be drained now, None if it orders nodes, or why it waits."""
        context, group, outdated = self.context, rollout.group, rollout.old[node]
        if not self._unclaimed.remove(node, keeps_buffers=True):
            waits = outdated.says("it needs no new node")
            return Candidate(node, outdated.why, waits, is_replaced=True, reason=outdated.reason)
        template, backoff = context.capacity.template_of.get(group), self.store.of_group(group.id)
        if (why := why_group_cannot_grow(group) or (backoff and backoff.cause)) or template is None:
            return f"its group cannot grow: {why or 'what it would launch is unknown'}"
        if why := replacement.why_order_waits(group):
            return why
        scale_up = context.provisioner.scale_up.replacing([node], template)
        if limit := scale_up.why_no_headroom(template):
            return self._without_new_node(node, rollout, template, limit)
        if not self._is_next_zone(node, template):
            return "it waits until its group's next launch is in its zone"
        self._trials += 1
        if self._trials > _MOST_TRIALS:
            return "it waits its turn"
        count = self.count_needed(node, template, _MOST_NEW_NODES)
        if isinstance(count, str):
            self.store.back_off([node], [], count)
            rollout.kept.add(node)
            return count
        # The cloud picks the zone, so the first to arrive may do. More can be added then.
        count = max(1, count - len(template.launch_zones) + 1) if rollout.is_proven else 1
        count = min(count, scale_up.headroom(template))
        record = ReplacementRecord(
            (node.name,), {group.id: count}, 0, self._now, reason=outdated.reason
        )
        why = f"to replace {node.name}, as {outdated.why}"
        self.store.add(replacement.order([(record, {template: count}, why)], context))
        context.budget.reserve(node, outdated.reason)
        context.claim(node, outdated.says("its replacement is requested"))
        return None

    def _is_next_zone(self, node: NodeInfo, template: GroupTemplate) -> bool:
        """Whether the group's next launch is in the node's zone, or nothing else is replaced.

        Side by side, replacements for one zone would make the cloud fill the others too.
        """
        assert node.instance
        is_alone = not self.context.rollouts[template.group].replacing()
        return is_alone or node.instance.zone == template.zone_of_launch(template.launches_owed)

    def _without_new_node(
        self, node: NodeInfo, rollout: Rollout, template: GroupTemplate, limit: str
    ) -> Candidate | str:
        """Proposes the node without a replacement first, if its pods fit on any ready nodes."""
        group, outdated = rollout.group, rollout.old[node]
        is_busy = any(node.is_leaving for node in group.nodes) or rollout.starting
        if is_busy or any(group.id in each.new_nodes for each in self.store.stored.ordered):
            return f"its group cannot grow ({limit}), so one node is replaced at a time"
        anywhere, scale_up = self._anywhere, self.context.provisioner.scale_up
        in_place = anywhere.minimums.why_needed(node) is not None
        if in_place and (why := scale_up.why_no_relaunch(node, template)):
            return f"a minimum needs its replacement, but {why}"
        current = mask_of(anywhere.simulation, (node.index for node in self.unwanted))
        if reason := anywhere.move_pods(node, anywhere.capacity.ready & ~current):
            what = "the group's maximum" if "maximum" in limit else "that limit"
            return f"its group cannot grow ({limit}), and {reason.message}: raise {what}"
        return Candidate(
            node,
            outdated.why,
            outdated.says(f"its group cannot grow ({limit}), so it is drained first"),
            is_replaced=True,
            reason=outdated.reason,
            in_place=in_place,
        )

    @cached_property
    def _anywhere(self) -> Rescheduling:
        return Rescheduling(self.context.capacity)

    @cached_property
    def _unclaimed(self) -> Rescheduling:
        """A simulation without the new nodes that belong to the replacements under way."""
        rescheduling = self.on_current
        for name in self._inventory.state.replacements_requested():
            node = self._inventory.by_name.get(name)
            if node and not (node.is_leaving or node in self.context.held):
                rescheduling.minimums.take(node)
        waiting = (node.index for node in self.context.arrived if not self._has_work(node))
        rescheduling.capacity.ready[list(waiting)] = False
        return rescheduling

    def _has_work(self, node: NodeInfo) -> bool:
        return node.has_pods_to_evict(self._now)

    def _has_drifted(self, node: NodeInfo) -> bool:
        assert node.group
        return self.context.rollouts[node.group].old[node].has_drifted


class _Replacement(replacement.Replacement):
    def __init__(self, record: ReplacementRecord, rollout: Rollout, method: _Outdated) -> None:
        super().__init__(record, method.context, method.store)
        self._rollout, self._method = rollout, method

    def describe(self) -> str:
        return f"the replacement of {self.record.nodes[0]} for its {self.record.reason}"

    def candidate(self, node: NodeInfo, progress: str) -> Candidate:
        outdated = self._rollout.old[node]
        says = outdated.says(progress)
        return Candidate(node, outdated.why, says, is_replaced=True, reason=outdated.reason)

    def is_fit(self, node: NodeInfo) -> bool:
        return self._rollout.is_fit(node)

    def has_arrived(self, group: NodeGroup) -> bool:
        """Whether its new nodes are ready. Those that earlier replacements used do not count."""
        ordered = self.store.stored.ordered
        later = sum(e.new_nodes.get(group.id, 0) for e in ordered[ordered.index(self.record) + 1 :])
        return super().has_arrived(group) and (self._rollout.starting <= later or not self.leaving)

    def why_not_coming(self, group: NodeGroup | None) -> str | None:
        is_coming = self._rollout.starting or self._rollout.doubts
        return None if is_coming else super().why_not_coming(group)

    def choose_drains(self) -> str | None:
        method, (node,) = self._method, self.leaving
        if self.inventory.draining():
            self.note_progress()
        if not (reason := method.on_current.remove(node)):
            self.due = [node]
        elif other := next(filter(self._can_drain_instead, method.movable), None):
            # The new node has come in another zone than this one needs.
            self.context.budget.nodes.reserved.discard(node)
            self.context.budget.reserve(other, self._rollout.old[other].reason)
            self.save(replace(self.record, nodes=(other.name,), step_at=self.now))
            self.leaving, self.due = [other], [other]
        elif self._rollout.starting or self.inventory.draining() or not self._is_first():
            return f"it waits for other nodes to start or drain, as {reason.message}"
        else:
            return self._add_another(node, reason.message)
        return "its replacement is ready"

    def _is_first(self) -> bool:
        """Whether it is its group's first replacement, whose next node may serve the others too."""
        group = self._rollout.group.id
        return self.record == next(e for e in self.store.stored.ordered if group in e.new_nodes)

    def _can_drain_instead(self, node: NodeInfo) -> bool:
        method = self._method
        is_free = node.group is self._rollout.group and node in self.context.free
        is_taken = node.name in self.inventory.state.replacements_requested()
        if not is_free or is_taken or self.store.of_node(node.name):
            return False
        return not (method.why_not_drained(node) or method.on_current.remove(node))

    def _add_another(self, node: NodeInfo, why: str) -> str | None:
        """Orders one more node for pods that did not fit, or cancels the replacement."""
        context, group = self.context, self._rollout.group
        if waits := replacement.why_order_waits(group):
            return waits
        template, added = context.capacity.template_of.get(group), self.record.new_nodes[group.id]
        scale_up = context.provisioner.scale_up
        if not (template and scale_up.replacing([node], template).headroom(template)):
            self.store.swap(self.record, None)  # It may yet be drained first, as in any full group.
            return None
        # The nodes that were added for it so far are its own to count on.
        context.arrived.difference_update(self.arrived)
        count = self._method.count_needed(node, template, _MOST_NEW_NODES - added)
        context.arrived.update(self.arrived)
        if isinstance(count, str):
            return self.cancel(why, [node], [group.id])
        record = replace(self.record, new_nodes={group.id: added + 1})
        purpose = f"to replace {node.name}, as {why}"
        self.save(*replacement.order([(record, {template: 1}, purpose)], context))
        return "one more node is requested"
