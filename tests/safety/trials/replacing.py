"""What the trials of consolidation and roll-outs share: a load that seldom changes."""

from tests.safety.trials.base import Trial


class ReplacingTrial(Trial):
    def _deploy_workloads(self):
        self._world.deploy("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
        self._world.deploy("big", 4, cpu="2500m")
        self._world.deploy("web", 4, cpu="700m")

    def _change_load(self):
        if self._random.random() < 0.15:
            self._world.scale(self._random.choice(("big", "web")), self._random.randint(2, 5))
