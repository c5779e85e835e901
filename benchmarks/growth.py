"""Measures what budgets, anti-affinity and pods that fit no group add to the cost of a plan.

Each figure is the median of three whole processes of `nodetide plan --snapshot -o json`, run from
the checkout. 99, 999 and 3,000 underused nodes each run 20 pods, in Deployments of three. Every
Deployment then gets a PodDisruptionBudget, or required hostname anti-affinity, and the figures are
multiples of the plain run's. Last, 2,000 pods of different sizes fit none of 500 groups.

The CPU time of 3,000 nodes with anti-affinity varies by about a tenth, and may miss its target.
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Failed, Measurement
from benchmarks.inputs import snapshots
from nodetide.sandbox.objects import Json

SIZES = (99, 999, 3000)
GROUPS = 500
OVERSIZED_PODS = 2000

_REPEATS = 3
_CPU_RATIO = 1.5
_MEMORY_RATIO = 1.4
_OVERSIZED_SECONDS = 5.0
_KILOBYTES_A_POD = 4.0

# Linux counts a parent's memory toward its child's peak, so a small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
"""


class _Run(NamedTuple):
    seconds: float
    megabytes: float
    output: bytes

    @property
    def plan(self) -> Json:
        return msgspec.json.decode(self.output, type=Json)


def run(
    bench: Bench, sizes: Sequence[int] = SIZES, groups: int = GROUPS, pods: int = OVERSIZED_PODS
) -> Iterator[Measurement]:
    for nodes in sizes:
        yield from _deployments(bench, nodes)
    yield from _oversized_pods(bench, groups, pods)


def _deployments(bench: Bench, nodes: int) -> Iterator[Measurement]:
    plain, budgets, apart = _plans(
        bench,
        snapshots.deployments(bench.seed, nodes),
        snapshots.deployments(bench.seed, nodes, budgets=True),
        snapshots.deployments(bench.seed, nodes, apart=True),
    )
    yield Measurement(f"{nodes} nodes, plain: CPU", plain.seconds, "CPU s", None, _unneeded(plain))
    yield Measurement(f"{nodes} nodes, plain: peak memory", plain.megabytes, "MB")
    for name, done in (("budgets", budgets), ("anti-affinity", apart)):
        case = f"{nodes} nodes, {name}"
        cpu, memory = done.seconds / plain.seconds, done.megabytes / plain.megabytes
        detail = f"{done.seconds:.1f} CPU s; {_unneeded(done)}"
        yield Measurement(f"{case}: CPU", cpu, "x plain", _CPU_RATIO, detail)
        detail = f"{done.megabytes:.0f} MB"
        yield Measurement(f"{case}: peak memory", memory, "x plain", _MEMORY_RATIO, detail)


def _oversized_pods(bench: Bench, groups: int, pods: int) -> Iterator[Measurement]:
    (done,) = _plans(bench, snapshots.oversized_pods(bench.seed, groups, pods))
    if (judged := len(done.plan["pods"])) != pods:
        raise Failed(f"the plan gives reasons for {judged} of {pods} pending pods")
    detail, kilobytes = f"{pods} pods, {groups} groups", len(done.output) / pods / 1000
    yield Measurement(
        "pods that fit nowhere: CPU", done.seconds, "CPU s", _OVERSIZED_SECONDS, detail
    )
    yield Measurement("pods that fit nowhere: output a pod", kilobytes, "kB", _KILOBYTES_A_POD)


def _unneeded(done: _Run) -> str:
    count = sum(
        each["code"] == "unneeded" for node in done.plan["nodes"] for each in node["reasons"]
    )
    if not count:
        raise Failed("the plan finds no node unneeded, though all are underused")
    return f"{count} unneeded"


def _plans(bench: Bench, *contents: bytes) -> list[_Run]:
    """For each snapshot, the run of `nodetide plan` with the median CPU time."""
    paths = [bench.new_folder() / "snapshot.json" for _ in contents]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    # In turns, so that a busy minute on the machine does not skew the ratios.
    rounds = [[_plan_once(path) for path in paths] for _ in range(_REPEATS)]
    return [sorted(runs)[_REPEATS // 2] for runs in zip(*rounds, strict=True)]


def _plan_once(snapshot: Path) -> _Run:
    command = [sys.executable, "-m", "nodetide", "plan", "--snapshot", str(snapshot), "-o", "json"]
    # Without the caller's environment, NODETIDE_ARGS cannot change the work.
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], capture_output=True, env={})
    errors = done.stderr.decode(errors="replace")
    if done.returncode:
        raise Failed(f"nodetide plan failed:\n{errors[-3000:]}")
    seconds, megabytes = map(float, errors.splitlines()[-1].split())
    return _Run(seconds, megabytes, done.stdout)
