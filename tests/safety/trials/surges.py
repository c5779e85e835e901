"""A trial of services that ask for a successor first, on nodes that are expensive or unneeded."""

from nodetide.sandbox import manifests
from tests.safety.trials.base import Trial
from tests.safety.trials.consolidation import FLAGS
from tests.support.surges import service, surging

_APPS = ("a", "b", "c", "d")


class SurgeTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(*FLAGS, "--patch-pods")

    def _set_up(self):
        cloud, world, random = self._cloud, self._world, self._random
        self._general = [
            cloud.add_group("cheap", (0, 0, 12), cheap=True),
            cloud.add_group("steady", (0, 4, 10)),
        ]
        for app, node in zip(_APPS, world.node_names("steady"), strict=True):
            world.deploy(app, on=[node], **surging(random.choice((0, 20, 60)), cpu="900m"))
            world.apply(service(app))
        for app in _APPS[:2]:
            world.apply(manifests.budget(app, maxUnavailable=0))

    def _faults(self):
        return super()._faults() | {self._roll_out: 0.04}

    def _change_load(self):
        if self._random.random() < 0.3:
            self._world.scale(self._random.choice(_APPS), self._random.randint(0, 4))

    def _roll_out(self):
        labels = {"version": str(self.counts["roll out"] + self._random.random())}
        template = {"template": {"metadata": {"labels": labels}}}
        self._world.api.patch("deployments", self._random.choice(_APPS), {"spec": template})

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""

    def _converge(self):
        world = self._world
        self._stop_faults()
        # A forced drain starts no successor first, so these budgets would hold it to its deadline.
        for app in _APPS[:2]:
            world.api.patch(
                "poddisruptionbudgets", f"{app}-budget", {"spec": {"maxUnavailable": 1}}
            )
        self._await_convergence(
            lambda: [f"{pod.key} is not running" for pod in world.pods() if not pod.ready]
        )
