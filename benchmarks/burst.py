"""Whether 500 pods, as the real controllers and scheduler deliver them, are planned as one."""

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
        with bench.autoscaler(plane, cloud, rival=False) as ours:
            time.sleep(_WARM_UP_SECONDS)
            created = time.time()
            plane.admin.apply([manifests.workload("burst", _PODS, cpu="1")])
            if not ours.wait_for(lambda: group.desired * _PODS_A_NODE >= _PODS, bench.patience):
                raise ours.failure(f"stopped at {group.desired} nodes")
            with aws.lock:
                orders = aws.faults.written("SetDesiredCapacity")
    sizes = ", ".join(str(order.params["DesiredCapacity"]) for order in orders)
    yield Measurement("orders", len(orders), "", 2, f"{_PODS} pods; resized to {sizes}")
    yield Measurement("to the last order", orders[-1].at - created, "s")
