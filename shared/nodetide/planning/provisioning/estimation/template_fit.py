"""Works out how many of a batch's pods fit on a new node of each group, or why none does."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import reduce
from itertools import count
from operator import and_

import numpy as np

from nodetide.model import keys
from nodetide.model.resources import Resources
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch, may_need_devices
from nodetide.planning.provisioning.estimation.unsuitable_nodes import why_unsuitable
from nodetide.scheduling.arrays import IntArray
from nodetide.scheduling.filters.result import Refusal

_LABEL_REFUSALS = ("node-selector", "node-affinity")


class TemplateFit:
    """Tries batches on an empty node of each group and zone, and caches the results."""

    def __init__(self, capacity: Capacity) -> None:
        self._places: dict[GroupTemplate, dict[str, int]] = {}
        self._owners: list[GroupTemplate] = []
        for template in capacity.templates:
            self._places[template] = dict(zip(template.by_zone, count(len(self._owners))))
            self._owners += [template] * len(template.by_zone)
        nodes = [node for each in capacity.templates for node in each.by_zone.values()]
        self._nodes = capacity.empty_nodes(nodes)
        self._free = [node.free for node in nodes]
        self._with_devices = np.array([bool(n.shape.device_pools) for n in nodes], np.bool_)
        self._requests: dict[PodBatch, Resources] = {}
        self._free_columns: dict[str, IntArray] = {}
        self._slots: dict[PodBatch, dict[int, int]] = {}
        self._ruled_out: dict[tuple[PodBatch, GroupTemplate], str] = {}

    def suited(self, batch: PodBatch) -> list[GroupTemplate]:
        """Returns the groups whose node template could run the pods."""
        owners = dict.fromkeys(self._owners[place] for place in self._slots_of(batch))
        return [template for template in owners if self.share_of_zones(batch, template)]

    def paused(self, batch: PodBatch) -> list[GroupTemplate]:
        """Returns the groups that suit the pods, but are paused."""
        return [] if batch.overrides_pause else [e for e in self.suited(batch) if e.group.pause]

    def fits_any(self, batch: PodBatch, templates: Container[GroupTemplate]) -> bool:
        owners = (self._owners[place] for place in self._slots_of(batch))
        return any(each in templates and self.per_node(batch, each) for each in owners)

    def per_node(self, batch: PodBatch, template: GroupTemplate) -> int:
        """Returns how many of the pods fit on a new node. Zero if the group is ruled out."""
        if (batch, template) in self._ruled_out or why_unsuitable(template, batch):
            return 0
        if template.group.pause and not batch.overrides_pause:
            return 0
        if batch.domain and not template.promises(batch.domain):
            return 0
        return max(self._by_launch_zone(batch, template))

    def free(self, template: GroupTemplate) -> Resources:
        """Returns a new node's free capacity, with the devices that its daemon pods leave."""
        free, place = template.node.free, min(self._places[template].values())
        if not self._with_devices[place]:
            return free
        left = self._nodes.free_devices(place)
        return free | {pool.driver: left[pool.driver] for pool in template.node.shape.device_pools}

    def requests(self, batch: PodBatch) -> Resources:
        """Returns a pod's requests, with the fewest devices that it takes on a new node."""
        if batch not in self._requests:
            asks = may_need_devices(batch.shape)
            places = [each for each in self._slots_of(batch) if asks and self._with_devices[each]]
            taken = self._devices_taken(batch, places) if places else {}
            self._requests[batch] = batch.shape.requests | taken
        return self._requests[batch]

    def share_of_zones(self, batch: PodBatch, template: GroupTemplate) -> float:
        """Returns the share of the group's launches that land where the pods can run."""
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
        if cause := self._ruled_out.get((batch, template)) or why_unsuitable(template, batch):
            return cause
        if template.group.pause and self.share_of_zones(batch, template):
            return template.group.pause
        places = self._places[template]
        if batch.domain.get(keys.NODE_GROUP, template.id) != template.id:
            return "it is another group"
        if zones := [zone for zone, place in places.items() if place in self._slots_of(batch)]:
            if batch.domain and not template.promises(batch.domain):
                names = " and ".join(sorted(batch.domain.keys() - {keys.NODE_GROUP}))
                return f"the cloud chooses where its nodes go, so it cannot guarantee one {names}"
            return f"its latest launches skipped {', '.join(zones)}, where the pod must run"
        return describe(self._refusals(batch, template), template)

    def nearest_first(self, batch: PodBatch) -> Iterator[GroupTemplate]:
        """Yields all groups, those that come closest to fitting the pods first.

        They are ordered by the labels and kinds of resource that they lack, then by how many
        filters refuse them, then by how far they fall short in size.
        """
        if not self._owners:
            return
        unlike = (~self._nodes.selected_by(batch.pod)).astype(np.int64)
        unlike += ~self._with_devices & batch.shape.has_resource_claims
        least_share = np.ones(len(self._owners))
        for name, amount in batch.shape.requests.items():
            if amount:
                unlike += self._free_of(name) <= 0
                np.minimum(least_share, self._free_of(name) / amount, out=least_share)
        order = np.lexsort((-least_share, self._nodes.failed_filters(batch.pod), unlike))
        seen = set()
        for template in (self._owners[place] for place in order):
            if template not in seen:
                seen.add(template)
                yield template

    def undeclared_label(self, batch: PodBatch, template: GroupTemplate) -> str | None:
        """Returns a label that the pods select, and that a node might get only after it starts."""
        if template.learned or not (batch.shape.node_selector or batch.shape.node_terms):
            return None
        known = {"", "metadata.name", keys.HOSTNAME, *template.node.shape.labels}
        refusals = self._refusals(batch, template)
        lacked = (each.subject for each in refusals if each.code in _LABEL_REFUSALS)
        return next((key for key in lacked if key not in known), None)

    def _devices_taken(self, batch: PodBatch, places: Sequence[int]) -> Counter[str]:
        nodes, falls = self._nodes.fork(), []
        for place in {self._owners[place]: place for place in places}.values():
            if batch.shares_a_claim:
                nodes.bind(batch.pod, place)
            before = nodes.free_devices(place)
            nodes.bind(batch.pod, place)
            falls.append(before - nodes.free_devices(place))
            for _ in range(1 + batch.shares_a_claim):
                nodes.unbind(batch.pod, place)
        return reduce(and_, falls)

    def _refusals(self, batch: PodBatch, template: GroupTemplate) -> list[Refusal]:
        places = self._places[template].values()
        return min((self._nodes.refusals(batch.pod, place) for place in places), key=len)

    def _free_of(self, resource: str) -> IntArray:
        if resource not in self._free_columns:
            self._free_columns[resource] = np.array([each.get(resource, 0) for each in self._free])
        return self._free_columns[resource]

    def _by_launch_zone(self, batch: PodBatch, template: GroupTemplate) -> list[int]:
        fit_count, places = self._slots_of(batch), self._places[template]
        return [fit_count.get(places[zone], 0) for zone in template.launch_zones]

    def _slots_of(self, batch: PodBatch) -> dict[int, int]:
        """Returns how many of the pods fit on each empty node that takes any, by its index."""
        if batch not in self._slots:
            fit_count = self._nodes.free_slots(batch.pod)
            places = np.flatnonzero(fit_count)
            self._slots[batch] = dict(zip(places.tolist(), fit_count[places].tolist(), strict=True))
        return self._slots[batch]


def describe(refusals: Sequence[Refusal], template: GroupTemplate) -> str:
    near_misses = template.group.cloud.near_misses
    own = [each for each in refusals if each.local] or refusals
    return "; ".join(
        f"{each.message} (the tag {near_misses[each.subject]} is close, but does not declare it)"
        if each.subject in near_misses
        else each.message
        for each in own
    )
