"""Tries a gang in each topology domain, and chooses among those that can hold all of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodetide.model.selectors import Labels
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.health import why_group_is_unable_to_grow
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.estimator import Estimate, Estimator
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.expanders.choice import Options, choose
from nodetide.planning.provisioning.gangs.gang import (
    Gang,
    describe,
    domains_of,
    find_gangs,
    names_of,
)
from nodetide.planning.provisioning.gangs.owners import gangs_by_job, is_divisible, split_by_job
from nodetide.planning.provisioning.pod_reasons import PodReasons
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.scheduling.simulation import Simulation

_MOST_ITERATIONS = 4
_OUTRANKED = "other pending pods take the nodes that its gang would need"


@dataclass(frozen=True, eq=False)
class Attempt:
    """The result of simulating a gang's scale-up in one domain."""

    domain: Labels
    """Empty if the pods may go anywhere."""
    estimate: Estimate
    estimator: Estimator
    missing: int
    """How many pods get no node."""
    causes: str

    @property
    def shortfall(self) -> str:
        where = f"in {describe(self.domain)}, " if self.domain else ""
        return f"{where}{count_of(self.missing, 'pod')} would still have no node ({self.causes})"


@dataclass(frozen=True)
class Refusal:
    """Why no domain can hold a gang."""

    why: str
    groups: dict[str, str]
    """By id, what rules out each group that suits the pods."""


@dataclass(eq=False)
class DomainChoice:
    """Chooses a domain for each gang by simulating its scale-up there."""

    capacity: Capacity
    fits: TemplateFit
    plan: PlanBuilder
    estimator: Callable[[Simulation, ScaleUp], Estimator]

    def attempt(
        self, domain: Labels, batches: Sequence[PodBatch], simulation: Simulation, base: ScaleUp
    ) -> Attempt:
        """Estimates the nodes that the pods need in the domain, without adding any."""
        estimator = self.estimator(simulation, base.on_top())
        estimate = estimator.by_expanders(batches, estimator.settings.expander)
        unplaced = estimate.placement.unplaced()
        reasons = PodReasons(self.capacity, self.fits, estimator.scale_up, self.plan)
        missing = sum(len(estimate.placement.left(each)) for each in unplaced)
        causes = reasons.summary(unplaced[0]) if unplaced else ""
        return Attempt(domain, estimate, estimator, missing, causes)

    def suited(self, gang: Gang) -> list[GroupTemplate]:
        return list(dict.fromkeys(each for b in gang.members for each in self.fits.suited(b)))

    def best(
        self,
        gang: Gang,
        attempts: Sequence[Attempt],
        batches: Sequence[PodBatch],
        simulation: Simulation,
        base: ScaleUp,
    ) -> Attempt | None:
        """Returns the attempt that leaves the fewest pods pending.

        `batches` are not yet confined.
        """
        none_holds_it = all(each.missing for each in attempts)
        if none_holds_it and (anywhere := self._unconfined(gang, batches, simulation, base)):
            return anywhere
        fewest = min((each.missing for each in attempts), default=0)
        attempts = [each for each in attempts if each.missing == fewest]
        if len(attempts) < 2:
            return next(iter(attempts), None)
        ranks = self._ranks(attempts, batches, base)

        def key(attempt: Attempt) -> tuple[int, bool, int, float]:
            estimate, paid = attempt.estimate, attempt.estimate.nodes - attempt.estimate.prepaid
            return (
                sum(estimate.pods_on_new_nodes().values()),
                bool(estimate.nodes) or not self._was_ordered_in(attempt.domain, batches),
                max((ranks[each] for each in paid), default=0),
                estimate.usd_per_hour,
            )

        return min(attempts, key=key)

    def confine_pending(
        self, batches: Sequence[PodBatch], simulation: Simulation, scale_up: ScaleUp
    ) -> tuple[list[PodBatch], dict[PodBatch, Refusal]]:
        """Returns the pods to add nodes for, each gang kept to a domain, and the refused pods."""
        batches = list(split_by_job(batches, self.capacity.inventory.cluster))
        gangs = [each for each in find_gangs(batches, simulation) if self.suited(each)]
        if not gangs:
            return list(batches), {}
        base = scale_up.over_several_passes()
        with base.despite_pauses():
            outranked: dict[Gang, list[Labels]] = {
                part: [] for gang in gangs for part in self._parts(gang, simulation, base)
            }
            for _ in range(_MOST_ITERATIONS):
                chosen = dict(self._choose_each(outranked, simulation, base))
                served, refused = _apply(chosen, batches)
                whole = {
                    g: a for g, a in chosen.items() if isinstance(a, Attempt) and not a.missing
                }
                if not whole or len(served) == sum(len(gang.members) for gang in whole):
                    break
                # The gangs were tried without the other pods, which draw on the same limits.
                together = self.attempt({}, list(served.values()), simulation, base)
                left = together.estimate.placement.left
                short = [gang for gang in whole if any(left(served[b]) for b in gang.members)]
                if not short:
                    break
                for gang in short:
                    outranked[gang].append(whole[gang].domain)
            else:
                dropped = {g: Refusal(_OUTRANKED, {}) for g in short if not self._is_divisible(g)}
                served, refused = _apply(chosen | dropped, batches)
        return list(served.values()), refused

    def _is_divisible(self, gang: Gang) -> bool:
        return is_divisible(gang, self.capacity.inventory.cluster)

    def _attempts(
        self, gang: Gang, simulation: Simulation, base: ScaleUp, but: Sequence[Labels] = ()
    ) -> list[Attempt]:
        return [
            self.attempt(domain, gang.confine(gang.members, domain), simulation, base)
            for domain in gang.domains(simulation, self.suited(gang))
            if domain not in but
        ]

    def _parts(self, gang: Gang, simulation: Simulation, base: ScaleUp) -> list[Gang]:
        """Splits a gang by Job if no domain holds it whole. The parts go where most pods fit."""
        if self._is_divisible(gang):
            return [gang]
        gang = replace(gang, among=self._half_launched(gang, simulation))
        if len(parts := gangs_by_job(gang)) == 1:
            return [gang]
        attempts = self._attempts(gang, simulation, base)
        best = self.best(gang, attempts, list(gang.members), simulation, base)
        if best and not best.missing:
            return [gang]
        among = [best.domain] if best and best.estimate.placement.count() else gang.among
        return [replace(each, among=among) for each in parts if self.suited(each)]

    def _half_launched(self, gang: Gang, simulation: Simulation) -> list[Labels]:
        """Returns the domains of a failed scale-up's starting nodes, where the gang will begin."""
        failed = (each for each in self.suited(gang) if why_group_is_unable_to_grow(each.group))
        coming = (index for each in failed for index in self.capacity.upcoming.get(each.id, ()))
        return domains_of(map(simulation.labels, coming), gang.keys)

    def _choose_each(
        self, outranked: dict[Gang, list[Labels]], simulation: Simulation, base: ScaleUp
    ) -> Iterator[tuple[Gang, Attempt | Refusal]]:
        for gang, lost in outranked.items():
            attempts = self._attempts(gang, simulation, base, but=lost)
            best = self.best(gang, attempts, list(gang.members), simulation, base)
            if best and (
                not best.missing or (self._is_divisible(gang) and best.estimate.placement.count())
            ):
                simulation, base = best.estimate.placement.simulation, best.estimator.scale_up
                yield gang, best
            elif not self._is_divisible(gang):
                cause = _OUTRANKED if lost and not best else None
                why = why_no_domain(gang, simulation, best, cause)
                groups = {each.id: _why_not(each, gang, attempts) for each in self.suited(gang)}
                yield gang, Refusal(why, groups)

    def _unconfined(
        self, gang: Gang, batches: Sequence[PodBatch], simulation: Simulation, base: ScaleUp
    ) -> Attempt | None:
        """Tries the gang without a domain, for groups that span several.

        One node is in one domain, wherever the cloud puts it. Members that run are idle without the
        rest, which is worth some launches that miss their domain, as long as the rest need no more
        nodes than those members are on.
        """
        hosts = gang.hosts(simulation)
        is_confined = not gang.is_only_by_affinity if hosts else gang.among
        if is_confined:
            return None
        attempt = self.attempt({}, batches, simulation, base)
        placement = attempt.estimate.placement
        nodes = {index for indices in placement.indices.values() for index in indices}
        has_keys = domains_of(map(placement.simulation.labels, nodes), gang.keys)
        is_small = len(nodes) <= max(1, len(hosts))
        return attempt if not attempt.missing and is_small and has_keys else None

    def _ranks(
        self, attempts: Sequence[Attempt], batches: Sequence[PodBatch], base: ScaleUp
    ) -> dict[GroupTemplate, int]:
        """Ranks the attempts' groups by the expanders. The best share rank 0."""
        used = {t for each in attempts for t in each.estimate.nodes}
        if not (templates := [each for each in self.capacity.templates if each in used]):
            return {}
        self.fits.forget_ruled_out()
        counts, how = {batch: len(batch.pods) for batch in batches}, attempts[0].estimator
        options = Options(counts, templates, self.fits, base)
        choice = choose(options, how.settings.expander, how.priorities, how.now)
        return {each: 0 if each in choice.finalists else n for n, each in enumerate(choice.ranked)}

    def _was_ordered_in(self, domain: Labels, batches: Sequence[PodBatch]) -> bool:
        orders = (t.group.state.order for t in self.capacity.templates if t.promises(domain))
        return any(batch.digest in each.bought_for for each in orders if each for batch in batches)


