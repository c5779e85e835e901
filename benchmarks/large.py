"""Measures each autoscaler's CPU time and memory on 1,000 full nodes and 3,000 pending pods.

The cluster is restored into the real control plane's etcd. It has 10 groups, and the pending pods
have 50 different specs; a second run gives them required hostname anti-affinity. New nodes never
join. An autoscaler that has resized nothing after --patience is stopped, and its figure is marked.

"The minute afterwards" holds six warm loops, each about two thirds deciding and one third
botocore's reading of the groups, and one full garbage collection.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from benchmarks.harness.autoscalers import SCHEDULE_SECONDS
from benchmarks.harness.bench import Bench
from benchmarks.harness.etcd import restore
from benchmarks.harness.measuring import Baseline, Measurement
from benchmarks.inputs import objects
from nodetide.model import keys
from nodetide.model.reasons import ReasonCode
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, SimulatedAws
from tools.admin import ApiError
from tools.sandbox.control_plane import ControlPlane

NODES = 1000

_PENDING = NODES * objects.WAITING_PER_NODE
_LEFT_BEHIND = (
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler",
    f"/api/v1/namespaces/kube-system/configmaps/{keys.STATE_CONFIG_MAP}",
    "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status",
)


class _Run(NamedTuple):
    resized: bool
    first_cpu: float
    later_cpu: float
    peak: float
    detail: str


def run(bench: Bench) -> Iterator[Measurement]:
    with objects.fleet(NODES) as (aws, environment), bench.control_plane(schedules=False) as plane:
        restore(plane, objects.running(aws, bench.seed))

        def both(*, apart: bool, stay: float) -> tuple[_Run, _Run | None]:
            shapes = objects.WAITING_SHAPES
            restore(plane, objects.pending(_PENDING, bench.seed, shapes=shapes, apart=apart))
            ours = _run(bench, plane, aws, environment, stay, baseline=False)
            if bench.cluster_autoscaler is None:
                return ours, None
            return ours, _run(bench, plane, aws, environment, stay, baseline=True)

        ours, theirs = both(apart=False, stay=SCHEDULE_SECONDS)
        yield _first_resize("to the first resize", ours, theirs, 0.6)
        later = theirs and Baseline(theirs.later_cpu, 0.25)
        yield Measurement("the minute afterwards", ours.later_cpu, "CPU s", baseline=later)
        yield Measurement(
            "peak memory", ours.peak, "MB", baseline=theirs and Baseline(theirs.peak, 0.45)
        )
        yield _first_resize("anti-affinity: to the first resize", *both(apart=True, stay=3), 1 / 50)
        yield _unserved(plane, environment)


def _first_resize(case: str, ours: _Run, theirs: _Run | None, ratio: float) -> Measurement:
    baseline = theirs and Baseline(theirs.first_cpu, ratio, not theirs.resized, theirs.detail)
    return Measurement(case, ours.first_cpu, "CPU s", None, ours.detail, baseline)


def _run(
    bench: Bench,
    plane: ControlPlane,
    aws: SimulatedAws,
    environment: dict[str, str],
    stay: float,
    *,
    baseline: bool,
) -> _Run:
    with bench.autoscaler(plane, environment, baseline=baseline) as autoscaler:
        started = time.monotonic()
        resized = autoscaler.wait_for(lambda: aws.faults.writes, bench.patience)
        first_cpu, seconds = autoscaler.cpu_seconds(), time.monotonic() - started
        if not (resized or baseline):
            raise autoscaler.failure("resized no group")
        time.sleep(stay * resized)
        later_cpu, peak = autoscaler.cpu_seconds() - first_cpu, autoscaler.peak_megabytes()
    added = sum(group.desired for group in aws.groups.values()) - NODES
    _reset(plane, aws)
    return _Run(resized, first_cpu, later_cpu, peak, f"{seconds:.0f} s, {added} nodes added")


def _reset(plane: ControlPlane, aws: SimulatedAws) -> None:
    aws.faults.writes.clear()
    for group in aws.groups.values():
        group.desired = len(group.instances)
    for path in _LEFT_BEHIND:
        with suppress(ApiError):
            plane.admin.delete(path)


def _unserved(plane: ControlPlane, environment: dict[str, str]) -> Measurement:
    command = [sys.executable, "-m", "nodetide", "plan", DISCOVERY_FLAG, "-o", "json"]
    whole = {**environment, "KUBECONFIG": str(plane.kubeconfig)}
    plan = subprocess.run(command, env=whole, stdout=subprocess.PIPE, check=True).stdout
    pods = msgspec.json.decode(plan)["pods"]
    codes = [pod["reason"]["code"] for pod in pods]
    unserved = _PENDING - codes.count(ReasonCode.SCALE_UP)
    detail = f"{codes.count(ReasonCode.NEXT_ROUND)} of them are left to a second wave"
    return Measurement("anti-affinity: pods left unserved", unserved, "", 1, detail)
