"""kube-scheduler's resource scores, for one pod on one node."""

from dataclasses import dataclass

from nodetide.model.resources import MIB
from nodetide.model.scoring import Scoring

UNSET = (100, 200 * MIB, 0, 0)
RESOURCES = ("cpu", "memory", "pods", "example.com/widget")
SCORINGS = (
    Scoring(),
    Scoring("MostAllocated"),
    Scoring("MostAllocated", (("cpu", 3), ("example.com/widget", 5), ("memory", 1), ("pods", 9))),
    Scoring("LeastAllocated", (("example.com/widget", 2), ("memory", 7))),
)


@dataclass
class Host:
    """Amounts are of RESOURCES. The last may be left out."""

    allocatable: list
    scoring: Scoring = SCORINGS[0]
    used: tuple = (0, 0, 0, 0)
    counted: tuple = (0, 0, 0, 0)

    def after(self, request):
        used = tuple(a + b for a, b in zip(self.used, request, strict=False))
        counted = tuple(
            self.counted[each] + (request[each] or UNSET[each]) for each in range(len(used))
        )
        return Host(self.allocatable, self.scoring, used, counted)

    def score(self, request):
        then, (cpu, memory, *_) = self.after(request), self.allocatable
        if any(a > b for a, b in zip(then.used, self.allocatable, strict=True)):
            return -1
        total = weights = 0
        for name, weight in self.scoring.weights:
            at = RESOURCES.index(name)
            if at < 2 or (name != "pods" and request[at]):
                has = self.allocatable[at]
                used = min(then.counted[at], has)
                total += weight * ((used if self.scoring.packs else has - used) * 100 // has)
                weights += weight
        balance = int((1 - abs(then.used[0] / cpu - then.used[1] / memory) / 2) * 100)
        return total // max(weights, 1) + (balance if any(request[:2]) else 0)
