"""The waiting pods that name a request, and what has become of it."""

from collections.abc import Iterable, Iterator

from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import request_consumed_by
from nodetide.planning.builder import PlanBuilder

_ANSWERED = (ReasonCode.PROVISIONED, ReasonCode.BOOKING_ENDED, ReasonCode.FAILED)


def waiting_consumers(unbound: Iterable[Pod], ledger: PlanBuilder) -> Iterator[tuple[Pod, str]]:
    """Each with the key of its request."""
    for pod in unbound:
        verdict = ledger.pods.get(pod.key)
        if (
            verdict
            and verdict.reason.code == ReasonCode.CONSUMES_REQUEST
            and (key := request_consumed_by(pod))
        ):
            yield pod, key


def overdue_consumers(unbound: Iterable[Pod], ledger: PlanBuilder) -> Iterator[Pod]:
    """Those that no longer wait for their request's answer."""
    for pod, key in waiting_consumers(unbound, ledger):
        if key in ledger.requests and ledger.requests[key].reason.code in _ANSWERED:
            yield pod


def explain_consumers(unbound: Iterable[Pod], hold: Reason | None, ledger: PlanBuilder) -> None:
    """Once every request has its verdict."""
    for pod, key in waiting_consumers(unbound, ledger):
        reason = ledger.requests[key].reason if key in ledger.requests else hold
        fate = f"{reason.code}: {reason.message}" if reason else "there is none"
        message = f"it consumes ProvisioningRequest {key}, and gets room only through it ({fate})"
        ledger.explain_pods([pod], ReasonCode.CONSUMES_REQUEST, message)
