"""Collects a pass's actions and reasons as the parts of the planner come to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nodetide.model.plan import Action, NodeVerdict, PodVerdict, RequestVerdict
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.inventory.build import NodeInfo


@dataclass
class PlanBuilder:
    now: float
    actions: list[Action] = field(default_factory=list)
    pods: dict[str, PodVerdict] = field(default_factory=dict)
    nodes: dict[str, NodeVerdict] = field(default_factory=dict)
    requests: dict[str, RequestVerdict] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    next_pass_at: float | None = None

    def explain_pods(
        self,
        pods: Iterable[Pod],
        code: ReasonCode,
        message: str,
        groups: dict[str, str] | None = None,
        *,
        bought_from: str | None = None,
    ) -> None:
        reason, by_group = Reason(code, message), groups or {}
        for pod in pods:
            self.pods[pod.key] = PodVerdict(pod.key, reason, by_group, bought_from)

    def explain_node(
        self,
        host: NodeInfo,
        *reasons: Reason,
        utilization: float | None = None,
        removal_at: float | None = None,
    ) -> None:
        name, group = host.node.name, host.roster.group.id if host.roster else None
        share = None if utilization is None else round(utilization, 4)
        self.nodes[name] = NodeVerdict(name, group, share, reasons, removal_at)

    def add_reason(self, host: NodeInfo, reason: Reason, removal_at: float | None = None) -> None:
        """After those that the node has, if any."""
        before = self.nodes.get(host.name)
        earlier, share = (before.reasons, before.utilization) if before else ((), None)
        self.explain_node(host, *earlier, reason, utilization=share, removal_at=removal_at)

    def pass_again_at(self, moment: float) -> None:
        if moment > self.now and (self.next_pass_at is None or moment < self.next_pass_at):
            self.next_pass_at = moment
