"""A trial under a disruption budget: no drain starts while another node's is under way."""

import math

from nodetide.planning import own_drain
from tests.safety.trials.base import Trial
from tests.support.embedded import starts_a_drain

ONE_AT_A_TIME = "--disruption-budget=nodes=1"


class BudgetTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(ONE_AT_A_TIME)
        self._world.faults.after("change_node", self._check, when=starts_a_drain, times=math.inf)

    def _check(self, _):
        drains = {node.name: own_drain(node) for node in self._world.api.store.view().nodes}
        draining = [name for name, drain in drains.items() if drain and drain.step != "terminating"]
        self.counts["drains within the budget"] += 1
        if len(draining) > 1:
            self._checker.broken.append(f"{draining} are drained at once, past {ONE_AT_A_TIME}")
