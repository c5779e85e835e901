"""A trial in which images change, some for the worse. In the end no node has an old one."""

from nodetide.sandbox import manifests
from tests.safety.trials.replacing import ReplacingTrial

FLAGS = ("--replace-drifted", "--max-node-age=12h", "--max-node-startup-time=3m")


class RolloutTrial(ReplacingTrial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(*FLAGS)

    def _set_up(self):
        cloud, world = self._cloud, self._world
        self._general = [
            cloud.add_group("cheap", (0, 2, 12), cheap=True),
            cloud.add_group("steady", (3, 3, 10)),
        ]
        self._deploy_workloads()
        world.apply(manifests.budget("web", maxUnavailable=1))
        world.account.new_image(self._general[1])

    def _faults(self):
        return super()._faults() | {self._change_image: 0.04}

    def _change_image(self):
        fault = self._random.choice((None, None, "daemons-unready"))
        if not self._invoker.faults_stopped:
            self._world.account.new_image(self._random.choice(self._general), fault)

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""
        self.counts["drains for a replacement"] = self._checker.drains_for_replacements

    def _converge(self):
        world = self._world
        self._stop_faults()
        old = {each.id for group in self._general for each in group.members}
        for group in self._general:
            world.account.new_image(group)
        self._await_convergence(
            lambda: [
                *(f"{pod.key} is not running" for pod in world.pods() if not pod.ready),
                *(f"{e.id} is old" for g in self._general for e in g.members if e.id in old),
            ]
        )
