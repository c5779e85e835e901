"""Records on one Node which scale-in protection nodetide set, in case the state is lost."""

import msgspec
from msgspec import Struct, field

from nodetide.model import keys
from nodetide.model.nodes import NodeChange
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import record_on
from nodetide.planning.inventory.nodes import NodeInfo


class Owned(Struct, frozen=True, omit_defaults=True):
    """The annotation nodetide/owned. It is stored, so only add optional fields."""

    protected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By group, the instances whose scale-in protection is ours to lift."""
    groups: tuple[str, ...] = ()
    """The groups that are this cluster's. It is only read here, as the Lease has that record."""


def recall_ownership(inventory: Inventory) -> None:
    for record in filter(None, (record_on(n.obj, keys.OWNED, Owned) for n in inventory.nodes)):
        for group in inventory.groups:
            if group.id in record.groups:
                group.remember(joined=True)
            ours = record.protected.get(group.id)
            # A state that remembers a shrink knows better: the copy may be out of date.
            if ours and group.state.cancelled_at in (None, group.now):
                ours = tuple(sorted({*ours, *group.state.protected}))
                group.remember(protected=ours, cancelled_at=group.now)


def note_ownership(inventory: Inventory, plan: PlanBuilder) -> None:
    """Writes the record to one Node. An old copy is removed only once the new one is seen."""
    record = Owned({g.id: g.state.protected for g in inventory.groups if g.state.protected})
    nodes = [node for node in inventory.nodes if node.group and node.status != "gone"]
    holder = min(nodes, key=_holder_rank, default=None) if record.protected else None
    if holder and record_on(holder.obj, keys.OWNED, Owned) != record:
        change = NodeChange(annotations={keys.OWNED: msgspec.json.encode(record).decode()})
        plan.mark(holder, "note-ownership", change, "this record must survive a loss of state")
        return
    why = "another node has the record" if holder else "nothing needs recording"
    for node in nodes:
        if node is not holder and keys.OWNED in node.obj.annotations:
            plan.mark(node, "note-ownership", NodeChange(annotations={keys.OWNED: None}), why)


def _holder_rank(node: NodeInfo) -> tuple[bool, bool]:
    return node.status != "ready", keys.OWNED not in node.obj.annotations
