"""How long the slowest pod, drain and hook have taken so far."""

from collections.abc import Iterable, Iterator

from nodetide.model.plan import Waits
from nodetide.model.reasons import ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.lifecycle.evacuation import movable_work
from nodetide.planning.provisioning.requests.consumers import overdue_consumers

_NOT_BOUGHT_FOR = (
    ReasonCode.EXPENDABLE,
    ReasonCode.DAEMON_POD,
    ReasonCode.OTHER_SCHEDULER,
    ReasonCode.RESOURCE_CLAIMS,
    ReasonCode.TOO_NEW,
    ReasonCode.PASSIVE,
    ReasonCode.CONSUMES_REQUEST,
)


def longest_waits(census: Inventory, vigil: Idleness, ledger: PlanBuilder) -> Waits:
    def longest(starts: Iterable[float]) -> int:
        return max(0, int(ledger.now - min(starts, default=ledger.now)))

    waiting = [
        pod
        for pod in census.unbound
        if pod.key in ledger.pods and ledger.pods[pod.key].reason.code not in _NOT_BOUGHT_FOR
    ]
    pods = map(vigil.waiting_since, [*waiting, *overdue_consumers(census.unbound, ledger)])
    held = (each for roster in census.rosters for each in roster.memory.held.values())
    hooks = (each.since for each in held if not each.completed)
    return Waits(longest(pods), longest(_drain_starts(census, ledger.now)), longest(hooks))


def _drain_starts(census: Inventory, now: float) -> Iterator[float]:
    """A node that waits for room, or for a maintenance that is days away, is not draining yet."""
    for host in census.hosts:
        if host.status == "doomed" and host.doom:
            has_begun = host.doom.evicting_at is not None or host.doom.is_urgent
            if has_begun and (not host.survives or movable_work(host, now)):
                yield host.doom.evicting_at or host.doom.at
        elif host.status == "draining" and host.drain:
            yield float(host.drain.taint) if host.drain.taint.isdecimal() else host.drain.step_at
