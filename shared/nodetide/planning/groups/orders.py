"""Follows each group's orders: what is on its way, what is overdue, and when to back off."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.groups import Instance
from nodetide.model.state import Backoff, GroupState, Order
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import NodeGroup, expected_shape
from nodetide.planning.inventory.readiness import lacks_accelerators
from nodetide.settings import Settings

_STALE_READ_SECONDS = 30
_CLOCK_SKEW = 2
_UNSEEN_SECONDS = 120
"""How long a shortfall may have stood before a pass saw it."""

_MOST_DIGESTS = 200


def review_orders(rosters: Sequence[NodeGroup], now: float) -> None:
    """Sets each roster's target and timers from what the cloud now shows."""
    failed = [order for roster in rosters if (order := _review_group(roster, now))]
    for roster in rosters:
        backoff = roster.memory.backoff
        # Otherwise groups that fail slowly take turns, and the last resort is never reached.
        if backoff and any(backoff.failed_at <= each.opened_at < backoff.until for each in failed):
            roster.memory = replace(roster.memory, backoff=replace(backoff, failed_at=now))


def _review_group(roster: NodeGroup, now: float) -> Order | None:
    """Returns its order, if that has just failed."""
    _review_order(roster, now)
    _note_ownership(roster)
    memory, settings = roster.memory, roster.settings
    short = roster.group.size.delivered < roster.target
    backoff = memory.backoff
    if backoff and now - backoff.failed_at > settings.node_group_backoff_reset_timeout:
        backoff = backoff if now < backoff.until else None
    roster.memory = replace(
        memory,
        backoff=backoff,
        short_since=_short_since(roster, now) if short else None,
        launches_fail=memory.launches_fail if short else None,
        unregistered_since={
            each.id: memory.unregistered_since.get(each.id, int(now))
            for each in roster.unregistered
        },
    )
    order = roster.memory.order
    if cause := _new_launch_failure(roster, now):
        roster.memory = replace(roster.memory, launches_fail=cause)
    elif not (cause := _why_nodes_failed(roster, order, now) if order else None):
        return None
    roster.memory = replace(backed_off(roster.memory, cause, settings, now), order=None)
    roster.target = roster.group.size.target
    return order


def _note_ownership(roster: NodeGroup) -> None:
    memory, order = roster.memory, roster.memory.order
    joined = memory.joined or bool(roster.members)
    # Above our target, someone else has ordered too, and there is no telling whose is whose.
    expecting = order is not None and roster.group.size.target <= order.target
    ordered = tuple(
        each.id
        for each in roster.unregistered
        if each.id in memory.ordered or (expecting and each.id not in memory.unregistered_since)
    )
    roster.memory = replace(memory, joined=joined, ordered=() if joined else ordered)


def _short_since(roster: NodeGroup, now: float) -> float:
    """Each delivery restarts the wait. A further order does not, or a trickle of pods would."""
    memory = roster.memory
    arrivals = [memory.unregistered_since.get(each.id, now) for each in roster.unregistered]
    arrivals += [host.born_at for host in roster.members]
    return min(now, max([memory.short_since or now, *arrivals]))


def _review_order(roster: NodeGroup, now: float) -> None:
    order, size = roster.memory.order, roster.group.size
    if order is None:
        return
    wanted = min(order.target, size.maximum)
    if size.target >= wanted:
        roster.memory = replace(roster.memory, order=replace(order, accepted=True))
    elif not order.accepted and roster.group.growth_hold:
        roster.memory = replace(roster.memory, order=None)
    elif not order.accepted or now - order.placed_at < _STALE_READ_SECONDS:
        roster.target = wanted


def judge_unconfirmed_orders(
    rosters: Sequence[NodeGroup], wanted: Counter[str], promised: Collection[str], now: float
) -> None:
    """Sends an order that the cloud does not show again only while its pods still wait.

    `wanted` counts the waiting pods by digest. `promised` groups are owed nodes whatever waits.
    """
    for roster in sorted(rosters, key=is_unconfirmed):
        if (order := roster.memory.order) is None:
            continue
        bought_for = Counter(order.bought_for)
        stands = bought_for <= wanted if bought_for else roster.group.id in promised
        wanted = wanted - bought_for
        if stands or not is_unconfirmed(roster):
            continue
        roster.resends_order = False
        # Until then the cloud may have taken it, and a smaller order would lower the size.
        if now - max(order.placed_at, order.resent_at or 0) >= _STALE_READ_SECONDS:
            roster.target = roster.group.size.target
            order = replace(order, target=roster.target, accepted=True, deferrals=())
            roster.memory = replace(roster.memory, order=order)


