"""Copies onto one Node what is ours, where only the state could tell and it may be lost.

The state and the copy each restore the other. One Node holds it all, since an instance or a group
may have none, and a large group would take a write for each.
"""

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import MarkNode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory, NodeInfo


class Owned(Struct, frozen=True, omit_defaults=True):
    """The value of the owned annotation. It is stored, so only add optional fields."""

    protected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By group, the instances whose scale-in protection is ours to lift."""
    groups: tuple[str, ...] = ()
    """Those that are this cluster's. Only read here: the Lease has that record."""


def recall_ownership(census: Inventory, now: float) -> None:
    for record in filter(None, (_record_on(host.node) for host in census.hosts)):
        for roster in census.rosters:
            if roster.group.id in record.groups:
                roster.memory = replace(roster.memory, joined=True)
            ours = record.protected.get(roster.group.id)
            # A state that remembers a shrink knows better: the copy may be out of date.
            if ours and roster.memory.cancelled_at in (None, now):
                ours = tuple(sorted({*ours, *roster.memory.protected}))
                roster.memory = replace(roster.memory, protected=ours, cancelled_at=now)


def note_ownership(census: Inventory, ledger: PlanBuilder) -> None:
    """An old copy stays until the new one shows."""
    record = Owned(
        {each.group.id: each.memory.protected for each in census.rosters if each.memory.protected}
    )
    is_empty = record == Owned()
    members = [host for host in census.hosts if host.roster and host.status != "gone"]
    keeper = None if is_empty else min(members, key=_unfitness, default=None)
    if keeper and _record_on(keeper.node) != record:
        text = msgspec.json.encode(record).decode()
        # Ahead of the shrink that sets the protection.
        ledger.actions.insert(0, _mark(keeper, text, "it must outlast the state"))
        return
    for host in members:
        if host is not keeper and keys.OWNED in host.node.annotations:
            why = "nothing needs recording" if is_empty else "another node has the record"
            ledger.actions.append(_mark(host, None, why))


def _unfitness(host: NodeInfo) -> tuple[bool, bool]:
    return host.status != "ready", keys.OWNED not in host.node.annotations


def _mark(host: NodeInfo, text: str | None, why: str) -> MarkNode:
    return MarkNode(host.name, "note-ownership", NodeChange(annotations={keys.OWNED: text}), why)


def _record_on(node: Node) -> Owned | None:
    if keys.OWNED not in node.annotations:
        return None
    try:
        return msgspec.json.decode(node.annotations[keys.OWNED], type=Owned)
    except msgspec.DecodeError:
        return None
