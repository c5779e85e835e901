"""Measures the time from a pod's creation until its group is resized, with default settings.

On the real control plane and scheduler, 13 pods that each need a node arrive evenly over two
minutes. nodetide's slowest is a pod that arrives between two invocations. A --watch-seconds near 60
closes that gap, but invocations then overlap, and Lambda starts a second process that lists the
whole cluster.

This flatters nodetide: stand-in nodes join within seconds, and Cluster Autoscaler probably counts
such a node twice until its one-minute cache of the group is renewed.
"""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.harness.autoscalers import SCHEDULE_SECONDS, AutoscalerProcess
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Baseline, Measurement
from nodetide.sandbox import manifests
from tools.sandbox.live import LiveWorld

_PODS = 13
_SPACING = 2 * SCHEDULE_SECONDS / _PODS
"""Spreads the pods evenly over the phases of both the schedule and a ten-second scan."""
_WARM_UP_SECONDS = 12
_MOST_OF_A_NODE = "3"


def run(bench: Bench) -> Iterator[Measurement]:
    # Each has a control plane of its own. Both mostly sleep, so they can share the two minutes.
    with ThreadPoolExecutor() as threads:
        ours = threads.submit(_delays, bench, baseline=False)
        theirs = threads.submit(_delays, bench, baseline=True) if bench.cluster_autoscaler else None
        delays, others = ours.result(), theirs.result() if theirs else []
    median = Baseline(statistics.median(others), 1 / 4) if others else None
    yield Measurement("median", statistics.median(delays), "s", None, f"{_PODS} pods", median)
    yield Measurement(
        "slowest", max(delays), "s", baseline=Baseline(max(others)) if others else None
    )


@contextmanager
def _running(bench: Bench, *, baseline: bool) -> Iterator[tuple[LiveWorld, AutoscalerProcess]]:
    with bench.control_plane(schedules=True) as plane, LiveWorld(plane) as world:
        world.aws.add_group("workers", (1, 1, 2 * _PODS))
        plane.admin.apply([manifests.workload("first", cpu=_MOST_OF_A_NODE)])
        time.sleep(2)
        with bench.autoscaler(plane, world.environment, baseline=baseline) as autoscaler:
            time.sleep(_WARM_UP_SECONDS)
            yield world, autoscaler


def _delays(bench: Bench, *, baseline: bool) -> list[float]:
    with _running(bench, baseline=baseline) as (world, autoscaler):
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
            resizes = world.aws.faults.written("SetDesiredCapacity")
    return [
        min(call.at for call in resizes if int(call.params["DesiredCapacity"]) >= size) - at
        for size, at in enumerate(created, start=2)
    ]
