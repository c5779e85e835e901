"""Updates the stored state with the cloud's answer to an action."""

from msgspec.structs import replace

from nodetide.model.groups import Size
from nodetide.model.plan import Grow, SetHooks, Unprotect
from nodetide.model.state import GroupState, InstalledHooks, State
from nodetide.planning.inventory.node_groups import backed_off
from nodetide.settings import Settings

_HOOKS_LAST_SECONDS = 3600
_BUSY_TIMEOUT_SECONDS = 120


def refused_growth(state: State, action: Grow, cause: str, settings: Settings, now: float) -> State:
    """Drops a refused order and backs the group off, so that the next pass tries another."""
    stored = backed_off(state.groups.get(action.group, GroupState()), cause, settings, now)
    stored = replace(stored, order=None, awaited=None)
    return replace(state, groups=state.groups | {action.group: stored})


def busy_growth(state: State, action: Grow, size: Size, now: float) -> State:
    """Cancels an order that has long been queued in the cloud, so that another group is tried.

    An order that is queued behind a launch stays: that ends or times out, and is no fault of the
    group.
    """
    stored = state.groups.get(action.group, GroupState())
    launching = size.delivered < size.target or any(i.state == "pending" for i in size.instances)
    if launching or not stored.order or now - (stored.short_since or now) < _BUSY_TIMEOUT_SECONDS:
        return state
    order = replace(stored.order, target=size.target, accepted=True, deferrals=())
    stored = replace(stored, order=order, awaited=None, busy_at=now)
    return replace(state, groups=state.groups | {action.group: stored})


def lifted_protection(state: State, action: Unprotect) -> State:
    stored = replace(state.groups[action.group], protected=())
    return replace(state, groups=state.groups | {action.group: stored})


def hooks_set(state: State, action: SetHooks, now: float) -> State:
    transitions = tuple(hook.transition for hook in action.hooks)
    hooked = InstalledHooks(transitions, now + _HOOKS_LAST_SECONDS) if transitions else None
    stored = replace(state.groups[action.group], hooked=hooked)
    return replace(state, groups=state.groups | {action.group: stored})