def why_no_domain(
    gang: Gang, simulation: Simulation, best: Attempt | None, cause: str | None = None
) -> str:
    pods = count_of(sum(len(each.pods) for each in gang.members), "pod")
    if occupied := gang.occupied(simulation):
        need = f"join the others in {describe(occupied[0])}"
    elif len(gang.among) == 1:
        need = f"be in {describe(gang.among[0])}"
    else:
        need = f"share one {names_of(gang.keys)}, and none can hold them all"
    cause = best.shortfall if best else cause or "no group launches a node there that suits them"
    return f"{pods} must {need}: {cause}"


def _why_not(template: GroupTemplate, gang: Gang, attempts: Sequence[Attempt]) -> str:
    for each in attempts:
        if template.promises(each.domain):
            return (
                f"{describe(each.domain)} would lack capacity for {count_of(each.missing, 'pod')}"
            )
    own = domains_of([template.node.shape.labels], gang.keys)
    if own and template.promises(own[0]):
        return f"the pods cannot use {describe(own[0])}"
    return f"it cannot guarantee one {names_of(gang.keys)}"


def _apply(
    chosen: dict[Gang, Attempt | Refusal], batches: Sequence[PodBatch]
) -> tuple[dict[PodBatch, PodBatch], dict[PodBatch, Refusal]]:
    served, refused = {batch: batch for batch in batches}, dict[PodBatch, Refusal]()
    for gang, outcome in chosen.items():
        if isinstance(outcome, Refusal):
            refused |= {served.pop(batch): outcome for batch in gang.members}
        elif outcome.domain:
            served |= zip(gang.members, gang.confine(gang.members, outcome.domain), strict=True)
    return served, refused