def is_unconfirmed(roster: NodeGroup) -> bool:
    order = roster.memory.order
    return bool(order and not order.accepted and roster.target > roster.group.size.target)


def is_unsettled(roster: NodeGroup, now: float) -> bool:
    """Whether lowering the size now would leave it to chance, or pass for a stale read."""
    order = roster.memory.order
    return bool(order and (not order.accepted or now - order.placed_at < _STALE_READ_SECONDS))


def _new_launch_failure(roster: NodeGroup, now: float) -> str | None:
    memory, failure = roster.memory, roster.group.launch_failure
    if memory.short_since is None or memory.launches_fail:
        return None
    if failure and (failure.at is None or failure.at >= _earliest_news(memory, memory.short_since)):
        return f"a launch failed: {failure.cause}"
    limit = roster.settings.max_node_provision_time
    if now - memory.short_since > limit and (memory.order or not roster.group.growth_hold):
        return f"the cloud launched too few instances in {format_duration(limit)}"
    return None


def _earliest_news(memory: GroupState, short_since: float) -> float:
    """A failure from before this belongs to an earlier shortfall."""
    if memory.order:
        return memory.order.placed_at - _CLOCK_SKEW
    answered = [memory.cancelled_at or 0, memory.backoff.failed_at if memory.backoff else 0]
    return max(short_since - _UNSEEN_SECONDS, max(answered) + _CLOCK_SKEW)


def _why_nodes_failed(roster: NodeGroup, order: Order, now: float) -> str | None:
    opened_at = int(order.opened_at)
    for instance in roster.unregistered:
        ordered = roster.memory.unregistered_since[instance.id] >= opened_at
        if ordered and (why := why_stray(roster, instance, now)):
            return why
    for host in roster.members:
        if host.instance and host.born_at >= opened_at:
            if host.status == "unready":
                return f"node {host.name} did not start: {host.why}"
            expected = expected_shape(roster, host.instance.instance_type)
            if host.status == "ready" and lacks_accelerators(host.node, expected):
                return f"node {host.name} did not start: it never advertised its accelerators"
    return None


def why_stray(roster: NodeGroup, instance: Instance, now: float) -> str | None:
    """Why an instance without a Node is no longer expected to get one."""
    if instance.failure:
        return f"instance {instance.id} failed to start: {instance.failure}"
    limit = roster.settings.max_node_provision_time
    if now - roster.memory.unregistered_since.get(instance.id, now) > limit:
        return f"instance {instance.id} did not join the cluster in {format_duration(limit)}"
    return None


def upcoming_zones(offer: GroupTemplate, now: float) -> list[str]:
    """The zone of each node that is on its way and has no Node yet."""
    roster = offer.roster
    zones = [each.zone for each in roster.unregistered if not why_stray(roster, each, now)]
    if not (roster.group.growth_hold or roster.memory.launches_fail):
        zones += [offer.zone_of_launch(number) for number in range(offer.launches_owed)]
    return zones


def backed_off(memory: GroupState, cause: str, settings: Settings, now: float) -> GroupState:
    before = memory.backoff
    if before is None:
        seconds = settings.initial_node_group_backoff_duration
    elif now < before.until:
        seconds = before.seconds
    else:
        seconds = min(2 * before.seconds, settings.max_node_group_backoff_duration)
    return replace(memory, backoff=Backoff(now, seconds, cause))


def place_order(
    roster: NodeGroup, target: int, bought_for: dict[str, int], trial_for: set[str], now: float
) -> None:
    before = roster.memory.order or Order(target, now, now)
    counts = dict(before.bought_for)
    for digest, count in bought_for.items():
        counts[digest] = counts.pop(digest, 0) + count
    trials = tuple(sorted({*before.trial_for, *trial_for})[:_MOST_DIGESTS])
    kept = dict(list(counts.items())[-_MOST_DIGESTS:]) | {
        each: counts.get(each, 1) for each in trials
    }
    order = replace(
        before, target=target, placed_at=now, accepted=False, bought_for=kept, trial_for=trials
    )
    short_since = roster.memory.short_since or now
    roster.memory = replace(roster.memory, order=order, short_since=short_since, grew_at=now)
    roster.target = target
