"""Tracks each group's order (a scale-up in progress): its arrival, its timeout and back-off."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodetide.model.devices import drives_accelerators
from nodetide.model.durations import format_duration
from nodetide.model.state import GroupState, Order
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import STALE_READ_SECONDS, NodeGroup
from nodetide.planning.inventory.readiness import lacks_accelerators

_CLOCK_SKEW = 2
_UNSEEN_SECONDS = 120
"""How long a shortfall may have stood before a pass saw it."""
_OTHER_ZONES_SECONDS = 180
"""How long without a launch the cloud may try other zones, after one had no capacity."""


def review_orders(groups: Sequence[NodeGroup]) -> None:
    """Sets each group's target and timers from what the cloud now shows."""
    failed = [order for group in groups if (order := _review_group(group))]
    for group in groups:
        backoff = group.state.backoff
        # Otherwise groups that fail slowly alternate, and the last resort is never reached.
        if backoff and any(backoff.failed_at <= each.opened_at < backoff.until for each in failed):
            group.remember(backoff=replace(backoff, failed_at=group.now))


def review_unconfirmed_orders(inventory: Inventory, pending: Iterable[tuple[str, int]]) -> None:
    """Drops each order that the cloud does not show, unless it is still needed and is sent again.

    `pending` has the digest and the size of each batch of pending pods.
    """
    if not any(group.has_unconfirmed_order for group in inventory.groups):
        return
    wanted: Counter[str] = Counter()
    for digest, count in (*pending, *_requested_pods(inventory)):
        wanted[digest] += count
    for group in sorted(inventory.groups, key=lambda group: group.has_unconfirmed_order):
        if (order := group.state.order) is None:
            continue
        added_for = Counter(order.bought_for)
        stands = added_for <= wanted if added_for else _is_owed_nodes(group, inventory)
        wanted -= added_for
        if (stands and not group.pause) or not group.has_unconfirmed_order:
            continue
        group.resends_order = False
        # Until then the cloud may have taken it, and a smaller order would lower the size.
        if group.now - max(order.placed_at, order.resent_at or 0) >= STALE_READ_SECONDS:
            group.target = group.size.target
            group.remember(order=replace(order, target=group.target, accepted=True, deferrals=()))


def _requested_pods(inventory: Inventory) -> Iterator[tuple[str, int]]:
    for request in inventory.cluster.requests if inventory.mode.kind != "paused" else ():
        if order := inventory.state.requests.get(request.uid):
            yield from (each for counts in order.pods.values() for each in counts.items())


def _is_owed_nodes(group: NodeGroup, inventory: Inventory) -> bool:
    """Whether the group lacks nodes for its minimum, or for a replacement."""
    is_replacing = any(
        group.id in each.new_nodes and group.now - each.step_at < group.longest_start
        for each in inventory.state.replacements.ordered
    )
    return inventory.mode.kind != "paused" and bool(
        is_replacing or group.size.target < group.minimum
    )


def _review_group(group: NodeGroup) -> Order | None:
    """Updates one group's order and back-off. Returns the order, if it has just failed."""
    _review_order(group)
    _note_ownership(group)
    state, now, backoff = group.state, group.now, group.state.backoff
    is_short = group.size.delivered < group.target
    if backoff and now - backoff.failed_at > group.settings.node_group_backoff_reset_timeout:
        backoff = backoff if now < backoff.until else None
    since = {
        each.id: state.unregistered_since.get(each.id, int(now)) for each in group.unregistered
    }
    group.remember(
        backoff=backoff,
        short_since=_short_since(group) if is_short else None,
        launches_fail=state.launches_fail if is_short else None,
        unregistered_since=since,
    )
    if cause := _new_launch_failure(group):
        group.remember(launches_fail=cause)
    elif not (cause := _why_nodes_failed(group, state.order) if state.order else None):
        return None
    group.back_off(cause)
    group.remember(order=None)
    group.target = group.size.target
    return state.order


def _review_order(group: NodeGroup) -> None:
    if (order := group.state.order) is None:
        return
    wanted = min(order.target, group.size.maximum)
    if group.size.target >= wanted:
        group.remember(order=replace(order, accepted=True))
    elif not order.accepted and group.cloud.growth_hold:
        group.remember(order=None)
    elif group.is_unsettled:
        group.target = wanted


def _note_ownership(group: NodeGroup) -> None:
    state, order = group.state, group.state.order
    joined = state.joined or bool(group.nodes)
    # Above our target, someone else has ordered too, and there is no telling whose is whose.
    expecting = order is not None and group.size.target <= order.target
    ordered = tuple(
        each.id
        for each in group.unregistered
        if each.id in state.ordered or (expecting and each.id not in state.unregistered_since)
    )
    group.remember(joined=joined, ordered=() if joined else ordered)


def _short_since(group: NodeGroup) -> float:
    """Returns since when the group has waited for an instance.

    Each launch restarts the wait. A further order does not, or a trickle of pods would.
    """
    state, now = group.state, group.now
    arrivals = [state.unregistered_since.get(each.id, now) for each in group.unregistered]
    return min(now, max([state.short_since or now, *arrivals, *(n.born_at for n in group.nodes)]))


def _new_launch_failure(group: NodeGroup) -> str | None:
    state, failure = group.state, group.cloud.launch_failure
    if state.short_since is None or state.launches_fail:
        return None
    earliest = _earliest_failure(state, state.short_since)
    if failure and (failure.at is None or failure.at >= earliest):
        tried = {zone for zone, at in failure.by_zone.items() if at >= earliest}
        has_other_zones = tried and any(zone.name not in tried for zone in group.cloud.zones)
        if not has_other_zones or group.now - state.short_since > _OTHER_ZONES_SECONDS:
            return f"a launch failed: {failure.cause}"
    limit = group.settings.max_node_provision_time
    if group.now - state.short_since > limit and (state.order or not group.cloud.growth_hold):
        return f"the cloud launched too few instances in {format_duration(limit)}"
    return None


def _earliest_failure(state: GroupState, short_since: float) -> float:
    """Returns the time before which a launch failure belongs to an earlier shortfall."""
    if state.order:
        return state.order.placed_at - _CLOCK_SKEW
    answered = [state.cancelled_at or 0, state.backoff.failed_at if state.backoff else 0]
    return max(short_since - _UNSEEN_SECONDS, max(answered) + _CLOCK_SKEW)


def _why_nodes_failed(group: NodeGroup, order: Order) -> str | None:
    opened_at = int(order.opened_at)
    for instance in group.unregistered:
        is_ordered = group.state.unregistered_since[instance.id] >= opened_at
        if is_ordered and (why := group.why_not_joining(instance)):
            return why
    for node in group.nodes:
        if node.instance and node.born_at >= opened_at:
            if node.status == "unready":
                return f"node {node.name} did not start: {node.why}"
            expected = group.expected_shape(node.instance.instance_type)
            # Where a driver's devices are missing, the order closes with a miss for its pods.
            by_driver = any(drives_accelerators(pool.driver) for pool in expected.device_pools)
            is_lacking = not by_driver and lacks_accelerators(node.obj, expected)
            if node.status == "ready" and is_lacking:
                return f"node {node.name} did not start: it never advertised its accelerators"
    return None
