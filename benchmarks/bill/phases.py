"""Plays one burst through its phases: the boot rounds, settling, and half of the pods leaving."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from random import Random
from typing import NamedTuple, Self

from benchmarks.bill.bursts import Burst
from benchmarks.bill.cluster import BurstCluster, node_types, open_site
from benchmarks.bill.lower_bound import floor
from benchmarks.bill.process import Run, forecast
from benchmarks.bill.workloads import beside_daemons
from benchmarks.harness.autoscalers import AutoscalerProcess, ClusterAutoscaler
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Failed
from nodetide.model.errors import BadInput
from nodetide.runtime.wiring import load_settings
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
# Scanning more often changes how soon it orders, and not what.
_RIVAL_FLAGS = ("--expander=least-waste", "--scan-interval=2s")
_QUIET_PASSES = 10
_REPLACEMENT_NOT_READY_SECONDS = 1
_TICK_SECONDS = 0.05
_PATIENCE_SECONDS = 900

_OPENING = threading.Lock()
"""The simulated accounts share a botocore session, which is not safe for threads."""
_BOOTING = threading.Lock()
"""Trials share the machine while they settle, but a burst keeps the scheduler too busy for that."""


class Figures(NamedTuple):
    """Of one phase."""

    usd_per_hour: float
    floor: float
    rounds: int
    evictions: int
    daemons_without_room: int
    mean_wait: float
    longest_wait: float
    """Both are from the autoscaler's start until a pod was bound, and only a burst has them."""
    longest_hold: float
    seconds: float
    forecast: float | None = None
    """What `nodetide savings` said beforehand that `usd_per_hour` would be."""

    @property
    def bill(self) -> float:
        return self.usd_per_hour / self.floor

    @property
    def forecast_error(self) -> float:
        """In percent, either way."""
        assert self.forecast is not None
        return 100 * abs(self.forecast / self.usd_per_hour - 1)


class Trial:
    """One burst on a cluster of its own."""

    def __init__(
        self, bench: Bench, site: BurstCluster, burst: Burst, prices: dict[str, float]
    ) -> None:
        self._bench, self._site, self._burst, self._prices = bench, site, burst, prices
        self._types = [*map(beside_daemons, node_types(prices))]
        listed = site.plane.directory / "prices.csv"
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
                site = stack.enter_context(
                    open_site(bench.new_folder(), burst.instance_types, seed)
                )
                trial = cls(bench, site, burst, prices)
            yield trial

    def burst(self, *more_flags: str) -> Figures:
        flags, plane = [*self._flags, *more_flags], self._site.plane
        roles = plane.directory / "rbac.yaml"
        roles.write_text(rbac.text_for(load_settings([DISCOVERY_FLAG, *flags])))
        plane.apply_rbac(roles)
        return self._meet_burst(lambda: Run(self._site, self._bench.checkout, flags, "burst"))

    def burst_for_rival(self) -> Figures:
        assert self._bench.cluster_autoscaler
        plane, aws = self._site.plane, self._site.environment
        binary = self._bench.cluster_autoscaler
        return self._meet_burst(
            lambda: ClusterAutoscaler(binary, plane, aws, plane.directory, *_RIVAL_FLAGS)
        )

    def settle(self, phase: str, *, with_forecast: bool) -> Figures:
        site, checkout, flags = self._site, self._bench.checkout, [*SETTLING_FLAGS, *self._flags]
        foreseen = forecast(site, checkout, flags) if with_forecast else None
        site.not_ready_seconds, started = _REPLACEMENT_NOT_READY_SECONDS, time.monotonic()
        with Run(site, checkout, flags, phase) as run:
            before, passes = self._moves(), set[float]()

            def is_settled() -> bool:
                nonlocal before
                if (moves := self._moves()) != before or not site.is_at_rest():
                    before = moves
                    passes.clear()
                elif passed_at := run.last_pass():
                    passes.add(passed_at)
                # The first of them may have been decided before the cluster came to rest.
                return len(passes) > _QUIET_PASSES

            self._until(is_settled, run)
            return self._figures(run, started)._replace(forecast=foreseen)

    def halve(self, seed: int) -> None:
        """The ReplicaSets choose which of their pods go."""
        pods = self._burst.pods
        self._site.deploy(self._burst, Random(seed).sample(pods, len(pods) - len(pods) // 2))
        self._until(self._site.is_at_rest)

    def _meet_burst(self, start: Callable[[], AutoscalerProcess]) -> Figures:
        """The burst is whole before the autoscaler starts, however slow this machine is."""
        self._site.not_ready_seconds = self._bench.not_ready_seconds
        self._site.deploy(self._burst, self._burst.pods)
        self._until(self._site.is_judged)
        with _BOOTING:
            started = time.monotonic()
            with start() as autoscaler:
                self._until(self._site.is_at_rest, autoscaler)
                return self._figures(autoscaler, started)

    def _moves(self) -> object:
        return self._site.sizes(), len(self._site.cluster.evicted)

    def _until(self, done: Callable[[], bool], autoscaler: AutoscalerProcess | None = None) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            if autoscaler:
                autoscaler.check()
            if time.monotonic() > deadline:
                waiting = self._site.waiting(daemons=False)
                what = f"has not come to rest in {_PATIENCE_SECONDS} s, and {waiting} pods wait"
                raise autoscaler.failure(what) if autoscaler else Failed(f"the cluster {what}")
            self._site.tick()
            time.sleep(_TICK_SECONDS)

    def _figures(self, autoscaler: AutoscalerProcess, started: float) -> Figures:
        site, cluster = self._site, self._site.cluster
        if site.kubelets.lost:
            raise autoscaler.failure(f"ended a machine under {site.kubelets.lost[0].pod}")
        waits = [at - started for at in cluster.bound_at.values()]
        figures = Figures(
            sum(self._prices[name] * size for name, size in site.sizes().items()),
            floor(site.pods, self._types),
            site.rounds,
            len(cluster.evicted),
            site.waiting(daemons=True),
            statistics.mean(waits),
            max(waits),
            max(cluster.holds.values()),
            time.monotonic() - started,
        )
        cluster.evicted.clear()
        return figures


def prices_for(burst: Burst, price_list: Mapping[str, float]) -> dict[str, float]:
    if missing := [each for each in burst.instance_types if f"{each}/on-demand" not in price_list]:
        raise BadInput(f"the price list has no on-demand price for {', '.join(missing)}")
    return {each: price_list[f"{each}/on-demand"] for each in burst.instance_types}
