"""Terminates the instances that failed to start, or that never joined the cluster."""

from nodetide.model.groups import Instance
from nodetide.model.plan import Discard
from nodetide.model.world import ClusterView
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.protections import why_volume_stays

_REPEAT_SECONDS = 120
"""No Node records this termination, and a second call could lower the group's size twice."""


def remove_unregistered(inventory: Inventory, plan: PlanBuilder) -> None:
    for group in (each for each in inventory.groups if not each.cloud.problem):
        _note_local_claims(group, inventory.cluster)
        if not (inventory.mode.forced_only or group.pause):
            _review(group, inventory, plan)


def _note_local_claims(group: NodeGroup, view: ClusterView) -> None:
    claims = {
        n.instance.id: min(n.local_claims) for n in group.nodes if n.instance and n.local_claims
    }
    if before := group.state.local_claims:
        bound = {volume.claim_key for volume in view.storage.volumes.values()}
        is_unread = "persistentvolumes" in view.unread
        ids = before.keys() & {each.id for each in group.size.instances}
        claims = {n: before[n] for n in sorted(ids) if is_unread or before[n] in bound} | claims
    group.remember(local_claims=claims)


def _review(group: NodeGroup, inventory: Inventory, plan: PlanBuilder) -> None:
    size, now = group.size, group.now
    ending = {each.id for each in size.instances if each.state == "terminating"}
    asked = {
        name: at
        for name, at in group.state.discarded_at.items()
        if name in ending or abs(now - at) < _REPEAT_SECONDS
    }
    overdue = [(each, why) for each in group.unregistered if (why := group.why_not_joining(each))]
    spare = min(group.target, size.target) + size.overage - size.minimum
    spare -= sum(each.weight for each, _ in overdue if each.id in asked)
    hold = overdue and (_why_matching_is_unsure(inventory) or group.cloud.shrink_hold)
    replaced = None
    for instance, why in (each for each in overdue if each[0].id not in asked):
        replaces = spare < instance.weight
        own = _why_not_replaced(group, instance) if replaces else _why_foreign(group, instance)
        if kept := hold or own or _why_it_must_stay(group, instance):
            plan.warn(f"group {group.id}: {why}, and is kept: {kept}")
        elif replaces or not group.is_unsettled:
            plan.add(Discard(group.id, instance.id, replaces, why))
            asked[instance.id] = now
            if replaces:
                replaced = why
            else:
                spare -= instance.weight
                group.removed.append(instance)
    group.remember(discarded_at=asked)
    if replaced:
        group.back_off(replaced)


def _why_matching_is_unsure(inventory: Inventory) -> str | None:
    """Says why no instance is terminated: one without a Node may have one that is not matched."""
    if not any(group.nodes for group in inventory.groups):
        return "no instance matches any Node, so nothing is deleted"
    for node in inventory.nodes:
        if not node.obj.instance_id and node.status != "ignored" and node.work(inventory.now):
            return f"node {node.name} runs pods and names no instance, so it may be this one"
    return None


def _why_it_must_stay(group: NodeGroup, instance: Instance) -> str | None:
    if claim := group.state.local_claims.get(instance.id):
        return why_volume_stays(claim)
    if instance.zone in group.cloud.shifted_zones:
        return f"a zonal shift has moved away from {instance.zone}"
    return None if instance.failure else group.protection_of(instance)


def _why_foreign(group: NodeGroup, instance: Instance) -> str | None:
    """Says why the instance may be another cluster's, whose group a tag or name also matches."""
    if group.state.joined or instance.id in group.state.ordered or instance.failure:
        return None
    return (
        "nodetide did not launch it, and no instance of the group has been seen in this cluster, "
        "so it may be another cluster's"
    )


def _why_not_replaced(group: NodeGroup, instance: Instance) -> str | None:
    settings, backoff = group.settings, group.state.backoff
    if instance.failure:
        kind, forced, wait = "failed", settings.force_delete_failed_nodes, 0.0
    else:
        kind, forced = "unregistered", settings.force_delete_unregistered_nodes
        wait = settings.max_node_provision_time
    if not forced:
        return f"the group is at its minimum; --force-delete-{kind}-nodes would replace it"
    since = group.state.unregistered_since[instance.id]
    if backoff and backoff.failed_at < since + 1 and group.now < since + wait + backoff.seconds:
        return "the one before it failed too, so its replacement is backed off"
    return group.cloud.growth_hold
