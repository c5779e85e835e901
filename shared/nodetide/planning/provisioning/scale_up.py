"""The nodes that this pass means to buy, kept within every limit."""

from collections import Counter, defaultdict
from copy import copy

from nodetide.planning.capacity.limits import Limits
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.health import why_group_cannot_grow
from nodetide.settings import Settings

_UNLIMITED = 2**31


class ScaleUp:
    def __init__(
        self, offers: list[GroupTemplate], limits: Limits, settings: Settings, now: float
    ) -> None:
        self.nodes: Counter[GroupTemplate] = Counter()
        self.bought_for: defaultdict[GroupTemplate, Counter[str]] = defaultdict(Counter)
        self.trial_for: defaultdict[GroupTemplate, set[str]] = defaultdict(set)
        self.requests: defaultdict[GroupTemplate, Counter[str]] = defaultdict(Counter)
        """By ProvisioningRequest, how many of the pods in `bought_for` are its own."""
        self._limits = limits.copy()
        self._left = settings.max_nodes_per_scaleup or _UNLIMITED
        self._holds = {offer: why_group_cannot_grow(offer.roster, now) for offer in offers}
        self._owed = {offer: offer.launches_owed for offer in offers}
        self._start = {offer: offer.target_after(0) for offer in offers}

    def sequel(self) -> "ScaleUp":
        """An empty basket for what may be bought on top of this one."""
        sequel = copy(self)
        sequel.nodes, sequel.bought_for = Counter(), defaultdict(Counter)
        sequel.trial_for, sequel.requests = defaultdict(set), defaultdict(Counter)
        sequel._limits = self._limits.copy()
        sequel._owed = {offer: owed + self.nodes[offer] for offer, owed in self._owed.items()}
        sequel._start = {offer: self.size(offer) for offer in self._start}
        return sequel

    def add(self, offer: GroupTemplate, count: int) -> None:
        self.nodes[offer] += count
        self._limits.add(offer.largest, count)
        self._left -= count

    def size(self, offer: GroupTemplate) -> int:
        return self._start[offer] + self.nodes[offer] * offer.weight

    def zones(self, offer: GroupTemplate, start: int = 0) -> list[str]:
        """Where its nodes will be, from the one of that number on."""
        numbers = range(start, self.nodes[offer])
        return [offer.zone_of_launch(self._owed[offer] + number) for number in numbers]

    def room(self, offer: GroupTemplate) -> int:
        return self._tightest(offer)[0]

    def room_in_all(self) -> int:
        return min(self._left, self._limits.nodes_left())

    def why_no_room(self, offer: GroupTemplate) -> str | None:
        room, cause = self._tightest(offer)
        return None if room else cause

    def _tightest(self, offer: GroupTemplate) -> tuple[int, str]:
        if hold := self._holds[offer]:
            return 0, hold
        maximum = offer.roster.group.size.maximum
        in_cluster, flag = self._limits.room_for(offer.largest)
        bounds = [
            (max(0, (maximum - self.size(offer)) // offer.weight), f"at its maximum of {maximum}"),
            (in_cluster, f"another node would exceed {flag}"),
            (self._left, "this pass has reached --max-nodes-per-scaleup"),
        ]
        return min(bounds, key=lambda bound: bound[0])
