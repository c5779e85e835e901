"""A trial in which nodes die, or get a fatal condition, and some of them recover."""

import math

from nodetide.model import keys
from tests.safety.trials.base import Trial
from tests.support.conditions import hang, marks_out_of_service, set_condition


class RepairTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags("--repair-nodes")
        world = self._world
        world.faults.after("change_node", self._check, when=marks_out_of_service, times=math.inf)
        self._unhealthy = []

    def _faults(self):
        return super()._faults() | {self._make_unhealthy: 0.3, self._recover: 0.06}

    def _make_unhealthy(self):
        """One at a time, as more would stop repair. Its toleration is nearly over."""
        instance, world = self._some_instance(), self._world
        node = instance and world.api.store.get("nodes", None, instance.node_name)
        is_one_unhealthy = any(
            each in group.members for group in self._general for each in self._unhealthy
        )
        if not node or node.taint(keys.FORCED_DRAIN_TAINT) or is_one_unhealthy:
            return
        self._unhealthy = [instance]
        if self._random.random() < 0.5:
            set_condition(world, node.name, "KernelDeadlock", "True", minutes=29.9)
        else:
            self._cloud.taken.add(node.name)
            hang(world, instance, minutes=29.9)

    def _recover(self):
        for instance in self._unhealthy:
            instance.hung = False
            if self._world.api.get("nodes", instance.node_name):
                set_condition(self._world, instance.node_name, "KernelDeadlock", "False")
        self._unhealthy = []

    def _stop_faults(self):
        super()._stop_faults()
        for group in self._general:
            self._unhealthy += group.members
        self._recover()

    def _count(self, result):
        super()._count(result)
        done = (each.action for each in result.results if each.status == "done")
        self.counts["steps of repairs"] += sum("repaired" in each.reason for each in done)

    def _check(self, call):
        name = call.params["node"].name
        instances = (each for each in self._world.account.instances() if each.node_name == name)
        # A group still lists a reclaimed instance for a while.
        if any(self._cloud.name == "oci" or each.ec2_state != "terminated" for each in instances):
            self._checker.broken.append(f"the pods of {name} were freed before its instance ended")
