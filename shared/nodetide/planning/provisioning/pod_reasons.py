"""Explains for each pending pod which node it will get, or what rules out each group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from nodetide.model.keys import DEVICES_TAG
from nodetide.model.reasons import ReasonCode
from nodetide.model.storage import Storage
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.volume_zones import zonal_volumes
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.estimator import Estimate
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.scale_up import ScaleUp

_CAUSES_IN_ALL, _MOST_CAUSES, _FEWEST_CAUSES = 4000, 30, 3
"""The more kinds of pod are pending, the fewer groups a plan names for each.

`explain` names all.
"""
_LABEL_TAGS = {
    "aws": "k8s.io/cluster-autoscaler/node-template/label/{}=VALUE",
    "oci": "nodetide/labels={}=VALUE",
}


@dataclass(eq=False)
class PodReasons:
    capacity: Capacity
    fits: TemplateFit
    scale_up: ScaleUp
    plan: PlanBuilder

    def placed(self, batches: Sequence[PodBatch], estimate: Estimate, *, next_wave: bool) -> None:
        upcoming = {
            index: group.cloud.title
            for group in self.capacity.inventory.groups
            for index in self.capacity.upcoming.get(group.id, ())
        }
        placement, new_nodes = estimate.placement, estimate.new_nodes
        for batch in batches:
            by_node = defaultdict(list)
            for pod, index in zip(batch.pods, placement.indices[batch], strict=False):
                by_node[index].append(pod)
            for index, pods in by_node.items():
                if template := new_nodes.get(index):
                    why = f"a node of {template.group.cloud.title} is being added for it"
                    self.plan.explain_pods(pods, ReasonCode.SCALE_UP, why, bought_from=template.id)
                    continue
                if index in upcoming:
                    why = f"a node of {upcoming[index]} is on its way"
                else:
                    name = placement.simulation.name(index)
                    why = f"it will fit {name} once the new nodes have their pods"
                self.plan.explain_pods(pods, ReasonCode.NODE_ON_ITS_WAY, why)
            if next_wave:
                why = "if it does not fit the new nodes once they have joined, more are added"
                self.plan.explain_pods(placement.left(batch), ReasonCode.NEXT_ROUND, why)
            if batch.shape.spread:
                self._warn_of_thin_spread(batch, {i: len(by_node[i]) for i in by_node}, new_nodes)

    def trial(self, batch: PodBatch, template: GroupTemplate, placement: Placement) -> None:
        group = template.group.cloud.title
        why = f"no group is certain to fit it; a trial node of {group} will show if it does"
        pods = batch.pods[len(placement.indices.get(batch, ())) :]
        self.plan.explain_pods(pods, ReasonCode.TRIAL, why, bought_from=template.id)

    def held_trial(self, batch: PodBatch, template: GroupTemplate, placement: Placement) -> None:
        group, cause = template.group.cloud.title, str(self.scale_up.why_no_headroom(template))
        why = f"no group is certain to fit it, and no trial node can be added ({group}: {cause})"
        code = ReasonCode.PAUSED if template.group.pause else ReasonCode.CANNOT_GROW
        self.plan.explain_pods(placement.left(batch), code, why, {template.id: cause})

    def paused(self, batch: PodBatch, template: GroupTemplate, placement: Placement) -> None:
        pause = str(template.group.pause)
        why = f"it fits {template.group.cloud.title}, which is {pause}"
        self.plan.explain_pods(placement.left(batch), ReasonCode.PAUSED, why, {template.id: pause})

    def unplaced(self, batches: Sequence[PodBatch], placement: Placement) -> None:
        for batch in batches:
            most = max(_FEWEST_CAUSES, min(_MOST_CAUSES, _CAUSES_IN_ALL // len(batches)))
            in_reach = self._in_reach(batch)
            causes = dict(islice(self._causes(batch, in_reach), most))
            code, why = self._verdict(batch, causes, in_reach)
            if blockers := self._blockers_of_spread(batch):
                why += f"; {blockers}"
            by_id = {group.id: cause for group, cause in causes.items()}
            if not batch.pod.claims:
                self.plan.explain_pods(placement.left(batch), code, why, by_id)
                continue
            for pod in placement.left(batch):
                # Each replica has claims of its own.
                volumes = {each.zones: str(each) for each in zonal_volumes(pod, self._storage)}
                self.plan.explain_pods([pod], code, ", and ".join([*volumes.values(), why]), by_id)

    def summary(self, batch: PodBatch) -> str:
        causes = islice(self._causes(batch, self._in_reach(batch)), _FEWEST_CAUSES)
        named = [f"{group.cloud.title}: {why}" for group, why in causes]
        more = _more(len(self.capacity.inventory.groups) - len(named))
        return "; ".join(named) + more or "no group can add one"

    def _verdict(
        self, batch: PodBatch, causes: Mapping[NodeGroup, str], in_reach: Set[NodeGroup] | None
    ) -> tuple[ReasonCode, str]:
        if not causes:
            return ReasonCode.NO_GROUP_FITS, "no node group is managed"
        nearest, cause = next(iter(causes.items()))
        first, there = f"{nearest.cloud.title}: {cause}", "" if in_reach is None else " there"
        if held := len(self._useful(batch)):
            why = f"no group{there} that fits it can grow ({first}{_more(held - 1)})"
            return ReasonCode.CANNOT_GROW, why
        if in_reach is not None and not in_reach:
            return ReasonCode.NO_GROUP_FITS, "no group launches nodes there"
        others = len(in_reach or self.capacity.inventory.groups) - 1
        why = f"no group's new node{there} can run it ({first}{_more(others)})"
        template = self.capacity.template_of.get(nearest)
        if template and (label := self.fits.undeclared_label(batch, template)):
            tag = _LABEL_TAGS[nearest.settings.cloud_provider].format(label)
            why += f"; if its nodes get {label} after they start, declare that with the tag {tag}"
        elif template and batch.shape.resource_claims and not template.learned:
            why += f"; until it has had a node, only its tag {DEVICES_TAG} declares its devices"
        return ReasonCode.NO_GROUP_FITS, why

    def _causes(
        self, batch: PodBatch, in_reach: Set[NodeGroup] | None
    ) -> Iterator[tuple[NodeGroup, str]]:
        """Yields what rules out each group: those that suit the pods, then the nearest misses."""
        useful = dict.fromkeys(self._useful(batch))
        # An Event names only the first, which is to be the limit on cost if that holds any.
        for template in sorted(useful, key=self.scale_up.is_held_by_cost, reverse=True):
            why = self.scale_up.why_no_headroom(template) or "the next loop will consider it"
            yield template.group, why
        nearest = (each.group for each in self.fits.nearest_first(batch) if each not in useful)
        misses = chain(nearest, self._without_template)
        for group in sorted(misses, key=lambda each: each not in in_reach) if in_reach else misses:
            if each := self.capacity.template_of.get(group):
                yield group, str(self.fits.why_not(batch, each))
            else:
                yield group, group.cloud.problem or "it has no zone"

    def _in_reach(self, batch: PodBatch) -> set[NodeGroup] | None:
        """Returns the groups that may be in its volumes' zone, or None if they have no zone."""
        if not (volumes := list(zonal_volumes(batch.pod, self._storage))):
            return None
        return {
            group
            for group in self.capacity.inventory.groups
            if not group.cloud.zones or all(each.is_in_reach_of(group.cloud) for each in volumes)
        }

    @cached_property
    def _without_template(self) -> list[NodeGroup]:
        groups = self.capacity.inventory.groups
        return [group for group in groups if group not in self.capacity.template_of]

    @property
    def _storage(self) -> Storage:
        return self.capacity.inventory.cluster.storage

    def _useful(self, batch: PodBatch) -> list[GroupTemplate]:
        return [each for each in self.fits.suited(batch) if self.fits.per_node(batch, each)]

    def _warn_of_thin_spread(
        self, batch: PodBatch, counts: Mapping[int, int], new_nodes: Mapping[int, GroupTemplate]
    ) -> None:
        new = [index for index in counts if index in new_nodes]
        is_thin = all(2 * counts[i] <= self.fits.per_node(batch, new_nodes[i]) for i in new)
        if len(new) > 1 and is_thin and (blockers := self._blockers_of_spread(batch)):
            self.plan.warn(f"pods such as {batch.pod.key} need {len(new)} new nodes, as {blockers}")

    def _blockers_of_spread(self, batch: PodBatch) -> str | None:
        names = batch.shape.spread and self.capacity.simulation.blockers_of_spread(batch.pod)
        why = "holds down the minimum of the topology spread"
        return f"{', '.join(names)} {why}" if names else None


def _more(count: int) -> str:
    return f"; and {count} more" if count else ""
