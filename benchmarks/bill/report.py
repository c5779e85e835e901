"""Runs each burst for each seed, and reports the means against their targets."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.bill import bursts
from benchmarks.bill.bursts import Burst, Targets
from benchmarks.bill.cluster import JOIN_SECONDS, READY_EVERY
from benchmarks.bill.phases import PHASES, Figures, Trial, prices_for
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Baseline, Failed, Measurement
from nodetide.model.errors import BadInput
from nodetide.sandbox.aws.simulated import SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.settings.prices import read_price_list

_BASELINE = "Cluster Autoscaler"
_FORECAST_PERCENT = 5


class Measure(NamedTuple):
    field: str
    """Of `Figures`."""
    title: str
    unit: str
    of_seeds: Callable[[list[float]], float] = statistics.mean


_BILL = Measure("bill", "bill", "x bound")
_WAVES = Measure("waves", "waves", "waves")
_WAIT = Measure("mean_wait", "mean wait", "s")
_LONGEST_WAIT = Measure("longest_wait", "longest wait", "s")
_EVICTIONS = Measure("evictions", "evictions", "pods")
_DAEMONS = Measure("unscheduled_daemons", "unscheduled DaemonSet pods", "pods")
_FORECAST = Measure("forecast_error", "error of savings", "%")
_HOLD = Measure("longest_hold", "longest hold past Ready", "s", max)

ByPhase = Mapping[str, Figures]
"""By phase."""


def run(bench: Bench) -> Iterator[Measurement]:
    seeds = range(bench.seed, bench.seed + bench.seeds)
    threads = ThreadPoolExecutor(bench.jobs)
    try:
        series = _series(bench, seeds)
        prices = [_prices(each[0], bench.prices) for each in series]
        print(*(f"  {note}" for note in _notes(bench)), sep="\n", flush=True)
        running = [
            [
                threads.submit(_run_phases, bench, burst, by_type, seed)
                for burst, seed in zip(runs, seeds, strict=True)
            ]
            for runs, by_type in zip(series, prices, strict=True)
        ]
        for runs, futures in zip(series, running, strict=True):
            yield from measurements(runs[0], [each.result() for each in futures])
    except (BadInput, OSError) as error:
        raise Failed(str(error)) from None
    finally:
        threads.shutdown(cancel_futures=True)


def _run_phases(bench: Bench, burst: Burst, prices: dict[str, float], seed: int) -> ByPhase:
    """Runs each phase that is asked for, and those that it follows from."""
    phases, by_phase = set(bench.phases or PHASES), {}

    def note(phase: str, figures: Figures) -> None:
        by_phase[phase] = figures
        predicted = "" if figures.forecast is None else f" (savings said ${figures.forecast:.2f})"
        print(
            f"  {burst.name}, seed {seed}, {phase}: "
            f"${figures.usd_per_hour:.2f} an hour{predicted}, "
            f"{figures.bill:.3f} x the lower bound, in {figures.seconds:.0f} s",
            flush=True,
        )

    if phases - {"steered"}:
        with Trial.open(bench, burst, prices, seed) as trial:
            note("burst", trial.burst())
            if phases & {"settled", "half", "savings"}:
                note("settled", trial.settle("settled", with_forecast="savings" in phases))
            if "half" in phases:
                trial.halve(seed)
                note("half", trial.settle("half", with_forecast="savings" in phases))
    if "steered" in phases:
        with Trial.open(bench, burst, prices, seed) as trial:
            note("steered", trial.burst("--steer-placement"))
    if bench.cluster_autoscaler and "burst" in by_phase:
        with Trial.open(bench, burst, prices, seed) as trial:
            note(_BASELINE, trial.burst_with_cluster_autoscaler())
    return by_phase


def measurements(burst: Burst, by_phase: Sequence[ByPhase]) -> Iterator[Measurement]:
    for phase, measure, target in _targets(burst.targets):
        if phase not in by_phase[0] or (
            measure is _FORECAST and by_phase[0][phase].forecast is None
        ):
            continue
        value, by_seed = _over_seeds(by_phase, phase, measure)
        baseline = None
        if _BASELINE in by_phase[0] and phase == "burst" and measure in (_BILL, _WAVES):
            theirs, detail = _over_seeds(by_phase, _BASELINE, measure)
            baseline = Baseline(theirs, detail=detail)
        case = f"{burst.name}, {phase}: {measure.title}"
        yield Measurement(case, value, measure.unit, target, by_seed, baseline)


def _targets(targets: Targets) -> list[tuple[str, Measure, float | None]]:
    return [
        ("burst", _BILL, targets.burst),
        *(("burst", each, None) for each in (_WAVES, _WAIT, _LONGEST_WAIT, _DAEMONS)),
        ("settled", _BILL, targets.settled),
        ("settled", _EVICTIONS, targets.evictions),
        ("settled", _DAEMONS, None),
        ("settled", _FORECAST, _FORECAST_PERCENT),
        *(("half", each, None) for each in (_BILL, _EVICTIONS, _DAEMONS)),
        ("half", _FORECAST, _FORECAST_PERCENT),
        ("steered", _BILL, targets.steered),
        ("steered", _WAVES._replace(title="most waves", unit="", of_seeds=max), 2),
        ("steered", _EVICTIONS._replace(title="most evictions", unit="", of_seeds=max), 1),
        ("steered", _WAIT, None),
        ("steered", _HOLD, 30),
        ("steered", _DAEMONS, None),
    ]


def _over_seeds(by_phase: Sequence[ByPhase], phase: str, measure: Measure) -> tuple[float, str]:
    values = [getattr(each[phase], measure.field) for each in by_phase]
    digits = 3 if measure is _BILL else 1
    return measure.of_seeds(values), "by seed " + ", ".join(f"{round(v, digits):g}" for v in values)


def _series(bench: Bench, seeds: Sequence[int]) -> list[list[Burst]]:
    trace = bursts.read_trace(bench.trace) if bench.trace else []
    names = bench.bursts or ["services", *(bursts.FROM_TRACE if bench.trace else ())]
    if not bench.trace and set(names) & set(bursts.FROM_TRACE):
        raise BadInput(f"the bursts {' and '.join(bursts.FROM_TRACE)} need --trace")
    return [[bursts.named(name, seed, trace) for seed in seeds] for name in names]


def _prices(burst: Burst, path: Path | None) -> dict[str, float]:
    if path:
        return prices_for(burst, read_price_list(path.read_bytes(), str(path)).usd_per_hour)
    with closing(SimulatedAws(SimulatedClock())) as aws:
        return {name: aws.prices.on_demand(name) for name in burst.instance_types}


def _notes(bench: Bench) -> Iterator[str]:
    if not bench.prices:
        yield "Without --prices, the prices are the sandbox's invented ones."
    if not (bench.trace or bench.bursts):
        yield "Without --trace, the CPU and GPU bursts are left out."
    yield (
        f"A node registers {JOIN_SECONDS} s after its launch, and is NotReady for at least "
        f"{bench.not_ready_seconds:g} s. One turns Ready every {READY_EVERY} s."
    )
