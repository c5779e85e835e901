"""Which nodes may be traded away, and what keeps the others."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from nodetide.model.durations import format_duration
from nodetide.model.pods import Owner, Pod
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.blockers import Blockers, work_of
from nodetide.planning.disruption.cheaper.history import ReplacementHistory
from nodetide.planning.disruption.cheaper.prices import least_saved_by
from nodetide.planning.disruption.methods.underutilized import set_aside
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.build import NodeInfo
from nodetide.planning.inventory.protections import is_safe_to_evict, must_complete
from nodetide.settings import Settings

_LONG_RUNNING = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


@dataclass(frozen=True, eq=False)
class Holding:
    host: NodeInfo
    work: list[Pod]
    price: float
    kept_by: str | None
    """Why it may not be traded."""


@dataclass(eq=False)
class Appraiser:
    world: World
    rules: Blockers
    timers: Timers
    pace: ReplacementHistory
    settings: Settings
    ledger: PlanBuilder

    def appraise(self, host: NodeInfo, *, with_budgets: bool = True) -> Holding:
        work, price = work_of(host, self.ledger.now), least_saved_by(host, self.world)
        why = self._why_node_stays(host, price) or self._why_pods_stay(host, work, with_budgets)
        return Holding(host, work, price, why)

    def _why_node_stays(self, host: NodeInfo, price: float) -> str | None:
        if reason := next(set_aside(host, self.timers, self.settings), None):
            return reason.message
        if host.status != "ready" or host.node.cordoned:
            return "it is cordoned or not ready"
        if host.roster and host.roster.group.mixes_markets:
            return "its group mixes spot and on-demand instances, so its price is unknown"
        if not price:
            return "its price is zero or unknown"
        if rest := self.pace.rest_of_node(host.name):
            return f"it rests for {format_duration(rest.seconds)} after a trade: {rest.cause}"
        age = self.settings.replace_min_node_age
        if self.ledger.now < host.born_at + age:
            self.ledger.pass_again_at(host.born_at + age)
            return f"it is younger than --replace-min-node-age, {format_duration(age)}"
        return None

    def _why_pods_stay(self, host: NodeInfo, work: list[Pod], with_budgets: bool) -> str | None:
        if pod := next(filter(_would_start_over, work), None):
            return f"{pod.key} is to finish first"
        if pod := next((each for each in work if each.owner in self._spread_out), None):
            return f"{pod.key} prefers to run apart from its replicas, and a trade might join them"
        rules = self.rules
        blockers = rules.blockers(work, with_budgets=with_budgets) or rules.returners(host, work)
        return blockers[0].message if blockers else None

    @cached_property
    def _spread_out(self) -> set[Owner]:
        """Controllers whose pods prefer to run apart, and are on several nodes."""
        placed = {
            (pod.owner, pod.node_name)
            for pod in self.world.cluster.pods
            if pod.shape.prefers_apart and pod.owner and pod.node_name and not pod.finished
        }
        return {owner for owner, nodes in Counter(o for o, _ in placed).items() if nodes > 1}


def _would_start_over(pod: Pod) -> bool:
    """The work that a Job or the like has done may be worth more than the trade saves."""
    may_end = pod.owner is not None and pod.owner.kind not in _LONG_RUNNING
    return must_complete(pod) or (may_end and not is_safe_to_evict(pod))
