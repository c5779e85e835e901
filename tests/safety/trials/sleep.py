"""A trial whose work comes and goes, so that the cluster sleeps, wakes and follows --schedule."""

from nodetide.model import keys
from nodetide.model.controls import format_time
from nodetide.sandbox import manifests
from tests.safety.trials.base import Trial
from tests.support.embedded import put_config_map

_FLAGS = (
    "--sleep-after=40s",
    "--schedule=start=20_*_*_*_*,end=25_*_*_*_*,zone=Asia/Kathmandu,min=steady:2",
    "--schedule=start=5_*_*_*_*,end=8_*_*_*_*,zone=UTC,scale-down=off",
)


def named_by_id(flags, cloud):
    """OCI knows a pool by its OCID."""
    for name, group in cloud.managed.items():
        flags = [each.replace(f"={name}:", f"={getattr(group, 'id', name)}:") for each in flags]
    return flags


class SleepTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        flags = named_by_id(_FLAGS, self._cloud)
        self._add_flags(*flags)

    def _set_up(self):
        cloud, world = self._cloud, self._world
        self._general = [
            cloud.add_group("cheap", (0, 1, 5), cheap=True),
            cloud.add_group("steady", (0, 1, 10)),
        ]
        world.deploy("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
        world.deploy("dns", 2, namespace="kube-system", cpu="1200m")
        world.deploy("web", 0, cpu="1500m")
        world.apply(
            manifests.budget("dns", "kube-system", minAvailable=1),
            manifests.budget("web", maxUnavailable=1),
        )

    def _change_load(self):
        world, chance = self._world, self._random.random()
        if chance < 0.4:
            world.scale("web", self._random.choice((0, 0, 1, 4)))
        elif chance > 0.9:
            key, seconds = ("until", 60) if chance > 0.95 else ("sleep-at", 0)
            at = format_time(world.clock.now() + seconds)
            put_config_map(world, keys.WAKE_CONFIG_MAP, **{key: at})
            if seconds:
                self._checker.awake_until = world.clock.now() + seconds
        elif chance > 0.85:
            (group,) = named_by_id(["=cheap:"], self._cloud)
            until = format_time(world.clock.now() + 90)
            put_config_map(world, keys.PAUSE_CONFIG_MAP, group=group.strip("=:"), until=until)

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""
        self.counts["steps asleep"] += not any(self._world.sizes().values())

    def _converge(self):
        world = self._world
        self._stop_faults()
        world.scale("web", 4)
        self._await_convergence(
            lambda: [f"{p.key} is not running" for p in world.pods() if not p.ready]
        )
        world.scale("web", 0)
        self._await_convergence(
            lambda: [f"{name} is awake" for name, n in world.sizes().items() if n]
        )
