"""Sorts requests by their progress, and answers those that need no simulation."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import Condition, ProvisioningRequest
from nodetide.model.selectors import Labels
from nodetide.model.state import RequestOrder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.gangs.gang import Gang
from nodetide.planning.provisioning.sources.requests import answers, domains
from nodetide.planning.provisioning.sources.requests.answers import Answers
from nodetide.planning.provisioning.sources.requests.classes import RequestClass, class_of
from nodetide.planning.provisioning.sources.requests.placeholders import MOST_PODS, Placeholders
from nodetide.settings import Settings

_TEMPLATE_GRACE = 120
"""A request and its templates are separate objects, which may be created in either order."""

_MOST_DELETIONS = 100


@dataclass(eq=False)
class OpenRequest:
    """A request that holds capacity, or needs some."""

    request: ProvisioningRequest
    kind: RequestClass
    unplaced: list[PodBatch]
    order: RequestOrder | None
    gang: Gang | None = None
    """None once it holds capacity, which fixes its domain."""
    domain: Labels = field(default_factory=dict)


def is_booking_over(request: ProvisioningRequest, settings: Settings, now: float) -> bool:
    kind, since = class_of(request, settings), request.true_condition(answers.PROVISIONED)
    if not (kind and since):
        return False
    return now >= since.at + kind.booked_for or bool(
        request.true_condition(answers.BOOKING_EXPIRED)
    )


@dataclass(eq=False)
class Triage:
    """The requests that are booked, awaiting their nodes, or due to be tried."""

    capacity: Capacity
    placeholders: Placeholders
    answer: Answers
    settings: Settings
    now: float
    booked: list[OpenRequest] = field(default_factory=list)
    provisioning: list[OpenRequest] = field(default_factory=list)
    due: list[OpenRequest] = field(default_factory=list)
    _deletions: int = 0

    def take(self, request: ProvisioningRequest, order: RequestOrder | None) -> None:
        kind = class_of(request, self.settings)
        if kind is None:
            why = "its class or its processorInstance is another controller's"
            self.answer.explain(request, Reason(ReasonCode.OTHER_CLASS, why))
        elif request.deleted_at is not None:
            self.answer.explain(request, Reason(ReasonCode.DELETED, "it is being deleted"))
        elif failed := request.true_condition(answers.FAILED):
            self._retire(request, kind, failed, Reason(ReasonCode.FAILED, failed.message))
        elif provisioned := request.true_condition(answers.PROVISIONED):
            self._take_provisioned(request, kind, provisioned, order)
        else:
            self._take_open(request, kind, order)

    def _retire(
        self, request: ProvisioningRequest, kind: RequestClass, end: Condition, reason: Reason
    ) -> None:
        is_due = self.now - end.at > kind.deleted_after and self._deletions < _MOST_DELETIONS
        # Without its request, a long job's next pod would get no node.
        if is_due and not (end.type != answers.FAILED and self.placeholders.is_in_use(request)):
            self._deletions += 1
            age = format_duration(kind.deleted_after)
            self.answer.delete(request, f"it has been {end.type} for over {age}")
        else:
            self.answer.explain(request, reason)

    def _take_provisioned(
        self,
        request: ProvisioningRequest,
        kind: RequestClass,
        since: Condition,
        order: RequestOrder | None,
    ) -> None:
        if ended := request.true_condition(answers.BOOKING_EXPIRED):
            self._retire(request, kind, since, Reason(ReasonCode.BOOKING_ENDED, ended.message))
        elif self.now >= since.at + kind.booked_for:
            why = f"its capacity was held for {format_duration(kind.booked_for)}"
            self.answer.end_booking(request, "CapacityReservationTimeExpired", why)
        elif missing := self.placeholders.missing_template(request):
            self.answer.fail(request, "FailedToBookCapacity", f"PodTemplate {missing} is gone")
        else:
            # No condition says so: Kueue would count it against a job that it preempts and resumes.
            if self.placeholders.is_consumed(request):
                order = replace(order or RequestOrder(since.at), consumed=True)
            entry = self._open(request, kind, order)
            why = "capacity is held for those of its pods that have no node yet"
            if order and order.consumed and not entry.unplaced:
                why = "all of its pods have been scheduled"
            reason = Reason(ReasonCode.PROVISIONED, why + answers.within(entry.domain))
            self.answer.explain(request, reason, since.at + kind.booked_for)
            self.booked.append(entry)

    def _take_open(
        self, request: ProvisioningRequest, kind: RequestClass, order: RequestOrder | None
    ) -> None:
        condition = request.conditions.get(answers.PROVISIONED)
        if order is None and condition and answers.awaits_nodes(request):
            order = RequestOrder(condition.at)  # The state was lost.
        retry_at = None if order else answers.retry_time(request, self.settings)
        if self.now - request.created_at > kind.expires_after:
            why = f"it was not provisioned in {format_duration(kind.expires_after)}"
            self.answer.fail(request, "Expired", why)
        elif fault := domains.why_invalid(request, self.capacity):
            self.answer.fail(request, "InvalidParameter", fault)
        elif condition and retry_at is not None and self.now < retry_at:
            self.answer.explain(
                request, Reason(ReasonCode.NO_CAPACITY, condition.message), retry_at
            )
        elif missing := self.placeholders.missing_template(request):
            why, until = f"there is no PodTemplate {missing}", request.created_at + _TEMPLATE_GRACE
            if self.now < until:
                self.answer.explain(request, Reason(ReasonCode.NO_TEMPLATE, why), until)
            else:
                self.answer.fail(request, "FailedToCreatePods", why)
        else:
            entry = self._open(request, kind, order)
            if request.pod_count > MOST_PODS:
                why = f"it asks for {request.pod_count} pods; a cluster holds {MOST_PODS} at most"
                self.refuse(entry, why)
            elif fault := self.placeholders.why_unsimulated(entry.unplaced):
                self.refuse(entry, fault, "FailedToCheckCapacity")
            else:
                (self.provisioning if order else self.due).append(entry)

    def _open(
        self, request: ProvisioningRequest, kind: RequestClass, order: RequestOrder | None
    ) -> OpenRequest:
        batches = self.placeholders.batches(request, only_real=bool(order and order.consumed))
        gang = domains.gang_of(request, batches, order, self.capacity)
        domain = domains.promised(request, batches, self.capacity.simulation)
        return OpenRequest(request, kind, batches, order, gang, domain)

    def refuse(self, entry: OpenRequest, why: str, cause: str = answers.NOT_FOUND) -> None:
        if entry.order or (entry.kind.takes_parameters and entry.request.no_retry):
            self.answer.fail_accepted(entry.request, cause, why)
        else:
            self.answer.retry_later(entry.request, cause, why)
