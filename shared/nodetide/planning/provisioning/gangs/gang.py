"""Gangs: pods that must share a topology domain, such as a zone, and the domains open to them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nodetide.model import keys
from nodetide.model.pods import PodTerm
from nodetide.model.selectors import Labels
from nodetide.planning.capacity.platforms import restricted
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch, domain_keys_of
from nodetide.scheduling.index.shape_index import SelectorIndex
from nodetide.scheduling.simulation import Mask, Simulation

_Terms = tuple[PodTerm, ...]


@dataclass(frozen=True, eq=False)
class Gang:
    """Batches of pods that must all run in one topology domain."""

    members: Mapping[PodBatch, Sequence[str]]
    """Each with the topology keys whose values it shares with the others."""
    affinity: tuple[PodTerm, ...] = ()
    among: Sequence[Labels] = ()
    """If there are any, its domain has the labels of one of these."""

    @property
    def keys(self) -> list[str]:
        return sorted({key for own in self.members.values() for key in own})

    @property
    def is_only_by_affinity(self) -> bool:
        return all({*own} <= {*domain_keys_of(b.shape.affinity)} for b, own in self.members.items())

    def hosts(self, simulation: Simulation) -> list[Labels]:
        """Returns the labels of each node that has a pod which the gang's affinity selects."""
        hosts = _indices(simulation.hosts_of(self.affinity)) if self.affinity else []
        return [simulation.labels(each) for each in hosts]

    def occupied(self, simulation: Simulation) -> list[Labels]:
        return domains_of(self.hosts(simulation), domain_keys_of(self.affinity))

    def domains(
        self, simulation: Simulation, templates: Iterable[GroupTemplate] = ()
    ) -> list[Labels]:
        """Returns the domains that it may use: those of nodes that fit a member, and of groups."""
        fitting = {
            i for each in self.members for i in _indices(simulation.free_slots(each.pod) > 0)
        }
        new = [node.shape.labels for each in templates for node in each.by_zone.values()]
        occupied = self.occupied(simulation) or [{}]
        allowed = [one | other for one in self.among or [{}] for other in occupied]
        return [
            domain
            for domain in domains_of([*map(simulation.labels, fitting), *new], self.keys)
            if any(each.items() <= domain.items() for each in allowed)
            if all(_may_run_in(batch, domain, own) for batch, own in self.members.items())
        ]

    def confine(self, batches: Iterable[PodBatch], domain: Labels) -> list[PodBatch]:
        """Returns the batches with a node selector that keeps the gang's members to the domain."""
        return [
            _confined(batch, {key: domain[key] for key in self.members.get(batch, ())})
            for batch in batches
        ]


def find_gangs(batches: Sequence[PodBatch], simulation: Simulation) -> Iterator[Gang]:
    """Finds the pods with required affinity to each other, or to one pending pod, by topology."""
    by_affinity = defaultdict(list)
    for batch in batches:
        if domain_keys_of(batch.shape.affinity) and not batch.domain:
            by_affinity[batch.shape.affinity].append(batch)
    led: set[PodBatch] = set()
    selected = _selected(by_affinity, batches, simulation)
    for terms, members in by_affinity.items():
        occupied = Gang({}, terms).occupied(simulation)
        if not any(simulation.selects(terms, each.pod) for each in members):
            leaders = [] if occupied else selected[terms]
            if sum(len(each.pods) for each in leaders) != 1:
                continue
            if not (domain_keys_of(leaders[0].shape.affinity) or leaders[0] in led):
                members = leaders + members
                led.update(leaders)
        if len(occupied) <= 1:
            yield Gang(dict.fromkeys(members, domain_keys_of(terms)), terms)


def _selected(
    rules: Collection[_Terms], batches: Sequence[PodBatch], simulation: Simulation
) -> defaultdict[_Terms, list[PodBatch]]:
    index, found = SelectorIndex[_Terms](), defaultdict(list)
    for terms in rules:
        index.add(terms[0].selector, terms)
    for batch in batches if rules else ():
        for terms in index.candidates(batch.shape.labels):
            if simulation.selects(terms, batch.pod):
                found[terms].append(batch)
    return found


def _confined(batch: PodBatch, domain: Labels) -> PodBatch:
    if not domain:
        return batch
    return replace(batch, pods=restricted(batch.pods, domain), domain={**batch.domain, **domain})


def domains_of(nodes: Iterable[Labels], names: Sequence[str]) -> list[Labels]:
    found = {tuple(each[key] for key in names) for each in nodes if all(k in each for k in names)}
    return [dict(zip(names, values, strict=True)) for values in sorted(found)]


def describe(domain: Labels) -> str:
    return " and ".join(
        f"group {value}" if key == keys.NODE_GROUP else f"{key}={value}"
        for key, value in domain.items()
    )


def names_of(topology_keys: Iterable[str]) -> str:
    return " and ".join("group" if key == keys.NODE_GROUP else key for key in topology_keys)


def _indices(nodes: Mask) -> list[int]:
    return [int(each) for each in np.flatnonzero(nodes)]


def _may_run_in(batch: PodBatch, domain: Labels, names: Sequence[str]) -> bool:
    selector = batch.shape.node_selector
    return all(selector.get(key, domain[key]) == domain[key] for key in names)
