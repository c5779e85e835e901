"""Checks the function's memory use, as a platform kills it at the limit without saying why."""

import os
import sys
from pathlib import Path

from nodetide.cluster.protocol import ShortOfMemory

_CACHE_SHARE = 0.7
"""The rest is for deciding, and for the cloud's SDK, which a cold start loads afterwards."""
_WARNING_SHARE = 0.6
_LIMITS = {"AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "MemorySize", "FN_MEMORY": "memory_mb"}
"""Each platform's variable, in MB, and the parameter that sets it."""


class MemoryGuard:
    """Stops a list before the cache outgrows its share of the function's memory.

    Python reuses what it frees, but seldom gives it back to the system. So once the memory has
    been full, only the count of live blocks shows that it is full again.
    """

    def __init__(self) -> None:
        self._full_at = 0

    def check(self, for_what: str) -> None:
        limit = _limit_exceeded(_CACHE_SHARE)
        if limit and (blocks := sys.getallocatedblocks()) >= self._full_at:
            self._full_at = self._full_at or blocks
            raise ShortOfMemory(f"there is not enough memory for {for_what}: {limit}")


def warning() -> str | None:
    limit = _limit_exceeded(_WARNING_SHARE)
    return limit and f"memory is running short: {limit}"


def used_megabytes() -> float:
    """Returns the resident memory on Linux, less mapped files, which the kernel can drop."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return 0.0
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _limit_exceeded(share: float) -> str | None:
    for variable, parameter in _LIMITS.items():
        limit = os.environ.get(variable, "")
        if limit.isdecimal() and used_megabytes() > int(limit) * share:
            return f"the function has {limit} MB; raise {parameter}"
    return None
