"""Computes the metrics that are too long to define in the table.

A counter names the values of its label even at zero: Prometheus's `increase` misses whatever a
series has counted when it first appears.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from nodetide.model.plan import Action, Discard, Grow, Terminate
from nodetide.model.reasons import ReasonCode
from nodetide.runtime.reporting.health import SCALE_DOWN_REASONS, GroupHealth
from nodetide.runtime.results import PassResult, Status

_NO_CANDIDATE = (
    ReasonCode.IN_USE,
    ReasonCode.UNMANAGED,
    ReasonCode.STARTING,
    ReasonCode.DRAINING,
    ReasonCode.DOOMED,
    ReasonCode.TERMINATING,
)


def last_activity(result: PassResult) -> Mapping[str, float]:
    """As in Cluster Autoscaler, a step counts whether or not it finds anything to do."""
    steps = ("scaleUp", "scaleDown") if result.mode.kind == "active" else ()
    return dict.fromkeys(("main", "autoscaling", *steps), result.plan.at)


def unremovable_nodes(result: PassResult) -> Mapping[str, float]:
    plan = result.plan
    staying = (n.reasons for n in plan.nodes if n.node not in plan.state.unneeded_since)
    kept = (each[1 if each[0].code == ReasonCode.NOT_READY else 0].code for each in staying)
    return Counter(code.value for code in kept if code not in _NO_CANDIDATE)


def is_in_cooldown(result: PassResult) -> bool:
    return any(r.code == ReasonCode.COOL_DOWN for n in result.plan.nodes for r in n.reasons)


def scaled_up_nodes(result: PassResult) -> int:
    return sum(a.target - a.current for a in _actions(result, "done") if isinstance(a, Grow))


def scaled_down_nodes(result: PassResult) -> Mapping[str, float]:
    counts = Counter(dict.fromkeys(SCALE_DOWN_REASONS, 0))
    for action in _actions(result, "done"):
        if isinstance(action, Terminate) and not (action.replace or action.released):
            counts[result.health.removal_reasons.get(action.node, "unknown")] += 1
    return counts


def failed_scale_ups(result: PassResult) -> Mapping[str, float]:
    groups = result.health.groups if result.mode.takes_lease else ()
    timed_out = [group.failure.timed_out for group in groups if group.failure]
    refused = sum(isinstance(action, Grow) for action in _actions(result, "failed"))
    return {
        "apiCallError": refused,
        "cloudProviderError": timed_out.count(False),
        "timeout": timed_out.count(True),
    }


def evicted_pods(result: PassResult) -> Mapping[str, float]:
    return {
        "succeeded": sum(each.evictions[0] for each in result.results),
        "failed": sum(each.evictions[1] for each in result.results),
    }


def unregistered_nodes_removed(result: PassResult) -> int:
    return sum(isinstance(action, Discard) for action in _actions(result, "done"))


def of_groups(read: Callable[[GroupHealth], int]) -> Callable[[PassResult], Mapping[str, float]]:
    return lambda result: {group.id: int(read(group)) for group in result.health.groups}


def _actions(result: PassResult, status: Status) -> Iterator[Action]:
    return (each.action for each in result.results if each.status == status)
