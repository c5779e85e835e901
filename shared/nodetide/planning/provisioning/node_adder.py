"""Adds the chosen nodes to the simulation, and keeps those that the scheduler's rules would use."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from nodetide.planning.capacity.capacity import add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.balancing import are_similar
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.expanders import Choice
from nodetide.planning.provisioning.fits import Fits, describe
from nodetide.planning.provisioning.placement import Placement
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings


class NodeAdder:
    def __init__(
        self, placement: Placement, scale_up: ScaleUp, fits: Fits, settings: Settings
    ) -> None:
        self._placement, self._scale_up, self._fits, self._settings = (
            placement,
            scale_up,
            fits,
            settings,
        )
        self._owners: dict[int, GroupTemplate] = {}
        self._similar: dict[tuple[GroupTemplate, GroupTemplate], bool] = {}

    def reuse(self, batch: PodBatch) -> list[int]:
        """Seats what it can of the demand on the nodes so far."""
        taken = self._placement.pack(batch)
        for index, count in Counter(taken).items():
            if template := self._owners.get(index):
                self._scale_up.bought_for[template][batch.digest] += count
        return taken

    def build(self, choice: Choice) -> None:
        for batch, openings in choice.openings.items():
            self.reuse(batch)
            if batch.wide_keys:
                openings = openings[:1]
            for number, (templates, count) in enumerate(openings, start=1):
                most = count if number < len(openings) else None
                self._serve(batch, templates, choice, most)

    def _serve(
        self, batch: PodBatch, chosen: list[GroupTemplate], choice: Choice, most: int | None
    ) -> None:
        useful = [template for template in choice.ranked if self._fits.per_node(batch, template)]
        lead = chosen[0]
        if self._settings.balance_similar_node_groups:
            chosen = [each for each in useful if each is lead or self._are_similar(lead, each)]
        if not batch.wide_keys:
            self._extend(batch, [chosen], most)
            return
        peers = [
            template
            for template in choice.finalists
            if template in useful and _machine(template) == _machine(lead)
        ]
        self._extend(batch, self._lanes(batch, chosen, peers), most, final=False)
        self._extend(batch, self._lanes(batch, chosen, peers, useful), most)

    def _lanes(self, batch: PodBatch, *tiers: list[GroupTemplate]) -> list[list[GroupTemplate]]:
        """For each topology domain, the groups of the best tier that can grow there."""
        lanes: dict[object, list[GroupTemplate]] = {}
        for tier in tiers:
            found = defaultdict(list)
            for template in tier:
                if self._scale_up.room(template):
                    found[_domains(batch, template)].append(template)
            for domains, templates in found.items():
                lanes.setdefault(domains, templates if tier is tiers[0] else templates[:1])
        return list(lanes.values())

    def _extend(
        self,
        batch: PodBatch,
        lanes: list[list[GroupTemplate]],
        most: int | None,
        *,
        final: bool = True,
    ) -> None:
        """Adds nodes in turns until the pods are seated or no lane takes another."""
        budget = math.inf if most is None else most
        turns: Counter[int] = Counter()
        stalled: dict[GroupTemplate, str] = {}
        rate, progressed = None, False
        while (left := len(self._placement.left(batch))) and budget > 0:
            picks = self._pick(batch, lanes, stalled, turns, left, rate, budget)
            if not picks:
                if not (progressed and stalled):
                    break
                # Pods placed since a lane stalled may have lifted the minimum of a spread.
                stalled, progressed = {}, False
                continue
            placed, kept = self._try(batch, picks, stalled)
            if placed:
                progressed, budget = True, budget - kept
                rate = placed / max(kept, 1) if placed < left else None
        if final and self._placement.left(batch):
            for template, cause in stalled.items():
                self._fits.rule_out(batch, template, cause)

    def _pick(
        self,
        batch: PodBatch,
        lanes: list[list[GroupTemplate]],
        stalled: dict[GroupTemplate, str],
        turns: Counter[int],
        pods: float,
        rate: float | None,
        budget: float,
    ) -> Counter[GroupTemplate]:
        """Puts into the basket enough nodes for the pods, shared among the lanes."""
        scale_up, balancing = self._scale_up, self._settings.balance_similar_node_groups
        live = {n: [each for each in lane if each not in stalled] for n, lane in enumerate(lanes)}
        yields = {
            template: self._yield(batch, template) for lane in live.values() for template in lane
        }
        picks: Counter[GroupTemplate] = Counter()
        while pods > 1e-9 and budget > 0 and (live := {n: v for n, v in live.items() if v}):
            heads = {n: min(v, key=scale_up.size) if balancing else v[0] for n, v in live.items()}
            lane = min(heads, key=lambda n: (turns[n], scale_up.size(heads[n])))
            template = heads[lane]
            if not scale_up.room(template):
                live[lane].remove(template)
                continue
            scale_up.add(template, 1)
            picks[template] += 1
            turns[lane] += 1
            pods -= min(yields[template], rate or math.inf)
            budget -= 1
        return picks

    def _yield(self, batch: PodBatch, template: GroupTemplate) -> float:
        return self._fits.per_node(batch, template) * self._fits.share_of_zones(batch, template)

    def _try(
        self, batch: PodBatch, picks: Counter[GroupTemplate], stalled: dict[GroupTemplate, str]
    ) -> tuple[int, int]:
        """Returns how many pods were seated, and how many of the picked nodes stay."""
        added = {template: self._add(template, count) for template, count in picks.items()}
        taken = self.reuse(batch)
        for template, indices in added.items():
            # Where the cloud picks the zone, a useful launch may lie behind useless ones.
            while (
                not taken
                and len(indices) < len(template.launch_zones)
                and self._scale_up.room(template)
            ):
                self._scale_up.add(template, 1)
                indices += self._add(template, 1)
                taken = self.reuse(batch)
        used = set(taken)
        for template, indices in added.items():
            if used.isdisjoint(indices):
                refusals = self._placement.simulation.refusals(batch.pod, indices[0])
                stalled[template] = describe(refusals, template) or "other groups took its pods"
        kept = sum(
            self._drop_unused(template, indices, used) for template, indices in added.items()
        )
        return len(taken), kept

    def _add(self, template: GroupTemplate, count: int) -> list[int]:
        zones = self._scale_up.zones(template, self._scale_up.nodes[template] - count)
        indices = add_launches(self._placement.simulation, template, zones)
        self._owners.update(dict.fromkeys(indices, template))
        return indices

    def _drop_unused(self, template: GroupTemplate, indices: Sequence[int], used: set[int]) -> int:
        """Only the last launches can be left out, since each one's zone follows from the others."""
        kept = max((n for n, index in enumerate(indices, start=1) if index in used), default=0)
        for index in indices[kept:]:
            self._placement.simulation.remove(index)
        self._scale_up.add(template, kept - len(indices))
        return kept

    def _are_similar(self, one: GroupTemplate, other: GroupTemplate) -> bool:
        if (one, other) not in self._similar:
            self._similar[one, other] = are_similar(one, other, self._settings)
        return self._similar[one, other]


def _machine(template: GroupTemplate) -> tuple[str, str]:
    return template.machine.instance_type, template.group.cloud.capacity_type


def _domains(batch: PodBatch, template: GroupTemplate) -> object:
    shapes = [template.by_zone[zone].shape for zone in template.launch_zones]
    return frozenset(tuple(shape.labels.get(key) for key in batch.wide_keys) for shape in shapes)
