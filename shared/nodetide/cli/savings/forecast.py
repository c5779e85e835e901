"""Forecasts the settled bill, from the whole cluster or from a sample of it."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodetide.cli.savings.sampling import Scale, is_worth_sampling, sample, sample_size
from nodetide.cli.savings.settling import Settled, newly_pending, settle, spot_nodes
from nodetide.planning import Inventory
from nodetide.runtime.results import PassInput

SAMPLE_NODES, SAMPLE_PODS = 100, 4000


class Forecast:
    """The settled bill. In a large cluster, consolidation is simulated only on a sample.

    `whole` is the settled cluster. `part` is the settled sample, or the same if none is needed.
    """

    def __init__(self, inputs: PassInput) -> None:
        world, self._settings = inputs.world, inputs.settings
        nodes, pods = len(world.cluster.nodes), len(world.cluster.pods)
        is_small = nodes <= SAMPLE_NODES and pods <= SAMPLE_PODS
        cheaper = self._settings.replace_with_cheaper
        first = replace(self._settings, replace_with_cheaper=cheaper and is_small)
        self.whole = self.part = settle(replace(inputs, settings=first))
        self.usd_per_hour, self.scale = self.whole.usd_per_hour, Scale(self.whole, self.whole)
        self.left_pending, self.sampled_nodes, self._sample_gains_spot = 0, None, False
        inventory = self.whole.decision.inventory
        settled = replace(self.whole.inputs, settings=self._settings)
        eligible = list(filter(is_worth_sampling, inventory.nodes))
        size = sample_size(eligible, SAMPLE_NODES, SAMPLE_PODS)
        self.nodes, self._spot_nodes = count_instances(inventory), spot_nodes(world)
        if size < len(eligible):
            self.sampled_nodes = size
            self._settle_sample(sample(settled, eligible, size))
        elif first != self._settings:
            self.whole = self.part = settle(settled)
            self.usd_per_hour = self.whole.usd_per_hour
            self.nodes = count_instances(self.whole.decision.inventory)

    @property
    def is_estimated(self) -> bool:
        return any(each.is_estimated for each in (self.whole, self.part))

    def _settle_sample(self, inputs: PassInput) -> None:
        # What plain scale-down finds in the sample alone is an effect of sampling, not a saving.
        plain = replace(inputs.settings, replace_with_cheaper=False)
        before = self.part = settle(replace(inputs, settings=plain))
        self.scale = Scale(self.whole, before)
        if inputs.settings.replace_with_cheaper:
            self.part = settle(replace(before.inputs, settings=inputs.settings))
            self._sample_gains_spot = spot_nodes(self.part.inputs.world) > spot_nodes(inputs.world)
            saved = self.scale.saving(before, self.part)
            self.usd_per_hour = round(self.usd_per_hour - saved, 6)
            self.left_pending = round(
                newly_pending(self.part.pending, before.pending) * self.scale.times
            )
            self.nodes = round(self.nodes * _size(self.part) / max(_size(before), 1))

    def notes(self, *, is_finished: bool) -> Iterator[str]:
        if self.sampled_nodes:
            also = "--replace-with-cheaper saves, and what " * self._settings.replace_with_cheaper
            yield (
                f"What {also}further flags and groups would save is extrapolated from a sample of "
                f"{self.sampled_nodes} nodes."
            )
        if self._sample_gains_spot or spot_nodes(self.whole.inputs.world) > self._spot_nodes:
            yield "The settled bill relies on more spot nodes, which the cloud can reclaim."
        if not is_finished:
            yield "A simulation was stopped at its limit, so more may be saved."


def _size(settled: Settled) -> int:
    return count_instances(settled.decision.inventory)


def count_instances(inventory: Inventory) -> int:
    return sum(each.counts for group in inventory.groups for each in group.size.instances)
