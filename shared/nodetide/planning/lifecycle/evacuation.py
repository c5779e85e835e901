"""Gets the pods off a doomed node: at once if it is urgent, and else once they have room."""

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.plan import Evict, MarkNode
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import Taint
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.blockers import is_work
from nodetide.planning.disruption.evictions import evictions_of, next_in_turn
from nodetide.planning.inventory.build import NodeInfo
from nodetide.planning.inventory.protections import why_pod_must_stay
from nodetide.planning.lifecycle.dooms import TAINT, WHY, ForcedRecord
from nodetide.planning.provisioning.sources.pods import needs_a_new_home
from nodetide.settings import Settings

FALSE_ALARM_SECONDS = 300
"""A node that is Ready this long after its deadline is not going to be taken."""

LAST_CALL_SECONDS = 900
"""This close to its deadline, an unhurried node no longer waits for room."""

_NO_ROOM_COMES = (ReasonCode.CANNOT_GROW, ReasonCode.NO_GROUP_FITS)
_LAST_MOMENTS = 5
_RETRY_SECONDS = 5
_MARKS = (TAINT, Taint(keys.CORDON_TAINT))


def is_waited_for(pod: Pod, doom: ForcedRecord | None, now: float) -> bool:
    """A replacement that tolerates its way back would be followed by the next, for ever."""
    if pod.is_daemon or pod.is_mirror or not is_work(pod, now):
        return False
    if doom is None or doom.evicting_at is None or pod.created_at < int(doom.evicting_at):
        return True
    return not all(any(each.tolerates(mark) for each in pod.shape.tolerations) for mark in _MARKS)


def work_on(host: NodeInfo, now: float) -> list[Pod]:
    return [pod for pod in host.pods if is_waited_for(pod, host.doom, now)]


def movable_work(host: NodeInfo, now: float) -> list[Pod]:
    """On a machine that comes back, a pod that an eviction would harm is left to restart."""
    work = work_on(host, now)
    if host.roster and host.survives:
        return [pod for pod in work if not why_pod_must_stay(pod, host.roster.settings)]
    return work


def report(host: NodeInfo, message: str, ledger: PlanBuilder) -> None:
    assert host.doom
    reason = Reason(ReasonCode.DOOMED, f"{WHY[host.doom.cause]}: {message}")
    ledger.explain_node(host, reason, removal_at=host.doom.deadline)


def evacuate(host: NodeInfo, settings: Settings, ledger: PlanBuilder) -> bool:
    """Returns whether no work is left. An unhurried node needs its pods' verdicts in the ledger."""
    assert host.doom
    work = movable_work(host, ledger.now)
    if not work:
        return True
    if not host.doom.is_urgent and (why := _why_not_yet(host, work, settings, ledger)):
        _wait_for_room(host, work, why, settings, ledger)
    else:
        _evict(host, work, settings, ledger)
    return False


def _why_not_yet(
    host: NodeInfo, work: list[Pod], settings: Settings, ledger: PlanBuilder
) -> str | None:
    assert host.doom
    deadline = host.doom.deadline
    if host.doom.evicting_at is not None:
        return None
    if deadline is not None and deadline - ledger.now <= LAST_CALL_SECONDS:
        return None
    if why := host.why_it_must_stay:
        return f"it stays for as long as it can, as {why}"
    settled = (ReasonCode.FITS, *_NO_ROOM_COMES) if host.doom.in_place else (ReasonCode.FITS,)
    for pod in sorted(work, key=lambda pod: pod.key):
        if needs_a_new_home(pod, settings) and _verdict(pod, ledger) not in settled:
            return f"it waits for room for {pod.key}"
    return None


def _verdict(pod: Pod, ledger: PlanBuilder) -> str | None:
    return ledger.pods[pod.key].reason.code if pod.key in ledger.pods else None


def _wait_for_room(
    host: NodeInfo, work: list[Pod], why: str, settings: Settings, ledger: PlanBuilder
) -> None:
    doom = host.doom
    assert doom
    report(host, why, ledger)
    if doom.cause == "rebalance" and ledger.now - doom.at > 2 * settings.max_node_provision_time:
        # The machine is sound, and better than none.
        given_up = f"its replacement is given up: {why}"
        ledger.actions.append(MarkNode(host.name, "undoom", doom.withdrawal(host.node), given_up))
    elif not doom.room_ordered and any(
        _verdict(pod, ledger) == ReasonCode.SCALE_UP for pod in work
    ):
        host.doom = replace(doom, room_ordered=True)
        ordered = "a node is bought for its pods"
        ledger.actions.append(MarkNode(host.name, "advance-doom", host.doom.change(), ordered))


def _evict(host: NodeInfo, work: list[Pod], settings: Settings, ledger: PlanBuilder) -> None:
    doom, now = host.doom, ledger.now
    assert doom
    left = doom.deadline - now if doom.deadline is not None and doom.deadline > now else None
    if left is not None and doom.is_urgent:
        due = [pod for pod in work if pod.deleted_at is None]
    else:
        due = next_in_turn(work, settings)
    ledger.pass_again_at(now + _RETRY_SECONDS)
    if not due:
        report(host, f"it waits for {count_of(len(work), 'pod')} to stop", ledger)
        return
    host.doom = replace(doom, evicting_at=doom.evicting_at or now)
    # A grace period of zero would delete the pod without waiting for it to stop.
    longest = None if left is None else max(1, int(left - _LAST_MOMENTS))
    message = f"evicting {count_of(len(due), 'pod')}"
    evictions = evictions_of(due, settings, longest)
    ledger.actions.append(Evict(host.name, evictions, host.doom.change(), message))
    report(host, message, ledger)
