"""How many of a demand's pods a new node of each group takes, and why it takes none."""

from collections.abc import Sequence

from nodetide.model.world import Picture
from nodetide.planning.capacity.capacity import empty_nodes
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.misses import why_not_again
from nodetide.scheduling.simulation import Refusal


class Fits:
    def __init__(self, offers: Sequence[GroupTemplate], picture: Picture) -> None:
        self._places: dict[GroupTemplate, slice] = {}
        templates: list[NodeTemplate] = []
        for offer in offers:
            start = len(templates)
            templates += offer.by_zone.values()
            self._places[offer] = slice(start, len(templates))
        self._nodes = empty_nodes(templates, picture)
        self._rooms: dict[PodBatch, list[int]] = {}
        self._struck: dict[tuple[PodBatch, GroupTemplate], str] = {}

    def per_node(self, demand: PodBatch, offer: GroupTemplate) -> int:
        """Zero if the group is of no use to the demand."""
        if (demand, offer) in self._struck or why_not_again(offer, demand):
            return 0
        rooms = self._by_zone(demand, offer)
        return max(rooms[zone] for zone in offer.launch_zones)

    def share_of_zones(self, demand: PodBatch, offer: GroupTemplate) -> float:
        """The part of the group's launches that land where the pods can run."""
        rooms = self._by_zone(demand, offer)
        return sum(rooms[zone] > 0 for zone in offer.launch_zones) / len(offer.launch_zones)

    def strike(self, demand: PodBatch, offer: GroupTemplate, cause: str) -> None:
        """Rules out a group for a cause that only the whole cluster shows."""
        self._struck[demand, offer] = cause

    def forget_strikes(self) -> None:
        self._struck.clear()

    @property
    def strikes(self) -> int:
        return len(self._struck)

    def why_not(self, demand: PodBatch, offer: GroupTemplate) -> str | None:
        if self.per_node(demand, offer):
            return None
        if cause := self._struck.get((demand, offer)) or why_not_again(offer, demand):
            return cause
        if zones := [zone for zone, room in self._by_zone(demand, offer).items() if room]:
            return f"its latest launches passed over {', '.join(zones)}, where the pod must run"
        place = self._places[offer]
        by_zone = [self._nodes.refusals(demand.pod, i) for i in range(place.start, place.stop)]
        return describe(min(by_zone, key=len), offer)

    def _by_zone(self, demand: PodBatch, offer: GroupTemplate) -> dict[str, int]:
        if demand not in self._rooms:
            self._rooms[demand] = self._nodes.room(demand.pod).tolist()
        return dict(zip(offer.by_zone, self._rooms[demand][self._places[offer]], strict=True))


def describe(refusals: Sequence[Refusal], offer: GroupTemplate) -> str:
    near_misses = offer.roster.group.near_misses
    own = [each for each in refusals if each.local] or refusals
    return "; ".join(
        f"{each.message} (the tag {near_misses[each.subject]} is close, but does not declare it)"
        if each.subject in near_misses
        else each.message
        for each in own
    )
