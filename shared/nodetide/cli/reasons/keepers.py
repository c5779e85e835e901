"""Everything that keeps a node, by the planner's own rules."""

from collections.abc import Iterator
from typing import NamedTuple

from nodetide.cli.reasons.inquiry import Inquiry
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning import (
    Minimums,
    NodeInfo,
    Rescheduling,
    is_work,
    must_complete,
    why_it_must_complete,
)


class Keeper(NamedTuple):
    reason: Reason
    subject: str
    """What to change: a workload, a budget or a group."""


def pods_that_keep(inquiry: Inquiry, host: NodeInfo) -> list[Keeper]:
    work = sorted((pod for pod in host.pods if is_work(pod, inquiry.now)), key=lambda p: p.key)
    return [keeper for pod in work for keeper in keepers_of(inquiry, host, pod)]


def keepers_of(inquiry: Inquiry, host: NodeInfo, pod: Pod) -> Iterator[Keeper]:
    rules = inquiry.rules
    for reason in (*rules.own_blockers(pod), *rules.returners(host, [pod])):
        yield Keeper(reason, _workload(pod))
    if must_complete(pod):
        yield Keeper(
            Reason(ReasonCode.WAITS_FOR_COMPLETION, why_it_must_complete(pod)), _workload(pod)
        )
    elif refusal := rules.budgets.why_refused(pod):
        yield Keeper(refusal, ", ".join(each.key for each in rules.budgets.covering(pod)))


def _workload(pod: Pod) -> str:
    return f"{pod.owner.kind} {pod.shape.namespace}/{pod.owner.name}" if pod.owner else pod.key


class Remainder:
    """The cluster without the nodes that are already to go, to try further removals on."""

    def __init__(self, inquiry: Inquiry) -> None:
        self.floors = Minimums(inquiry.census, inquiry.settings)
        self._moves = Rescheduling(inquiry.stage, inquiry.settings)
        for host in filter(inquiry.is_booked, inquiry.census.hosts):
            self._moves.simulation.close(host.index)
        # The floors and the stage have already left out the doomed and the gone.
        for host in (
            each for each in inquiry.census.hosts if each.status not in ("doomed", "gone")
        ):
            if inquiry.is_unneeded(host) or inquiry.is_leaving(host):
                self.remove(host)

    def remove(self, host: NodeInfo) -> Reason | None:
        """Takes the node out, unless one of its pods would have nowhere to go."""
        if pod := self._moves.remove(host):
            return Reason(ReasonCode.NO_PLACE, self._moves.why_homeless(pod, host))
        self.floors.take(host)
        return None
