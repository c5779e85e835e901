"""Finds everything that blocks a node's removal, using the planner's own rules."""

from collections.abc import Iterator
from typing import NamedTuple

from nodetide.cli.common.nodes import fate_of
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning import Decision, NodeInfo, Rescheduling, must_complete, why_it_must_complete


class NodeBlocker(NamedTuple):
    reason: Reason
    subject: str
    """What a user would change: a workload, a budget or a group."""


def blocking_pods(decision: Decision, node: NodeInfo) -> list[NodeBlocker]:
    return [
        each for pod in node.work(decision.plan.at) for each in pod_blockers(decision, node, pod)
    ]


def pod_blockers(decision: Decision, node: NodeInfo, pod: Pod) -> Iterator[NodeBlocker]:
    blockers, budgets = decision.disruptions.blockers, decision.inventory.budgets
    for reason in filter(None, (*blockers.of_pod(pod), blockers.why_it_returns(pod, node))):
        yield NodeBlocker(reason, _workload(pod))
    if must_complete(pod):
        yield NodeBlocker(
            Reason(ReasonCode.WAITS_FOR_COMPLETION, why_it_must_complete(pod)), _workload(pod)
        )
    elif refusal := blockers.of_budgets(pod):
        yield NodeBlocker(refusal, ", ".join(each.key for each in budgets.covering(pod)))


def node_blockers(decision: Decision, node: NodeInfo) -> Iterator[Reason]:
    disruptions = decision.disruptions
    return disruptions.blockers.of_node(node, decision.capacity, disruptions.timers)


def _workload(pod: Pod) -> str:
    return f"{pod.owner.kind} {pod.shape.namespace}/{pod.owner.name}" if pod.owner else pod.key


def after_planned_removals(decision: Decision) -> Rescheduling:
    """Simulates the removals that are already planned, so that further ones can be tried."""
    rest = Rescheduling(decision.capacity)
    for node in decision.inventory.nodes:
        if not node.is_leaving and fate_of(decision, node) in ("leaving", "unneeded"):
            rest.remove(node)
    return rest
