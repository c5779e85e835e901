"""A trial in which a workload claims the devices of a DRA driver."""

from dataclasses import replace

from nodetide.sandbox.gpu_driver import GpuDriver, claim_template, device_class, using
from tests.safety.trials.base import Trial

_DRIVER = GpuDriver(seconds=25, count=2)


class DeviceTrial(Trial):
    """No tag declares the devices. Those of a group at zero are known only to the state."""

    def _set_up(self):
        cloud, world = self._cloud, self._world
        cloud.with_profile = lambda profile: replace(profile, gpu_driver=_DRIVER)
        super()._set_up()
        world.apply(device_class(), claim_template("one"))
        world.deploy("train", 2, nodeSelector=cloud.in_zone(1), **using(template="one"))

    def _change_load(self):
        super()._change_load()
        self._world.scale("train", self._random.randint(0, 7))

    def _count(self, result):
        super()._count(result)
        provisioned = (v for v in result.plan.pods if v.bought_from and "/train-" in v.pod)
        self.counts["scale-ups for claims"] += any(provisioned)

    def _pods_that_can_run(self):
        return [*super()._pods_that_can_run(), *self._world.pods("train")]

    def _stop_workloads(self):
        super()._stop_workloads()
        self._world.scale("train", 0)
