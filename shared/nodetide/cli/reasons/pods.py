"""Why a pod waits: what a new node of each group would offer it, and what rules that out."""

from msgspec import Struct

from nodetide.cli.reasons.inquiry import Inquiry
from nodetide.cli.reasons.keepers import keepers_of
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.resources import Resources
from nodetide.planning import Fits, Limits, ScaleUp, batch_of, is_work


class GroupFit(Struct, frozen=True):
    group: str
    instance_type: str | None
    usd_per_node_hour: float | None
    free: Resources
    """On a new node, after its DaemonSet and static pods."""
    pods_per_node: int
    obstacles: tuple[str, ...]


class PodExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    pod: str
    node: str | None
    requests: Resources
    reason: Reason
    keeps_node: tuple[Reason, ...]
    groups: tuple[GroupFit, ...]


def explain_pod(inquiry: Inquiry, pod: Pod) -> PodExplanation:
    verdict = next((each for each in inquiry.plan.pods if each.pod == pod.key), None)
    host = next((each for each in inquiry.census.hosts if each.name == pod.node_name), None)
    keepers = keepers_of(inquiry, host, pod) if host and is_work(pod, inquiry.now) else ()
    waits = verdict or not (pod.node_name or pod.finished or pod.deleted_at)
    return PodExplanation(
        pod=pod.key,
        node=pod.node_name,
        requests=pod.shape.requests,
        reason=verdict.reason if verdict else _why_no_verdict(pod),
        keeps_node=tuple(keeper.reason for keeper in keepers),
        groups=_fits(inquiry, pod, verdict.groups if verdict else {}) if waits else (),
    )


def _why_no_verdict(pod: Pod) -> Reason:
    if pod.finished:
        return Reason(ReasonCode.FINISHED, f"it has {pod.phase.lower()}, and needs no room")
    if pod.deleted_at is not None:
        return Reason(ReasonCode.DELETED, "it is being deleted")
    if pod.node_name:
        return Reason(ReasonCode.SCHEDULED, f"it has its node, {pod.node_name}")
    if pod.scheduling == "SchedulingGated":
        return Reason(
            ReasonCode.GATED, "nothing is bought for it until its scheduling gates are lifted"
        )
    return Reason(
        ReasonCode.NOT_REFUSED, f"{pod.shape.scheduler_name} has not marked it unschedulable"
    )


def _fits(inquiry: Inquiry, pod: Pod, ruled_out: dict[str, str]) -> tuple[GroupFit, ...]:
    """`ruled_out` is the plan's word, which knows what the pass's other purchases use up."""
    picture, settings = inquiry.world.cluster, inquiry.settings
    demand, fits = batch_of([pod], picture.storage), Fits(inquiry.offers, picture)
    staying = (host.node.shape for host in inquiry.census.hosts if host.status != "gone")
    basket = ScaleUp(
        inquiry.offers, Limits(settings, inquiry.census.gpu_models, staying), settings, inquiry.now
    )
    offers = {offer.id: offer for offer in inquiry.offers}
    found = []
    for group in inquiry.plan.groups:
        offer = offers.get(group.group)
        causes = [fits.why_not(demand, offer), basket.why_no_room(offer)] if offer else [group.hold]
        causes.insert(0, ruled_out.get(group.group))
        found.append(
            GroupFit(
                group.group,
                group.instance_type,
                group.usd_per_node_hour,
                free=offer.template.free if offer else {},
                pods_per_node=fits.per_node(demand, offer) if offer else 0,
                obstacles=tuple(dict.fromkeys(filter(None, causes))),
            )
        )
    return tuple(found)
