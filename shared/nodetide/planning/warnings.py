"""Warnings about the settings and the bill."""

from collections.abc import Iterator
from contextlib import suppress

from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import groups_named, resolve_group
from nodetide.model.plan import Cost
from nodetide.model.world import World
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.limits import gpu_models, gpus_of_type
from nodetide.planning.disruption.checks.budget_flag import short_openings
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.readiness import lacks_accelerators, missing_driver
from nodetide.planning.provisioning.expanders.priorities import parse_priorities
from nodetide.settings import Settings


def standing_warnings(inventory: Inventory) -> Iterator[str]:
    """Yields the warnings about settings and devices that hold whatever the pass decides."""
    yield from (*inventory.settings.warnings, *inventory.world.fleet.warnings)
    yield from unmatched_settings(inventory.world, inventory.settings)
    yield from short_openings(inventory)
    yield from _missing_devices(inventory)
    for pause in inventory.mode.pauses:
        if pause.group and not any(pause.is_for(group.cloud) for group in inventory.groups):
            yield f"{keys.PAUSE_CONFIG_MAP} names {pause.group}, which is not a managed group"
    if inventory.mode.degraded:
        yield f"only scale-ups and forced drains continue: {inventory.mode.degraded}"


def _missing_devices(inventory: Inventory) -> Iterator[str]:
    for group in (each for each in inventory.groups if each.sees_devices):
        ready = [
            (n, n.instance.instance_type) for n in group.nodes if n.instance and n.status == "ready"
        ]
        expected = {kind: group.expected_shape(kind) for kind in {kind for _, kind in ready}}
        for node, kind in ready:
            due = expected[kind]
            if lacks_accelerators(node.obj, due) and (driver := missing_driver(node.obj, due)):
                yield (
                    f"group {group.cloud.title}: {driver} has published no complete pool of "
                    f"ResourceSlices for node {node.name}; check the driver's pod there"
                )
                break


def cost_warnings(capacity: Capacity, cost: Cost) -> Iterator[str]:
    if not cost.limit:
        return
    flag = f"--max-usd-per-hour={cost.limit:g}"
    if cost.excess:
        yield f"the bill is ${cost.excess:,.3f} an hour above {flag}; no node is removed for that"
    if cost.estimated or any(each.rate.estimated for each in capacity.templates):
        yield f"{flag} relies on estimated prices: give your own with --prices"


def unmatched_settings(world: World, settings: Settings) -> Iterator[str]:
    """Warns of each limit, budget, window (open or not) and priority that matches no group."""
    groups = world.fleet.groups
    names = world.fleet.display_names
    named = [("--schedule", name) for window in settings.schedule for name, _ in window.minimums]
    budgeted = (each.group for each in settings.disruption_budget if each.group)
    named += [("--disruption-budget", name) for name in budgeted if not groups_named(name, names)]
    for flag, name in named:
        try:
            resolve_group(name, names)
        except BadInput as error:
            is_shared = name in names.values()
            yield (
                f"{flag}: {error}"
                if is_shared
                else f"{flag} names {name}, which is not a managed group"
            )
    if world.prepaid and not any(group.problem for group in groups):
        pure = (group for group in groups if not group.mixes_markets)
        types = {group.list_key(each.instance_type) for group in pure for each in group.machines}
        for key in sorted(world.prepaid.keys() - types):
            yield f"--prices has prepaid {key}, which is billed, but no group is sure to use it"
    models = gpu_models(world.fleet)
    shapes = [machine.estimate for group in groups for machine in group.machines]
    if settings.gpu_total:
        members = {each.id for group in groups for each in group.size.instances}
        shapes += [node.shape for node in world.cluster.nodes if node.instance_id in members]
    for kind in settings.gpu_total:
        if not any(gpus_of_type(shape, kind, models) for shape in shapes):
            known = ", ".join(sorted({*models, *models.values()})) or "no GPUs"
            yield f"--gpu-total for {kind} matches no group, so limits nothing; they have {known}"
    if "priority" in settings.expander:
        # A ConfigMap that cannot be used at all has a warning of its own.
        with suppress(ValueError):
            for priority, pattern in parse_priorities(world.priorities, names):
                if not any(map(pattern.matches, names)):
                    yield (
                        f"{pattern.text!r}, of priority {priority} in the ConfigMap "
                        f"{keys.PRIORITY_CONFIG_MAP}, matches no group"
                    )
