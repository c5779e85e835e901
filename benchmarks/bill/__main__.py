"""Measures the bill and the boot rounds of each burst, and fails if one misses its target."""

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bill import bursts
from benchmarks.bill.rival import cluster_autoscaler
from benchmarks.bill.rounds import Bill, nodetide, play, prices_for
from benchmarks.contenders import program
from nodetide.model.errors import BadInput
from nodetide.settings.prices import read_price_list

_SEEDS = 5
_MEDIAN_ROUNDS, _MOST_ROUNDS = 2, 3


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bill", description=__doc__)
    parser.add_argument("--prices", type=Path, required=True, help="CSV, as for nodetide --prices")
    parser.add_argument("--trace", type=Path, help="a pod list of cluster-trace-gpu-v2023")
    parser.add_argument("--seed", type=int, default=1, help=f"the first of {_SEEDS} seeds")
    parser.add_argument(
        "--cluster-autoscaler", type=program, metavar="BINARY", help="give it the same bursts"
    )
    parser.add_argument("flags", nargs="*", help="for nodetide, after --")
    arguments = parser.parse_args(words)
    seeds = range(arguments.seed, arguments.seed + _SEEDS)
    try:
        prices = read_price_list(arguments.prices.read_bytes(), str(arguments.prices)).usd_per_hour
        series = bursts.series(seeds, arguments.trace)
        for first, *_ in series:
            prices_for(first, prices)
    except (BadInput, OSError) as error:
        parser.exit(2, f"{error}\n")
    autoscaler = nodetide(f"--prices={arguments.prices.resolve()}", *arguments.flags)
    met = True
    for runs in series:
        print(runs[0].name, flush=True)
        bills = []
        for seed, burst in zip(seeds, runs, strict=True):
            bills.append(bill := play(burst, prices, autoscaler))
            print(
                f"  seed {seed}: ${bill.usd_per_hour:.2f} an hour, {bill.ratio:.3f} x the floor; "
                f"pods waiting for each round: {', '.join(map(str, bill.waiting))}",
                flush=True,
            )
        met &= _report(bills, runs[0].target)
        if arguments.cluster_autoscaler:
            rival = cluster_autoscaler(arguments.cluster_autoscaler)
            _compare(bills, [play(burst, prices, rival) for burst in runs])
    return int(not met)


def _compare(ours: Sequence[Bill], theirs: Sequence[Bill]) -> None:
    own, other = (statistics.mean(each.ratio for each in bills) for bills in (ours, theirs))
    rounds = ", ".join(str(each.rounds) for each in theirs)
    print(
        f"  Cluster Autoscaler: mean {other:.3f} x the floor, ratio {own / other:.2f}; "
        f"boot rounds: {rounds}"
    )


def _report(bills: Sequence[Bill], target: float) -> bool:
    mean, rounds = statistics.mean(each.ratio for each in bills), [each.rounds for each in bills]
    median = statistics.median(rounds)
    met = mean <= target and median <= _MEDIAN_ROUNDS and max(rounds) <= _MOST_ROUNDS
    print(
        f"  mean {mean:.3f} x the floor (target {target:g}); boot rounds: median {median:g}, "
        f"most {max(rounds)} (targets {_MEDIAN_ROUNDS}, {_MOST_ROUNDS}){'' if met else '  MISSED'}"
    )
    return met


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
