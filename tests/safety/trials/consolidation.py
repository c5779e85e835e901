"""A trial that starts on expensive nodes, so that they are being replaced during the faults.

It adds a rule: a moved pod that prefers to run apart is beside no more replicas than before.
"""

from nodetide.model import keys
from nodetide.planning.inventory.drain_records import own_drain
from nodetide.sandbox import manifests
from tests.safety.availability import Evictions, is_draining
from tests.safety.trials.replacing import ReplacingTrial

FLAGS = ("--replace-with-cheaper", "--replace-min-node-age=1m", "--replace-max-disruption=100")
_LONGEST_BACKOFF = 86_400
_TERM = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {"app": "chart"}}}
_PREFERRED = {
    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": _TERM}]
}
_SPREADS = [
    manifests.spread("chart", key, whenUnsatisfiable="ScheduleAnyway")
    for key in (keys.ZONE, keys.HOSTNAME)
]
_PREFERENCES = (
    {"affinity": {"podAntiAffinity": _PREFERRED}},
    {"topologySpreadConstraints": _SPREADS},
)


class _ApartEvictions(Evictions):
    """Checks a workload's first evictions in a drain, unless the cluster has changed meanwhile."""

    checked_apart = 0

    def check(self, pod):
        super().check(pod)
        world, seen = self._world, self._pass.view
        drain = next((own_drain(each) for each in seen.nodes if each.name == pod.node_name), None)
        if not (drain and drain.reason == "cheaper" and pod.shape.apart.rules):
            return
        replicas = (each for each in seen.pods if each.owner == pod.owner)
        has_moved = any(each.deleted_at or each.created_at >= drain.started_at for each in replicas)
        if has_moved and drain.step != "tainted":
            return
        most = sum(p.owner == pod.owner and p.node_name == pod.node_name for p in seen.pods)
        earlier = {each.uid for each in world.pods()}

        def check_replacement():
            world.settle()
            now = world.api.store.view()
            if _summary_of(now) != _summary_of(seen):
                return
            self.checked_apart += 1
            own = [p for p in now.pods if p.owner == pod.owner and not p.deleted_at]
            for new in (each for each in own if each.uid not in earlier and each.node_name):
                together = sum(each.node_name == new.node_name for each in own)
                why = f"{together} replicas were put on {new.node_name}, from a node of {most}"
                self._require(together <= most, why)

        world.clock.after(0, check_replacement)


def _summary_of(view):
    """The nodes that take pods, and how many pods each controller has."""
    open_nodes = (each for each in view.nodes if each.ready and not is_draining(each))
    owners = (pod.owner.uid for pod in view.pods if pod.owner and not pod.deleted_at)
    return {(node.name, node.cordoned, node.shape.taints) for node in open_nodes}, sorted(owners)


class ConsolidationTrial(ReplacingTrial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        self._add_flags(*FLAGS)
        self._checker.evictions = _ApartEvictions(self._world, self._checker._require)

    def _set_up(self):
        cloud, world = self._cloud, self._world
        self._general = [
            cloud.add_group("cheap", (0, 0, 12), cheap=True),
            cloud.add_group("steady", (0, 4, 10)),
        ]
        self._deploy_workloads()
        preference = self._random.choice(_PREFERENCES)
        world.deploy("chart", self._random.choice((2, 3, 6)), cpu="200m", **preference)
        world.apply(manifests.budget("web", maxUnavailable=1))

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""
        self.counts["drains for a replacement"] = self._checker.drains_for_replacements
        self.counts["moves of pods that prefer to run apart"] = (
            self._checker.evictions.checked_apart
        )
        self.counts["steps with concurrent replacements"] += len(self._checker._replacements()) > 1

    def _converge(self):
        world, steady = self._world, self._general[1]
        self._stop_faults()

        def unready():
            return [f"{pod.key} is not running" for pod in world.pods() if not pod.ready]

        self._await_convergence(unready)
        world.clock.skip_to(world.clock.now() + _LONGEST_BACKOFF)
        self._await_convergence(
            lambda: [
                *unready(),
                *{each.node_name for each in steady.members} - self._checker.operators_cordons,
            ]
        )
