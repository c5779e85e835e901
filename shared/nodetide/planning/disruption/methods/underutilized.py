"""Finds the nodes that the cluster could do without, all at once, and says what keeps the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, mask_of
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.capacity.templates import price_of
from nodetide.planning.disruption.blockers import Blockers, is_work
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.protections import must_complete, unreadable_protections
from nodetide.planning.inventory.utilization import Utilization, utilization
from nodetide.settings import Settings

_MOST_UNNEEDED = 2000
"""Their timers must fit in the state."""


@dataclass(frozen=True, eq=False)
class Candidate:
    host: NodeInfo
    share: float
    work: list[Pod]


def why_off_limits(host: NodeInfo, settings: Settings) -> Reason | None:
    """What keeps a node whatever runs on it."""
    return next(_off_limits(host, settings), None)


def _off_limits(host: NodeInfo, settings: Settings) -> Iterator[Reason]:
    roster, instance = host.roster, host.instance
    if roster is None or instance is None:
        yield Reason(ReasonCode.UNMANAGED, "it is in no managed group")
        return
    if not settings.scale_down_enabled:
        yield Reason(ReasonCode.SCALE_DOWN_DISABLED, "--scale-down-enabled is off")
    if protection := host.protection:
        yield Reason(ReasonCode.SCALE_DOWN_DISABLED, protection)
    if until := roster.scheduled.no_scale_down_until:
        yield Reason(ReasonCode.CALENDAR, f"--schedule forbids scale-down until {until}")
    if hold := roster.group.shrink_hold:
        yield Reason(ReasonCode.GROUP_HELD, f"{roster.group.id}: {hold}")
    if not instance.counts or host.node.suspended:
        yield Reason(ReasonCode.SUSPENDED, "it is suspended, or its instance is on standby")
    if instance.stopped:
        why = f"{instance.id} is stopped, and its group keeps it; start or terminate it"
        yield Reason(ReasonCode.SUSPENDED, why)
    if host.local_data:
        yield Reason(ReasonCode.LOCAL_STORAGE, host.local_data)


def find_candidates(
    census: Inventory, rules: Blockers, timers: Timers, settings: Settings, ledger: PlanBuilder
) -> list[Candidate]:
    candidates = []
    for host in census.hosts:
        if host.name in ledger.nodes:
            continue
        if host.roster:
            ledger.warnings += unreadable_protections(host.node, host.pods)
        if reason := next(set_aside(host, timers, settings), None):
            ledger.explain_node(host, reason)
            continue
        assert host.roster
        used = utilization(host, host.roster.settings, ledger.now)
        if reason := why_in_use(used):
            ledger.explain_node(host, reason, utilization=used.share)
            continue
        work = sorted((p for p in host.pods if is_work(p, ledger.now)), key=lambda pod: pod.key)
        if blockers := rules.blockers(work) or rules.returners(host, work):
            ledger.explain_node(host, *blockers, utilization=used.share)
        else:
            candidates.append(Candidate(host, used.share, work))
    return candidates


def set_aside(host: NodeInfo, timers: Timers, settings: Settings) -> Iterator[Reason]:
    """Every reason not even to look at the node's pods."""
    if host.roster and host.status == "gone":
        yield Reason(ReasonCode.TERMINATING, host.why)
    yield from _off_limits(host, settings)
    if host.roster and (problem := host.roster.group.problem):
        yield Reason(ReasonCode.GROUP_HELD, f"{host.roster.group.id}: {problem}")
    if host.status == "starting":
        yield Reason(ReasonCode.STARTING, f"it is starting: {host.why}")
    if host.status == "unready" and not settings.scale_down_unready_enabled:
        yield Reason(
            ReasonCode.SCALE_DOWN_DISABLED, f"{host.why}, and --scale-down-unready-enabled is off"
        )
    if resting := timers.why_resting(host):
        yield resting


def why_in_use(used: Utilization) -> Reason | None:
    if used.is_low:
        return None
    side = "over" if used.share > used.threshold else "not under"
    message = f"{used.share:.0%} of its {used.resource} is requested, {side} {used.threshold:.0%}"
    return Reason(ReasonCode.IN_USE, message)


def select_unneeded(
    candidates: Sequence[Candidate],
    stage: Capacity,
    floors: Minimums,
    since: Mapping[str, int],
    world: World,
    settings: Settings,
    ledger: PlanBuilder,
) -> list[Candidate]:
    """Empty nodes come first, then those whose timers already run, then the dearest."""
    if not candidates:
        return []

    def rank(each: Candidate) -> tuple[bool, bool, float, float, float]:
        waited = since.get(each.host.name, ledger.now + 1)
        # A node that may wait for days must not take the place of one that can go now.
        held = any(map(must_complete, each.work))
        return held, bool(each.work), waited, -price_of_host(each.host, world), each.share

    moves = Rescheduling(stage, settings)
    busy = stage.ready & ~mask_of(stage.simulation, (each.host.index for each in candidates))
    unneeded: list[Candidate] = []
    queue = sorted(candidates, key=rank)
    while queue:
        found, deferred = len(unneeded), []
        for each in queue:
            reason = floors.why_needed(each.host)
            if not reason and len(unneeded) >= _MOST_UNNEEDED:
                reason = Reason(ReasonCode.QUEUED, f"{_MOST_UNNEEDED} other nodes are to go first")
            if not reason and (pod := moves.remove(each.host, busy if busy.any() else None)):
                reason = Reason(ReasonCode.NO_PLACE, moves.why_homeless(pod, each.host))
            if reason:
                ledger.explain_node(each.host, reason, utilization=each.share)
                deferred += [each] if reason.code == ReasonCode.ZONE_BALANCE else []
            else:
                floors.take(each.host)
                unneeded.append(each)
        # A removal from a fuller zone may have made way for those put off.
        queue = deferred if len(unneeded) > found else []
        if deferred and not queue:
            _warn_of_imbalance(deferred, ledger)
    return unneeded


def _warn_of_imbalance(kept: Sequence[Candidate], ledger: PlanBuilder) -> None:
    for group in sorted({each.host.roster.group.id for each in kept if each.host.roster}):
        ledger.warnings.append(
            f"group {group} keeps underused nodes so that its zones stay balanced: "
            "suspend its AZRebalance process, or use one group for each zone"
        )


def price_of_host(host: NodeInfo, world: World) -> float:
    assert host.roster and host.instance
    group = host.roster.group
    return next(
        (
            price_of(group, machine, world).usd_per_hour
            for machine in group.machines
            if machine.instance_type == host.instance.instance_type
        ),
        0.0,
    )
