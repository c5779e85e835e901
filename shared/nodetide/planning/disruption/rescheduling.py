"""Tries a node's removal on the simulation: would each of its pods find another node?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nodetide.model.pods import Pod
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.evictions import largest_first, replacement_waves
from nodetide.planning.inventory.build import NodeInfo
from nodetide.planning.inventory.protections import must_complete
from nodetide.planning.provisioning.sources.pods import needs_a_new_home, unbound_twin
from nodetide.scheduling.simulation import NOWHERE, Mask
from nodetide.settings import Settings


class Rescheduling:
    """Removals add up: a later one moves the pods that an earlier one put on its node."""

    def __init__(self, stage: Capacity, settings: Settings) -> None:
        self.simulation = stage.simulation.fork()
        self._hosts, self._ready, self._settings = stage.hosts, stage.ready, settings
        self.guests = {host.index: list(host.expected) for host in stage.hosts if host.expected}

    def movers(self, host: NodeInfo) -> list[Pod]:
        own = [
            pod
            for pod in host.pods
            if needs_a_new_home(pod, self._settings) and not must_complete(pod)
        ]
        return [unbound_twin(pod) for pod in own] + self.guests.get(host.index, [])

    def arrivals(self, pods: Sequence[Pod]) -> Iterator[list[Pod]]:
        """In batches, in the order in which their replacements reach the scheduler."""
        for wave in replacement_waves(pods, self._settings):
            if any(pod.claims for pod in wave):
                batches = self.simulation.batches(wave)
                yield from sorted(batches, key=lambda batch: largest_first(batch[0]))
            else:
                # One node's pods are seldom alike, so a closer comparison costs more than it saves.
                by_shape = defaultdict(list)
                for pod in sorted(wave, key=largest_first):
                    by_shape[pod.shape].append(pod)
                yield from by_shape.values()

    def remove(self, host: NodeInfo, preferred: Mask | None = None) -> Pod | None:
        """Returns a pod that has nowhere to go, in which case nothing has changed."""
        self.simulation.remove(host.index)
        placed, homeless = self._place(self.movers(host), preferred)
        if homeless:
            self._undo(placed)
            self.simulation.restore(host.index)
            return homeless
        for pod, index in placed:
            self.guests.setdefault(index, []).append(pod)
        return None

    def stranded_midway(self, host: NodeInfo) -> Pod | None:
        """A pod whose replacement cannot start while the emptying node is still a domain."""
        movers = self.movers(host)
        for pod in movers:
            self.simulation.unbind(pod, host.index)
        self.simulation.close(host.index)
        placed, homeless = self._place(movers, None)
        self._undo(placed)
        self.simulation.reopen(host.index)
        for pod in movers:
            self.simulation.bind(pod, host.index)
        return homeless

    def why_homeless(self, pod: Pod, host: NodeInfo) -> str:
        """The commonest refusal on a sample of the other nodes."""
        others = [
            each.index for each in self._hosts if self._ready[each.index] and each is not host
        ]
        sample = others[:: max(1, len(others) // 3)][:3]
        self.simulation.remove(host.index)
        found = [each for index in sample for each in self.simulation.refusals(pod, index)[:1]]
        self.simulation.restore(host.index)
        telling = [each for each in found if each.code != "removed"]
        if not telling:
            return f"{pod.key} fits on no node that stays"
        code = Counter(each.code for each in telling).most_common(1)[0][0]
        example = next(each for each in telling if each.code == code)
        return f"{pod.key} fits on no node that stays (for one: {example.message})"

    def _place(
        self, pods: Sequence[Pod], preferred: Mask | None
    ) -> tuple[list[tuple[Pod, int]], Pod | None]:
        placed: list[tuple[Pod, int]] = []
        for batch in self.arrivals(pods):
            for among in (preferred, self._ready):
                if batch and among is not None:
                    homes = [i for i in self.simulation.spread_out(batch, among) if i != NOWHERE]
                    placed += zip(batch, homes, strict=False)
                    batch = batch[len(homes) :]
            if batch:
                return placed, batch[0]
        return placed, None

    def _undo(self, placed: Sequence[tuple[Pod, int]]) -> None:
        for pod, index in reversed(placed):
            self.simulation.unbind(pod, index)
