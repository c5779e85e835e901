"""Cancels the launches that a group cannot make, so that they do not arrive later, unwanted."""

from nodetide.model.plan import Shrink, Unprotect
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.node_groups import NodeGroup

_RETRY_SECONDS = 30
_SETTLING_SECONDS = 60
"""Longer than the cloud's reads lag, and than it takes to pick an instance in a scale-in."""


def cancel_failed_launches(group: NodeGroup, plan: PlanBuilder, *, may_shrink: bool) -> None:
    cloud, state, size = group.cloud, group.state, group.size
    target = max(size.delivered, size.minimum)
    since_last = group.now - (state.cancelled_at or 0)
    members = [each for each in size.instances if each.counts]
    is_held = cloud.growth_hold or cloud.shrink_hold or not may_shrink
    if not state.launches_fail or size.target <= target or is_held:
        _lift_protection(group, since_last, plan)
        return
    unprotectable = cloud.can_protect and any(each.state == "pending" for each in members)
    if unprotectable or 0 <= since_last < _RETRY_SECONDS:
        return
    protect = tuple(sorted(each.id for each in members if cloud.can_protect and not each.protected))
    ours = {each.id for each in size.instances} & {*state.protected, *protect}
    group.remember(protected=tuple(sorted(ours)), cancelled_at=group.now)
    group.target = target
    why = f"its launches fail: {state.launches_fail}"
    plan.add(Shrink(group.id, size.target, target, protect, why))


def _lift_protection(group: NodeGroup, since_shrink: float, plan: PlanBuilder) -> None:
    size, ours = group.size, group.state.protected
    if not ours or since_shrink < _SETTLING_SECONDS:
        return
    lightest = min((each.weight for each in size.instances if each.counts), default=1)
    has_excess = size.delivered - lightest >= size.target
    # An excess that outlasts this is someone's own scale-in, which our protection holds up.
    if not has_excess or since_shrink > group.settings.max_node_provision_time:
        plan.add(Unprotect(group.id, ours, "the group's size has settled"))
