"""How many of a batch's pods a new node of each group takes, and why it takes none."""

from collections.abc import Container, Sequence
from itertools import count

import numpy as np

from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.misses import why_not_again
from nodetide.scheduling.checks import Refusal


class Fits:
    def __init__(self, capacity: Capacity) -> None:
        self._places: dict[GroupTemplate, dict[str, int]] = {}
        self._owners: list[GroupTemplate] = []
        for template in capacity.templates:
            self._places[template] = dict(zip(template.by_zone, count(len(self._owners))))
            self._owners += [template] * len(template.by_zone)
        nodes = [node for each in capacity.templates for node in each.by_zone.values()]
        self._nodes = capacity.empty_nodes(nodes)
        self._rooms: dict[PodBatch, dict[int, int]] = {}
        self._ruled_out: dict[tuple[PodBatch, GroupTemplate], str] = {}

    def suited(self, batch: PodBatch) -> list[GroupTemplate]:
        """The groups that launch a node that could run the pods, by its shape alone."""
        owners = dict.fromkeys(self._owners[place] for place in self._room(batch))
        return [template for template in owners if self.share_of_zones(batch, template)]

    def fits_any(self, batch: PodBatch, templates: Container[GroupTemplate]) -> bool:
        owners = (self._owners[place] for place in self._room(batch))
        return any(each in templates and self.per_node(batch, each) for each in owners)

    def per_node(self, batch: PodBatch, template: GroupTemplate) -> int:
        """Zero if the group is of no use to the batch."""
        if (batch, template) in self._ruled_out or why_not_again(template, batch):
            return 0
        return max(self._by_launch_zone(batch, template))

    def share_of_zones(self, batch: PodBatch, template: GroupTemplate) -> float:
        """The part of the group's launches that land where the pods can run."""
        return sum(map(bool, self._by_launch_zone(batch, template))) / len(template.launch_zones)

    def rule_out(self, batch: PodBatch, template: GroupTemplate, cause: str) -> None:
        """Rules out a group for a cause that only the whole cluster shows."""
        self._ruled_out[batch, template] = cause

    def forget_ruled_out(self) -> None:
        self._ruled_out.clear()

    @property
    def ruled_out(self) -> int:
        return len(self._ruled_out)

    def why_not(self, batch: PodBatch, template: GroupTemplate) -> str | None:
        if self.per_node(batch, template):
            return None
        if cause := self._ruled_out.get((batch, template)) or why_not_again(template, batch):
            return cause
        places = self._places[template]
        if zones := [zone for zone, place in places.items() if place in self._room(batch)]:
            return f"its latest launches passed over {', '.join(zones)}, where the pod must run"
        by_zone = [self._nodes.refusals(batch.pod, place) for place in places.values()]
        return describe(min(by_zone, key=len), template)

    def _by_launch_zone(self, batch: PodBatch, template: GroupTemplate) -> list[int]:
        room, places = self._room(batch), self._places[template]
        return [room.get(places[zone], 0) for zone in template.launch_zones]

    def _room(self, batch: PodBatch) -> dict[int, int]:
        """By place, where there is any."""
        if batch not in self._rooms:
            room = self._nodes.room(batch.pod)
            places = np.flatnonzero(room)
            self._rooms[batch] = dict(zip(places.tolist(), room[places].tolist(), strict=True))
        return self._rooms[batch]


def describe(refusals: Sequence[Refusal], template: GroupTemplate) -> str:
    near_misses = template.group.cloud.near_misses
    own = [each for each in refusals if each.local] or refusals
    return "; ".join(
        f"{each.message} (the tag {near_misses[each.subject]} is close, but does not declare it)"
        if each.subject in near_misses
        else each.message
        for each in own
    )
