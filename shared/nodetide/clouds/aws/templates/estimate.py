"""Builds the node template of each of a group's instance types."""

from nodetide.clouds import syntax
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.templates.allocatable import (
    ebs_attach_limit,
    estimate_resources,
    managed_pod_limit,
)
from nodetide.clouds.aws.templates.catalog import ZONE_ID_LABEL, ZONE_NAME_LABELS
from nodetide.clouds.aws.templates.instance_types import LaunchOption
from nodetide.clouds.aws.templates.price_estimate import estimate_price
from nodetide.clouds.aws.templates.tags import TemplateTags
from nodetide.clouds.device_tags import with_devices
from nodetide.clouds.kubelet import well_known_labels
from nodetide.model import keys
from nodetide.model.errors import Refused
from nodetide.model.groups import CapacityType, Machine
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, MEMORY, Resources
from nodetide.model.selectors import Labels, Taint

_EBS_DRIVER = "ebs.csi.aws.com"
_EKS = "eks.amazonaws.com/"
# Zones supply these. A tag that repeats one must not pin a group over several zones to it.
_PER_NODE_LABELS = (keys.HOSTNAME, *ZONE_NAME_LABELS, ZONE_ID_LABEL)


def estimate_machines(
    options: list[LaunchOption],
    node_group: Json,
    tags: TemplateTags,
    region: str,
    market: CapacityType,
) -> tuple[Machine, ...]:
    is_capped = node_group and node_group.get("amiType") != "CUSTOM"
    managed_pods = managed_pod_limit([option.hardware for option in options]) if is_capped else None
    machines = []
    for option in options:
        resources = estimate_resources(option, managed_pods)
        shape = NodeShape(
            labels=_labels(option, node_group, tags, region),
            taints=_taints(option, node_group, tags),
            capacity=_without_zeros(_tagged_capacity(resources.capacity, tags.resources)),
            allocatable=_without_zeros(_tagged_allocatable(resources.allocatable, tags.resources)),
            volume_limits={_EBS_DRIVER: ebs_attach_limit(option)},
        )
        shape = with_devices(shape, tags.devices, tags.resources)
        margin = {
            name: more for name, more in resources.margin.items() if name not in tags.resources
        }
        price = estimate_price(option.hardware, market)
        name, gpu_model = option.hardware.name, option.hardware.gpu_model
        machines.append(Machine(name, shape, price, option.weight, margin, gpu_model))
    return tuple(machines)


def _tagged_capacity(capacity: Resources, tagged: Resources) -> Resources:
    """Applies resource tags. One that lowers CPU or memory lowers only what is allocatable."""
    whole = {name: max(capacity[name], tagged.get(name, 0)) for name in (CPU, MEMORY)}
    return capacity | tagged | whole


def _tagged_allocatable(allocatable: Resources, tagged: Resources) -> Resources:
    """Applies resource tags. The kubelet takes huge pages out of allocatable memory."""
    huge = sum(amount for name, amount in tagged.items() if name.startswith("hugepages-"))
    return allocatable | {MEMORY: max(allocatable[MEMORY] - huge, 0)} | tagged


def _without_zeros(resources: Resources) -> Resources:
    return {name: amount for name, amount in resources.items() if amount}


def _labels(option: LaunchOption, node_group: Json, tags: TemplateTags, region: str) -> Labels:
    labels = _generic_labels(option, region) | option.launch.kubelet.labels | tags.labels
    if node_group:
        labels |= _managed_labels(option, node_group)
    return {key: value for key, value in labels.items() if key not in _PER_NODE_LABELS}


def _generic_labels(option: LaunchOption, region: str) -> Labels:
    system = "windows" if option.system.family == "windows" else "linux"
    labels = well_known_labels(option.hardware.arch, system, option.hardware.name, region)
    if option.system.windows_build:
        labels["node.kubernetes.io/windows-build"] = option.system.windows_build
    return labels


def _managed_labels(option: LaunchOption, node_group: Json) -> Labels:
    labels: Labels = {
        **node_group.get("labels", {}),
        _EKS + "nodegroup": node_group["nodegroupName"],
        _EKS + "capacityType": node_group.get("capacityType", "ON_DEMAND"),
    }
    if option.launch.image_id.startswith("ami-"):
        labels[_EKS + "nodegroup-image"] = option.launch.image_id
    source = node_group.get("launchTemplate", {})
    if source.get("id") and source.get("version"):
        labels[_EKS + "sourceLaunchTemplateId"] = source["id"]
        labels[_EKS + "sourceLaunchTemplateVersion"] = source["version"]
    return labels


def _taints(option: LaunchOption, node_group: Json, tags: TemplateTags) -> tuple[Taint, ...]:
    try:
        managed = [
            syntax.taint(each.get("key", ""), f"{each.get('value') or ''}:{each.get('effect')}")
            for each in node_group.get("taints", [])
        ]
    except ValueError as error:
        raise Refused(f"a taint of its managed node group is invalid: {error}") from error
    weakest_first = [*option.launch.kubelet.taints.values(), *tags.taints.values(), *managed]
    return tuple(sorted({(each.key, each.effect): each for each in weakest_first}.values()))
