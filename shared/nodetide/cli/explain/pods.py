"""Explains why a pod is pending: whether a new node of each group would fit, and if not, why."""

from collections.abc import Mapping

from msgspec import Struct

from nodetide.cli.common.blockers import pod_blockers
from nodetide.cli.explain.remedies import FOR_NODES, FOR_PODS, remedies
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.resources import Resources
from nodetide.planning import Decision, batch_of, is_work, zonal_volumes


class GroupFit(Struct, frozen=True):
    group: str
    instance_type: str | None
    usd_per_node_hour: float | None
    free: Resources
    """On a new node, after its DaemonSet and static pods."""
    pods_per_node: int
    obstacles: tuple[str, ...]
    display_name: str = ""


class PodExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    pod: str
    node: str | None
    requests: Resources
    reason: Reason
    keeps_node: tuple[Reason, ...]
    """Why it blocks its node's removal."""
    groups: tuple[GroupFit, ...]
    remedies: tuple[str, ...]
    """What would change the answer, as text."""


def explain_pod(decision: Decision, pod: Pod) -> PodExplanation:
    verdict = next((each for each in decision.plan.pods if each.pod == pod.key), None)
    node = decision.inventory.by_name.get(pod.node_name or "")
    blockers = (
        pod_blockers(decision, node, pod) if node and is_work(pod, decision.inventory.now) else ()
    )
    waits = verdict or not (pod.node_name or pod.finished or pod.deleted_at)
    reason = verdict.reason if verdict else _why_no_verdict(pod)
    keeps_node = tuple(blocker.reason for blocker in blockers)
    return PodExplanation(
        pod=pod.key,
        node=pod.node_name,
        requests=pod.shape.requests,
        reason=reason,
        keeps_node=keeps_node,
        groups=group_fits(decision, pod, verdict.groups if verdict else None) if waits else (),
        remedies=_remedies(decision, pod, reason) + remedies(keeps_node, FOR_NODES),
    )


def _remedies(decision: Decision, pod: Pod, reason: Reason) -> tuple[str, ...]:
    found = remedies([reason], FOR_PODS)
    code: ReasonCode | None = reason.code
    if code == ReasonCode.PAUSED and (code := _obstacle_after_pause(decision, pod)):
        found += (f"Even then, no node would be added for it. {FOR_PODS[code]}",)
    if code in (ReasonCode.CANNOT_GROW, ReasonCode.NO_GROUP_FITS):
        found += tuple(
            f"The group must be in {' or '.join(sorted(each.zones))}, unless you restore "
            f"{each.claim} from a snapshot in another zone."
            for each in zonal_volumes(pod, decision.inventory.cluster.storage)
        )
    return found


def _obstacle_after_pause(decision: Decision, pod: Pod) -> ReasonCode | None:
    provisioner = decision.provisioner
    (batch,) = provisioner.on_own_platforms([batch_of([pod], decision.inventory)])
    if not (suited := provisioner.fits.suited(batch)):
        return ReasonCode.NO_GROUP_FITS
    may_grow = any(each.group.pause or provisioner.at_first.headroom(each) for each in suited)
    return None if may_grow else ReasonCode.CANNOT_GROW


def _why_no_verdict(pod: Pod) -> Reason:
    if pod.finished:
        return Reason(ReasonCode.FINISHED, f"it has {pod.phase.lower()}, and needs no node")
    if pod.deleted_at is not None:
        return Reason(ReasonCode.DELETED, "it is being deleted")
    if pod.node_name:
        return Reason(ReasonCode.SCHEDULED, f"it is scheduled on {pod.node_name}")
    if pod.scheduling == "SchedulingGated":
        return Reason(
            ReasonCode.GATED, "no node is added for it until its scheduling gates are removed"
        )
    return Reason(
        ReasonCode.NOT_REFUSED, f"{pod.shape.scheduler_name} has not marked it unschedulable"
    )


def group_fits(
    decision: Decision, pod: Pod, said: Mapping[str, str] | None = None
) -> tuple[GroupFit, ...]:
    """Returns how the pod fits each group. `said` has the plan's causes by group, in order."""
    said = said or {}
    provisioner, inventory, found = decision.provisioner, decision.inventory, []
    (batch,) = provisioner.on_own_platforms([batch_of([pod], inventory)])
    # A pod that got no node met the limits as the pass's other scale-ups left them.
    limits = provisioner.scale_up if pod.uid in provisioner.unplaceable else provisioner.at_first
    for group, summary in zip(inventory.groups, decision.plan.groups, strict=True):
        causes = [said.get(group.id)]
        if template := decision.capacity.template_of.get(group):
            misfit = provisioner.fits.why_not(batch, template)
            if misfit and pod.claims:
                causes = []  # The plan's cause may name another replica's claim.
            causes += [misfit, limits.why_no_headroom(template)]
        found.append(
            GroupFit(
                group.id,
                summary.instance_type,
                summary.usd_per_node_hour,
                free=template.node.free if template else {},
                pods_per_node=provisioner.fits.per_node(batch, template) if template else 0,
                obstacles=tuple(
                    dict.fromkeys(filter(None, causes if template else [summary.hold]))
                ),
                display_name=summary.display_name,
            )
        )
    rank = {group: number for number, group in enumerate(said)}
    return tuple(sorted(found, key=lambda each: rank.get(each.group, len(rank))))
