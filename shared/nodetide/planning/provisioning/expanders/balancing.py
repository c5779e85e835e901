"""Tells which groups are similar enough for --balance-similar-node-groups."""

from nodetide.model import keys
from nodetide.model.devices import device_counts
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import MEMORY, Resources, total
from nodetide.model.selectors import Labels
from nodetide.planning.capacity.templates import NEW_NODE_OF, GroupTemplate
from nodetide.settings import Settings

_IGNORED_LABELS = {
    keys.ZONE,
    keys.REGION,
    keys.LEGACY_ZONE,
    keys.LEGACY_REGION,
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
    "alpha.eksctl.io/nodegroup-name",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    NEW_NODE_OF,
    keys.NODE_GROUP,
    "topology.ebs.csi.aws.com/zone",
    "topology.k8s.aws/zone-id",
    "instancepool-id_prefix",
    "instancepool-id_suffix",
    "oke.oraclecloud.com/pool.name",
}
_OKE_POOL_NAME = "name"


def are_similar(one: GroupTemplate, other: GroupTemplate, settings: Settings) -> bool:
    if settings.balancing_label:
        first, second = one.node.shape.labels, other.node.shape.labels
        return all(
            key in first and first[key] == second.get(key) for key in settings.balancing_label
        )
    # A real node differs from any estimate, so like is compared with like.
    real = one.learned and other.learned
    a, b = (each.node.shape if real else each.machine.estimate for each in (one, other))
    return (
        _labels(one, a, settings) == _labels(other, b, settings)
        and device_counts(a.device_pools) == device_counts(b.device_pools)
        and _same_capacity(a.capacity, b.capacity, settings.memory_difference_ratio)
        and _close(a.allocatable, b.allocatable, settings.max_allocatable_difference_ratio)
        and _close(_free(one, a), _free(other, b), settings.max_free_difference_ratio)
    )


def _labels(template: GroupTemplate, shape: NodeShape, settings: Settings) -> Labels:
    zonal = {key for zone in template.group.cloud.zones for key in zone.labels}
    ignored = _IGNORED_LABELS | zonal | set(settings.balancing_ignore_label)
    if settings.cloud_provider == "oci":
        ignored.add(_OKE_POOL_NAME)
    return {
        key: value
        for key, value in shape.labels.items()
        if key not in ignored and not keys.is_per_node_label(key) and value not in template.by_zone
    }


def _free(template: GroupTemplate, shape: NodeShape) -> Resources:
    taken = total(pod.requests for pod in template.node.residents)
    return {name: amount - taken.get(name, 0) for name, amount in shape.allocatable.items()}


def _same_capacity(a: Resources, b: Resources, memory_ratio: float) -> bool:
    return _close(a, b, memory_ratio) and _close(a | {MEMORY: 0}, b | {MEMORY: 0}, 0)


def _close(a: Resources, b: Resources, ratio: float) -> bool:
    pairs = ((a.get(name, 0), b.get(name, 0)) for name in a.keys() | b.keys())
    return all(abs(x - y) <= ratio * max(x, y, 0) for x, y in pairs)
