"""Orders the nodes that replace others, waits for them, and then proposes the old ones.

Replacements run side by side. A method says which old nodes are drained once the new ones are
ready.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.idle import CHECK_EVERY
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.demand import Demand


def why_order_waits(group: NodeGroup) -> str | None:
    """Says that the group is shrinking. A termination would lower the newly ordered size."""
    is_shrinking = group.removed or group.just_terminated
    return f"it waits for a node of {group.id} to be terminated" if is_shrinking else None


def order(
    orders: Sequence[tuple[ReplacementRecord, Mapping[GroupTemplate, int], str]],
    context: Context,
) -> list[ReplacementRecord]:
    """Orders each record's new nodes, for the given reason. A group is resized once for all."""
    now, records = context.inventory.now, []
    for record, nodes, why in orders:
        old = [context.inventory.by_name[name] for name in record.nodes]
        saves = record.reason == "cheaper"
        context.provisioner.provision(Demand(nodes=nodes, reason=why, replaces=old, saves=saves))
        context.next_to_remove += old
        records.append(replace(record, step_at=now, ordered_at=record.ordered_at or now))
    context.provisioner.order()
    return records


class Replacement(ABC):
    """A replacement whose new nodes have been ordered."""

    def __init__(
        self, record: ReplacementRecord, context: Context, store: ReplacementStore
    ) -> None:
        self.record, self.context, self.store = record, context, store
        self.inventory, self.now = context.inventory, context.inventory.now
        named = filter(None, map(context.inventory.by_name.get, record.nodes))
        self.old = [node for node in named if node.group and node.status not in ("forced", "gone")]
        self.leaving = [node for node in self.old if node.status != "draining"]
        self.arrived: list[NodeInfo] = []
        self.due: list[NodeInfo] = []

    @abstractmethod
    def describe(self) -> str:
        """Returns a noun phrase that can follow "it was added for"."""

    @abstractmethod
    def candidate(self, node: NodeInfo, progress: str) -> Candidate: ...

    @abstractmethod
    def choose_drains(self) -> str | None:
        """Sets `due`, or cancels. The pods may have changed while the nodes were starting."""

    def note_start(self, node: NodeInfo) -> None:
        """Records that an old node's drain has started."""
        self.note_progress()

    def finish(self) -> None:
        """Drops the record, once its old nodes are gone."""
        self.store.swap(self.record, None)
        failing = filter(self.store.of_group, self.record.new_nodes)
        self.store.end_back_offs(self.record.new_nodes.keys() - failing)

    def is_fit(self, node: NodeInfo) -> bool:
        """Whether a new node can take pods."""
        return node.status == "ready"

    def candidates(self) -> Iterator[Candidate]:
        context = self.context
        if not (progress := self.progress):
            return
        context.reserved += self.leaving
        context.next_to_remove += self.leaving
        self.keep_arrived()
        waiting = list(self.leaving)
        for node in self.due:
            waiting.remove(node)
            yield self.candidate(node, progress)
            if node in context.held:
                break  # The others were tried after it, and may not fit before it.
            self.note_start(node)
        for node in waiting:
            context.claim(node, *filter(None, [self.candidate(node, progress).until_then]))

    def keep_arrived(self) -> None:
        self.context.reserved += self.arrived
        reason = Reason(ReasonCode.REPLACEMENT, f"it was added for {self.describe()}")
        for node in self.arrived:
            self.context.claim(node, reason)

    def save(self, record: ReplacementRecord) -> None:
        self.store.swap(self.record, record)
        self.record = record

    def note_progress(self) -> None:
        if self.now - self.record.step_at >= CHECK_EVERY:
            self.save(replace(self.record, step_at=self.now))

    def cancel(self, why: str, nodes: Sequence[NodeInfo], groups: Iterable[str]) -> str | None:
        """Cancels the replacement. Its drains go on, and unneeded new nodes are scaled down."""
        self.context.plan.warn(f"{self.describe()} is cancelled: {why}")
        self.store.swap(self.record, None)
        self.store.back_off(nodes, groups, why)
        return None

    def has_arrived(self, group: NodeGroup) -> bool:
        """Whether its new nodes in the group are ready.

        Each counts for the earliest replacement.
        """
        record, since = self.record, int(self.record.ordered_at or 0)
        lacking = record.new_nodes[group.id] * min(
            (m.weight for m in group.cloud.machines), default=1
        )
        for node in sorted(group.nodes, key=lambda node: node.born_at):
            is_new = node.born_at >= since and node.name not in record.nodes
            is_taken = node in self.context.arrived
            if lacking > 0 and is_new and not is_taken and node.instance and self.is_fit(node):
                self.context.arrived.add(node)
                self.arrived.append(node)
                lacking -= node.instance.weight
        return lacking <= 0

    @cached_property
    def progress(self) -> str | None:
        """Says how far it has come. None once it is done or cancelled."""
        record, old = self.record, self.old
        if cancelled := [node for node in old if node in self.context.cancelled]:
            return self.cancel("a drain was cancelled", cancelled, record.new_nodes)
        if not old:
            self.finish()
            return None
        groups = {group.id: group for group in self.inventory.groups}
        awaited = [
            name
            for name in record.new_nodes
            if not (group := groups.get(name)) or group.cloud.problem or not self.has_arrived(group)
        ]
        for name in awaited:
            if why := self.why_not_coming(groups.get(name)):
                return self.cancel(why, [], [name])
        if len(self.leaving) < len(old):
            self.note_progress()
            return "it waits for another node's drain"
        timeout = max(node.group.longest_start for node in old if node.group)
        if abs(self.now - record.step_at) > timeout:
            why = f"it made no progress for {format_duration(timeout)}"
            return self.cancel(why, [] if awaited else old, awaited or record.new_nodes)
        return "it waits for the new nodes to be ready" if awaited else self.choose_drains()

    def why_not_coming(self, group: NodeGroup | None) -> str | None:
        if group is None:
            return "its group is no longer managed"
        backoff = group.state.backoff
        if group.cloud.problem or group.state.order:
            return None
        if backoff and backoff.failed_at >= (self.record.ordered_at or 0):
            return backoff.cause
        return f"the new nodes of {group.id} are missing or not ready"
