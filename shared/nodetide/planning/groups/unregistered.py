"""Removes the instances that failed to start, or that never joined the cluster."""

from msgspec.structs import replace

from nodetide.model.groups import Instance
from nodetide.model.plan import Discard
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.blockers import is_work
from nodetide.planning.disruption.methods.interruption import doom_host
from nodetide.planning.groups.orders import backed_off, is_unsettled, why_stray
from nodetide.planning.inventory.build import Inventory, NodeGroup

_ECHO_SECONDS = 120
"""No Node records this termination, and a second call could lower the group's size twice."""


def discard_strays(census: Inventory, ledger: PlanBuilder) -> None:
    for roster in census.rosters:
        if not roster.group.problem:
            _review(roster, census, ledger)


def doom_late_joiners(census: Inventory, ledger: PlanBuilder) -> None:
    """A discarded instance can still join, and take pods, while another's hook holds it."""
    for roster in (each for each in census.rosters if each.memory.discarded_at):
        for host in roster.members:
            assert host.instance
            is_ending = host.instance.state == "terminating"
            if is_ending and host.instance.id in roster.memory.discarded_at:
                doom_host(host, "terminate-hook", ledger)


def _review(roster: NodeGroup, census: Inventory, ledger: PlanBuilder) -> None:
    group, now = roster.group, ledger.now
    before = roster.memory.discarded_at
    ending = {each.id for each in group.size.instances if each.state == "terminating"}
    asked = {
        name: at for name, at in before.items() if name in ending or abs(now - at) < _ECHO_SECONDS
    }
    strays = [(each, why) for each in roster.unregistered if (why := why_stray(roster, each, now))]
    spare = min(roster.target, group.size.target) + group.size.overage - group.size.minimum
    spare -= sum(each.weight for each, _ in strays if each.id in asked)
    hold = strays and (_why_in_doubt(census, now) or group.shrink_hold)
    renewed = None
    for instance, why in strays:
        if instance.id in asked:
            continue
        renew = spare < instance.weight
        own = _why_not_renewed(roster, instance, now) if renew else _why_foreign(roster, instance)
        if kept := hold or own or (not instance.failure and roster.protection_of(instance)):
            ledger.warnings.append(f"group {group.id}: {why}, and is kept: {kept}")
        elif renew or not is_unsettled(roster, now):
            ledger.actions.append(Discard(group.id, instance.id, renew, why))
            asked[instance.id] = now
            spare -= 0 if renew else instance.weight
            renewed = why if renew else renewed
    memory = replace(roster.memory, discarded_at=asked)
    roster.memory = backed_off(memory, renewed, roster.settings, now) if renewed else memory


def _why_in_doubt(census: Inventory, now: float) -> str | None:
    """An instance that seems to have no Node may have one that we fail to match."""
    if not any(roster.members for roster in census.rosters):
        return "no instance matches any Node, so nothing is deleted"
    for host in census.hosts:
        nameless = not host.node.instance_id and host.status != "apart"
        if nameless and any(is_work(pod, now) for pod in host.pods):
            return f"node {host.name} runs pods and names no instance, so it may be this one"
    return None


def _why_foreign(roster: NodeGroup, instance: Instance) -> str | None:
    """A tag or a name can also match another cluster's group, whose instances are at work there."""
    if roster.memory.joined or instance.id in roster.memory.ordered or instance.failure:
        return None
    return (
        "nodetide did not order it, and no instance of the group has been seen in this cluster, "
        "so it may be another cluster's"
    )


def _why_not_renewed(roster: NodeGroup, instance: Instance, now: float) -> str | None:
    settings, backoff = roster.settings, roster.memory.backoff
    if instance.failure:
        kind, forced, patience = "failed", settings.force_delete_failed_nodes, 0.0
    else:
        kind, forced = "unregistered", settings.force_delete_unregistered_nodes
        patience = settings.max_node_provision_time
    if not forced:
        return f"the group is at its minimum; --force-delete-{kind}-nodes would replace it"
    since = roster.memory.unregistered_since[instance.id]
    if backoff and backoff.failed_at < since + 1 and now < since + patience + backoff.seconds:
        return "the one before it failed too, so its replacement is backed off"
    return roster.group.growth_hold
