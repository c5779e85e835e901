"""`nodetide status`: prints whether nodetide is working, and what its last pass found."""

from argparse import Namespace
from contextlib import suppress
from typing import NamedTuple

import msgspec

from nodetide.cli.common import files
from nodetide.cli.common.installation import installation_for
from nodetide.cli.common.pauses import is_each_group_paused
from nodetide.cli.common.terminal import new_console, print_line
from nodetide.cli.status.text import age, print_last_pass
from nodetide.cluster.protocol import Lease
from nodetide.model.errors import Refused
from nodetide.runtime.lease import is_held_by_another
from nodetide.runtime.reporting.json_output import VERSION
from nodetide.runtime.reporting.status.installation import Installation
from nodetide.runtime.reporting.status.last_pass import OVERDUE_SECONDS

_EXIT_STATUSES = {"working": 0, "asleep": 0, "paused": 3, "standby": 3}
_NOT_WORKING = 1


class Health(NamedTuple):
    state: str
    message: str


def execute(options: Namespace) -> int:
    with installation_for(options) as (installation, cluster, settings, clock):
        last, lease = installation.last_pass, None
        name = last.lease if last and last.lease else settings.leader_elect_resource_name
        with suppress(Refused):
            lease = cluster.read_lease(installation.namespace, name)
    now = clock.now()
    health = _health(installation, lease, now)
    in_charge = _in_charge(health, lease, now)
    if options.output == "json":
        report = {"version": VERSION, "at": now, "namespace": installation.namespace}
        report |= health._asdict() | {"in_charge": in_charge, "last_pass": last}
        files.print_bytes(msgspec.json.encode(report))
    else:
        console = new_console()
        print_line(console, f"{health.state.capitalize()}: {health.message}", style="bold")
        charge = in_charge or "nobody, as far as the Lease shows"
        print_line(console, f"Namespace {installation.namespace}. In charge: {charge}")
        if last:
            print_last_pass(console, last, now, health.message)
    return _EXIT_STATUSES.get(health.state, _NOT_WORKING)


def _health(installation: Installation, lease: Lease | None, now: float) -> Health:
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
        return Health(last.mode, (last.message or "").removeprefix(f"{last.mode}: "))
    if is_each_group_paused(last):
        return Health("paused", "every group is paused; `nodetide resume` ends that")
    if last.problems:
        return Health("degraded", last.problems[0])
    if last.asleep:
        return Health("asleep", "only passive pods are left; new work wakes the cluster")
    return Health("working", "nodetide is scaling the cluster")


def _in_charge(health: Health, lease: Lease | None, now: float) -> str | None:
    if lease and _is_recent(lease, now) and is_held_by_another(lease):
        return lease.holder
    if health.state == "unknown":
        return "nodetide" if lease and _is_recent(lease, now) else None
    return None if health.state in ("standby", "failing", "stopped") else "nodetide"


def _is_recent(lease: Lease, now: float) -> bool:
    """Whether the Lease is in use. nodetide releases it between invocations; others renew it."""
    longest = lease.duration_seconds if is_held_by_another(lease) else OVERDUE_SECONDS
    return now - (lease.renewed_at or 0) <= longest
