"""Nodes, PodDisruptionBudgets, Namespaces, and the replica counts of controllers."""

from nodetide.cluster.decode.common import (
    amounts,
    kept_annotations,
    namespace_of,
    seconds,
    selector,
)
from nodetide.cluster.wire import nodes, workloads
from nodetide.model.nodes import Node, NodeCondition, NodeShape
from nodetide.model.pods import PodDisruptionBudget
from nodetide.model.selectors import Labels, Taint

_UNFIT = ("DiskPressure", "NetworkUnavailable")
_FATAL = {
    # The EKS node monitoring agent
    ("AcceleratedHardwareReady", "False"),
    ("ContainerRuntimeReady", "False"),
    ("KernelReady", "False"),
    ("NetworkingReady", "False"),
    ("StorageReady", "False"),
    # node-problem-detector. Its other conditions count events, or leave pods running.
    ("ContainerRuntimeUnhealthy", "True"),
    ("CperHardwareErrorFatal", "True"),
    ("KernelDeadlock", "True"),
    ("KubeletUnhealthy", "True"),
    ("ReadonlyFilesystem", "True"),
    ("XfsShutdown", "True"),
}


def node(source: nodes.Node) -> Node:
    """Decodes a Node, without its volume limits, which are on the CSINode."""
    metadata, spec, status = source.metadata, source.spec, source.status
    true = {each.type: each for each in status.conditions if each.status == "True"}
    return Node(
        name=metadata.name,
        shape=NodeShape(
            labels=metadata.labels,
            taints=tuple(Taint(each.key, each.value, each.effect) for each in spec.taints),
            capacity=amounts(status.capacity, "status.capacity"),
            allocatable=amounts(status.allocatable or status.capacity, "status.allocatable"),
        ),
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        provider_id=spec.provider_id,
        annotations=kept_annotations(metadata.annotations),
        cordoned=spec.unschedulable,
        ready="Ready" in true and true.keys().isdisjoint(_UNFIT),
        ready_since=seconds(true["Ready"].last_transition_time) if "Ready" in true else None,
        silent_since=_silent_since(source),
        fault=_fault(source),
        fatal=tuple(_condition(c) for c in status.conditions if (c.type, c.status) in _FATAL),
        suspended="Suspended" in true,
        created_at=seconds(metadata.creation_timestamp) or 0.0,
        deleted_at=seconds(metadata.deletion_timestamp),
    )


def _fault(source: nodes.Node) -> NodeCondition | None:
    conditions = source.status.conditions
    faults = [each for each in conditions if each.type == "Ready" and each.status != "True"]
    faults += [each for each in conditions if each.type in _UNFIT and each.status == "True"]
    return _condition(faults[0]) if faults else None


def _condition(source: nodes.NodeCondition) -> NodeCondition:
    since = seconds(source.last_transition_time)
    return NodeCondition(source.type, source.status, source.reason, since)


def _silent_since(source: nodes.Node) -> float | None:
    for each in source.status.conditions:
        if each.type == "Ready" and each.status == "Unknown":
            return seconds(each.last_transition_time)
    return None


def budget(source: workloads.Budget) -> PodDisruptionBudget:
    spec, status = source.spec, source.status
    return PodDisruptionBudget(
        namespace=namespace_of(source.metadata),
        name=source.metadata.name,
        selector=selector(spec.selector),
        disruptions_allowed=status.disruptions_allowed,
        current_healthy=status.current_healthy,
        desired_healthy=status.desired_healthy,
        always_evicts_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        is_current=status.observed_generation >= source.metadata.generation,
    )


def namespace_labels(source: workloads.Namespace) -> Labels:
    return source.metadata.labels | {"kubernetes.io/metadata.name": source.metadata.name}


def replicas(source: workloads.Replicated) -> tuple[str, int, str]:
    """Returns a controller's uid, replicas and revision."""
    revision = source.status.update_revision or source.metadata.annotations.revision
    return source.metadata.uid, source.spec.replicas, revision
