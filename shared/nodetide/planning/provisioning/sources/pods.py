"""Sorts the pods that have no node by whether anything may be bought for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.durations import format_duration, parse_duration
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import request_consumed_by
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.protections import why_pod_must_stay
from nodetide.settings import Settings

_STOP_MARGIN = 30
_VERDICT_SECONDS = 300
"""A pod that no scheduler has judged by then may have none, and keeps no room."""


@dataclass
class Queue:
    waiting: list[Pod] = field(default_factory=list)
    """Pods that may be bought for."""
    bystanders: list[Pod] = field(default_factory=list)
    """Pods that keep any room they would get on a real node, but are not bought for yet."""
    nominated: list[tuple[Pod, NodeInfo]] = field(default_factory=list)


def is_expendable(pod: Pod, settings: Settings) -> bool:
    return pod.shape.priority < settings.expendable_pods_priority_cutoff


def needs_a_new_home(pod: Pod, settings: Settings) -> bool:
    """Whether room must be found for the pod, or for its replacement, when its node goes."""
    return not (
        pod.is_daemon or pod.is_mirror or pod.deleted_at is not None or is_expendable(pod, settings)
    )


def is_overdue(pod: Pod, now: float) -> bool:
    """Whether it has been terminating for so long that nothing of it can still be running."""
    return pod.deleted_at is not None and now > pod.deleted_at + pod.grace_seconds + _STOP_MARGIN


def unbound_twin(pod: Pod) -> Pod:
    return replace(pod, node_name=None, deleted_at=None)


def sort_queue(census: Inventory, settings: Settings, ledger: PlanBuilder) -> Queue:
    queue = Queue()
    usable = {host.node.name: host for host in census.hosts if host.status == "ready"}
    for pod in sorted(census.unbound, key=lambda pod: pod.key):
        if pod.deleted_at is not None or pod.scheduling == "SchedulingGated":
            continue
        bypassed = (
            not pod.scheduling and pod.shape.scheduler_name in settings.bypassed_scheduler_names
        )
        refused = pod.unschedulable or bypassed
        if reason := _why_never_bought_for(pod, settings):
            if refused:
                ledger.explain_pods([pod], reason.code, reason.message)
        elif pod.nominated_node in usable:
            queue.nominated.append((pod, usable[pod.nominated_node]))
            message = f"the scheduler is making room for it on {pod.nominated_node}"
            ledger.explain_pods([pod], ReasonCode.NOMINATED, message)
        elif not refused:
            if ledger.now - pod.created_at <= _VERDICT_SECONDS:
                queue.bystanders.append(pod)
        elif _is_consumer(pod, settings, ledger) or _is_too_new(pod, settings, ledger):
            queue.bystanders.append(pod)
        else:
            queue.waiting.append(pod)
    queue.waiting += _displaced(census.hosts, settings)
    return queue


def _why_never_bought_for(pod: Pod, settings: Settings) -> Reason | None:
    allowed, scheduler = settings.allowed_scheduler_names, pod.shape.scheduler_name
    if allowed and scheduler not in allowed:
        return Reason(
            ReasonCode.OTHER_SCHEDULER, f"{scheduler} is not in --allowed-scheduler-names"
        )
    if pod.is_daemon:
        return Reason(
            ReasonCode.DAEMON_POD, "a DaemonSet's pod belongs to one node; no new node helps it"
        )
    if is_expendable(pod, settings):
        cutoff = settings.expendable_pods_priority_cutoff
        return Reason(
            ReasonCode.EXPENDABLE, f"its priority {pod.shape.priority} is below the cutoff {cutoff}"
        )
    if pod.shape.has_resource_claims:
        return Reason(
            ReasonCode.RESOURCE_CLAIMS, "resource claims cannot be simulated, so nothing is bought"
        )
    return None


def _is_consumer(pod: Pod, settings: Settings, ledger: PlanBuilder) -> bool:
    request = request_consumed_by(pod) if settings.enable_provisioning_requests else None
    if request:
        ledger.explain_pods(
            [pod], ReasonCode.CONSUMES_REQUEST, f"it consumes ProvisioningRequest {request}"
        )
    return bool(request)


def _is_too_new(pod: Pod, settings: Settings, ledger: PlanBuilder) -> bool:
    delay = settings.new_pod_scale_up_delay
    if (text := pod.annotations.get(keys.SCALE_UP_DELAY)) is not None:
        try:
            delay = max(delay, parse_duration(text))
        except ValueError as error:
            ledger.warnings.append(f"pod {pod.key}: {keys.SCALE_UP_DELAY} is skipped: {error}")
    if delay <= 0 or ledger.now - pod.created_at > delay:
        return False
    message = f"it is younger than its scale-up delay of {format_duration(delay)}"
    ledger.explain_pods([pod], ReasonCode.TOO_NEW, message)
    ledger.pass_again_at(pod.created_at + delay + 0.1)
    return True


def _displaced(hosts: Sequence[NodeInfo], settings: Settings) -> list[Pod]:
    """Pods on nodes that are ending, whose controllers are about to replace them."""
    twins = []
    for host in (each for each in hosts if each.status in ("doomed", "gone")):
        survives = host.survives
        for pod in host.pods:
            stays = survives and why_pod_must_stay(pod, settings)
            if pod.owner and not (pod.shape.has_resource_claims or stays):
                twin = unbound_twin(pod)
                # A StatefulSet makes its replacement only once the old pod is gone.
                if needs_a_new_home(twin if pod.owner.kind == "StatefulSet" else pod, settings):
                    twins.append(twin)
    return twins
