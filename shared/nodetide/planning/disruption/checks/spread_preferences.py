"""Keeps the pods of one drained node as far from the pods that they prefer to avoid as they are.

Each pod leaves a position in its topology domain: it was the second such pod there, say. Its
replacement may take any position that is no later than one that was left. So no domain ends with
more of them than the fullest had, unless a spread's maxSkew allows it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from nodetide.model.pods import Pod, PodTerm, Spread
from nodetide.planning.capacity.capacity import Capacity, mask_of
from nodetide.scheduling.simulation import Mask


class SpreadPreferences:
    """Places one node's pods by their preferred anti-affinity and spread."""

    def __init__(self, pods: Sequence[Pod], origin: int, capacity: Capacity) -> None:
        """The `origin` has been removed from the simulation, and none of its pods is placed."""
        self._origin, self._capacity = origin, capacity
        tainted = (node.index for node in capacity.inventory.nodes if node.is_soft_tainted)
        self._untainted = ~mask_of(capacity.simulation, tainted)
        self._left: dict[PodTerm | Spread, list[int]] = {}
        """By preference and in order, the positions that no replacement has taken."""
        self._unplaced = Counter(pod.shape.apart for pod in pods)
        self._before: dict[PodTerm | Spread, int] = {}
        for pod in {pod.shape: pod for pod in pods if pod.shape.apart.rules}.values():
            for each in capacity.simulation.preferences(pod).preference_counts:
                stay, leave = int(each.near(origin)), int(each.by_node[origin])
                own = list(range(stay, stay + leave))
                self._left[each.rule] = own if each.selects_itself else [stay + leave] * len(pods)
                self._before[each.rule] = stay

    def likeliest(self, pod: Pod) -> tuple[Mask, str | None]:
        """Returns the pod's likeliest node, and a topology key in which it might be worse off."""
        capacity, simulation = self._capacity, self._capacity.simulation
        self._unplaced[pod.shape.apart] -= 1
        with capacity.expendable_pods_bound():
            preferences = simulation.preferences(pod)
            feasible = simulation.feasible(pod) & capacity.ready
            if (feasible & self._untainted).any():
                feasible &= self._untainted
            nodes = preferences.likely_nodes(
                feasible, self._origin, self._unplaced[pod.shape.apart]
            )
        if not len(nodes):
            # A pod that must preempt is placed without scores.
            nodes = (simulation.feasible(pod) & capacity.ready).nonzero()[0]
        worse = None
        for each in preferences.preference_counts if len(nodes) else ():
            left, position = self._left[each.rule], int(each.near(nodes).max())
            if (at := bisect_left(left, position)) < len(left):
                del left[at]
            elif position > min(each.tolerated, self._most_tolerated(each.rule)):
                worse = each.rule.topology_key
        return mask_of(simulation, nodes[:1]), worse

    def _most_tolerated(self, rule: PodTerm | Spread) -> int:
        """Returns the highest position that a spread allows. The emptied domain still counts."""
        return self._before[rule] + rule.max_skew - 1 if isinstance(rule, Spread) else 0
