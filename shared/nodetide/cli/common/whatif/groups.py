"""--add-group: adds a node group that does not exist, modelled on one that does."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Protocol, cast

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.device_sets import sets_of
from nodetide.model.errors import BadInput, Refused
from nodetide.model.estimates import corrected
from nodetide.model.groups import Group, Machine, Size, groups_named
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, DISK, GPUS, gpu_count
from nodetide.model.selectors import Labels
from nodetide.model.state import LearnedShape
from nodetide.planning import build_inventory, learn_shapes, price_of
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput

Sizer = Callable[[str, Group], Machine]
"""Returns an instance type's node with the cloud's default bootstrap, in a group like this one."""

_TYPE_LABELS = (keys.ARCH, keys.INSTANCE_TYPE, "beta.kubernetes.io/arch")
_NAME_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kops.k8s.io/instancegroup",
    "oke.oraclecloud.com/pool.name",
)
_HARDWARE_PREFIXES = ("feature.node.kubernetes.io/", "karpenter.k8s.aws/instance-")
_GPU_PREFIXES = (keys.GPU_TYPE, "nvidia.com/", "amd.com/")


class _Sizing(Protocol):
    def size_offline(self, instance_type: str, like: Group) -> Machine: ...

    def alternatives_to(self, machine: Machine) -> list[str]: ...


def add_group(
    inputs: PassInput,
    name: str,
    instance_type: str,
    like: str | None = None,
    *,
    live: Autoscaler | None = None,
    from_zero: bool = False,
) -> PassInput:
    """Returns the input with one more group. With `live`, the cloud sizes and prices it."""
    size = live.size_type if live else offline_sizer(inputs)
    model = model_group(inputs, instance_type, like, size)
    from_zero = from_zero or like is None
    group = new_group(inputs, name, instance_type, model, size, from_zero=from_zero)
    return add_group_to(inputs, group, live)


def add_group_to(inputs: PassInput, group: Group, live: Autoscaler | None) -> PassInput:
    fleet = inputs.world.fleet
    if groups_named(group.id, fleet.display_names):
        raise BadInput(f"there is a group named {group.id} already")
    groups = tuple(sorted([*fleet.groups, group], key=lambda each: each.id))
    quotes = (live.quote([group]) if live else {}) | inputs.world.quotes
    world = replace(inputs.world, fleet=replace(fleet, groups=groups), quotes=quotes)
    return replace(inputs, world=world)


def new_group(
    inputs: PassInput, name: str, instance_type: str, model: Group, size: Sizer, *, from_zero: bool
) -> Group:
    weight = model.machines[0].weight
    minimum = 0 if from_zero else -(-model.size.minimum // weight)
    return Group(
        id=name,
        size=Size(minimum, minimum, max(model.size.maximum // weight, minimum)),
        zones=model.zones,
        machines=(_machine(inputs, name, size(instance_type, model), model, size),),
        capacity_type=model.capacity_type,
        options=model.options,
        rebalances_zones=model.rebalances_zones,
        ends_one_at_a_time=model.ends_one_at_a_time,
    )


def sensible_types(inputs: PassInput, like: Group) -> list[str]:
    """Returns other instance types that can run this group's pods and be sized offline."""
    own = {machine.instance_type for machine in like.machines}
    offered = _sizing(inputs).alternatives_to(like.machines[0]) if own else []
    return [name for name in offered if name not in own]


def model_group(inputs: PassInput, instance_type: str, like: str | None, size: Sizer) -> Group:
    """Returns the group that `like` names, or else the largest general-purpose one."""
    fleet = inputs.world.fleet
    usable = [each for each in fleet.groups if each.machines and each.zones and not each.problem]
    if like is not None:
        ids = groups_named(like, fleet.display_names)
        found = [each for each in usable if each.id in ids]
        if len(found) != 1:
            known = ", ".join(each.title for each in usable) or "none"
            raise BadInput(f"like={like} must name one of the groups that could be read: {known}")
        return found[0]
    if not usable:
        raise BadInput("no group could be read, so there is none to take zones and labels from")
    has_gpus = bool(size(instance_type, usable[0]).gpu_model)

    def unlikeness(group: Group) -> tuple[bool | int, ...]:
        machine = group.machines[0]
        return (
            machine.estimate.labels.get(keys.OS) == "windows",
            bool(gpu_count(machine.estimate.capacity)) != has_gpus,
            bool(_seen_shape(inputs, group).taints),
            group.capacity_type == "spot",
            -group.size.delivered,
            -group.size.maximum,
        )

    return min(usable, key=unlikeness)


def _sizing(inputs: PassInput) -> _Sizing:
    cloud = "aws" if inputs.settings.cloud_provider == "aws" else "oci"
    try:
        return cast(_Sizing, import_module(f"nodetide.clouds.{cloud}.templates.what_if"))
    except ModuleNotFoundError as error:
        raise BadInput(f"sizing a type needs nodetide's {cloud} extra: {error}") from None


def offline_sizer(inputs: PassInput) -> Sizer:
    def size(instance_type: str, like: Group) -> Machine:
        try:
            return _sizing(inputs).size_offline(instance_type, like)
        except BadInput:
            groups = sorted(inputs.world.fleet.groups, key=lambda each: each.id != like.id)
            for machine in (each for group in groups for each in group.machines):
                if machine.instance_type == instance_type.lower():
                    return _bare(machine)
            raise

    return size


def _bare(machine: Machine) -> Machine:
    """Returns the machine without the labels and taints that its group adds."""
    labels = {
        key: value
        for key, value in machine.estimate.labels.items()
        if key in _TYPE_LABELS or key == "beta.kubernetes.io/instance-type"
    }
    return replace(machine, estimate=replace(machine.estimate, labels=labels, taints=()), weight=1)


def _machine(inputs: PassInput, name: str, plain: Machine, model: Group, size: Sizer) -> Machine:
    """Returns the new group's node, with the model group's changes to the default bootstrap."""
    theirs = min(model.machines, key=lambda each: each.estimate.capacity.get(CPU, 0))
    their_plain = _bare(theirs)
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
    seen = _seen_shape(inputs, model)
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


def _seen_shape(inputs: PassInput, group: Group) -> NodeShape:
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
    return labels | {key: own[key] for key in _TYPE_LABELS if key in own}
