"""A trial with a CapacityBuffer, whose spare capacity must be provided and then kept."""

from tests.safety.trials.base import Trial
from tests.support.buffers import BUFFERS, of_template
from tests.support.provisioning import template

_MOST_SPARE = 2


class BufferTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(*BUFFERS)
        self._resize(1)

    def _set_up(self):
        super()._set_up()
        pod = template("pod", cpu="2500m", nodeSelector=self._cloud.in_zone(1))
        self._world.apply(pod, of_template("spare", replicas=0))

    def _resize(self, replicas):
        self._world.api.patch("capacitybuffers", "spare", {"spec": {"replicas": replicas}})
        self._checker.spare_pods = replicas

    def _change_load(self):
        super()._change_load()
        if self._random.random() < 0.3:
            self._resize(self._random.randint(0, _MOST_SPARE))

    def _count(self, result):
        super()._count(result)
        self._buffers = result.plan.buffers

    def _converge(self):
        self._stop_faults()
        self._resize(_MOST_SPARE)
        self._buffers = ()
        self._await_convergence(self._lacking)
        launched = self._launched()
        for _ in range(10):
            self._invoke(invocations=1, seconds=30)
        assert self._launched() == launched, "a buffer's nodes were removed, and added again"
        self._resize(0)
        super()._converge()

    def _lacking(self):
        waiting = [pod.key for pod in self._pods_that_can_run() if not pod.ready]
        is_ready = [each.ready for each in self._buffers] == [_MOST_SPARE]
        return waiting if is_ready else ["the buffer's capacity"]

    def _launched(self):
        return [len(group.launched) for group in self._general]
