"""Ends `make deploy` by invoking the deployed function, and checks that its answer is healthy."""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from nodetide.model.clock import Clock
from nodetide.model.errors import Refused, TryLater
from nodetide.model.text import count_of
from nodetide.runtime.results import Summary

# A new role, access entry or function takes some seconds to work.
SECONDS_TO_SETTLE = 20
# Scheduled invocations compete for the Lease, above all in an upgrade.
_TRIES_FOR_THE_LEASE = 4
_POLICY_RETRY_SECONDS = 30
_NO_POLICY = "NotAuthorizedOrNotFound"


class FunctionFailed(Refused):
    """The function was reached, and the message is the error that it reported."""


class _LeaseHeld(FunctionFailed):
    """Another invocation held the Lease, so this one ran no reconcile loop."""


def confirm(
    name: str,
    invoke: Callable[[], Mapping[str, Any]],
    clock: Clock,
    policy_seconds: float = 0,
    unreadable: Collection[str] = (),
) -> None:
    """Invokes the function until its answer is healthy, or raises the error that persists.

    A new OCI policy gets `policy_seconds` to take effect. It will not help the groups in
    `unreadable`, which the deploying user cannot read either.
    """
    policy_until, failures = clock.now() + policy_seconds, 0
    while True:
        policy_left = policy_until - clock.now()
        try:
            summary = msgspec.convert(invoke(), Summary)
            awaited = (why for id_, why in summary.group_problems.items() if id_ not in unreadable)
            if not (policy_left > 0 and any(_NO_POLICY in why for why in awaited)):
                return _check_summary(summary)
        except (Refused, TryLater) as fault:
            is_own = isinstance(fault, FunctionFailed)
            is_awaited = is_own and _NO_POLICY in str(fault) and policy_left > 0
            if not is_awaited:
                failures += 1
                if failures >= (_TRIES_FOR_THE_LEASE if isinstance(fault, _LeaseHeld) else 2):
                    kind = FunctionFailed if is_own else Refused
                    raise kind(f"{name} is deployed, but {fault}") from fault
                print(f"{fault}. Trying again in {SECONDS_TO_SETTLE} s.", file=sys.stderr)
                clock.sleep(SECONDS_TO_SETTLE)
                continue
        minutes = math.ceil(policy_left / 60)
        print(f"Its new policy is not in force yet. Waiting up to {minutes} min; Ctrl-C is safe.")
        clock.sleep(_POLICY_RETRY_SECONDS)


def _check_summary(summary: Summary) -> None:
    """Raises the invocation's error, or prints its warnings. Standby, pause and dry run pass."""
    if not summary.passes:
        raise _LeaseHeld(
            "the function ran no reconcile loop, as another invocation held the Lease: "
            "nodetide status shows what that one did"
        )
    problems = [f"group {group}: {why}" for group, why in summary.group_problems.items()]
    problems += summary.warnings
    if not summary.usable_groups:
        raise FunctionFailed("; ".join(["the function has no group to scale", *problems]))
    if summary.degraded:
        raise FunctionFailed(f"the function is degraded: {summary.degraded}")
    if failed := summary.failed_actions:
        raise FunctionFailed(f"{count_of(failed, 'action')} failed: the function's log says why")
    for problem in problems:
        print(f"warning: {problem}", file=sys.stderr)
