"""From a pod's creation until its group is resized, with default settings and a real scheduler."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.harness.autoscalers import TICK_SECONDS, AutoscalerProcess
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Baseline, Measurement
from nodetide.sandbox import manifests
from tools.sandbox.live import LiveWorld

_PODS = 13
_SPACING = 2 * TICK_SECONDS / _PODS
"""Spreads the pods evenly over the phases of both a tick and a ten-second scan."""
_WARM_UP_SECONDS = 12
_MOST_OF_A_NODE = "3"


def run(bench: Bench) -> Iterator[Measurement]:
    # Each has a control plane of its own. Both mostly sleep, so they can share the two minutes.
    with ThreadPoolExecutor() as threads:
        ours = threads.submit(_delays, bench, rival=False)
        theirs = threads.submit(_delays, bench, rival=True) if bench.cluster_autoscaler else None
        delays, others = ours.result(), theirs.result() if theirs else []
    median = Baseline(statistics.median(others), 1 / 4) if others else None
    yield Measurement("median", statistics.median(delays), "s", None, f"{_PODS} pods", median)
    yield Measurement("slowest", max(delays), "s", rival=Baseline(max(others)) if others else None)


@contextmanager
def _scene(bench: Bench, *, rival: bool) -> Iterator[tuple[LiveWorld, AutoscalerProcess]]:
    with bench.control_plane(schedules=True) as plane, LiveWorld(plane) as world:
        world.aws.add_group("workers", (1, 1, 2 * _PODS))
        plane.admin.apply([manifests.workload("first", cpu=_MOST_OF_A_NODE)])
        time.sleep(2)
        with bench.autoscaler(plane, world.environment, rival=rival) as autoscaler:
            time.sleep(_WARM_UP_SECONDS)
            yield world, autoscaler


def _delays(bench: Bench, *, rival: bool) -> list[float]:
    with _scene(bench, rival=rival) as (world, autoscaler):
        group, created, start = world.aws.groups["workers"], [], time.time()
        for number in range(_PODS):
            time.sleep(max(0.0, start + number * _SPACING - time.time()))
            pod = manifests.workload(f"pod-{number}", cpu=_MOST_OF_A_NODE)["spec"]["template"]
            pod["metadata"]["name"] = f"pod-{number}"
            created.append(time.time())
            world.plane.admin.create("/api/v1/namespaces/default/pods", pod)
        if not autoscaler.wait_for(lambda: group.desired > _PODS, bench.patience):
            raise autoscaler.failure(f"stopped at {group.desired} nodes")
        with world.aws.lock:
            orders = world.aws.faults.written("SetDesiredCapacity")
    return [
        min(order.at for order in orders if int(order.params["DesiredCapacity"]) >= size) - at
        for size, at in enumerate(created, start=2)
    ]
