"""Checks the discovery of groups, and their settings that are risky on any cloud."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from nodetide.cli.common.wording import some
from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.model.groups import Fleet, Group
from nodetide.model.nodes import Node
from nodetide.model.resources import CPU, MEMORY
from nodetide.model.text import count_of

_ALIKE_WITHIN = 1.15
_TYPO_RATIO = 0.9


def check_fleet(fleet: Fleet) -> Iterator[Finding]:
    if fleet.groups:
        names = some([group.title for group in fleet.groups])
        yield ok("discovery", f"found {count_of(len(fleet.groups), 'group')}: {names}")
    else:
        yield fault(
            "discovery",
            "no group is managed",
            "check the region, and name the groups with --node-group-auto-discovery or --nodes",
        )
    for text in fleet.warnings:
        yield warning("discovery", text, "correct the tag, flag or permission that it names")
    if fleet.paused:
        text = f"group {fleet.paused} is tagged nodetide/paused, which stops all scaling"
        yield warning("groups", text, "remove the tag to resume")
    for group in fleet.groups:
        yield from _check_group(group)
        if unknown := [each for each in group.size.instances if each.drift_unknown]:
            text = f"group {group.title}: drift is unknown for {len(unknown)} of its instances"
            example = f"such as {unknown[0].id}: {unknown[0].drift_unknown}"
            yield warning(
                "groups", f"{text}, {example}", "none is replaced for drift until it is known"
            )


def _check_group(group: Group) -> Iterator[Finding]:
    name, size = f"group {group.title}", group.size
    if group.problem:
        text = f"{name} is left alone: {group.problem}"
        yield fault("groups", text, "fix that, or take the group out of discovery")
        return
    for verb, hold in (("scale up", group.growth_hold), ("scale down", group.shrink_hold)):
        if hold:
            text = f"{name} cannot {verb}: {hold}"
            yield warning("groups", text, "undo that in the cloud, unless intended or temporary")
    if size.minimum == size.maximum:
        text = f"{name} cannot scale: its minimum and its maximum are both {size.minimum}"
        yield warning("groups", text, "lower the minimum, or raise the maximum")
    elif size.target >= size.maximum:
        yield warning("groups", f"{name} is at its maximum of {size.maximum}", "raise the maximum")
    if group.launch_failure:
        text = f"{name} fails to launch: {group.launch_failure.cause}"
        yield warning("groups", text, "fix that, or add a group of another type or zone")
    if _has_unlike_machines(group):
        text = f"{name} mixes sizes ({some([each.instance_type for each in group.machines])})"
        yield warning(
            "groups",
            f"{text}, and nodetide plans as if each new node were the smallest",
            "keep to types with the same CPU and memory in one group",
        )


def _has_unlike_machines(group: Group) -> bool:
    amounts = (
        [machine.estimate.capacity.get(name, 0) for machine in group.machines]
        for name in (CPU, MEMORY)
    )
    return any(each and max(each) > _ALIKE_WITHIN * min(each) for each in amounts)


def missed_tags(wanted: Mapping[str, str], actual: Mapping[str, str]) -> dict[str, str | None]:
    """Returns each wanted key that is not matched, with the tag that was probably meant for it."""
    return {
        key: next((f"{k}={v}" for k, v in sorted(actual.items()) if _resembles(key, k)), None)
        for key, value in wanted.items()
        if key not in actual or value not in ("", actual[key])
    }


def _resembles(wanted: str, key: str) -> bool:
    """Whether `key` looks like a typo of `wanted`. Another cluster's name at its end is not one."""
    (prefix, _, name), (its_prefix, _, its_name) = (
        each.strip().lower().replace("_", "-").rpartition("/") for each in (wanted, key)
    )
    same_name = name == its_name or (name, its_name) == ("enabled", "enable")
    return same_name and SequenceMatcher(None, prefix, its_prefix).ratio() >= _TYPO_RATIO


def check_membership(fleet: Fleet, nodes: Sequence[Node] | None) -> Iterator[Finding]:
    if nodes is None:
        return
    joined = {node.instance_id for node in nodes}
    members = {each.id for group in fleet.groups for each in group.size.instances}
    managed = sum(node.instance_id in members for node in nodes)
    yield ok("discovery", f"{managed} of {count_of(len(nodes), 'node')} are in those groups")
    for group in fleet.groups:
        running = [each.id for each in group.size.instances if each.state == "running"]
        if running and joined.isdisjoint(running):
            yield warning(
                "discovery",
                f"no instance of group {group.title} is a node of this cluster: {some(running)}",
                "unless they are still starting, take the group out of discovery or fix its "
                "bootstrap: instances that never join are terminated",
            )
