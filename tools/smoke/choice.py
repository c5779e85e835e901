"""Chooses the group to test. Refuses if nodetide would not add a node and then remove it."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from nodetide.cli.common.wording import some
from nodetide.model import keys
from nodetide.model.errors import BadInput, Refused
from nodetide.model.nodes import Node
from nodetide.model.pods import Owner, Pod, PodShape
from nodetide.model.reasons import ReasonCode
from nodetide.planning import Decision, NodeInfo, utilization
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.runtime.results import PassInput
from nodetide.settings import Settings
from tools.smoke.placement import NODE_GROUP, could_run, pod_for

_SCHEDULE_SECONDS = 60
_USUAL_BOOT_SECONDS = 180
_USUAL_SHUTDOWN_SECONDS = 120
_MOST_GROUPS_EXPLAINED = 10


@dataclass(frozen=True)
class Choice:
    template: GroupTemplate
    pod: PodShape
    alike: tuple[str, ...]
    """Other groups that no label rules out, so that the node may come from one of them."""

    @property
    def settings(self) -> Settings:
        """With the group's own overrides."""
        return self.template.group.settings

    @property
    def timer_seconds(self) -> float:
        """How long nodetide keeps the node once it is empty. The two timers run side by side."""
        own = self.settings
        longer = max(own.scale_down_unneeded_time, own.scale_down_delay_after_add)
        return longer + own.node_delete_delay_after_taint

    @property
    def expected_seconds(self) -> float:
        waits = self.settings.new_pod_scale_up_delay + self.timer_seconds
        return waits + _USUAL_BOOT_SECONDS + _USUAL_SHUTDOWN_SECONDS

    @property
    def scale_up_limit(self) -> float:
        """By then nodetide has timed the scale-up out, and has a reason to show."""
        own = self.settings
        return own.new_pod_scale_up_delay + own.max_node_provision_time + 3 * _SCHEDULE_SECONDS

    @property
    def scale_down_limit(self) -> float:
        return self.timer_seconds + 15 * _SCHEDULE_SECONDS


def choose(pass_input: PassInput, wanted: str, namespace: str) -> Choice:
    """The wanted group, or else the cheapest that will do. Spot nodes may be reclaimed."""
    if why := pass_input.mode.message or pass_input.mode.degraded:
        raise Refused(f"nodetide would not add and remove a node: {why}")
    if not pass_input.settings.scale_down_enabled:
        raise Refused("nodetide would not remove the node: --scale-down-enabled is off")
    if namespace not in pass_input.world.cluster.namespaces:
        raise BadInput(f"the cluster has no namespace {namespace!r}: give NAMESPACE=name")
    decision = pass_input.decision()
    if any(each.reason.code == ReasonCode.PASSIVE for each in decision.plan.pods):
        raise Refused("the cluster is asleep, and the pod would wake it: test while it is awake")
    groups = _groups_named(wanted, decision)
    faults = {each.group: each.hold for each in decision.plan.groups if each.group in groups}
    templates = [each for each in decision.capacity.templates if each.id in groups]
    templates.sort(key=lambda t: (t.group.cloud.capacity_type == "spot", t.price.usd_per_hour))
    for template in templates:
        pod = pod_for(template, decision, namespace)
        suited = [each for each in decision.capacity.templates if could_run(pod, each)]
        faults[template.id] = next(_obstacles(template, decision), None) or _why_no_scale_up(
            pod, template, pass_input
        )
        if not faults[template.id]:
            return Choice(template, pod, tuple(each.id for each in suited if each is not template))
    causes = [f"{name}: {why or 'its nodes are unknown'}" for name, why in faults.items()]
    raise Refused(
        f"no node would be added and removed. {'. '.join(causes[:_MOST_GROUPS_EXPLAINED])}"
    )


def _groups_named(wanted: str, decision: Decision) -> list[str]:
    """By a group's id, or by the name of its EKS node group."""
    ids = [group.id for group in decision.inventory.groups]
    if not ids:
        raise Refused("the flags find no group: nodetide doctor says why")
    if not wanted or wanted in ids:
        return [wanted] if wanted else ids
    labels = {each.id: each.node.shape.labels for each in decision.capacity.templates}
    if found := [id_ for id_, own in labels.items() if own.get(NODE_GROUP) == wanted]:
        return found
    raise BadInput(f"GROUP={wanted} is none of the managed groups: {some(ids)}")


def _obstacles(template: GroupTemplate, decision: Decision) -> Iterator[str]:
    group, node = template.group, template.node
    summary = next(each for each in decision.plan.groups if each.group == group.id)
    if hold := decision.provisioner.at_first.why_no_headroom(template) or group.cloud.shrink_hold:
        yield hold
    is_changing = summary.upcoming_nodes or any(each.is_leaving for each in group.nodes)
    if is_changing or summary.planned != summary.current:
        yield "it is scaling just now"
    if summary.current < summary.minimum:
        yield f"it is below its minimum of {summary.minimum}, and would keep the node"
    if until := group.scheduled.no_scale_down_until:
        yield f"--schedule forbids scale-down until {until}"
    if node.shape.labels.get(keys.OS) == "windows":
        yield "its nodes run Windows"
    daemons = [replace(pod, owner=Owner("DaemonSet", "")) for pod in node.resident_pods()]
    empty = NodeInfo(0, Node("", node.shape), daemons, group)
    if in_use := utilization(empty).why_in_use():
        yield f"DaemonSet pods alone would keep its node: {in_use.message}"
    if protection := empty.protection:
        yield f"its node would stay: {protection}"


def _why_no_scale_up(shape: PodShape, template: GroupTemplate, pass_input: PassInput) -> str | None:
    """Plans the next reconcile loop here, as if the pod were already pending."""
    pod = Pod("smoke", "nodetide-smoke", shape, scheduling="Unschedulable")
    cluster = pass_input.world.cluster
    world = replace(pass_input.world, cluster=replace(cluster, pods=[*cluster.pods, pod]))
    plan = replace(pass_input, world=world).plan()
    verdict = next(each for each in plan.pods if each.pod == pod.key)
    if verdict.bought_from == template.id:
        return None
    if verdict.bought_from:
        return f"no label tells it from {verdict.bought_from}, which nodetide would grow instead"
    return verdict.groups.get(template.id, verdict.reason.message)
