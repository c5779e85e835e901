"""Measures whether a burst of 500 pods leads to a single resize.

On the real control plane and scheduler, one ReplicaSet's pods are created as fast as the API server
allows. That flatters: a stock controller manager creates 20 a second, and a burst that lasts over
10 s is planned in parts.
"""

import time
from collections.abc import Iterator

from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Measurement
from benchmarks.inputs import objects
from nodetide.sandbox import manifests

_PODS = 500
_PODS_A_NODE = 15
_WARM_UP_SECONDS = 8


def run(bench: Bench) -> Iterator[Measurement]:
    with objects.fleet(1, groups=1) as (aws, cloud), bench.control_plane(schedules=True) as plane:
        (group,) = aws.groups.values()
        plane.admin.create("/api/v1/nodes", objects.ready_node(group.instances[0]))
        with bench.autoscaler(plane, cloud, baseline=False) as ours:
            time.sleep(_WARM_UP_SECONDS)
            created = time.time()
            plane.admin.apply([manifests.workload("burst", _PODS, cpu="1")])
            if not ours.wait_for(lambda: group.desired * _PODS_A_NODE >= _PODS, bench.patience):
                raise ours.failure(f"stopped at {group.desired} nodes")
            with aws.lock:
                resizes = aws.faults.written("SetDesiredCapacity")
    sizes = ", ".join(str(call.params["DesiredCapacity"]) for call in resizes)
    yield Measurement("resizes", len(resizes), "", 2, f"{_PODS} pods; resized to {sizes}")
    yield Measurement("to the last resize", resizes[-1].at - created, "s")
