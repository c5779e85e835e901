"""What the reconcile function costs, at list prices in us-east-1 and on arm64.

The free tier is left out. GuardDuty's price is a reported one. EKS's audit lines also carry the
role's identity, so they are somewhat longer than those measured.
"""

_USD_PER_GB_SECOND = 0.0000133334
_USD_PER_REQUEST = 0.20 / 1e6
_USD_PER_LOGGED_GB = 0.50
_USD_PER_AUDIT_EVENT = 1.60 / 1e6
_MEGABYTES_PER_CORE = 1769
_INVOCATIONS_A_MONTH = 730 * 60


def seconds_on_lambda(cpu_seconds: float, megabytes: int) -> float:
    """A reconcile loop runs on one core, so more than one core's worth of memory is no faster."""
    return cpu_seconds * max(1.0, _MEGABYTES_PER_CORE / megabytes)


def usd_a_month(megabytes: int, seconds_an_invocation: float) -> float:
    each = seconds_an_invocation * megabytes / 1024 * _USD_PER_GB_SECOND + _USD_PER_REQUEST
    return each * _INVOCATIONS_A_MONTH


def audit_log_usd_a_month(kilobytes_an_invocation: float) -> float:
    return kilobytes_an_invocation * 1000 / 2**30 * _USD_PER_LOGGED_GB * _INVOCATIONS_A_MONTH


def guardduty_usd_a_month(events_an_invocation: float) -> float:
    return events_an_invocation * _USD_PER_AUDIT_EVENT * _INVOCATIONS_A_MONTH
