"""A real control plane and empty groups, whose nodes register NotReady and turn Ready in turn."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks.bill.bursts import Burst, Request
from benchmarks.bill.lower_bound import NodeType
from benchmarks.bill.watched import Watched, has_condition, is_bound, is_daemon, takes_pods
from benchmarks.bill.workloads import GPU, daemon_sets, deployments
from nodetide.model.resources import CPU, MEMORY, MIB, PODS, parse_amount
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox import nodes
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.scaling_group import Delays
from nodetide.sandbox.aws.simulated import SimulatedAws
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.kubelets import Kubelets
from nodetide.sandbox.objects import Json, is_deleting, is_ready, name_of
from tools.sandbox.aws_server import AwsServer
from tools.sandbox.control_plane import ControlPlane

JOIN_SECONDS, READY_EVERY = 1, 0.25

_READY = nodes.BootPhase(powered=True, ready=True, started=True, has_gpus=True)
_BOOTING = NodeProfile(join_seconds=JOIN_SECONDS, not_ready_seconds=math.inf)
_NO_DELAYS = Delays(reaction=0, pending=0, terminating=0)
_LARGEST_GROUP = 500
_DAEMONS_ON_SYSTEM_NODE = 1

# With no node at all, the scheduler retries pods on timers instead of keeping them in order.
_SYSTEM_NODE = {
    "metadata": {"name": "system"},
    "spec": {"taints": [{"key": "CriticalAddonsOnly", "effect": "NoSchedule"}]},
    "status": {
        "capacity": {"cpu": "2", "memory": "4Gi", "pods": "10"},
        "conditions": [{"type": "Ready", "status": "True"}],
    },
}


class BurstCluster:
    """Each instance type has a group of its name. Nodes and pods advance only in `step`."""

    def __init__(
        self, plane: ControlPlane, aws: SimulatedAws, server: AwsServer, seed: int
    ) -> None:
        self.plane, self.aws, self.watched = plane, aws, Watched(plane.admin)
        self.environment = {**server.environment, "KUBECONFIG": str(plane.kubeconfig)}
        """All that a process needs to work here, under the shipped RBAC."""
        self.kubelets = Kubelets(self.watched, aws.instances, SystemClock(), pod_stop_seconds=0)
        self.not_ready_seconds = 0.0
        self.pods: Sequence[Request] = ()
        self.waves = 0
        """A node's wave is one more than the highest that had a Ready node at its launch."""
        self._wave_of: dict[str, int] = {}
        self._random = Random(seed)
        self._ready_at = 0.0

    def deploy(self, burst: Burst, pods: Sequence[Request]) -> None:
        """Creates or scales the burst's Deployments, so that they run these pods."""
        self.pods = pods
        self.plane.admin.apply(deployments(burst, pods))

    def sizes(self) -> dict[str, int]:
        with self.aws.lock:
            return {name: group.desired for name, group in self.aws.groups.items()}

    def step(self) -> None:
        self.plane.check()
        self.aws.step()
        booting = [each for each in self.aws.instances() if each.node == _BOOTING]
        for each in booting:
            self._wave_of.setdefault(each.id, self.waves + 1)
        self._make_one_ready(booting)
        self.kubelets.step()

    def is_scheduling_done(self) -> bool:
        """Every pod exists, and the scheduler has bound or refused it."""
        pods = self.watched.list("pods")
        daemons = len(daemon_sets()) * len(self._group_nodes()) + _DAEMONS_ON_SYSTEM_NODE
        return (
            sum(map(is_daemon, pods)) == daemons
            and len(pods) == len(self.pods) + daemons
            and all(has_condition(pod, "PodScheduled") and not is_deleting(pod) for pod in pods)
        )

    def is_stable(self) -> bool:
        """Every pod of a Deployment runs, and no node is being added or removed."""
        group_nodes = self._group_nodes()
        return (
            len(group_nodes) == sum(self.sizes().values())
            and all(map(takes_pods, group_nodes))
            and all(is_daemon(pod) or is_ready(pod) for pod in self.watched.list("pods"))
            and self.is_scheduling_done()
        )

    def pending(self, *, daemons: bool) -> int:
        pods = self.watched.list("pods")
        return sum(is_daemon(pod) == daemons and not is_bound(pod) for pod in pods)

    def _group_nodes(self) -> list[Json]:
        return [node for node in self.watched.list("nodes") if name_of(node) != "system"]

    def _make_one_ready(self, booting: Sequence[SimulatedInstance]) -> None:
        now = time.time()
        due = [e for e in booting if now >= e.in_service_at + JOIN_SECONDS + self.not_ready_seconds]
        if due and now >= self._ready_at + READY_EVERY:
            chosen = self._random.choice(due)
            chosen.node = replace(chosen.node, not_ready_seconds=0)
            self.waves, self._ready_at = max(self.waves, self._wave_of[chosen.id]), now


@contextmanager
def open_cluster(
    directory: Path, instance_types: Sequence[str], seed: int
) -> Iterator[BurstCluster]:
    with (
        ControlPlane(directory, taints_new_nodes=True) as plane,
        closing(SimulatedAws(SystemClock(), delays=_NO_DELAYS, node=_BOOTING)) as aws,
        AwsServer(aws) as server,
    ):
        plane.admin.create("/api/v1/nodes", _SYSTEM_NODE)
        # It has been given the not-ready taint, which no kubelet would lift.
        plane.admin.patch("/api/v1/nodes/system", {"spec": _SYSTEM_NODE["spec"]})
        plane.admin.apply(daemon_sets())
        for name in instance_types:
            aws.add_group(name, (0, 0, _LARGEST_GROUP), instance_type=name)
        yield BurstCluster(plane, aws, server, seed)


def node_types(prices: dict[str, float]) -> list[NodeType]:
    """What a node of each of these instance types offers once it has joined."""
    types = []
    with closing(SimulatedAws(SystemClock())) as aws:
        for name, price in prices.items():
            (instance,) = aws.add_group(name, (1, 1, 1), instance_type=name).instances
            given = nodes.status_at(instance, _READY, 0)["allocatable"]
            cpu, memory, gpus, pods = (
                parse_amount(each, given.get(each, "0")) for each in (CPU, MEMORY, GPU, PODS)
            )
            types.append(NodeType(Request(cpu, memory // MIB, gpus), pods, price))
    return types
