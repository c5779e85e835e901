"""Amounts as the scheduler counts them: whole millicores of CPU, whole units of the rest."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

CPU = "cpu"
MEMORY = "memory"
DISK = "ephemeral-storage"
PODS = "pods"
GPUS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "gpu.intel.com/xe",
    "microsoft.com/directx",
)
NEURON = "aws.amazon.com/neuron"

MIB = 2**20
GIB = 2**30
LARGEST = 2**63 - 1

Resources = dict[str, int]

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]?))"
)
_SUFFIXES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num", start=-3)},
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["", *"kMGTPE"])},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}
_LARGEST_EXPONENT = 100


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    """The exact value of a Kubernetes quantity. Raises ValueError."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 250m, 2 or 20Gi")
    number, exponent, suffix = match.groups()
    if exponent is None:
        return Fraction(number) * _SUFFIXES[suffix]
    # Beyond these bounds the amount is the same, and the power would take minutes to compute.
    power = max(-_LARGEST_EXPONENT, min(int(exponent), _LARGEST_EXPONENT))
    return Fraction(number) * Fraction(10) ** power


def to_amount(resource: str, value: Fraction) -> int:
    """Rounds up, as Kubernetes does. Add exact values first: the scheduler rounds only totals."""
    return max(-LARGEST, min(math.ceil(value * 1000 if resource == CPU else value), LARGEST))


def parse_amount(resource: str, text: str) -> int:
    return to_amount(resource, parse_quantity(text))


def format_amount(resource: str, amount: int) -> str:
    """A short form for people. Large byte counts are rounded."""
    if resource == CPU:
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    if resource in (MEMORY, DISK) or resource.startswith("hugepages-"):
        for unit, suffix in ((GIB, "Gi"), (MIB, "Mi")):
            if abs(amount) >= unit:
                return f"{round(amount / unit, 2):g}{suffix}"
    return str(amount)


def total(parts: Iterable[Resources]) -> Resources:
    summed: Resources = {}
    for part in parts:
        for resource, amount in part.items():
            summed[resource] = summed.get(resource, 0) + amount
    return summed


def gpu_count(resources: Resources) -> int:
    return sum(resources.get(name, 0) for name in GPUS)
