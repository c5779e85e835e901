"""Cancels the launches that a group cannot make, so that they do not arrive later, unwanted."""

from msgspec.structs import replace

from nodetide.model.plan import Shrink, Unprotect
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import NodeGroup

_RETRY_SECONDS = 30
_SETTLING_SECONDS = 60
"""Longer than the cloud's reads lag, and than it takes to pick the victim of a shrink."""


def cancel_unmet(roster: NodeGroup, ledger: PlanBuilder, *, may_shrink: bool) -> None:
    group, memory, now = roster.group, roster.memory, ledger.now
    size = group.size
    target = max(size.delivered, size.minimum)
    since_last = now - (memory.cancelled_at or 0)
    members = [each for each in size.instances if each.counts]
    is_held = group.growth_hold or group.shrink_hold or not may_shrink
    if not memory.launches_fail or size.target <= target or is_held:
        _lift_protection(roster, since_last, ledger)
        return
    unprotectable = group.can_protect and any(each.state == "pending" for each in members)
    if unprotectable or 0 <= since_last < _RETRY_SECONDS:
        return
    protect = tuple(sorted(each.id for each in members if group.can_protect and not each.protected))
    ours = {each.id for each in size.instances} & {*memory.protected, *protect}
    roster.memory = replace(memory, protected=tuple(sorted(ours)), cancelled_at=now)
    roster.target = target
    why = f"its launches fail: {memory.launches_fail}"
    ledger.actions.append(Shrink(group.id, size.target, target, protect, why))


def _lift_protection(roster: NodeGroup, since_shrink: float, ledger: PlanBuilder) -> None:
    size, ours = roster.group.size, roster.memory.protected
    if not ours or since_shrink < _SETTLING_SECONDS:
        return
    lightest = min((each.weight for each in size.instances if each.counts), default=1)
    has_excess = size.delivered - lightest >= size.target
    # An excess that outlasts this is someone's own scale-in, which our protection holds up.
    if not has_excess or since_shrink > roster.settings.max_node_provision_time:
        ledger.actions.append(Unprotect(roster.group.id, ours, "the group has settled"))
