"""Places pods one by one, by kube-scheduler's filters and scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Pod, Spread
from nodetide.model.selectors import PREFER_NO_SCHEDULE, Requirement, Selector
from nodetide.model.world import World
from nodetide.planning import LONG_RUNNING, is_expendable, is_on_every_node, largest_first
from nodetide.scheduling.simulation import Simulation
from nodetide.settings import Settings


class Scheduler:
    """Schedules pods and drains nodes. Expendable pods can be preempted, so are placed last."""

    def __init__(self, world: World, settings: Settings, leaving: Iterable[str] = ()) -> None:
        """The nodes that are `leaving` get a pod only if it fits on no other."""
        nodes, view = world.cluster.nodes, world.cluster
        self._index = {node.name: index for index, node in enumerate(nodes)}
        self._bound: list[list[Pod]] = [[] for _ in nodes]
        self._expendable: defaultdict[int, list[Pod]] = defaultdict(list)
        for pod in view.pods:
            if (index := self._index.get(pod.node_name or "")) is not None:
                gives_way = is_expendable(pod, settings) and not is_on_every_node(pod)
                (self._expendable if gives_way else self._bound)[index].append(pod)
        bound = [list(pods) for pods in self._bound]
        scoring = settings.scheduler_scoring or world.fleet.scoring
        self._simulation = Simulation(
            nodes, bound, view.storage, view.namespaces, scoring, view.devices
        )
        self._ready = np.array([node.ready for node in nodes], np.bool_)
        tainted = [any(t.effect == PREFER_NO_SCHEDULE for t in n.shape.taints) for n in nodes]
        self._preferred = ~np.array(tainted, np.bool_)
        self._preferred[[self._index[name] for name in leaving]] = False
        self._has_zones = all(keys.ZONE in node.shape.labels for node in nodes)
        self._gone: set[int] = set()
        self._filled: set[int] = set()

    def place(self, pods: Iterable[Pod]) -> None:
        """Binds pods in the queue's order, and retries the unschedulable once others are bound."""
        queue = sorted(pods, key=lambda pod: (-pod.shape.priority, pod.created_at, pod.key))
        while queue:
            left, refused = [], set()
            for pod in queue:
                if (kind := (pod.shape, pod.claims)) in refused or self._bind(pod) is None:
                    refused.add(kind)
                    left.append(pod)
            queue = left if len(left) < len(queue) else []

    def drain(self, node: str, *, for_sleep: bool = False) -> bool:
        """Moves the node's pods, and returns whether it did. Except for sleep, all must fit."""
        index, placed = self._index[node], list[tuple[Pod, int]]()
        self._simulation.remove(index, "all")
        evicted = (pod for pod in self._bound[index] if pod.owner and not is_on_every_node(pod))
        for pod in (replace(pod, node_name=None) for pod in sorted(evicted, key=largest_first)):
            if (target := self._bind(pod)) is not None:
                placed.append((pod, target))
            elif not for_sleep:
                for moved, at in reversed(placed):
                    self._simulation.unbind(moved, at)
                    self._bound[at].pop()
                self._simulation.restore(index)
                return False
        self._simulation.remove(index)
        self._bound[index] = []
        self._gone.add(index)
        return True

    def finish(self, expendable: Sequence[Pod] = ()) -> dict[str, str]:
        """Places the expendable pods. Returns the node of every pod that has one, by uid."""
        unplaced, filled = list(expendable), set(self._filled)
        for index, pods in self._expendable.items():
            for pod in pods:
                is_preempted = index in filled and not self._simulation.feasible(pod)[index]
                if index not in self._gone and not is_preempted:
                    self._put(pod, index)
                elif pod.owner:
                    unplaced.append(replace(pod, node_name=None))
        self.place(unplaced)
        return {pod.uid: name for name, index in self._index.items() for pod in self._bound[index]}

    def _bind(self, pod: Pod) -> int | None:
        feasible = self._simulation.feasible(pod) & self._ready
        if not feasible.any():
            return None
        preferred = feasible & self._preferred
        preferences = self._simulation.preferences(self._as_scored(pod))
        index = int(preferences.best_node(preferred if preferred.any() else feasible).argmax())
        self._put(pod, index)
        return index

    def _put(self, pod: Pod, index: int) -> None:
        self._simulation.bind(pod, index)
        self._bound[index].append(pod)
        self._filled.add(index)

    def _as_scored(self, pod: Pod) -> Pod:
        """Adds the scheduler's default topology spreads to a replica that has none of its own."""
        shape, is_replica = pod.shape, pod.owner and pod.owner.kind in LONG_RUNNING
        if not is_replica or shape.spread or shape.apart.spread:
            return pod
        own = Selector(tuple(Requirement(k, "In", (v,)) for k, v in shape.labels.items()))
        spread = (Spread(keys.HOSTNAME, 3, own), *[Spread(keys.ZONE, 5, own)] * self._has_zones)
        return replace(pod, shape=replace(shape, apart=replace(shape.apart, spread=spread)))
