"""Keeps a trade from moving a pod to an architecture or system that its image may not run on."""

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.selectors import Labels
from nodetide.planning.inventory.build import NodeInfo
from nodetide.scheduling.simulation import Simulation

Platform = tuple[tuple[str, str], ...]


def platform_of(labels: Labels) -> Platform:
    return tuple((key, labels[key]) for key in (keys.ARCH, keys.OS) if key in labels)


def platform_needed(pod: Pod, host: NodeInfo) -> Platform:
    """That of its node, but for a label whose values the pod lists itself."""
    present = platform_of(host.node.shape.labels)
    return tuple((key, value) for key, value in present if not _lists_values(pod, key))


def could_stray(pod: Pod, host: NodeInfo, simulation: Simulation) -> bool:
    """Whether a node of another platform has room. Rules among pods change as they move."""
    free = replace(pod.shape, labels={}, affinity=(), anti_affinity=(), spread=())
    held = replace(free, node_selector=free.node_selector | dict(platform_needed(pod, host)))
    anywhere, at_home = (simulation.feasible(replace(pod, shape=each)) for each in (free, held))
    return bool((anywhere & ~at_home).any())


def _lists_values(pod: Pod, key: str) -> bool:
    terms = pod.shape.node_terms or ()
    return bool(terms) and all(
        any(each.key == key and each.operator == "In" for each in term.labels) for term in terms
    )
