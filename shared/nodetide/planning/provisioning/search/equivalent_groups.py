"""Merges groups whose nodes are interchangeable into kinds, for the search in `burst_mix`."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nodetide.model.scoring import Scoring
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.expanders.balancing import are_similar
from nodetide.planning.provisioning.expanders.choice import Options, equivalents
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.search.burst import Burst
from nodetide.planning.provisioning.search.burst_mix import Bounds
from nodetide.planning.provisioning.search.first_fit import LEAST_PRICE
from nodetide.scheduling.arrays import UNLIMITED, IntArray
from nodetide.scheduling.batch_simulation import BatchInput, slots_by_resources
from nodetide.settings import Settings


class NodeKinds:
    """Translates between groups and the search's kinds of node."""

    def __init__(
        self,
        counts: Mapping[PodBatch, int],
        templates: Sequence[GroupTemplate],
        fits: TemplateFit,
        scale_up: ScaleUp,
        settings: Settings,
    ) -> None:
        """`counts` are in the scheduler's order, and every template serves one of them."""
        self._options = Options(counts, templates, fits, scale_up)
        self._fits, self._scale_up = fits, scale_up
        self._balancing = settings.balance_similar_node_groups
        self._columns = (
            _similar(templates, settings)
            if self._balancing
            else equivalents(self._options, range(len(templates)))
        )
        self._templates = [[templates[column] for column in kind] for kind in self._columns]

    def is_zonal(self, batch: PodBatch) -> bool:
        """Whether it matters to these pods which zones or groups of a kind the nodes are in."""
        shares = (
            {self._fits.share_of_zones(batch, each) for each in kind} for kind in self._templates
        )
        return batch.depends_on_other_pods or any(each not in ({0}, {1}) for each in shares)

    def burst(self, scoring: Scoring, *, optimistic: bool) -> Burst:
        """Returns the search's input.

        If `optimistic`, an estimated node gets half of its margin.
        """
        options = self._options
        allocatable = options.amounts([each.node.shape.allocatable for each in options.templates])
        allocatable = np.maximum(allocatable, options.free)  # Devices are not in it.
        margins = (
            options.amounts([_margin(each) if optimistic else {} for each in options.templates])
            // 2
        )
        slots = np.minimum(
            slots_by_resources(options.free, options.requests), options.counts[:, None]
        )
        caps = np.where(options.per_node < np.maximum(slots, 1), options.per_node, UNLIMITED)
        sizes = BatchInput(
            np.array([(allocatable + margins)[kind].min(axis=0) for kind in self._columns]),
            np.array([(options.free + margins)[kind].min(axis=0) for kind in self._columns]),
            options.requests,
            np.array([caps[:, kind].max(axis=1) for kind in self._columns]).T,
            options.resources,
            scoring,
        )
        prices = [np.mean([each.price.usd_per_hour for each in kind]) for kind in self._templates]
        queue = sorted(
            (-batch.shape.priority, pod.created_at, row)
            for row, batch in enumerate(options.batches)
            for pod in batch.pods[-options.counts[row] :]
        )
        moments = np.unique(np.array(queue)[:, :2], axis=0, return_inverse=True)[1].ravel()
        return Burst(
            sizes, np.maximum(prices, LEAST_PRICE), np.array([row for *_, row in queue]), moments
        )

    def count(self, nodes: Counter[GroupTemplate]) -> IntArray:
        return np.array([sum(nodes[each] for each in kind) for kind in self._templates], np.int64)

    def bounds(self) -> Bounds:
        """Returns the bounds of mixes that keep the scale-up's nodes, and have a pod for each node.

        Empty nodes would only lower the odds that one pod takes the node which another needs. Nor
        is that worth a GPU node for a pod that can run without.
        """
        scale_up, options = self._scale_up, self._options
        least = self.count(scale_up.nodes)
        slots = [sum(map(scale_up.headroom, kind)) for kind in self._templates]
        fits = np.array([options.per_node[:, kind].any(axis=1) for kind in self._columns])
        has_gpus = np.array([kind[0].has_gpus for kind in self._templates])
        fits[has_gpus] &= ~fits[~has_gpus].any(axis=0)
        pods = fits @ options.counts
        kept = int(least.sum())
        in_all = min(kept + scale_up.total_headroom(), max(kept, int(options.counts.sum())))
        return Bounds(least, np.clip(pods, least, least + slots), in_all)

    def fill_up(self, mix: IntArray) -> bool:
        """Adds to the scale-up until it holds the mix. Returns False if a limit prevents that."""
        scale_up = self._scale_up
        for kind, lacking in zip(self._templates, mix - self.count(scale_up.nodes), strict=True):
            for _ in range(lacking):
                if not (growable := [each for each in kind if scale_up.headroom(each)]):
                    return False
                scale_up.add(
                    min(growable, key=scale_up.size) if self._balancing else growable[0], 1
                )
        return True


def _similar(templates: Sequence[GroupTemplate], settings: Settings) -> list[list[int]]:
    kinds: list[list[int]] = []
    for column, template in enumerate(templates):
        if kind := next(
            (k for k in kinds if are_similar(templates[k[0]], template, settings)), None
        ):
            kind.append(column)
        else:
            kinds.append([column])
    return kinds


def _margin(template: GroupTemplate) -> Mapping[str, int]:
    return {} if template.learned else template.machine.margin
