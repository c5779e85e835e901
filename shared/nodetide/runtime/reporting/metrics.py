"""Counterparts of Cluster Autoscaler's metrics, for either cloud's monitoring service."""

from collections import Counter
from collections.abc import Iterator

from nodetide.model.plan import Discard, Grow, Terminate
from nodetide.model.reasons import ReasonCode
from nodetide.runtime.outcome import Outcome, Summary
from nodetide.settings import Settings

Series = tuple[dict[str, str], dict[str, int]]
"""Dimensions, and values by their name in METRICS."""

_NO_CANDIDATE = (
    ReasonCode.IN_USE,
    ReasonCode.UNMANAGED,
    ReasonCode.STARTING,
    ReasonCode.DRAINING,
    ReasonCode.DOOMED,
    ReasonCode.TERMINATING,
)


class Meter:
    """Follows one invocation's passes.

    CloudWatch bills a metric only for the hours in which it has data, so those that are usually
    zero are left out while they are.
    """

    def __init__(self, settings: Settings) -> None:
        self._per_group = settings.emit_per_nodegroup_metrics
        self._cluster = {"cluster": settings.cluster_name or "unnamed"}
        self._counts: Counter[str] = Counter()
        self._last: Outcome | None = None

    def add(self, outcome: Outcome) -> None:
        self._last = outcome
        if outcome.mode.takes_lease:
            self._counts["FailedScaleUps"] += sum(bool(g.failure) for g in outcome.survey.groups)
        for action, status, _ in outcome.results:
            match action, status:
                case Grow(current=current, target=target), "done":
                    self._counts["ScaledUpNodes"] += target - current
                case Grow(), "failed":
                    self._counts["FailedScaleUps"] += 1
                case Terminate(replace=False, released=False), "done":
                    self._counts["ScaledDownNodes"] += 1
                case Discard(), "done":
                    self._counts["UnregisteredNodesRemoved"] += 1

    def of_event(self) -> list[Series]:
        """Only what it did: the ticks tell how things stand, and the alarms count on that."""
        return [(self._cluster, counts)] if (counts := dict(+self._counts)) else []

    def of_tick(self, summary: Summary) -> list[Series]:
        if self._last is None:
            return []
        survey = self._last.survey
        always = {
            "Invocations": 1,
            "FailedActions": summary.failed_actions,
            "WaitingPods": summary.waiting_pods,
            "Standby": int(summary.standby is not None and not summary.paused),
            "Paused": int(summary.paused),
            "LongestPodWait": summary.longest_pod_wait,
            "LongestDrain": summary.longest_drain,
            "LongestHook": summary.longest_hook,
            "SafeToAutoscale": int(survey.healthy),
            "ReadyNodes": survey.nodes.ready,
            "NodeGroups": len(survey.groups),
        }
        values = always | dict(_usually_zero(self._last, summary) + self._counts)
        return [(self._cluster, values), *self._of_groups(self._last)]

    def _of_groups(self, outcome: Outcome) -> Iterator[Series]:
        for group in outcome.survey.groups if self._per_group else ():
            values = {
                "GroupMinimum": group.minimum,
                "GroupTarget": group.target,
                "GroupMaximum": group.maximum,
                "GroupHealthy": int(group.healthy),
                "GroupBackedOff": int(group.backoff is not None),
            }
            yield self._cluster | {"group": group.id}, values


def _usually_zero(outcome: Outcome, summary: Summary) -> Counter[str]:
    nodes, plan = outcome.survey.nodes, outcome.plan
    codes = {each.node: [reason.code for reason in each.reasons] for each in plan.nodes}
    kept = [each[0] for name, each in codes.items() if name not in plan.state.unneeded_since]
    return Counter(
        StartingNodes=nodes.starting,
        UnreadyNodes=nodes.unready,
        UnregisteredNodes=nodes.unregistered + nodes.long_unregistered,
        UnneededNodes=nodes.unneeded,
        UnremovableNodes=sum(code not in _NO_CANDIDATE for code in kept),
        ScaleDownInCooldown=int(any(ReasonCode.COOL_DOWN in each for each in codes.values())),
        BackedOffGroups=sum(group.backoff is not None for group in outcome.survey.groups),
        Degraded=int(summary.degraded is not None),
    )
