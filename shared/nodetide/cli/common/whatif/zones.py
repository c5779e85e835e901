"""--lose-zone: removes a zone's nodes, and stops every group from launching there."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from nodetide.cli.common.whatif.pods import budgets_without, pending_copies
from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group
from nodetide.model.nodes import Node
from nodetide.model.plan import PodVerdict
from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.selectors import NO_SCHEDULE, Taint
from nodetide.model.state import State
from nodetide.model.world import ClusterView, World
from nodetide.planning import learn_shapes, zonal_volumes
from nodetide.runtime.results import PassInput

_SERVED = (
    ReasonCode.FITS,
    ReasonCode.SCALE_UP,
    ReasonCode.NODE_ON_ITS_WAY,
    ReasonCode.NEXT_ROUND,
    ReasonCode.TRIAL,
)
_UNREACHABLE = (
    Taint("node.kubernetes.io/unreachable", "", NO_SCHEDULE),
    Taint("node.kubernetes.io/unreachable", "", "NoExecute"),
)


class LostPod(Struct, frozen=True):
    pod: str
    why: str
    until_nodes_are_deleted: bool = False


class Loss(Struct, frozen=True):
    names: Collection[str]
    """The zone's name, and its id if it has one."""
    nodes: Sequence[Node]
    pods: Sequence[Pod]
    """The pods that ran there, without DaemonSet and static pods."""


def names_of_zone(world: World, zone: str) -> set[str]:
    """Returns the zone's name, and its id on AWS. On OCI, `zone` may have the tenancy's prefix."""
    zones = [each for group in world.fleet.groups for each in group.zones]
    spellings = [
        {each.name, *(value for key, value in each.labels.items() if key.endswith("/zone-id"))}
        for each in zones
    ]
    of_nodes = {_zone_of(node) for node in world.cluster.nodes} - {""}
    for names in (*spellings, *({each} for each in sorted(of_nodes))):
        if zone.rpartition(":")[2].lower() in map(str.lower, names):
            return names
    known = sorted({each.name for each in zones} | of_nodes.difference(*spellings))
    raise BadInput(f"no group or node is in {zone}; the zones are {', '.join(known) or 'unknown'}")


def lose_zone(inputs: PassInput, names: Collection[str]) -> tuple[PassInput, Loss]:
    world, view = inputs.world, inputs.world.cluster
    ended = {i.id for g in world.fleet.groups for i in g.size.instances if i.zone in names} - {""}
    lost = {n.name for n in view.nodes if _zone_of(n) in names or n.instance_id in ended}
    nodes = [node for node in view.nodes if node.name in lost]
    gone = [pod for pod in view.pods if pod.node_name in lost]
    work = [pod for pod in gone if _is_missed(pod)]
    recreated, storage = pending_copies(
        inputs, ((pod, pod.name) for pod in work if not _why_not_recreated(pod, view))
    )
    others = (
        replace(pod, nominated_node=None) if pod.nominated_node in lost else pod
        for pod in view.pods
        if pod.node_name not in lost
    )
    claims = {
        key: replace(claim, selected_node="") if claim.selected_node in lost else claim
        for key, claim in storage.claims.items()
    }
    attachments = tuple(each for each in storage.attachments if each.node_name not in lost)
    view = replace(
        view,
        nodes=[node for node in view.nodes if node.name not in lost],
        pods=[*others, *recreated],
        storage=replace(storage, claims=claims, attachments=attachments),
        devices=view.devices.without_consumers({pod.uid for pod in gone}),
        budgets=budgets_without(view.budgets, gone, scaled=False),
    )
    fleet = replace(world.fleet, groups=tuple(_without(each, names) for each in world.fleet.groups))
    world = replace(world, cluster=view, fleet=fleet)
    changed = replace(inputs, world=world, state=_state_after(inputs, names))
    return changed, Loss(names, nodes, work)


def before_deletion(inputs: PassInput, losses: Iterable[Loss]) -> PassInput:
    """Adds the lost Nodes back as unreachable. They count in topology spreads, and as unready."""
    view = inputs.world.cluster
    silent = [
        Node(
            node.name,
            replace(node.shape, taints=(*node.shape.taints, *_UNREACHABLE)),
            provider_id=f"what-if/{node.name}",
            ready=False,
            created_at=node.created_at,
            silent_since=inputs.at,
        )
        for loss in losses
        for node in loss.nodes
    ]
    view = replace(view, nodes=[*view.nodes, *silent])
    return replace(inputs, world=replace(inputs.world, cluster=view))


def lost_pods(
    loss: Loss, view: ClusterView, verdicts: Sequence[PodVerdict], earlier: Sequence[PodVerdict]
) -> Iterator[LostPod]:
    """Yields the pods that no controller recreates, or that the plan finds no node for.

    The `earlier` verdicts are from before the Nodes are deleted.
    """
    unserved, at_first = (
        {each.pod: each for each in plan if each.reason.code not in _SERVED}
        for plan in (verdicts, earlier)
    )
    for pod in sorted(loss.pods, key=lambda pod: pod.key):
        if why := _why_not_recreated(pod, view):
            yield LostPod(pod.key, why)
        elif verdict := unserved.get(pod.key):
            volumes = zonal_volumes(pod, view.storage)
            held = next((str(each) for each in volumes if each.zones <= set(loss.names)), None)
            yield LostPod(pod.key, held or _causes(verdict))
        elif verdict := at_first.get(pod.key):
            why = f"until the zone's Nodes are deleted, {_causes(verdict)}"
            yield LostPod(pod.key, why, until_nodes_are_deleted=True)


def _causes(verdict: PodVerdict) -> str:
    causes = "; ".join(f"{group}: {cause}" for group, cause in verdict.groups.items())
    return causes or verdict.reason.message


def _zone_of(node: Node) -> str:
    return node.shape.labels.get(keys.ZONE) or node.shape.labels.get(keys.LEGACY_ZONE, "")


def _is_missed(pod: Pod) -> bool:
    return not (pod.finished or pod.is_daemon or pod.is_mirror or pod.is_replaced)


def _why_not_recreated(pod: Pod, view: ClusterView) -> str | None:
    if pod.owner is None:
        return "it has no controller"
    job = view.jobs.get(pod.owner.uid)
    return "its Job has no retry left" if job and job.retries_for(pod) == 0 else None


def _without(group: Group, names: Collection[str]) -> Group:
    """Removes the zone from the group. Its size falls, so the plan shows the launches needed."""
    size = group.size
    zones = tuple(zone for zone in group.zones if zone.name not in names)
    left = replace(size, instances=tuple(i for i in size.instances if i.zone not in names))
    if group.zones and not zones:
        size = replace(left, minimum=0, target=left.delivered)
        return replace(group, size=size, growth_hold=f"zone {group.zones[0].name} is lost")
    target = max(size.target - size.delivered + left.delivered, min(size.minimum, size.target))
    return replace(group, zones=zones, size=replace(left, target=target))


def _state_after(inputs: PassInput, names: Collection[str]) -> State:
    """Keeps the node templates learned from the lost nodes, and drops their groups' scale-ups."""
    inventory = inputs.inventory()
    states = dict(inputs.state.groups)
    for group in inventory.groups:
        if any(zone.name in names for zone in group.cloud.zones):
            learn_shapes(group, inputs.world.cluster)
            states[group.id] = replace(group.state, order=None, awaited=None)
    return replace(inputs.state, groups=states)
