"""A trial that starts on dear nodes, so that trades are under way in the storm."""

from nodetide.sandbox import manifests
from nodetide.settings import to_arguments
from tests.safety.trial import Trial

FLAGS = ("--replace-with-cheaper", "--replace-min-node-age=1m", "--replace-max-disruption=100")
_LONGEST_REST = 86_400


class TradeTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._world.configure(*to_arguments(self._world.settings), *FLAGS)

    def _set_scene(self):
        cloud, world = self._cloud, self._world
        self._general = [
            cloud.add_group("cheap", (0, 0, 12), cheap=True),
            cloud.add_group("steady", (0, 4, 10)),
        ]
        world.deploy("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
        world.deploy("big", 4, cpu="2500m")
        world.deploy("web", 4, cpu="700m")
        world.apply(manifests.budget("web", maxUnavailable=1))

    def _change_load(self):
        if self._random.random() < 0.15:
            self._world.scale(self._random.choice(("big", "web")), self._random.randint(2, 5))

    def _check_purchases(self):
        """The referee's bound is all that there is to check: no group here is a misfit."""
        self.tally["drains in a trade"] = self._referee.drains_in_trades

    def _converge(self):
        world, steady = self._world, self._general[1]
        self._calm_down()

        def unready():
            return [f"{pod.key} is not running" for pod in world.pods() if not pod.ready]

        self._await_calm(unready)
        world.clock.skip_to(world.clock.now() + _LONGEST_REST)
        self._await_calm(
            lambda: [
                *unready(),
                *{each.node_name for each in steady.members} - self._referee.operators_cordons,
            ]
        )
