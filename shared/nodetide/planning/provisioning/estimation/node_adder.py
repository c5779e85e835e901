"""Adds the chosen nodes to the simulation, and keeps those that the scheduler's rules would use."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from nodetide.planning.capacity.capacity import add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit, describe
from nodetide.planning.provisioning.expanders.balancing import are_similar
from nodetide.planning.provisioning.expanders.choice import Choice
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings


class NodeAdder:
    """Carries out the expanders' choice on a placement and a scale-up."""

    def __init__(
        self, placement: Placement, scale_up: ScaleUp, fits: TemplateFit, settings: Settings
    ) -> None:
        self._placement, self._scale_up = placement, scale_up
        self._fits, self._settings = fits, settings
        self._owners: dict[int, GroupTemplate] = {}
        self._similar: dict[tuple[GroupTemplate, GroupTemplate], bool] = {}

    def reuse(self, batch: PodBatch) -> list[int]:
        """Places as many of the batch's pods as fit on the nodes so far."""
        taken = self._placement.pack(batch)
        for index, count in Counter(taken).items():
            if template := self._owners.get(index):
                self._scale_up.added_for[template][batch.digest] += count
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
        self._extend(batch, self._by_domain(batch, chosen, peers), most, final=False)
        self._extend(batch, self._by_domain(batch, chosen, peers, useful), most)

    def _by_domain(self, batch: PodBatch, *tiers: list[GroupTemplate]) -> list[list[GroupTemplate]]:
        """Returns, for each topology domain, the groups of the best tier that can grow there."""
        domains: dict[object, list[GroupTemplate]] = {}
        for tier in tiers:
            found = defaultdict(list)
            for template in tier:
                if self._scale_up.headroom(template):
                    found[_domains(batch, template)].append(template)
            for key, templates in found.items():
                domains.setdefault(key, templates if tier is tiers[0] else templates[:1])
        return list(domains.values())

    def _extend(
        self,
        batch: PodBatch,
        domains: list[list[GroupTemplate]],
        most: int | None,
        *,
        final: bool = True,
    ) -> None:
        """Adds nodes in turns until the pods are placed or no topology domain takes another."""
        budget = math.inf if most is None else most
        turns: Counter[int] = Counter()
        stalled: dict[GroupTemplate, str] = {}
        rate, progressed = None, False
        while (left := len(self._placement.left(batch))) and budget > 0:
            picks = self._pick(batch, domains, stalled, turns, left, rate, budget)
            if not picks:
                if not (progressed and stalled):
                    break
                # Pods placed since a domain stalled may have lifted the minimum of a spread.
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
        domains: list[list[GroupTemplate]],
        stalled: dict[GroupTemplate, str],
        turns: Counter[int],
        pods: float,
        rate: float | None,
        budget: float,
    ) -> Counter[GroupTemplate]:
        """Adds enough nodes for the pods to the scale-up, shared among the domains."""
        scale_up, balancing = self._scale_up, self._settings.balance_similar_node_groups
        live = {
            n: [each for each in domain if each not in stalled] for n, domain in enumerate(domains)
        }
        yields = {
            template: self._yield(batch, template)
            for domain in live.values()
            for template in domain
        }
        picks: Counter[GroupTemplate] = Counter()
        while pods > 1e-9 and budget > 0 and (live := {n: v for n, v in live.items() if v}):
            heads = {n: min(v, key=scale_up.size) if balancing else v[0] for n, v in live.items()}
            domain = min(heads, key=lambda n: (turns[n], scale_up.size(heads[n])))
            template = heads[domain]
            if not scale_up.headroom(template):
                live[domain].remove(template)
                continue
            if prepaid := self._prepaid_beside(template, batch, stalled):
                template, yields[prepaid] = prepaid, self._yield(batch, prepaid)
            scale_up.add(template, 1)
            picks[template] += 1
            turns[domain] += 1
            pods -= min(yields[template], rate or math.inf)
            budget -= 1
        return picks

    def _prepaid_beside(
        self, chosen: GroupTemplate, batch: PodBatch, stalled: Container[GroupTemplate]
    ) -> GroupTemplate | None:
        """Returns a prepaid group in the same domains. A spread can use it only with the others."""
        scale_up = self._scale_up
        if not batch.wide_keys or scale_up.is_only_prepaid or not scale_up.has_unused_prepaid:
            return None
        for each in filter(scale_up.unused_prepaid, self._fits.suited(batch)):
            is_usable = each not in stalled and self._fits.per_node(batch, each)
            is_beside = _domains(batch, each) == _domains(batch, chosen)
            if is_usable and is_beside and scale_up.headroom(each):
                return each
        return None

    def _yield(self, batch: PodBatch, template: GroupTemplate) -> float:
        return self._fits.per_node(batch, template) * self._fits.share_of_zones(batch, template)

    def _try(
        self, batch: PodBatch, picks: Counter[GroupTemplate], stalled: dict[GroupTemplate, str]
    ) -> tuple[int, int]:
        """Returns how many pods were placed, and how many of the picked nodes stay."""
        added = {template: self._add(template, count) for template, count in picks.items()}
        taken = self.reuse(batch)
        for template, indices in added.items():
            # Where the cloud picks the zone, a useful launch may lie behind useless ones.
            while (
                not taken
                and len(indices) < len(template.launch_zones)
                and self._scale_up.headroom(template)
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
        """Drops trailing unused nodes only, as each launch's zone follows from those before."""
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
