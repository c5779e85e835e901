"""Works out which CPU architecture and operating system a workload is known to run on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import Pod
from nodetide.model.selectors import Labels
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.pods import Replicas
from nodetide.planning.inventory.workloads import workload_of
from nodetide.scheduling.simulation import Simulation

_USUAL = {keys.ARCH: "amd64", keys.OS: "linux"}


class Platforms:
    """The platforms of the cluster's nodes and groups, and those that each pod needs."""

    def __init__(self, inventory: Inventory, templates: Sequence[GroupTemplate]) -> None:
        self._inventory = inventory
        nodes = [node.obj.shape.labels for node in inventory.nodes if node.status != "ignored"]
        offered = [m.estimate.labels for each in templates for m in each.group.cloud.machines]
        self._mixed = [key for key in _USUAL if len(_values(key, nodes + offered)) > 1]
        learned = [each.shape.labels for g in inventory.groups for each in g.state.shapes.values()]
        self._present = {key: _values(key, nodes or learned) or {_USUAL[key]} for key in _USUAL}
        self._known: dict[tuple[tuple[str, ...], str], set[str]] = {}

    def required(self, pod: Pod) -> Labels:
        """Returns the platform labels that the pod needs and does not state itself.

        They are those of its replicas' nodes, or else of all the cluster's nodes.
        """
        silent = (key for key in self._mixed if not _names_its_own(pod, key))
        known = ((key, self._runs_on(pod, key)) for key in silent)
        return {key: min(values) for key, values in known if len(values) == 1}

    def split(self, pods: Sequence[Pod]) -> list[tuple[Labels, Sequence[Pod]]]:
        """Splits the pods of one batch by the labels that each requires."""
        if not self._mixed or isinstance(pods, Replicas):
            return [(self.required(pods[0]), pods)]
        parts = defaultdict(list)
        for pod in pods:
            parts[tuple(self.required(pod).items())].append(pod)
        return [(dict(labels), part) for labels, part in parts.items()]

    def could_leave(self, pod: Pod, simulation: Simulation) -> bool:
        """Whether the pod fits a node of another platform. Rules between pods are disregarded."""
        if not (labels := self.required(pod)):
            return False
        free = replace(
            pod, shape=replace(pod.shape, labels={}, affinity=(), anti_affinity=(), spread=())
        )
        return bool(
            (simulation.feasible(free) & ~simulation.feasible(restricted([free], labels)[0])).any()
        )

    def _runs_on(self, pod: Pod, key: str) -> set[str]:
        if (entry := (workload_of(pod), key)) not in self._known:
            workloads = self._inventory.workloads
            # A replica that is not ready elsewhere may be failing for that very reason.
            replicas = [each for each in workloads.replicas_of(pod) if each.node_name]
            nodes = map(workloads.node_of, [each for each in replicas if each.ready] or replicas)
            self._known[entry] = _values(key, (node.obj.shape.labels for node in nodes if node))
        return self._known[entry] or self._present[key]


def restricted(pods: Sequence[Pod], labels: Labels) -> Sequence[Pod]:
    """Returns the pods with these labels added to their node selector."""
    if isinstance(pods, Replicas):
        return Replicas(restricted([pods.pod], labels)[0], len(pods))
    distinct = {pod.shape for pod in pods}
    shapes = {each: replace(each, node_selector=each.node_selector | labels) for each in distinct}
    return [replace(pod, shape=shapes[pod.shape]) for pod in pods]


def platforms_of(shapes: Iterable[NodeShape]) -> set[tuple[str | None, ...]]:
    return {tuple(map(shape.labels.get, _USUAL)) for shape in shapes}


def _values(key: str, nodes: Iterable[Labels]) -> set[str]:
    return {labels[key] for labels in nodes if key in labels}


def _names_its_own(pod: Pod, key: str) -> bool:
    shape, terms = pod.shape, pod.shape.node_terms or ()
    in_affinity = terms and all(
        any(each.key == key and each.operator == "In" for each in term.labels) for term in terms
    )
    is_tolerated = any(each.key == key for each in shape.tolerations)
    return key in shape.node_selector or is_tolerated or bool(in_affinity)
