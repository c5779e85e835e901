"""Works out nodetide's state from the published status and the Lease."""

import re
from typing import NamedTuple

from nodetide.cli.common.pauses import is_each_group_paused
from nodetide.cli.status.text import age
from nodetide.cluster.protocol import Lease
from nodetide.runtime.lease import is_held_by_another
from nodetide.runtime.reporting.status.installation import Installation
from nodetide.runtime.reporting.status.last_pass import OVERDUE_SECONDS


class Health(NamedTuple):
    state: str
    message: str


def health_of(installation: Installation, lease: Lease | None, now: float) -> Health:
    last, failure = installation.last_pass, installation.failure
    if failure and now - failure.at < (last.overdue_after if last else OVERDUE_SECONDS):
        return Health("failing", f"the last invocation failed: {failure.message}")
    if last is None or now - last.at > last.overdue_after:
        if lease and _is_recent(lease, now) and not is_held_by_another(lease):
            return Health(
                "unknown",
                f"nodetide held the Lease {age(lease.renewed_at or 0, now)} ago, but publishes no "
                "status: it is an earlier release, or lacks the RBAC that `make deploy` applies",
            )
        if last is None:
            return Health(
                "unknown",
                "no status is published, and nodetide has not held the Lease lately: it has "
                "stopped, or is an earlier release that fails, is on standby or has --dry-run",
            )
        return Health(
            "stopped",
            f"no reconcile loop for {age(last.at, now)}: the function is not invoked, times out, "
            "cannot reach the cluster, or now runs with --dry-run; its log says which",
        )
    if last.mode != "active":
        return Health(last.mode, re.sub(f"^{last.mode}:? ", "", last.message or ""))
    if is_each_group_paused(last):
        return Health("paused", "every group is paused; `nodetide resume` ends that")
    if last.problems:
        return Health("degraded", last.problems[0])
    if last.asleep:
        return Health("asleep", "only passive pods are left; new work wakes the cluster")
    return Health("working", "nodetide is scaling the cluster")


def who_is_in_charge(health: Health, lease: Lease | None, now: float) -> str | None:
    if lease and _is_recent(lease, now) and is_held_by_another(lease):
        return lease.holder
    if health.state == "unknown":
        return "nodetide" if lease and _is_recent(lease, now) else None
    return None if health.state in ("standby", "failing", "stopped") else "nodetide"


def _is_recent(lease: Lease, now: float) -> bool:
    """Whether the Lease is in use. nodetide releases it between invocations; others renew it."""
    longest = lease.duration_seconds if is_held_by_another(lease) else OVERDUE_SECONDS
    return now - (lease.renewed_at or 0) <= longest
