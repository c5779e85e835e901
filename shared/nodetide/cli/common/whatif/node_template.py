"""Derives the node template of an added group from that of the group it is modelled on."""

from contextlib import suppress

from msgspec.structs import replace

from nodetide.cli.common.whatif.sizing import TYPE_LABELS, Sizer, bare
from nodetide.model import keys
from nodetide.model.device_sets import sets_of
from nodetide.model.errors import BadInput, Refused
from nodetide.model.estimates import corrected
from nodetide.model.groups import Group, Machine
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, DISK, GPUS
from nodetide.model.selectors import Labels
from nodetide.model.state import LearnedShape
from nodetide.planning import build_inventory, learn_shapes, price_of
from nodetide.runtime.results import PassInput

_NAME_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kops.k8s.io/instancegroup",
    "oke.oraclecloud.com/pool.name",
)
_HARDWARE_PREFIXES = ("feature.node.kubernetes.io/", "karpenter.k8s.aws/instance-")
_GPU_PREFIXES = (keys.GPU_TYPE, "nvidia.com/", "amd.com/")


def new_machine(inputs: PassInput, name: str, plain: Machine, model: Group, size: Sizer) -> Machine:
    """Returns the new group's node, with the model group's changes to the default bootstrap."""
    theirs = min(model.machines, key=lambda each: each.estimate.capacity.get(CPU, 0))
    their_plain = bare(theirs)
    with suppress(BadInput, Refused):
        their_plain = size(theirs.instance_type, model)
    configured = {their_plain.instance_type: LearnedShape(theirs.estimate)}
    shape = corrected(plain, [their_plain], configured).estimate
    # The size of the root volume comes from the group, not from the instance type.
    capacity, allocatable = (
        own | {DISK: other[DISK]} if DISK in other else own
        for own, other in (
            (shape.capacity, theirs.estimate.capacity),
            (shape.allocatable, theirs.estimate.allocatable),
        )
    )
    seen = seen_shape(inputs, model)
    if seen.device_pools:
        # Its GPUs come from the model's driver too, and not from a device plugin.
        learned = {
            their_plain.instance_type: LearnedShape(seen, devices=sets_of(seen.device_pools))
        }
        shape = replace(
            shape, device_pools=corrected(plain, [their_plain], learned).estimate.device_pools
        )
        allocatable = {
            k: n for k, n in allocatable.items() if k in seen.allocatable or k not in GPUS
        }
    of_their_type = set(their_plain.estimate.taints) - set(plain.estimate.taints)
    taints = {(t.key, t.effect): t for t in (*plain.estimate.taints, *seen.taints)}
    estimate = replace(
        shape,
        labels=_labels(seen.labels, name, plain, model),
        taints=tuple(sorted(set(taints.values()) - of_their_type)),
        capacity=capacity,
        allocatable=allocatable,
    )
    # The model's real price corrects the estimate for the region, the market and any discount.
    real = price_of(model, theirs, inputs.world).usd_per_hour
    is_comparable = real and plain.gpu_model == theirs.gpu_model
    ratio = real / (theirs.estimated_usd_per_hour or real) if is_comparable else 1
    price = round(plain.estimated_usd_per_hour * ratio, 6)
    return replace(plain, estimate=estimate, estimated_usd_per_hour=price)


def seen_shape(inputs: PassInput, group: Group) -> NodeShape:
    """Returns the group's node template, with the labels and taints that its real nodes show."""
    members = {instance.id for instance in group.size.instances}
    view = inputs.world.cluster
    nodes = [node for node in view.nodes if node.instance_id in members]
    world = replace(
        inputs.world,
        cluster=replace(view, nodes=nodes, pods=()),
        fleet=replace(inputs.world.fleet, groups=(group,)),
    )
    (inventoried,) = build_inventory(world, inputs.state, inputs.settings, inputs.at).groups
    learn_shapes(inventoried, world.cluster)
    shapes = inventoried.state.shapes
    return inventoried.expected_shape(min(shapes, default=group.machines[0].instance_type))


def _labels(seen: Labels, name: str, plain: Machine, model: Group) -> Labels:
    own = plain.estimate.labels
    their_types = {each.estimate.labels.get(keys.INSTANCE_TYPE) for each in model.machines}
    same_gpu = all(each.gpu_model == plain.gpu_model for each in model.machines)
    dropped = _HARDWARE_PREFIXES if same_gpu else (*_HARDWARE_PREFIXES, *_GPU_PREFIXES)
    labels = {
        key: own.get(keys.INSTANCE_TYPE, value) if value in their_types else value
        for key, value in seen.items()
        if not key.startswith((*dropped, "nvidia.com/gpu.count"))
    }
    labels |= {key: name for key in _NAME_LABELS if key in labels}
    return labels | {key: own[key] for key in TYPE_LABELS if key in own}
