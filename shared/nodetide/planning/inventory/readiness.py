"""Tells whether a node has finished starting, and which of its taints are temporary."""

from nodetide.model import keys
from nodetide.model.devices import drives_accelerators
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.resources import GPUS, NEURON, Resources
from nodetide.model.selectors import PREFER_NO_SCHEDULE, Taint
from nodetide.settings import Settings

SETTLING_SECONDS = 120
"""How long agents get to add a new node's labels and taints."""

_UNREADY_TAINTS = {
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
}
_STARTUP_TAINTS = {
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "fsx.csi.aws.com/agent-not-ready",
    "s3.csi.aws.com/agent-not-ready",
    "cni.istio.io/not-ready",
}
_STARTUP_PREFIXES = (f"startup-taint.{keys.CA_PREFIX}", f"ignore-taint.{keys.CA_PREFIX}")
_STATUS_TAINTS = {
    keys.DELETION_TAINT,
    keys.CANDIDATE_TAINT,
    keys.FORCED_DRAIN_TAINT,
    keys.CORDON_TAINT,
    keys.ZONAL_SHIFT_TAINT,
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    keys.OUT_OF_SERVICE_TAINT,
    "node.cloudprovider.kubernetes.io/shutdown",
    "NodeWithImpairedVolumes",
}
_STATUS_PREFIXES = (f"status-taint.{keys.CA_PREFIX}", "aws-node-termination-handler/")
_ACCELERATOR_VENDORS = tuple(f"{name.partition('/')[0]}/" for name in (*GPUS, NEURON))


def _holds_back(taint: Taint, settings: Settings) -> bool:
    return (
        taint.key in _UNREADY_TAINTS
        or taint.key in _STARTUP_TAINTS
        or taint.key in settings.startup_taint
        or taint.key.startswith((*_STARTUP_PREFIXES, *settings.startup_taint_prefix))
    )


def lasting_taints(shape: NodeShape, settings: Settings) -> tuple[Taint, ...]:
    """Returns the taints that a new node of the same group would have once it is ready."""
    return tuple(
        taint
        for taint in sorted(set(shape.taints))
        if not _holds_back(taint, settings)
        and taint.key not in _STATUS_TAINTS
        and taint.key not in settings.status_taint
        and not taint.key.startswith(_STATUS_PREFIXES)
    )


def why_not_ready(node: Node, settings: Settings) -> str | None:
    if not node.ready:
        return "it is not Ready"
    for taint in node.shape.taints:
        if _holds_back(taint, settings):
            return f"it has the taint {taint.key}"
    return None


def _has_accelerators(resources: Resources) -> bool:
    # By vendor, since MIG and time-slicing rename the resource.
    return any(name.startswith(_ACCELERATOR_VENDORS) and n for name, n in resources.items())


def _drivers(shape: NodeShape) -> set[str]:
    return {pool.driver for pool in shape.device_pools if pool.is_complete and pool.devices}


def _is_accelerated(shape: NodeShape) -> bool:
    return _has_accelerators(shape.allocatable) or any(map(drives_accelerators, _drivers(shape)))


def lacks_accelerators(node: Node, expected: NodeShape) -> bool:
    """Whether expected accelerators are missing, from both device plugins and DRA drivers."""
    return _is_accelerated(expected) and not _is_accelerated(node.shape)


def missing_driver(node: Node, expected: NodeShape) -> str | None:
    """Returns a driver that has not published all of the node's ResourceSlices."""
    partial = {pool.driver for pool in node.shape.device_pools if not pool.is_complete}
    return min(_drivers(expected) - _drivers(node.shape) | partial, default=None)


def why_unfinished(
    node: Node, expected: NodeShape, age: float, settings: Settings, *, at_work: bool
) -> str | None:
    """Says what a young, Ready node still lacks, compared with its group's node template."""
    if driver := missing_driver(node, expected):
        return f"{driver} has not published its ResourceSlices yet"
    awaits_plugin = _drivers(expected) and _has_accelerators(expected.allocatable)
    if lacks_accelerators(node, expected) or (
        awaits_plugin and not _has_accelerators(node.shape.allocatable)
    ):
        return "its accelerators are not advertised yet"
    for name, amount in expected.allocatable.items():
        # Slices of a GPU that a tag declares can come well after the whole GPUs.
        from_a_plugin = "/" in name and not (name in GPUS or name.startswith(NEURON))
        if from_a_plugin and amount and not node.shape.allocatable.get(name):
            return f"{name} is not advertised yet"
    settled = age >= SETTLING_SECONDS
    # Pods that run in spite of a taint suggest that it is there to stay.
    if settled and at_work:
        return None
    due = {(taint.key, taint.effect) for taint in expected.taints}
    for taint in lasting_taints(node.shape, settings):
        if taint.effect != PREFER_NO_SCHEDULE and (taint.key, taint.effect) not in due:
            return f"its taint {taint.key} may be temporary; if so, list it in --startup-taint"
    missing = sorted(expected.labels.keys() - node.shape.labels.keys())
    return f"its label {missing[0]} may still be added" if missing and not settled else None
