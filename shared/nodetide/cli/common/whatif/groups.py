"""--add-group: adds a node group that does not exist, modelled on one that does."""

from msgspec.structs import replace

from nodetide.cli.common.whatif.node_template import new_machine, seen_shape
from nodetide.cli.common.whatif.sizing import Sizer, offline_sizer
from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group, Size, groups_named
from nodetide.model.resources import gpu_count
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput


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
    size = live.estimate_type if live else offline_sizer(inputs)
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
        machines=(new_machine(inputs, name, size(instance_type, model), model, size),),
        capacity_type=model.capacity_type,
        options=model.options,
        rebalances_zones=model.rebalances_zones,
        ends_one_at_a_time=model.ends_one_at_a_time,
    )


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
            bool(seen_shape(inputs, group).taints),
            group.capacity_type == "spot",
            -group.size.delivered,
            -group.size.maximum,
        )

    return min(usable, key=unlikeness)
