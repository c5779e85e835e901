"""Says for each waiting pod which node it will get, or what rules out each group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from nodetide.model.reasons import ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimator import Estimate
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.placement import Placement
from nodetide.planning.provisioning.scale_up import ScaleUp

_CAUSES_IN_ALL, _MOST_CAUSES, _FEWEST_CAUSES = 4000, 30, 3
"""A plan names fewer groups for each pod the more kinds of pod wait. `explain` names them all."""


@dataclass(eq=False)
class PodReasons:
    capacity: Capacity
    fits: Fits
    scale_up: ScaleUp
    plan: PlanBuilder

    def placed(self, batches: Sequence[PodBatch], estimate: Estimate, *, next_round: bool) -> None:
        upcoming = {i: group for group, indices in self.capacity.upcoming.items() for i in indices}
        placement, bought = estimate.placement, estimate.bought
        for batch in batches:
            by_node = defaultdict(list)
            for pod, index in zip(batch.pods, placement.indices[batch], strict=False):
                by_node[index].append(pod)
            for index, pods in by_node.items():
                if template := bought.get(index):
                    why = f"a node of {template.id} is bought for it"
                    self.plan.explain_pods(pods, ReasonCode.SCALE_UP, why, bought_from=template.id)
                    continue
                if index in upcoming:
                    why = f"a node of {upcoming[index]} is on its way"
                else:
                    name = placement.simulation.name(index)
                    why = f"it will fit {name} once the new nodes have their pods"
                self.plan.explain_pods(pods, ReasonCode.NODE_ON_ITS_WAY, why)
            if next_round:
                why = "if the new nodes have no room for it once they have joined, more are bought"
                self.plan.explain_pods(placement.left(batch), ReasonCode.NEXT_ROUND, why)
            if batch.shape.spread:
                self._warn_of_thin_spread(batch, {i: len(by_node[i]) for i in by_node}, bought)

    def trial(self, batch: PodBatch, template: GroupTemplate, placement: Placement) -> None:
        why = f"it fits no group for sure; a trial node of {template.id} will show if it does"
        pods = batch.pods[len(placement.indices.get(batch, ())) :]
        self.plan.explain_pods(pods, ReasonCode.TRIAL, why, bought_from=template.id)

    def unplaced(self, batches: Sequence[PodBatch], placement: Placement) -> None:
        groups = len(self.capacity.inventory.groups)
        for batch in batches:
            most = max(_FEWEST_CAUSES, min(_MOST_CAUSES, _CAUSES_IN_ALL // len(batches)))
            causes = dict(islice(self.causes(batch), most))
            first = next((f"{group}: {cause}" for group, cause in causes.items()), None)
            code, why = ReasonCode.NO_GROUP_FITS, "no node group is managed"
            if held := len(self._useful(batch)):
                code = ReasonCode.CANNOT_GROW
                why = f"no group that fits it can grow ({first}{_more(held - 1)})"
            elif first:
                why = f"no group's new node can run it ({first}{_more(groups - 1)})"
            if blockers := self._blockers_of_spread(batch):
                why += f"; {blockers}"
            self.plan.explain_pods(placement.left(batch), code, why, causes)

    def in_short(self, batch: PodBatch) -> str:
        named = [f"{group}: {why}" for group, why in islice(self.causes(batch), _FEWEST_CAUSES)]
        more = _more(len(self.capacity.inventory.groups) - len(named))
        return "; ".join(named) + more or "no group can add one"

    def causes(self, batch: PodBatch) -> Iterator[tuple[str, str]]:
        """What rules out each group. Those that would suit the pods come first."""
        useful = dict.fromkeys(self._useful(batch))
        for template in useful:
            yield (
                template.id,
                self.scale_up.why_no_room(template) or "the next pass will consider it",
            )
        for group in self.capacity.inventory.groups:
            if (each := self.capacity.template_of.get(group)) is None:
                yield group.id, group.cloud.problem or "it has no zone"
            elif each not in useful:
                yield group.id, str(self.fits.why_not(batch, each))

    def _useful(self, batch: PodBatch) -> list[GroupTemplate]:
        return [each for each in self.fits.suited(batch) if self.fits.per_node(batch, each)]

    def _warn_of_thin_spread(
        self, batch: PodBatch, counts: Mapping[int, int], bought: Mapping[int, GroupTemplate]
    ) -> None:
        new = [index for index in counts if index in bought]
        is_thin = all(2 * counts[i] <= self.fits.per_node(batch, bought[i]) for i in new)
        if len(new) > 1 and is_thin and (blockers := self._blockers_of_spread(batch)):
            self.plan.warn(f"pods such as {batch.pod.key} need {len(new)} new nodes, as {blockers}")

    def _blockers_of_spread(self, batch: PodBatch) -> str | None:
        names = batch.shape.spread and self.capacity.simulation.blockers_of_spread(batch.pod)
        why = "holds down the minimum of the topology spread"
        return f"{', '.join(names)} {why}" if names else None


def _more(count: int) -> str:
    return f"; and {count} more" if count else ""
