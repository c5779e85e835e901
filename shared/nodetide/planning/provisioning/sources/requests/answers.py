"""Writes a request's status, with Cluster Autoscaler's conditions, and its reason in the plan."""

from msgspec.structs import replace

from nodetide.model.plan import DeleteRequest, UpdateRequest
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import Condition, ProvisioningRequest
from nodetide.model.selectors import Labels
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.provisioning.gangs.gang import describe
from nodetide.settings import Settings

ACCEPTED = "Accepted"
PROVISIONED = "Provisioned"
FAILED = "Failed"
BOOKING_EXPIRED = "BookingExpired"

NOT_FOUND = "CapacityIsNotFound"
HAS_LOST = "it has lost"
NODES_STARTING = "NodesAreStarting"
"""Cluster Autoscaler has no such reason, as it does not wait for the nodes."""

_Change = tuple[str, str, str]
"""A condition's type, status and reason."""


def awaits_nodes(request: ProvisioningRequest) -> bool:
    condition = request.conditions.get(PROVISIONED)
    return condition is not None and condition.reason == NODES_STARTING


def within(domain: Labels) -> str:
    return f" in {describe(domain)}" if domain else ""


def all_fit(domain: Labels) -> str:
    return f"there is capacity for all of its pods{within(domain)}"


def retry_time(request: ProvisioningRequest, settings: Settings) -> float | None:
    """Returns when a refused request is tried again.

    Each wait is the first plus all so far, so it doubles with nothing to store.
    """
    refusal, accepted = request.conditions.get(PROVISIONED), request.conditions.get(ACCEPTED)
    if refusal is None:
        return None
    so_far = max(0.0, refusal.at - accepted.at) if accepted else 0.0
    wait = settings.provisioning_request_initial_backoff_time + so_far
    return refusal.at + min(wait, settings.provisioning_request_max_backoff_time)


class Answers:
    """Answers requests. A pass gives each request one answer, and writes to it at most once."""

    def __init__(self, settings: Settings, now: float, plan: PlanBuilder) -> None:
        self._settings, self._now, self._plan = settings, int(now), plan
        self.reasons: dict[str, Reason] = {}
        """By key, where each request stands."""

    def explain(
        self, request: ProvisioningRequest, reason: Reason, until: float | None = None
    ) -> None:
        self.reasons[request.key] = reason
        self._plan.explain_request(request, reason, until)

    def provide(
        self,
        request: ProvisioningRequest,
        cause: str,
        booked_for: float,
        domain: Labels,
        details: Labels,
    ) -> None:
        message, provided = all_fit(domain), (PROVISIONED, "True", cause)
        self._write(request, message, *self._accepted(request), provided, details=details)
        self.explain(request, Reason(ReasonCode.PROVISIONED, message), self._now + booked_for)

    def restate(self, request: ProvisioningRequest, message: str) -> None:
        """Changes a booking's message. The condition keeps its time, which starts the booking."""
        if (condition := request.conditions[PROVISIONED]).message != message:
            self._plan.add(
                UpdateRequest(request.key, (replace(condition, message=message),), message)
            )

    def await_nodes(self, request: ProvisioningRequest, until: float, domain: Labels) -> None:
        message = f"it waits until all of its nodes are ready{within(domain)}"
        if not awaits_nodes(request):
            waiting = PROVISIONED, "False", NODES_STARTING
            self._write(request, message, *self._accepted(request), waiting)
        self.explain(request, Reason(ReasonCode.PROVISIONING, message), until)

    def retry_later(self, request: ProvisioningRequest, cause: str, why: str) -> None:
        condition = self._write(
            request, why, *self._accepted(request), (PROVISIONED, "False", cause)
        )
        self.explain(
            request, Reason(ReasonCode.NO_CAPACITY, why), retry_time(condition, self._settings)
        )

    def fail_accepted(self, request: ProvisioningRequest, cause: str, why: str) -> None:
        """Fails a request that has been accepted and tried."""
        self.fail(request, cause, why, *self._accepted(request))

    def fail(self, request: ProvisioningRequest, cause: str, why: str, *changes: _Change) -> None:
        if awaits_nodes(request):
            changes += ((PROVISIONED, "False", cause),)
        self._write(request, why, *changes, (FAILED, "True", cause))
        self.explain(request, Reason(ReasonCode.FAILED, why))

    def end_booking(self, request: ProvisioningRequest, cause: str, why: str) -> None:
        self._write(request, why, (BOOKING_EXPIRED, "True", cause))
        self.explain(request, Reason(ReasonCode.BOOKING_ENDED, why))

    def delete(self, request: ProvisioningRequest, why: str) -> None:
        self._plan.add(DeleteRequest(request.key, why))
        self.explain(request, Reason(ReasonCode.DELETED, why))

    def _accepted(self, request: ProvisioningRequest) -> list[_Change]:
        """Returns the Accepted condition if it is not set yet. Retries are timed from it."""
        return [] if request.true_condition(ACCEPTED) else [(ACCEPTED, "True", ACCEPTED)]

    def _write(
        self,
        request: ProvisioningRequest,
        why: str,
        *changes: _Change,
        details: Labels | None = None,
    ) -> ProvisioningRequest:
        """Returns the request as changed."""
        conditions = tuple(
            Condition(
                kind,
                status,
                cause,
                "nodetide has accepted it" if kind == ACCEPTED else why,
                self._now,
                request.generation,
            )
            for kind, status, cause in changes
        )
        self._plan.add(UpdateRequest(request.key, conditions, why, details or {}))
        return request.with_conditions(conditions)
