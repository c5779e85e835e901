"""Checks whether Karpenter or EKS Auto Mode would add nodes for the same pods as nodetide."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodetide.cli.common.wording import grouped, some
from nodetide.cli.doctor.findings import Finding, ok, warning
from nodetide.model.groups import Fleet
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import Pod
from nodetide.model.world import ClusterView
from nodetide.planning import lasting_taints
from nodetide.scheduling.filters.node_selection import suits
from nodetide.settings import Settings

KEEP_APART = (
    "give each its own pods with taints and node selectors, or stop one of them: "
    "see docs/how-to/run-beside-karpenter.md"
)
_POOL_LABELS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
_AUTO_MODE, _KARPENTER = "EKS Auto Mode", "Karpenter"


def check_karpenter(view: ClusterView, fleet: Fleet, settings: Settings) -> Iterator[Finding]:
    launchers = grouped(filter(_launcher, view.nodes), _launcher)
    for name, nodes in launchers.items():
        theirs = [replace(n.shape, taints=lasting_taints(n.shape, settings)) for n in nodes]
        if shared := _served_by_both(view.pods, theirs, _shapes_of(fleet, view, settings)):
            text = f"{name} and nodetide may both add a node for the same pod: {some(shared)}"
            yield warning("cluster", text, KEEP_APART)
        else:
            yield ok(
                "cluster",
                f"{name} has nodes here, but no pod matches both autoscalers",
            )
    controller = next(filter(_is_controller, view.pods), None)
    if controller and _KARPENTER not in launchers:
        text = f"Karpenter runs ({controller.key}), and may add nodes for the same pods as nodetide"
        yield warning("cluster", text, KEEP_APART)


def is_of_auto_mode(node: Node) -> bool:
    return node.shape.labels.get("eks.amazonaws.com/compute-type") == "auto"


def _launcher(node: Node) -> str | None:
    if is_of_auto_mode(node):
        return _AUTO_MODE
    return _KARPENTER if any(key in node.shape.labels for key in _POOL_LABELS) else None


def _is_controller(pod: Pod) -> bool:
    return pod.shape.labels.get("app.kubernetes.io/name") == "karpenter" and not pod.finished


def _shapes_of(fleet: Fleet, view: ClusterView, settings: Settings) -> list[NodeShape]:
    members = {each.id for group in fleet.groups for each in group.size.instances}
    real = (node.shape for node in view.nodes if node.instance_id in members)
    return [
        replace(machine.estimate, labels=machine.estimate.labels | zone.labels)
        for group in fleet.groups
        for machine in group.machines
        for zone in group.zones
    ] + [replace(shape, taints=lasting_taints(shape, settings)) for shape in real]


def _served_by_both(
    pods: Sequence[Pod], theirs: Sequence[NodeShape], ours: Sequence[NodeShape]
) -> list[str]:
    """Returns pods that match nodes of both, one for each set of selectors and tolerations."""
    work = (pod for pod in pods if not (pod.finished or pod.is_daemon or pod.is_mirror))
    alike = grouped(
        work, lambda p: (*p.shape.node_selector.items(), p.shape.node_terms, p.shape.tolerations)
    )
    return [
        pod.key
        for pod, *_ in alike.values()
        if all(any(suits(pod.shape, node) for node in nodes) for nodes in (theirs, ours))
    ]
