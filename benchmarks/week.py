"""Measures the demo's simulated week with and without sleep, schedule windows and consolidation.

The week has five working days, a four-hour spot shortage and a batch job, at invented prices.
Loops that could do nothing are left out.
"""

from collections.abc import Iterator

from benchmarks.harness.measuring import Measurement
from nodetide.sandbox.week.run import totals_of_week


def run() -> Iterator[Measurement]:
    for cloud in ("aws", "oci"):
        ours, plain = (totals_of_week(cloud, with_features=each) for each in (True, False))
        bills = f"${ours.bill:.2f}, against ${plain.bill:.2f} without"
        yield Measurement(f"{cloud}: saving", 100 * (1 - ours.bill / plain.bill), "%", detail=bills)
        for case, unit, value, without in (
            ("pods' mean wait", "s", ours.mean_wait, plain.mean_wait),
            ("longest wait", "s", max(ours.waits.values()), max(plain.waits.values())),
            ("evictions", "pods", len(ours.evicted), len(plain.evicted)),
        ):
            yield Measurement(f"{cloud}: {case}", value, unit, detail=f"{without:.0f} without")
