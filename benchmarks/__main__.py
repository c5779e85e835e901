"""Runs the benchmarks, and fails if one misses its target. It needs Linux."""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    burst,
    cold_start,
    decision,
    devices,
    growth,
    idle,
    large,
    many_groups,
    reaction,
    rollout,
    savings,
    scale,
    scale_down,
    week,
)
from benchmarks.bill import bursts, phases
from benchmarks.bill import report as bill
from benchmarks.harness.autoscalers import program
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Failed, Measurement
from benchmarks.harness.results import Figure, Results, line
from tools.binaries import BinariesUnavailable

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Measurement]]] = {
    "decision": lambda bench: decision.run(bench.seed),
    "scale-down": lambda bench: scale_down.run(bench.seed),
    "devices": lambda bench: devices.run(bench.seed),
    "growth": growth.run,
    "cold-start": cold_start.run,
    "scale": scale.run,
    "many-groups": many_groups.run,
    "idle": idle.run,
    "burst": burst.run,
    "reaction": reaction.run,
    "large": large.run,
    "bill": bill.run,
    "rollout": lambda bench: rollout.run(bench.seed),
    "savings": lambda bench: savings.run(bench.seed),
    "week": lambda _: week.run(),
}


def main() -> int:
    options = _parse()
    results, missed = Results.begin(options.seed), False
    with tempfile.TemporaryDirectory(prefix="nodetide-bench-") as folder:
        bench = Bench(
            options.seed,
            (options.keep or Path(folder)).resolve(),
            options.cluster_autoscaler,
            options.patience,
            options.prices,
            options.trace,
            options.seeds,
            options.jobs,
            options.not_ready,
            options.bursts,
            options.phases,
            options.flags,
            options.checkout.resolve(),
        )
        for name in options.names or BENCHMARKS:
            print(name, flush=True)
            try:
                for each in BENCHMARKS[name](bench):
                    print(line(each), flush=True)
                    missed |= not each.is_met
                    results.figures.setdefault(name, {})[each.case] = Figure.of(each)
            except (Failed, BinariesUnavailable) as error:
                print(f"error: {error}", file=sys.stderr)
                missed = True
            if options.json:
                results.save(options.json)
    return int(missed)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--seed", type=int, default=1, help="varies the generated clusters")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument(
        "--cluster-autoscaler", type=program, metavar="BINARY", help="give it the same work"
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=Bench.patience,
        metavar="SECONDS",
        help="how long an autoscaler may take to its first resize (default: %(default)g)",
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs here")
    own = parser.add_argument_group("for bill")
    own.add_argument("--prices", type=Path, metavar="CSV", help="as for nodetide --prices")
    own.add_argument("--trace", type=Path, metavar="CSV", help="pods of cluster-trace-gpu-v2023")
    own.add_argument("--seeds", type=int, default=Bench.seeds, help="how many, from --seed up")
    own.add_argument("--jobs", type=int, default=Bench.jobs, help="how many clusters run at once")
    own.add_argument(
        "--not-ready",
        type=float,
        default=Bench.not_ready_seconds,
        metavar="SECONDS",
        help="the least that a burst's node is NotReady; steering needs more on a slow machine",
    )
    own.add_argument("--bursts", nargs="+", default=(), choices=bursts.SERVICES + bursts.FROM_TRACE)
    own.add_argument("--phases", nargs="+", default=(), choices=phases.PHASES)
    own.add_argument("--flags", type=shlex.split, default=(), help='for nodetide: --flags="..."')
    own.add_argument(
        "--checkout", type=Path, default=Bench.checkout, help="run that one's nodetide"
    )
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("CPU time and memory are read from /proc, which only Linux has")
    for name in set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    if options.keep and not options.keep.is_dir():
        parser.error(f"--keep: there is no folder {options.keep}")
    if min(options.seeds, options.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if not (options.checkout / "shared" / "nodetide").is_dir():
        parser.error(f"--checkout: {options.checkout} has no shared/nodetide")
    return options


if __name__ == "__main__":
    sys.exit(main())
