"""Explains why a node stays, or when it will be removed."""

from collections.abc import Iterator

from msgspec import Struct

from nodetide.cli.common.blockers import after_planned_removals, blocking_pods, node_blockers
from nodetide.cli.common.nodes import Fate, fate_of, hourly_price, requested
from nodetide.cli.explain.remedies import FOR_NODES, remedies
from nodetide.model.reasons import Reason
from nodetide.model.resources import Resources
from nodetide.planning import (
    Decision,
    NodeInfo,
    bill_without,
    rate_of_node,
    unneeded_time,
    utilization,
    why_grace_is_cut,
    why_unready,
)


class NodeExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    node: str
    group: str | None
    instance_type: str | None
    usd_per_hour: float | None
    requested: Resources
    allocatable: Resources
    fate: Fate
    reasons: tuple[Reason, ...]
    removal_at: float | None
    unneeded_seconds: float | None
    """How long it must be unneeded before it is removed."""
    display_name: str
    """The display name of its group."""
    remedies: tuple[str, ...]
    prepaid: bool
    """Its removal would save nothing."""


def explain_node(decision: Decision, node: NodeInfo) -> NodeExplanation:
    verdict, fate = decision.verdict(node), fate_of(decision, node)
    reasons = list(verdict.reasons)
    if fate == "stays":
        reasons += _further_reasons(decision, node, {reason.code for reason in reasons})
    elif node.status in ("draining", "forced"):
        reasons = _with_drain_reasons(decision, node, reasons)
    rate = rate_of_node(node, decision.inventory.world)
    return NodeExplanation(
        node=node.name,
        group=verdict.group,
        instance_type=node.instance.instance_type if node.instance else None,
        usd_per_hour=hourly_price(decision, node),
        requested=requested(node),
        allocatable=node.offered,
        fate=fate,
        reasons=tuple(dict.fromkeys(reasons)),
        removal_at=verdict.removal_at,
        unneeded_seconds=unneeded_time(node) if node.group else None,
        display_name=node.group.cloud.display_name if node.group else "",
        remedies=(*remedies(reasons, FOR_NODES), *_about_grace(decision, node)),
        prepaid=bool(rate and bill_without(decision.inventory, ()).is_prepaid(rate)),
    )


def _with_drain_reasons(decision: Decision, node: NodeInfo, said: list[Reason]) -> list[Reason]:
    """Adds every pod whose eviction a budget blocks. The plan names only the first."""
    refusals = map(decision.disruptions.blockers.of_budgets, node.work(decision.plan.at))
    is_for_sleep = node.drain and node.drain.for_sleep
    held = [] if is_for_sleep else list(filter(None, refusals))
    return [*([] if node.obj.ready else [why_unready(node)]), *said, *held]


def _about_grace(decision: Decision, node: NodeInfo) -> Iterator[str]:
    running = (pod for pod in node.work(decision.plan.at) if pod.deleted_at is None)
    if node.group and not node.forced and (cut := why_grace_is_cut(running, node.group.settings)):
        yield f"In a drain, {cut}: raise it to allow more."


def _further_reasons(decision: Decision, node: NodeInfo, said: set[str]) -> Iterator[Reason]:
    yield from node_blockers(decision, node)
    if in_use := utilization(node).why_in_use():
        yield in_use
    yield from (blocker.reason for blocker in blocking_pods(decision, node))
    # These depend on the order of removals, so the plan's reason is kept where it has one.
    rest, (_, cooling) = after_planned_removals(decision), decision.disruptions.timers.cool_down
    shared = [*rest.minimums.needs(node), rest.move_pods(node, keeps_buffers=True), cooling]
    yield from (reason for reason in shared if reason and reason.code not in said)
