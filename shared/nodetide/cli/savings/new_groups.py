"""Chooses the new groups, of other instance types, that are worth simulating."""

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodetide.cli.common.whatif.groups import add_group
from nodetide.cli.common.whatif.sizing import sensible_types
from nodetide.cli.savings.settling import Settled
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group
from nodetide.model.pods import Pod
from nodetide.model.resources import PODS, Resources, total
from nodetide.planning import Capacity, GroupTemplate, rate_of_node
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput

_MOST_MODELS = 3


class Candidate(NamedTuple):
    instance_type: str
    like: Group


class Candidates:
    def __init__(self, settled: Settled, models: Container[str]) -> None:
        """`models` are the ids of the groups that a new one may be like."""
        offered, by_name = settled.inputs, {}
        for each in _other_types(settled, models):
            with suppress(BadInput):
                offered, name = with_group(offered, each)
                by_name[name] = each
        inventory = offered.inventory()
        templates = Capacity(inventory).templates
        self._left = {each: by_name[each.id] for each in templates if each.id in by_name}

    def take_best(self, settled: Settled) -> Candidate | None:
        """Removes and returns the candidate that saves most, judged by resources alone."""
        gains, inputs = dict.fromkeys(self._left, 0.0), settled.inputs
        works = {node: node.work(inputs.at) for node in settled.decision.inventory.nodes}
        movable = sum(map(len, works.values())) * inputs.settings.replace_max_disruption / 100
        for node, work in works.items():
            if not (node.group and work and (rate := rate_of_node(node, inputs.world))):
                continue
            for template, candidate in self._left.items():
                if _pool(candidate.like) == _pool(node.group.cloud):
                    cost = _nodes_for(work, template, movable) * template.price.usd_per_hour
                    gains[template] += max(0.0, rate.usd_per_hour - cost)
        best = max(gains, key=gains.__getitem__, default=None)
        return self._left.pop(best) if best and gains[best] else None


def _nodes_for(pods: Sequence[Pod], template: GroupTemplate, movable: float) -> float:
    """Returns how many nodes the pods need: a fraction if several nodes' pods can share one."""

    def size(load: Resources) -> float:
        return max(n / max(template.node.free.get(name, 0), 1e-9) for name, n in load.items())

    loads = [pod.shape.requests | {PODS: 1} for pod in pods]
    if max(map(size, loads)) > 1:
        return math.inf
    per_node = max(1, int(len(pods) / size(total(loads))))
    if per_node < len(pods):
        return math.ceil(len(pods) / per_node)
    return 1 / max(1, min(per_node, movable) // len(pods))


def _other_types(settled: Settled, models: Container[str]) -> Iterator[Candidate]:
    """Yields other types for the most expensive groups, unless a similar group has that type."""
    groups = {group.id: group for group in settled.inputs.world.fleet.groups}
    spent = {g.group: g.current * (g.usd_per_node_hour or 0) for g in settled.decision.plan.groups}
    seen = {(each.instance_type, _pool(g)) for g in groups.values() for each in g.machines}
    used = (name for name in spent if spent[name] and name in models)
    for name in sorted(used, key=lambda name: -spent[name])[:_MOST_MODELS]:
        with suppress(BadInput):
            for instance_type in sensible_types(settled.inputs, groups[name]):
                if (kind := (instance_type, _pool(groups[name]))) not in seen:
                    seen.add(kind)
                    yield Candidate(instance_type, groups[name])


def _pool(group: Group) -> tuple[object, ...]:
    return group.capacity_type, *(each.estimate.taints for each in group.machines[:1])


def with_group(
    inputs: PassInput, candidate: Candidate, live: Autoscaler | None = None
) -> tuple[PassInput, str]:
    """Adds the candidate as --add-group would. Returns the new input and the group's name."""
    instance_type, like = candidate
    names = {name for each in inputs.world.fleet.display_names.items() for name in each}
    name = instance_type.replace(".", "-")
    while name in names:
        name += "-new"
    return add_group(inputs, name, instance_type, like.id, live=live, from_zero=True), name
