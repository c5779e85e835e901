"""A trial of highly available workloads in three zones, under every reason to remove a node."""

from nodetide.sandbox import manifests
from tests.safety.trials import consolidation
from tests.safety.trials.base import Trial
from tests.support.workloads import random_workloads

_FLAGS = (*consolidation.FLAGS, "--sleep-after=40s", "--scale-down-utilization-threshold=0.7")
_MOST_REPLICAS = 5
_A_WEEK = 7 * 86_400
"""No deadline ends a drain that is stuck."""


class DrainTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        rebalance = ["--drain-on-rebalance"] if cloud == "aws" else []
        self._add_flags(*_FLAGS, *rebalance)

    def _set_up(self):
        cloud, world, random = self._cloud, self._world, self._random
        self._general = [
            cloud.add_group(f"steady{zone}", (0, random.randint(1, 2), 12), zone=zone)
            for zone in (1, 2, 3)
        ]
        for zone in random.sample((1, 2, 3), 2):
            self._general.append(cloud.add_group(f"cheap{zone}", (0, 0, 12), zone=zone, cheap=True))
        world.deploy("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
        world.deploy("dns", 2, namespace="kube-system")
        world.apply(manifests.budget("dns", "kube-system", maxUnavailable=1))
        self._workloads = random_workloads(
            random,
            3,
            kinds=("ReplicaSet", "ReplicaSet", "StatefulSet"),
            cpus=("300m", "700m", "1200m", "1800m"),
            ready_after=(0, 20, 45, 90),
            most_replicas=_MOST_REPLICAS,
        )
        for workload in self._workloads:
            world.apply(*workload.manifests)
        world.deploy("filler", random.choice((0, 2)), cpu="1", priority=-100)
        self._is_idle = False

    def _faults(self):
        return super()._faults() | {self._retire: 0.03}

    def _change_load(self):
        random = self._random
        if random.random() < 0.6:
            return
        if self._is_idle or random.random() < 0.15:
            self._is_idle = not self._is_idle
            self._scale_all(lambda each: 0 if self._is_idle else each.replicas)
        else:
            name = random.choice(self._workloads).name
            self._world.scale(name, random.randint(2, _MOST_REPLICAS))

    def _retire(self):
        if instance := self._some_instance():
            self._cloud.schedule_retirement(instance, _A_WEEK)

    def _scale_all(self, replicas):
        for workload in self._workloads:
            self._world.scale(workload.name, replicas(workload))

    def _check_scale_ups(self):
        """The checker's own bound is enough: every group here can run the pods."""
        self.counts["drains for a replacement"] = self._checker.drains_for_replacements
        self.counts["steps asleep"] += not any(self._world.sizes().values())

    def _converge(self):
        """The budgets stay as they are throughout."""
        world = self._world
        self._stop_faults()
        self._scale_all(lambda each: each.replicas)
        self._await_convergence(self._unready)

        homes = {pod.node_name for pod in world.pods(self._workloads[0].name)}
        hosts = [each for each in self._members() if each.node_name in homes]
        retired = self._random.sample(hosts, min(2, len(hosts)))
        for instance in retired:
            self._cloud.schedule_retirement(instance, _A_WEEK)
        self._await_convergence(
            lambda: [
                *self._unready(),
                *(
                    f"{each.node_name} is not retired"
                    for each in retired
                    if each in self._members()
                ),
            ]
        )

        self._scale_all(lambda _: 2)
        for _ in range(10):  # Time for the nodes that are now unneeded or expensive to be removed.
            self._invoke(invocations=1, seconds=30)
        self._await_convergence(self._unready)

        self._scale_all(lambda _: 0)
        self._await_convergence(
            lambda: [f"{name} is awake" for name, n in world.sizes().items() if n]
        )

    def _members(self):
        return [each for group in self._general for each in group.members]

    def _unready(self):
        apps = ("dns", *(each.name for each in self._workloads))
        pods = (pod for app in apps for pod in self._world.pods(app))
        return [f"{pod.key} is not running" for pod in pods if not pod.ready or pod.deleted_at]
