"""A run's figures, as lines for a terminal and as JSON."""

import os
import platform
import re
from datetime import date
from pathlib import Path
from typing import Self

import msgspec

from benchmarks.harness.measuring import Baseline, Measurement


class Figure(msgspec.Struct, omit_defaults=True):
    value: float
    unit: str
    met: bool
    target: float | None = None
    detail: str = ""
    baseline: float | None = None
    baseline_stopped: bool = False
    baseline_detail: str = ""
    target_ratio: float | None = None

    @classmethod
    def of(cls, each: Measurement) -> Self:
        figure = cls(round(each.value, 3), each.unit, each.is_met, each.target, each.detail)
        if each.baseline:
            figure.baseline, figure.target_ratio = (
                round(each.baseline.value, 3),
                each.baseline.target_ratio,
            )
            figure.baseline_stopped, figure.baseline_detail = (
                each.baseline.stopped,
                each.baseline.detail,
            )
        return figure


class Results(msgspec.Struct):
    date: str
    machine: str
    seed: int
    figures: dict[str, dict[str, Figure]] = {}
    """By benchmark, then by case."""

    @classmethod
    def begin(cls, seed: int) -> Self:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = models[0] if models else platform.machine()
        return cls(date.today().isoformat(), f"{os.cpu_count()} cores of {processor}", seed)

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def line(each: Measurement) -> str:
    remarks = [f"target under {each.target:g}"] if each.target is not None else []
    remarks += [each.detail] if each.detail else []
    remarks += [_comparison(each.value, each.baseline)] if each.baseline else []
    mark = " " if each.is_met else "!"
    return f"{mark} {each.case:<56}{each.value:8.3f} {each.unit:<8}{'; '.join(remarks)}".rstrip()


def _comparison(ours: float, baseline: Baseline) -> str:
    stopped = "stopped unfinished at " * baseline.stopped
    detail = f" ({baseline.detail})" if baseline.detail else ""
    target = f", target {baseline.target_ratio:.2f}" if baseline.target_ratio else ""
    ratio = ours / baseline.value
    return f"Cluster Autoscaler {stopped}{baseline.value:.2f}{detail}: ratio {ratio:.3f}{target}"
