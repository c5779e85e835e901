"""Plays each burst for each seed, and gives the means against their targets."""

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

_RIVAL = "Cluster Autoscaler"
_FORECAST_PERCENT = 5


class Measure(NamedTuple):
    field: str
    """Of `Figures`."""
    title: str
    unit: str
    of_seeds: Callable[[list[float]], float] = statistics.mean


_BILL = Measure("bill", "bill", "x floor")
_ROUNDS = Measure("rounds", "boot rounds", "rounds")
_WAIT = Measure("mean_wait", "mean wait", "s")
_LONGEST_WAIT = Measure("longest_wait", "longest wait", "s")
_EVICTIONS = Measure("evictions", "evictions", "pods")
_DAEMONS = Measure("daemons_without_room", "DaemonSet pods without room", "pods")
_FORECAST = Measure("forecast_error", "error of savings", "%")
_HOLD = Measure("longest_hold", "longest hold past Ready", "s", max)

Played = Mapping[str, Figures]
"""By phase."""


def run(bench: Bench) -> Iterator[Measurement]:
    seeds = range(bench.seed, bench.seed + bench.seeds)
    threads = ThreadPoolExecutor(bench.jobs)
    try:
        series = _series(bench, seeds)
        prices = [_prices(each[0], bench.prices) for each in series]
        print(*(f"  {note}" for note in _notes(bench)), sep="\n", flush=True)
        playing = [
            [
                threads.submit(_play, bench, burst, by_type, seed)
                for burst, seed in zip(runs, seeds, strict=True)
            ]
            for runs, by_type in zip(series, prices, strict=True)
        ]
        for runs, futures in zip(series, playing, strict=True):
            yield from measurements(runs[0], [each.result() for each in futures])
    except (BadInput, OSError) as error:
        raise Failed(str(error)) from None
    finally:
        threads.shutdown(cancel_futures=True)


def _play(bench: Bench, burst: Burst, prices: dict[str, float], seed: int) -> Played:
    """A phase is played if it is asked for, or if a later one follows from it."""
    phases, played = set(bench.phases or PHASES), {}

    def note(phase: str, figures: Figures) -> None:
        played[phase] = figures
        foreseen = "" if figures.forecast is None else f" (savings said ${figures.forecast:.2f})"
        print(
            f"  {burst.name}, seed {seed}, {phase}: ${figures.usd_per_hour:.2f} an hour{foreseen}, "
            f"{figures.bill:.3f} x the floor, in {figures.seconds:.0f} s",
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
    if bench.cluster_autoscaler and "burst" in played:
        with Trial.open(bench, burst, prices, seed) as trial:
            note(_RIVAL, trial.burst_for_rival())
    return played


def measurements(burst: Burst, played: Sequence[Played]) -> Iterator[Measurement]:
    for phase, measure, target in _targets(burst.targets):
        if phase not in played[0] or (measure is _FORECAST and played[0][phase].forecast is None):
            continue
        value, by_seed = _over_seeds(played, phase, measure)
        rival = None
        if _RIVAL in played[0] and phase == "burst" and measure in (_BILL, _ROUNDS):
            theirs, detail = _over_seeds(played, _RIVAL, measure)
            rival = Baseline(theirs, detail=detail)
        case = f"{burst.name}, {phase}: {measure.title}"
        yield Measurement(case, value, measure.unit, target, by_seed, rival)


def _targets(targets: Targets) -> list[tuple[str, Measure, float | None]]:
    return [
        ("burst", _BILL, targets.burst),
        *(("burst", each, None) for each in (_ROUNDS, _WAIT, _LONGEST_WAIT, _DAEMONS)),
        ("settled", _BILL, targets.settled),
        ("settled", _EVICTIONS, targets.evictions),
        ("settled", _DAEMONS, None),
        ("settled", _FORECAST, _FORECAST_PERCENT),
        *(("half", each, None) for each in (_BILL, _EVICTIONS, _DAEMONS)),
        ("half", _FORECAST, _FORECAST_PERCENT),
        ("steered", _BILL, targets.steered),
        ("steered", _ROUNDS._replace(title="most boot rounds", unit="", of_seeds=max), 2),
        ("steered", _EVICTIONS._replace(title="most evictions", unit="", of_seeds=max), 1),
        ("steered", _WAIT, None),
        ("steered", _HOLD, 30),
        ("steered", _DAEMONS, None),
    ]


def _over_seeds(played: Sequence[Played], phase: str, measure: Measure) -> tuple[float, str]:
    values = [getattr(each[phase], measure.field) for each in played]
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
        f"A node registers {JOIN_SECONDS} s after its order, and is NotReady for at least "
        f"{bench.not_ready_seconds:g} s. One turns Ready every {READY_EVERY} s."
    )
