"""Samples a large cluster, for the simulations that would take too long on all of it."""

import math
from collections import Counter

from msgspec.structs import replace

from nodetide.cli.savings.settling import Settled
from nodetide.model.groups import Group
from nodetide.model.resources import Resources
from nodetide.model.selectors import NO_SCHEDULE
from nodetide.model.state import State
from nodetide.model.world import ClusterView
from nodetide.planning import NodeInfo, utilization
from nodetide.runtime.results import PassInput
from nodetide.settings import Bounds, Settings


class Scale:
    """Extrapolates a sample's saving to the cluster, by the groups that lose nodes for it."""

    def __init__(self, whole: Settled, part: Settled) -> None:
        real, sampled = (
            {g.group: g.current for g in e.decision.plan.groups} for e in (whole, part)
        )
        self.times = sum(real.values()) / max(sum(sampled.values()), 1)
        # A small group is either missing from the sample, or has more than its share of it.
        self._of_group = {g: min(real[g] / n, self.times) for g, n in sampled.items() if n}

    def saving(self, before: Settled, after: Settled) -> float:
        left = {each.group: each.current for each in after.decision.plan.groups}
        removed = {
            each.group: max(each.current - left[each.group], 0) * (each.usd_per_node_hour or 0)
            for each in before.decision.plan.groups
        }
        scaled = sum(cost * self._of_group.get(g, self.times) for g, cost in removed.items())
        times = scaled / sum(removed.values()) if scaled else self.times
        return round((before.usd_per_hour - after.usd_per_hour) * times, 6)


def is_worth_sampling(node: NodeInfo) -> bool:
    """Leaves out tainted unmanaged nodes: Fargate has one for each pod, and they would dominate."""
    is_tainted = any(taint.effect == NO_SCHEDULE for taint in node.obj.shape.taints)
    return bool(node.group) or not (is_tainted or node.status == "ignored")


def sample_size(whole: list[NodeInfo], most_nodes: int, most_pods: int) -> int:
    nodes, pods = len(whole), sum(len(node.pods) for node in whole)
    return min(nodes, most_nodes, max(1, nodes * most_pods // max(pods, 1)))


def sample(inputs: PassInput, whole: list[NodeInfo], size: int) -> PassInput:
    """Returns evenly spaced nodes, in order of group, zone and use, with their pods.

    Limits, minimums, buffers and prepaid instances shrink in proportion.
    """
    ranked, world = sorted(whole, key=_rank), inputs.world
    nodes = [ranked[(2 * number + 1) * len(ranked) // (2 * size)] for number in range(size)]
    share, instances = size / len(ranked), {node.obj.instance_id for node in nodes}
    groups = tuple(_group(each, instances, share) for each in world.fleet.groups)
    world = replace(
        world,
        cluster=_with_smaller_buffers(
            _view(world.cluster, nodes, inputs.settings.min_replica_count), share
        ),
        fleet=replace(world.fleet, groups=groups),
        prepaid={key: round(count * share) for key, count in world.prepaid.items()},
    )
    state = State(inputs.state.groups, daemon_sizes=inputs.state.daemon_sizes)
    return PassInput(world, state, _settings(inputs.settings, share, size), inputs.at)


def _rank(node: NodeInfo) -> tuple[str, str, float, str]:
    if not (node.group and node.instance):
        return "", "", len(node.pods), node.name
    return node.group.id, node.instance.zone, utilization(node).share, node.name


def _view(view: ClusterView, nodes: list[NodeInfo], fewest_replicas: int) -> ClusterView:
    """Returns the sample's view. Controllers are scaled down to the replicas that are in it."""
    pods = [pod for node in nodes for pod in node.pods]
    counts = Counter(pod.owner.uid for pod in pods if pod.owner)
    controllers = {
        uid: counts[uid] for uid, wanted in view.controllers.items() if wanted >= fewest_replicas
    }
    return replace(view, nodes=[n.obj for n in nodes], pods=pods, controllers=controllers)


def _with_smaller_buffers(view: ClusterView, share: float) -> ClusterView:
    def part(amount: int | None) -> int | None:
        return amount and round(amount * share)

    def parts(amounts: Resources) -> Resources:
        return {name: round(amount * share) for name, amount in amounts.items()}

    buffers = [
        replace(
            each,
            replicas=part(each.replicas),
            limits=each.limits and parts(each.limits),
            status=replace(each.status, replicas=part(each.status.replicas)),
        )
        for each in view.buffers
    ]
    sources = {k: replace(e, replicas=part(e.replicas)) for k, e in view.buffer_sources.items()}
    quotas = [replace(each, left=parts(each.left)) for each in view.quotas]
    return replace(view, buffers=buffers, buffer_sources=sources, quotas=quotas)


def _group(group: Group, instance_ids: set[str], share: float) -> Group:
    whole = group.size
    part = replace(whole, instances=tuple(i for i in whole.instances if i.id in instance_ids))
    size = part.delivered
    below = round((whole.delivered - whole.minimum) * size / max(whole.delivered, 1))
    above = math.ceil((whole.maximum - whole.delivered) * share)
    part = replace(part, minimum=size - max(below, 0), target=size, maximum=size + max(above, 0))
    return replace(group, size=part)


def _settings(settings: Settings, share: float, size: int) -> Settings:
    def scaled(bounds: Bounds) -> Bounds:
        return Bounds(round(bounds.minimum * share), round(bounds.maximum * share))

    windows = (
        replace(each, minimums=tuple((name, round(n * share)) for name, n in each.minimums))
        for each in settings.schedule
    )
    return replace(
        settings,
        max_nodes_total=math.ceil(settings.max_nodes_total * share),
        max_usd_per_hour=settings.max_usd_per_hour * share,
        cores_total=scaled(settings.cores_total),
        memory_total=scaled(settings.memory_total),
        gpu_total={name: scaled(bounds) for name, bounds in settings.gpu_total.items()},
        schedule=tuple(windows),
        max_drain_parallelism=settings.max_drain_parallelism and size,
        min_replica_count=0,
    )
