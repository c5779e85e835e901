"""The function's memory. A platform kills a process that outgrows it, and says little of why."""

import os
import sys
from pathlib import Path

from nodetide.model.errors import Refused

_PICTURE_SHARE = 0.7
"""The rest is for deciding, and for the cloud's SDK, which a cold start loads afterwards."""
_COMFORTABLE_SHARE = 0.6
_LIMITS = {"AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "MemorySize", "FN_MEMORY": "memory_mb"}
"""Each platform's variable, in MB, and the parameter that sets it."""


class ShortOfMemory(Refused):
    pass


class MemoryGuard:
    """Python reuses what it frees, but seldom gives it back to the system.

    So once the memory has been full, only the count of live blocks shows that it is full again.
    """

    def __init__(self) -> None:
        self._full_at = 0

    def ensure(self, for_what: str) -> None:
        limit = _limit_exceeded(_PICTURE_SHARE)
        if limit and (blocks := sys.getallocatedblocks()) >= self._full_at:
            self._full_at = self._full_at or blocks
            raise ShortOfMemory(f"there is not enough memory for {for_what}: {limit}")


def why_tight() -> str | None:
    limit = _limit_exceeded(_COMFORTABLE_SHARE)
    return limit and f"memory is running short: {limit}"


def used_megabytes() -> float:
    """Without mapped files, which the kernel can drop. Both platforms run Linux."""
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
