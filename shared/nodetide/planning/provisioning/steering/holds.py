"""Holds the reserved nodes, gives their pods the tolerations, and lifts each hold in time."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import Purpose, SteerPods
from nodetide.model.pods import PodToleration
from nodetide.model.selectors import Taint
from nodetide.model.state import Backoff, State
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.readiness import why_not_ready
from nodetide.planning.inventory.steering_holds import (
    ONLY_HELD,
    cordoning,
    is_held,
    lifting,
    tainting,
)
from nodetide.planning.provisioning.demand import size_of
from nodetide.planning.provisioning.steering.reservations import Reservations, ReservedNode
from nodetide.scheduling.filters.node_selection import suits, untolerated

_HOLD_SECONDS = 20
"""How long a hold lasts after Ready. With a gap between invocations, it stays under 30 s."""
_CLOCK_SKEW = 5
_LOOK_AGAIN_SECONDS = 1.0
_MOST_PATCHES = 200
_BACK_OFF_AFTER_REFUSAL = 900


def refused_steering(state: State, cause: str, now: float) -> State:
    return replace(state, steering_refused=Backoff(now, _BACK_OFF_AFTER_REFUSAL, cause))


def steering_put_off(state: State, cause: str, now: float) -> State:
    """Records a passing failure: the next decision keeps its holds, but steers no new scale-up."""
    return replace(state, steering_refused=Backoff(now, 0, cause))


def steer(inventory: Inventory, reservations: Reservations, plan: PlanBuilder) -> None:
    """Sets and lifts holds. It runs in every pass, as one with other flags may have left some."""
    why_off, refusal = reservations.why_off, inventory.state.steering_refused
    if why_off and inventory.settings.steer_placement and inventory.mode.kind != "paused":
        plan.warn(f"--steer-placement has no effect: {why_off}")
    if refusal and inventory.now >= refusal.until:
        inventory.remember(steering_refused=None)
    reserved = {each.node: each for each in reservations.by_index.values() if each.node}
    for node in inventory.nodes:
        if node in reserved:
            _advance_hold(node, reserved[node], inventory, plan)
        elif is_held(node.obj):
            paused = node.group and node.group.pause and f"its group is {node.group.pause}"
            _lift(node, why_off or paused or "no pending pod is planned for it", inventory, plan)
    _add_tolerations(list(reservations.by_index.values()), inventory.now, plan)
    reservations.save()


def _advance_hold(
    node: NodeInfo, reserved: ReservedNode, inventory: Inventory, plan: PlanBuilder
) -> None:
    """Sets, changes or lifts the hold on one reserved node."""
    obj, now = node.obj, inventory.now
    if not is_held(obj) and not (reserved.pods and why_not_ready(obj, inventory.settings)):
        return
    daemon, ready_for = _daemon_kept_off(node, inventory), now - (obj.ready_since or now)
    # A DaemonSet that the node may need comes first. Any other has the second half of the hold.
    are_pods_due = reserved.pods and node.why == ONLY_HELD and ready_for < _HOLD_SECONDS / 2
    if ready_for < -_CLOCK_SKEW:
        _lift(node, "its clock is ahead of ours, so a hold cannot be timed", inventory, plan)
    elif ready_for >= _HOLD_SECONDS:
        _lift(node, f"it has been Ready for {_HOLD_SECONDS} s", inventory, plan)
    elif obj.cordoned:
        _lift(node, "someone has cordoned it", inventory, plan)
    elif daemon and not are_pods_due and any(not pod.is_daemon for pod in inventory.unbound):
        if keys.HOLD_CORDON not in obj.annotations:
            why = f"DaemonSet {daemon} must get its pod there before other pods fill the node"
            _mark(node, "hold", cordoning(reserved.value), why, now, plan)
    elif not reserved.pods:
        _lift(node, "its planned pods are no longer pending", inventory, plan)
    elif obj.taint(keys.HOLD_TAINT) != Taint(keys.HOLD_TAINT, reserved.value):
        why = "it is kept for the pods that are planned for it"
        _mark(node, "hold", tainting(obj, reserved.value), why, now, plan)
    # No watch tells of a pod's binding.
    if is_held(node.obj) and (obj.ready_since is not None or daemon):
        plan.pass_again_at(now + _LOOK_AGAIN_SECONDS)


def _daemon_kept_off(node: NodeInfo, inventory: Inventory) -> str | None:
    """Returns a DaemonSet that has no pod on the node, and that only the hold would keep off."""
    shape, hold = node.obj.shape, [Taint(keys.HOLD_TAINT)]
    others = replace(shape, taints=tuple(t for t in shape.taints if t.key != keys.HOLD_TAINT))
    present = {pod.owner.uid for pod in node.pods if pod.owner}
    names = (
        f"{each.shape.namespace}/{each.name}"
        for each in inventory.cluster.daemon_sets
        if each.uid not in present
        and untolerated(each.shape.tolerations, hold)
        and suits(each.shape, others, node.name)
    )
    return min(names, default=None)


def _lift(node: NodeInfo, why: str, inventory: Inventory, plan: PlanBuilder) -> None:
    if is_held(node.obj):
        _mark(node, "lift-hold", lifting(node.obj), why, inventory.now, plan)


def _mark(
    node: NodeInfo, purpose: Purpose, change: NodeChange, why: str, now: float, plan: PlanBuilder
) -> None:
    """Patches the Node and looks again soon, as other controllers' edits often conflict."""
    plan.mark(node, purpose, change, why)
    plan.pass_again_at(now + _LOOK_AGAIN_SECONDS)


def _add_tolerations(reserved: Sequence[ReservedNode], now: float, plan: PlanBuilder) -> None:
    """Plans the tolerations while nodes boot: held nodes' pods first, then the largest."""
    lacking = sorted(
        (each.node is None, -size_of(pod.shape), pod.shape.namespace, pod.name, pod.uid, each.value)
        for each in reserved
        if each.node is None or is_held(each.node.obj)
        for pod in each.pods.values()
        if each.value not in pod.steered_to
    )
    if lacking:
        pods = tuple(PodToleration(*each[2:]) for each in lacking[:_MOST_PATCHES])
        plan.add(SteerPods(pods, "each gets a toleration for the node that is planned for it"))
        plan.pass_again_at(now + _LOOK_AGAIN_SECONDS)
