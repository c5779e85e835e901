"""`make soak`: each kind of trial on both clouds, seed after seed, for enough loops."""

import argparse
import gc
import itertools
import logging
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

import tests.conftest  # noqa: F401 (dummy credentials and endpoints)
from tests.safety.trials.base import Trial
from tests.safety.trials.budgets import BudgetTrial
from tests.safety.trials.buffers import BufferTrial
from tests.safety.trials.consolidation import ConsolidationTrial
from tests.safety.trials.devices import DeviceTrial
from tests.safety.trials.drains import DrainTrial
from tests.safety.trials.repairs import RepairTrial
from tests.safety.trials.rollouts import RolloutTrial
from tests.safety.trials.sleep import SleepTrial
from tests.safety.trials.spending import SpendingTrial
from tests.safety.trials.steering import SteeringTrial
from tests.safety.trials.surges import SurgeTrial
from tests.support.clouds import CLOUDS

KINDS = {
    "plain": Trial,
    "sleep": SleepTrial,
    "rollouts": RolloutTrial,
    "consolidation": ConsolidationTrial,
    "drains": DrainTrial,
    "budgets": BudgetTrial,
    "surges": SurgeTrial,
    "steering": SteeringTrial,
    "repairs": RepairTrial,
    "spending": SpendingTrial,
    "devices": DeviceTrial,
    "buffers": BufferTrial,
}


def main():
    parser = argparse.ArgumentParser("python -m tests.safety.soak", description=__doc__)
    parser.add_argument("--passes", type=int, default=100_000, help="reconcile loops in all")
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--first-seed", type=int, default=0)
    seeds.add_argument("--seed", type=int, help="run this one alone")
    parser.add_argument("--cloud", choices=list(CLOUDS), help="default: each in turn")
    parser.add_argument("--kind", choices=list(KINDS), help="default: each in turn")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    clouds = [options.cloud] if options.cloud else list(CLOUDS)
    kinds = [options.kind] if options.kind else list(KINDS)
    numbers = itertools.count(options.first_seed) if options.seed is None else [options.seed]
    trials = ((kind, cloud, seed) for seed in numbers for kind in kinds for cloud in clouds)

    started, total = time.monotonic(), Counter()
    with _pool(options.workers) as pool:
        # One more than the workers, so that the first to finish finds the next waiting.
        under_way = {pool.submit(_run, t) for t in itertools.islice(trials, options.workers + 1)}
        while under_way:
            done, under_way = wait(under_way, return_when=FIRST_COMPLETED)
            total = sum((each.result() for each in done), total)
            if total["passes"] < options.passes and total["failed trials"] < 20:
                under_way |= {pool.submit(_run, t) for t in itertools.islice(trials, len(done))}
            print(f"{total['passes']:,} reconcile loops", end="\r", file=sys.stderr)
    for name, count in sorted(total.items()):
        print(f"{count:>9,} {name}")
    print(f"{total['failed trials']} failed, in {time.monotonic() - started:.0f} s")
    sys.exit(bool(total["failed trials"]))


def _pool(workers):
    """A trial's threads take turns, and hand over fastest on one core."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    free = multiprocessing.SimpleQueue()
    for core in cores if len(cores) == workers else [None] * workers:
        free.put(core)
    return ProcessPoolExecutor(workers, initializer=_settle_in, initargs=(free,))


def _settle_in(free_cores):
    if (core := free_cores.get()) is not None:
        os.sched_setaffinity(0, {core})
    # The collector need not walk the SDKs again and again.
    gc.freeze()


def _run(choice):
    kind, cloud, seed = choice
    logging.disable()
    trial = KINDS[kind](cloud, seed)
    try:
        trial.run()
    except Exception as error:
        trial.counts["failed trials"] += 1
        cause = error if isinstance(error, AssertionError) else traceback.format_exc()
        print(f"--kind={kind} --cloud={cloud} --seed={seed}: {cause}", flush=True)
    return trial.counts + Counter(trials=1)


if __name__ == "__main__":
    main()
