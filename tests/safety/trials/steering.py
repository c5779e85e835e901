"""A trial of bursts that are steered. Its rule: no hold lasts more than 30 s past Ready.

During the faults, when no loop may run for long, every loop that sees an older hold must lift it.
"""

import threading

from tests.safety.trials.base import Trial
from tests.support.steering import FLAGS, held, longest_hold

_LONGEST_HOLD = 30
_CPUS = {"large": "2700m", "medium": "1900m", "small": "700m"}


class SteeringTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(*FLAGS)
        self._process, self._is_on_schedule = threading.local(), False

    def _set_up(self):
        cloud, world = self._cloud, self._world
        self._general = [
            cloud.add_group("cheap", (0, 0, 6), cheap=True),
            cloud.add_group("steady", (1, 1, 40)),
        ]
        world.deploy("logs", kind="DaemonSet", cpu="400m")
        for app, cpu in _CPUS.items():
            world.deploy(app, 3, cpu=cpu)

    def _change_load(self):
        if self._random.random() < 0.3:
            self._scale(self._random.choice((0, 0, 2, 5)))

    def _scale(self, replicas):
        for app in _CPUS:
            self._world.scale(app, replicas)

    def _before_call(self, call):
        super()._before_call(call)
        if call.operation == "observe":
            since = self._world.clock.now() - _LONGEST_HOLD
            ready = (node for node in held(self._world) if node.ready_since)
            self._process.overdue = {node.name for node in ready if node.ready_since < since}
        if self._is_on_schedule and longest_hold(self._world) > _LONGEST_HOLD:
            self._checker.broken.append("a hold lasted too long, though every invocation ran")

    def _count(self, result):
        super()._count(result)
        marks = [(getattr(each, "purpose", ""), each) for each in result.plan.actions]
        self.counts.update(purpose for purpose, _ in marks)
        lifted = {each.node for purpose, each in marks if purpose == "lift-hold"}
        if left := self._process.overdue - lifted:
            self._checker.broken.append(f"a loop left the holds on {left}")

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""

    def _converge(self):
        """Ends with one more burst, with one invocation a minute."""
        world = self._world
        self._stop_faults()
        self._scale(0)
        self._await_convergence(lambda: ["nodes are left"] * (sum(world.sizes().values()) > 2))
        self._is_on_schedule, holds, began_at = True, self.counts["hold"], world.clock.now()
        self._scale(sum(world.sizes().values()) + 2)
        for _ in range(3):
            self._invoke(invocations=1, seconds=60)
        self.counts["holds on schedule"] = self.counts["hold"] - holds

        def not_running():
            """A DaemonSet pod may not fit on a node that was not held during the faults."""
            new = (pod for pod in world.pods() if pod.created_at >= int(began_at))
            return [f"{pod.key} is not running" for pod in new if not pod.ready]

        self._await_convergence(not_running)
