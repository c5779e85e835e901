"""What to remember of the cloud's answer to an action."""

from msgspec.structs import replace

from nodetide.model.groups import Size
from nodetide.model.plan import Grow, SetHooks, Terminate, Unprotect
from nodetide.model.state import GroupState, Hooked, State
from nodetide.planning.groups.orders import backed_off
from nodetide.planning.scale_down.rests import with_failed_drain
from nodetide.settings import Settings

_HOOKS_LAST_SECONDS = 3600
_BUSY_PATIENCE_SECONDS = 120


def refused_growth(state: State, action: Grow, cause: str, settings: Settings, now: float) -> State:
    """The order is dropped and the group passed over, so that the next pass buys elsewhere."""
    memory = backed_off(state.groups.get(action.group, GroupState()), cause, settings, now)
    memory = replace(memory, order=None, awaited=None)
    return replace(state, groups=state.groups | {action.group: memory})


def busy_growth(state: State, action: Grow, size: Size, now: float) -> State:
    """An order that has long queued behind other work is withdrawn, and may go elsewhere.

    Behind a launch it stands: that ends or times out, and says nothing against the group.
    """
    memory = state.groups.get(action.group, GroupState())
    launching = size.delivered < size.target or any(i.state == "pending" for i in size.instances)
    if launching or not memory.order or now - (memory.short_since or now) < _BUSY_PATIENCE_SECONDS:
        return state
    order = replace(memory.order, target=size.target, accepted=True, deferrals=())
    memory = replace(memory, order=order, awaited=None, busy_at=now)
    return replace(state, groups=state.groups | {action.group: memory})


def lifted_protection(state: State, action: Unprotect) -> State:
    memory = replace(state.groups[action.group], protected=())
    return replace(state, groups=state.groups | {action.group: memory})


def hooks_set(state: State, action: SetHooks, now: float) -> State:
    transitions = tuple(hook.transition for hook in action.hooks)
    hooked = Hooked(transitions, now + _HOOKS_LAST_SECONDS) if transitions else None
    memory = replace(state.groups[action.group], hooked=hooked)
    return replace(state, groups=state.groups | {action.group: memory})


def refused_termination(state: State, action: Terminate, now: float) -> State:
    memory = replace(state.groups.get(action.group, GroupState()), removal_failed_at=now)
    return with_failed_drain(
        replace(state, groups=state.groups | {action.group: memory}), action.node, now
    )
