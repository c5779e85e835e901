"""Puts a marked node back in service, within the pass that decides so."""

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import MarkNode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.annotations import undo_drain
from nodetide.planning.inventory.build import TERMINATION_ECHO_SECONDS, Inventory, NodeInfo


def withdraw_doom(host: NodeInfo, why: str, ledger: PlanBuilder) -> None:
    assert host.doom
    _restore(host, MarkNode(host.name, "undoom", host.doom.withdrawal(host.node), why), ledger)


def unmark_woken_nodes(census: Inventory, ledger: PlanBuilder) -> None:
    """A node that we ended may have gone to the warm pool, and keeps its marks while there."""
    why = "it has come back from the warm pool"
    for roster in census.rosters:
        for host in roster.members:
            woken_at = roster.memory.woken_at.get(host.node.instance_id) or 0
            if host.doom and (host.doom.at < woken_at or _is_back_in_service(host, ledger.now)):
                withdraw_doom(host, why, ledger)
            elif host.drain and host.drain.step_at < woken_at:
                change = undo_drain(host.node, host.drain)
                _restore(host, MarkNode(host.name, "cancel-drain", change, why), ledger)
            else:
                continue
            if not host.node.ready:
                host.status, host.why = "starting", why


def _is_back_in_service(host: NodeInfo, now: float) -> bool:
    """It may have been woken before any pass saw it in the pool."""
    doom, instance = host.doom, host.instance
    assert doom and instance and host.roster
    has_left = doom.cause == "terminate-hook" and now - doom.at > TERMINATION_ECHO_SECONDS
    return has_left and instance.counts and not host.roster.group.problem


def foresee(host: NodeInfo, change: NodeChange) -> None:
    """The rest of the pass sees the Node as it will be after a change that adds no taint."""
    node, uncordons = host.node, change.cordoned is False
    lifted = {*change.remove_taints, *([keys.CORDON_TAINT] if uncordons else [])}
    taints = tuple(taint for taint in node.shape.taints if taint.key not in lifted)
    annotations = {**node.annotations, **change.annotations}
    host.node = replace(
        node,
        shape=replace(node.shape, taints=taints),
        annotations={key: value for key, value in annotations.items() if value is not None},
        cordoned=node.cordoned and not uncordons,
    )


def _restore(host: NodeInfo, action: MarkNode, ledger: PlanBuilder) -> None:
    ledger.actions.append(action)
    foresee(host, action.change)
    host.doom, host.drain = None, None
    host.status, host.why = ("ready", "") if host.node.ready else ("unready", "it is not Ready")
