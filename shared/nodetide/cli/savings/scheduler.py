"""Places pods one by one, by kube-scheduler's filters and its scores for resources and taints."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import CPU, MEMORY, Resources, total
from nodetide.model.selectors import PREFER_NO_SCHEDULE
from nodetide.model.world import World
from nodetide.planning import is_expendable, is_on_every_node, largest_first
from nodetide.scheduling.arrays import FloatArray
from nodetide.scheduling.scoring import Scorer
from nodetide.scheduling.simulation import Simulation
from nodetide.settings import Settings

_UNTAINTED_SCORE = 300
_ONE_POD = np.zeros(1, np.int64)


class Scheduler:
    """Expendable pods give way to all others, so they are placed last."""

    def __init__(self, world: World, settings: Settings, leaving: Iterable[str] = ()) -> None:
        """The nodes that are `leaving` get a pod only if no other has room."""
        nodes, picture = world.cluster.nodes, world.cluster
        self._index = {node.name: index for index, node in enumerate(nodes)}
        self._bound: list[list[Pod]] = [[] for _ in nodes]
        self._expendable: defaultdict[int, list[Pod]] = defaultdict(list)
        for pod in picture.pods:
            if (index := self._index.get(pod.node_name or "")) is not None:
                gives_way = is_expendable(pod, settings) and not is_on_every_node(pod)
                (self._expendable if gives_way else self._bound)[index].append(pod)
        bound = [list(pods) for pods in self._bound]
        self._simulation = Simulation(
            nodes, bound, picture.storage, picture.namespaces, devices=picture.devices
        )
        self._scoring = settings.scheduler_scoring or world.fleet.scoring
        self._resources = list(dict.fromkeys([CPU, MEMORY, *dict(self._scoring.weights)]))
        self._scorers: dict[PodShape, tuple[Scorer, FloatArray]] = {}
        offered = self._amounts([node.shape.allocatable for node in nodes])
        self._free = offered - self._amounts([total(p.shape.requests for p in ps) for ps in bound])
        self._to_percent = 100 / np.maximum(offered, 1)
        self._ready = np.array([node.ready for node in nodes], np.bool_)
        tainted = [any(t.effect == PREFER_NO_SCHEDULE for t in n.shape.taints) for n in nodes]
        self._bonus = np.where(tainted, 0, _UNTAINTED_SCORE)
        self._bonus[[self._index[name] for name in leaving]] = 0
        self._gone: set[int] = set()
        self._filled: set[int] = set()

    def place(self, pods: Iterable[Pod]) -> None:
        """In the queue's order. Those that fit nowhere get another try once others are bound."""
        queue = sorted(pods, key=lambda pod: (-pod.shape.priority, pod.created_at, pod.key))
        while queue:
            left, refused = [], set()
            for pod in queue:
                if (kind := (pod.shape, pod.claims)) in refused or self._bind(pod) is None:
                    refused.add(kind)
                    left.append(pod)
            queue = left if len(left) < len(queue) else []

    def drain(self, node: str, *, for_sleep: bool = False) -> bool:
        """If a pod has nowhere to go, the node stays with all of them, but for sleep."""
        index, placed = self._index[node], list[tuple[Pod, int]]()
        self._simulation.remove(index, "all")
        movers = (pod for pod in self._bound[index] if pod.owner and not is_on_every_node(pod))
        for pod in (replace(pod, node_name=None) for pod in sorted(movers, key=largest_first)):
            if (home := self._bind(pod)) is not None:
                placed.append((pod, home))
            elif not for_sleep:
                for each in reversed(placed):
                    self._unbind_last(*each)
                self._simulation.restore(index)
                return False
        self._simulation.remove(index)
        self._bound[index] = []
        self._gone.add(index)
        return True

    def finish(self, expendable: Sequence[Pod] = ()) -> dict[str, str]:
        """Places these too. Returns the node of every pod that has one, by uid."""
        homeless, filled = list(expendable), set(self._filled)
        for index, pods in self._expendable.items():
            for pod in pods:
                is_preempted = index in filled and not self._simulation.feasible(pod)[index]
                if index not in self._gone and not is_preempted:
                    self._put(pod, index)
                elif pod.owner:
                    homeless.append(replace(pod, node_name=None))
        self.place(homeless)
        return {pod.uid: name for name, index in self._index.items() for pod in self._bound[index]}

    def _bind(self, pod: Pod) -> int | None:
        feasible = np.flatnonzero(self._simulation.feasible(pod) & self._ready)
        if not len(feasible):
            return None
        scorer, requests = self._scorer(pod.shape)
        left = ((self._free - requests) * self._to_percent)[scorer.columns][:, None, feasible]
        scores = scorer.scores(_ONE_POD, left.astype(np.float32), whole=False)[0]
        index = int(feasible[(scores + self._bonus[feasible]).argmax()])
        self._put(pod, index)
        return index

    def _put(self, pod: Pod, index: int) -> None:
        self._simulation.bind(pod, index)
        self._bound[index].append(pod)
        self._free[:, index] -= self._scorer(pod.shape)[1][:, 0]
        self._filled.add(index)

    def _unbind_last(self, pod: Pod, index: int) -> None:
        self._simulation.unbind(pod, index)
        self._bound[index].pop()
        self._free[:, index] += self._scorer(pod.shape)[1][:, 0]

    def _scorer(self, shape: PodShape) -> tuple[Scorer, FloatArray]:
        if shape not in self._scorers:
            requests = self._amounts([shape.requests])
            self._scorers[shape] = Scorer(self._scoring, self._resources, requests.T), requests
        return self._scorers[shape]

    def _amounts(self, columns: Sequence[Resources]) -> FloatArray:
        rows = [[each.get(name, 0) for each in columns] for name in self._resources]
        return np.array(rows, np.float64)
