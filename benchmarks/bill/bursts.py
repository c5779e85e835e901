"""The bursts: which pods arrive, in what order, and which instance types can be launched."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

from nodetide.model.errors import BadInput

SERVICES = ("services", "services-spread", "services-anti-affinity")
FROM_TRACE = ("cpu", "gpu")

_SERVICE_PODS, _SERVICES = 475, 30
_MILLICORES = (100, 250, 500, 750, 1000, 1500, 2000, 3000, 3500)
_MIB = (256, 512, 1024, 2048, 3072, 4096, 6144, 8192, 12288)
_TRACE_PODS = 150
_TRACE_COLUMNS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")


class Request(NamedTuple):
    millicores: int
    mib: int
    gpus: int = 0


class Targets(NamedTuple):
    """The bills are multiples of the lower bound."""

    burst: float
    settled: float
    steered: float
    evictions: float
    """Half of what Karpenter 1.12 took to settle, in one run outside this benchmark."""


@dataclass(frozen=True)
class Burst:
    name: str
    pods: Sequence[Request]
    """In the order of their creation."""
    instance_types: Sequence[str]
    targets: Targets
    preference: Literal["spread", "anti-affinity"] | None = None
    """How the replicas of each Deployment would rather be kept on different nodes."""


def named(name: str, seed: int, trace: Sequence[Request]) -> Burst:
    match name:
        case "services-spread":
            return replace(services(seed), name="services, spread", preference="spread")
        case "services-anti-affinity":
            return replace(services(seed), name="services, apart", preference="anti-affinity")
        case "cpu":
            return cpu_jobs(seed, trace)
        case "gpu":
            return gpu_jobs(seed, trace)
    return services(seed)


def services(seed: int) -> Burst:
    """Services of differing requests and replicas, rolled out one after another."""
    random = Random(seed)
    shapes = random.sample([Request(cpu, mib) for cpu in _MILLICORES for mib in _MIB], _SERVICES)
    weights = [random.uniform(1, 10) for _ in shapes]
    pods = shapes + random.choices(shapes, weights, k=_SERVICE_PODS - _SERVICES)
    types = _types("c5 m5 r5", "xlarge 2xlarge 4xlarge")
    targets = Targets(1.12, 1.06, 1.04, 435 / 2)
    return Burst("services", sorted(pods, key=shapes.index), types, targets)


def cpu_jobs(seed: int, trace: Sequence[Request]) -> Burst:
    pods = _sample(seed, [each for each in trace if not each.gpus])
    types = _types("c6i m6i r6i", "4xlarge 12xlarge 24xlarge")
    return Burst("trace, CPU", pods, types, Targets(1.18, 1.12, 1.10, 80 / 2))


def gpu_jobs(seed: int, trace: Sequence[Request]) -> Burst:
    pods = _sample(seed, [each for each in trace if each.gpus <= 1])
    types = _types("m6i r6i", "4xlarge 12xlarge")
    types += _types("g5", "2xlarge 4xlarge 8xlarge 12xlarge 24xlarge 48xlarge")
    return Burst("trace, CPU and GPU", pods, types, Targets(1.15, 1.10, 1.06, 90 / 2))


def read_trace(path: Path) -> list[Request]:
    """The pods of Alibaba's cluster-trace-gpu-v2023, but for those that share a GPU."""
    pods = []
    with path.open(newline="", errors="replace") as file:
        rows = csv.DictReader(file)
        for row in rows:
            try:
                millicores, mib, gpus, share = (int(row[name]) for name in _TRACE_COLUMNS)
            except (KeyError, TypeError, ValueError):
                raise BadInput(
                    f"{path}, line {rows.line_num}: {', '.join(_TRACE_COLUMNS)} must be columns "
                    "of whole numbers"
                ) from None
            if not gpus or share == 1000:
                pods.append(Request(millicores, mib, gpus))
    return pods


def _sample(seed: int, pods: Sequence[Request]) -> list[Request]:
    if len(pods) < _TRACE_PODS:
        raise BadInput(f"the trace has {len(pods)} pods for a burst that needs {_TRACE_PODS}")
    return Random(seed).sample(pods, _TRACE_PODS)


def _types(families: str, sizes: str) -> list[str]:
    return [f"{family}.{size}" for family in families.split() for size in sizes.split()]
