"""Runs one burst through its phases: scaling up, settling, and the loss of half of its pods."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from random import Random
from typing import NamedTuple, Self

from benchmarks.bill.bursts import Burst
from benchmarks.bill.cluster import BurstCluster, node_types, open_cluster
from benchmarks.bill.lower_bound import lower_bound
from benchmarks.bill.process import Run, forecast
from benchmarks.bill.workloads import beside_daemons
from benchmarks.harness.autoscalers import AutoscalerProcess, ClusterAutoscaler
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Failed
from nodetide.model.errors import BadInput
from nodetide.runtime.bootstrap import load_settings
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tools import rbac

PHASES = ("burst", "settled", "half", "savings", "steered")
SETTLING_FLAGS = (
    "--replace-with-cheaper",
    "--scan-interval=500ms",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-failure=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=0s",
    "--replace-min-node-age=0s",
    # This is an allowance for each hour, and no flag shortens the hour.
    "--replace-max-disruption=100",
)
# Scanning more often changes how soon it scales up, and not what it adds.
_BASELINE_FLAGS = ("--expander=least-waste", "--scan-interval=2s")
_QUIET_PASSES = 10
_REPLACEMENT_NOT_READY_SECONDS = 1
_STEP_SECONDS = 0.05
_TIMEOUT_SECONDS = 900

_OPENING = threading.Lock()
"""The simulated accounts share a botocore session, which is not safe for threads."""
_BOOTING = threading.Lock()
"""Trials share the machine while they settle, but a burst keeps the scheduler too busy for that."""


class Figures(NamedTuple):
    """Of one phase."""

    usd_per_hour: float
    lower_bound: float
    waves: int
    evictions: int
    unscheduled_daemons: int
    mean_wait: float
    longest_wait: float
    """Both are from the autoscaler's start until a pod was bound, and only a burst has them."""
    longest_hold: float
    seconds: float
    forecast: float | None = None
    """What `nodetide savings` said beforehand that `usd_per_hour` would be."""

    @property
    def bill(self) -> float:
        return self.usd_per_hour / self.lower_bound

    @property
    def forecast_error(self) -> float:
        """In percent, either way."""
        assert self.forecast is not None
        return 100 * abs(self.forecast / self.usd_per_hour - 1)


class Trial:
    """One burst on a cluster of its own."""

    def __init__(
        self, bench: Bench, cluster: BurstCluster, burst: Burst, prices: dict[str, float]
    ) -> None:
        self._bench, self._cluster, self._burst, self._prices = bench, cluster, burst, prices
        self._types = [*map(beside_daemons, node_types(prices))]
        listed = cluster.plane.directory / "prices.csv"
        rows = (f"{name},{price}\n" for name, price in prices.items())
        listed.write_text("instance_type,usd_per_hour\n" + "".join(rows))
        self._flags = [f"--prices={listed}", *bench.flags]

    @classmethod
    @contextmanager
    def open(
        cls, bench: Bench, burst: Burst, prices: dict[str, float], seed: int
    ) -> Iterator[Self]:
        with ExitStack() as stack:
            with _OPENING:
                cluster = stack.enter_context(
                    open_cluster(bench.new_folder(), burst.instance_types, seed)
                )
                trial = cls(bench, cluster, burst, prices)
            yield trial

    def burst(self, *more_flags: str) -> Figures:
        flags, plane = [*self._flags, *more_flags], self._cluster.plane
        roles = plane.directory / "rbac.yaml"
        roles.write_text(rbac.text_for(load_settings([DISCOVERY_FLAG, *flags])))
        plane.apply_rbac(roles)
        return self._scale_up(lambda: Run(self._cluster, self._bench.checkout, flags, "burst"))

    def burst_with_cluster_autoscaler(self) -> Figures:
        assert self._bench.cluster_autoscaler
        plane, aws = self._cluster.plane, self._cluster.environment
        binary = self._bench.cluster_autoscaler
        return self._scale_up(
            lambda: ClusterAutoscaler(binary, plane, aws, plane.directory, *_BASELINE_FLAGS)
        )

    def settle(self, phase: str, *, with_forecast: bool) -> Figures:
        cluster, checkout, flags = (
            self._cluster,
            self._bench.checkout,
            [*SETTLING_FLAGS, *self._flags],
        )
        predicted = forecast(cluster, checkout, flags) if with_forecast else None
        cluster.not_ready_seconds, started = _REPLACEMENT_NOT_READY_SECONDS, time.monotonic()
        with Run(cluster, checkout, flags, phase) as run:
            before, passes = self._moves(), set[float]()

            def is_settled() -> bool:
                nonlocal before
                if (moves := self._moves()) != before or not cluster.is_stable():
                    before = moves
                    passes.clear()
                elif passed_at := run.last_pass():
                    passes.add(passed_at)
                # The first of them may have been decided before the cluster was stable.
                return len(passes) > _QUIET_PASSES

            self._until(is_settled, run)
            return self._figures(run, started)._replace(forecast=predicted)

    def halve(self, seed: int) -> None:
        """The ReplicaSets choose which of their pods go."""
        pods = self._burst.pods
        self._cluster.deploy(self._burst, Random(seed).sample(pods, len(pods) - len(pods) // 2))
        self._until(self._cluster.is_stable)

    def _scale_up(self, start: Callable[[], AutoscalerProcess]) -> Figures:
        """The burst is whole before the autoscaler starts, however slow this machine is."""
        self._cluster.not_ready_seconds = self._bench.not_ready_seconds
        self._cluster.deploy(self._burst, self._burst.pods)
        self._until(self._cluster.is_scheduling_done)
        with _BOOTING:
            started = time.monotonic()
            with start() as autoscaler:
                self._until(self._cluster.is_stable, autoscaler)
                return self._figures(autoscaler, started)

    def _moves(self) -> object:
        return self._cluster.sizes(), len(self._cluster.watched.evicted)

    def _until(self, done: Callable[[], bool], autoscaler: AutoscalerProcess | None = None) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not done():
            if autoscaler:
                autoscaler.check()
            if time.monotonic() > deadline:
                pending = self._cluster.pending(daemons=False)
                what = f"is not stable after {_TIMEOUT_SECONDS} s, and {pending} pods are pending"
                raise autoscaler.failure(what) if autoscaler else Failed(f"the cluster {what}")
            self._cluster.step()
            time.sleep(_STEP_SECONDS)

    def _figures(self, autoscaler: AutoscalerProcess, started: float) -> Figures:
        cluster, watched = self._cluster, self._cluster.watched
        if cluster.kubelets.lost:
            raise autoscaler.failure(f"terminated an instance under {cluster.kubelets.lost[0].pod}")
        waits = [at - started for at in watched.bound_at.values()]
        figures = Figures(
            sum(self._prices[name] * size for name, size in cluster.sizes().items()),
            lower_bound(cluster.pods, self._types),
            cluster.waves,
            len(watched.evicted),
            cluster.pending(daemons=True),
            statistics.mean(waits),
            max(waits),
            max(watched.holds.values()),
            time.monotonic() - started,
        )
        watched.evicted.clear()
        return figures


def prices_for(burst: Burst, price_list: Mapping[str, float]) -> dict[str, float]:
    if missing := [each for each in burst.instance_types if f"{each}/on-demand" not in price_list]:
        raise BadInput(f"the price list has no on-demand price for {', '.join(missing)}")
    return {each: price_list[f"{each}/on-demand"] for each in burst.instance_types}
