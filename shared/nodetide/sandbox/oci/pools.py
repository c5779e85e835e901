"""Simulates a pool over time: work requests, launches that may fail, and scale-in."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from nodetide.model.clock import Clock
from nodetide.sandbox.instances import Termination
from nodetide.sandbox.objects import Json
from nodetide.sandbox.oci.instances import Blueprint, OciInstance

OUT_OF_CAPACITY = {"code": "InternalError", "message": "Out of host capacity."}
LIMIT_EXCEEDED = {
    "code": "LimitExceeded",
    "message": "The following service limits were exceeded: standard-e4-core-count.",
}
QUOTA_EXCEEDED = {"code": "QuotaExceeded", "message": "A compartment quota was exceeded."}

FAULT_DOMAINS = ("FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3")

_RETRY_SECONDS = 120
_KEPT_WORK_REQUESTS = 300


class OciError(Exception):
    def __init__(self, status: int, code: str, message: str = "") -> None:
        super().__init__(f"{status} {code}: {message}")
        self.status, self.code, self.message = status, code, message


def tag_namespace_refusal(namespace: str) -> OciError:
    message = f"The following tag namespaces / keys are not authorized or not found: '{namespace}'"
    return OciError(400, "RelatedResourceNotAuthorizedOrNotFound", message)


@dataclass(frozen=True)
class Delays:
    reaction: float = 5
    """From a write until instances are launched or picked for termination."""
    provisioning: float = 15
    terminating: float = 30
    listed: float = 60
    """How long a terminated instance stays listed."""


@dataclass
class Quirks:
    """What Oracle does not document, switchable so that tests can try it both ways."""

    conflict_code: str = "Conflict"
    work_holds_pool: bool = True
    """A write during a work request gets 409."""
    deletions_overlap: bool = False
    arrivals_change_etag: bool = False
    missing_id: str | None = ""
    page_size: int = 50


@dataclass(eq=False)
class WorkRequest:
    id: str
    job: str
    """One of "grow", "shrink", "remove", "repair" and "cycle"."""
    accepted_at: float
    status: str = "ACCEPTED"
    finished_at: float | None = None
    errors: list[Json] = field(default_factory=list)
    waits_for: list[OciInstance] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class SimulatedPool:
    """Tests control it by setting the public attributes."""

    id: str
    name: str
    minimum: int
    desired: int
    maximum: int
    """OCI knows no bounds: these are what nodetide is told."""
    blueprint: Blueprint
    domains: list[str]
    fault_domains: tuple[str, ...]
    tags: dict[str, str]
    clock: Clock
    delays: Delays
    quirks: Quirks
    serials: "itertools.count[int]"
    defined_tags: dict[str, Json] = field(default_factory=dict)
    extra: Json = field(default_factory=dict)
    """A merge patch over its description."""
    configuration_id: str = ""

    launch_error: Json | None = None
    """Launches fail with this, or silently if it is empty."""
    refusal: OciError | None = None
    """Every write gets this."""
    lists_failed_nodes: bool = True
    """Without this, a node pool whose launch fails stays UPDATING, and only its work tells why."""

    instances: list[OciInstance] = field(default_factory=list)
    """Oldest first."""
    failed_slots: list[Json] = field(default_factory=list)
    work: list[WorkRequest] = field(default_factory=list)
    terminations: list[Termination] = field(default_factory=list)
    launched: list[OciInstance] = field(default_factory=list)
    revision: int = 1
    _repairs_at: float = 0.0

    @property
    def is_node_pool(self) -> bool:
        return ".nodepool." in self.id

    @property
    def members(self) -> list[OciInstance]:
        return [instance for instance in self.instances if instance.counts]

    @property
    def etag(self) -> str:
        return f"{self.id[-6:]}-{self.revision}"

    @property
    def under_way(self) -> list[WorkRequest]:
        return [request for request in self.work if request.finished_at is None]

    @property
    def is_stuck(self) -> bool:
        return not self.lists_failed_nodes and len(self.members) < self.desired

    def fill(self, age: float) -> None:
        while len(self.members) < self.desired:
            self._launch(self.clock.now() - age).state = "RUNNING"

    def resize(self, size: int, if_match: str | None = None) -> WorkRequest:
        self._admit(if_match, removing=False)
        job, self.desired = "grow" if size > self.desired else "shrink", size
        return self._open(job)

    def remove(self, instance_id: str, decrement: bool, if_match: str | None = None) -> WorkRequest:
        listed = (each for each in self.instances if each.state != "TERMINATED")
        instance = next((each for each in listed if each.id == instance_id), None)
        if instance is None:
            raise OciError(404, "NotAuthorizedOrNotFound", "No such instance in this pool.")
        self._admit(if_match, removing=True)
        # Nothing promises that a second call for one instance leaves the size alone.
        self.desired = max(self.desired - decrement, 0)
        self.end(instance, "requested")
        request = self._open("remove")
        request.waits_for.append(instance)
        return request

    def refresh(self) -> WorkRequest:
        """OKE's node cycling: replaces each node of an earlier blueprint, one at a time."""
        return self._open("cycle")

    def end(self, instance: OciInstance, cause: str) -> None:
        if instance.counts:
            instance.state, instance.ended_at = "TERMINATING", self.clock.now()
            self.terminations.append(Termination(self.clock.now(), self.name, instance.id, cause))

    def step(self) -> None:
        now = self.clock.now()
        for instance in self.instances:
            if instance.state == "PROVISIONING" and now >= instance.in_service_at:
                instance.state = "RUNNING"
            elif instance.state == "TERMINATING":
                gone = now >= instance.ended_at + self.delays.terminating
                instance.state = "TERMINATED" if gone else instance.state
        listed_since = now - self.delays.terminating - self.delays.listed
        self.instances = [i for i in self.instances if i.counts or i.ended_at > listed_since]
        for request in self.under_way:
            self._advance(request, now)
        if len(self.members) != self.desired and not self.under_way and now >= self._repairs_at:
            self._open("repair")

    def _admit(self, if_match: str | None, removing: bool) -> None:
        if self.refusal:
            raise self.refusal
        if if_match is not None and if_match != self.etag:
            raise OciError(412, "NoEtagMatch", "The resource has changed.")
        overlaps = removing and self.quirks.deletions_overlap
        blocking = [each for each in self.under_way if not (overlaps and each.job == "remove")]
        if blocking and self.quirks.work_holds_pool:
            raise OciError(409, self.quirks.conflict_code, "The pool is being modified.")
        self.revision += 1

    def _open(self, job: str) -> WorkRequest:
        request = WorkRequest(self._new_id("workrequest"), job, self.clock.now())
        self.work = [*self.work[-_KEPT_WORK_REQUESTS:], request]
        return request

    def _advance(self, request: WorkRequest, now: float) -> None:
        if request.status == "ACCEPTED":
            if now < request.accepted_at + self.delays.reaction:
                return
            request.status = "IN_PROGRESS"
            if request.job != "remove":
                self._match_size(request, now)
        if any(each.state in ("PROVISIONING", "TERMINATING") for each in request.waits_for):
            return
        old = [each for each in self.members if each.blueprint != self.blueprint]
        if request.job == "cycle" and old:
            self.end(old[0], "refresh")
            request.waits_for += [old[0], self._launch(now + self.delays.provisioning)]
        else:
            request.status = "FAILED" if request.errors else "SUCCEEDED"
            request.finished_at = now

    def _match_size(self, request: WorkRequest, now: float) -> None:
        members, self.failed_slots = self.members, []
        for victim in members[: max(len(members) - self.desired, 0)]:
            self.end(victim, "scale-in")
            request.waits_for.append(victim)
        for _ in range(self.desired - len(members)):
            if self.launch_error is None:
                request.waits_for.append(self._launch(now + self.delays.provisioning))
                continue
            self._repairs_at = now + _RETRY_SECONDS
            if self.launch_error:
                request.errors = [self.launch_error]
                self.failed_slots += [self.launch_error] * self.lists_failed_nodes

    def _launch(self, in_service_at: float) -> OciInstance:
        members = self.members
        counts = Counter(each.availability_domain for each in members)
        domain = min(self.domains, key=counts.__getitem__)
        counts = Counter(
            each.fault_domain for each in members if each.availability_domain == domain
        )
        serial = next(self.serials)
        instance = OciInstance(
            id=self._new_id("instance"),
            pool_id=self.id,
            region_code=self.id.split(".")[3],
            availability_domain=domain,
            fault_domain=min(self.fault_domains or FAULT_DOMAINS, key=counts.__getitem__),
            address=f"10.{serial >> 16 & 255}.{serial >> 8 & 255}.{serial & 255}",
            blueprint=self.blueprint,
            configuration_id=self.configuration_id,
            in_service_at=in_service_at,
        )
        self.instances.append(instance)
        self.launched.append(instance)
        self.revision += self.quirks.arrivals_change_etag
        return instance

    def _new_id(self, kind: str) -> str:
        return f"ocid1.{kind}.oc1.{self.id.split('.')[3]}.sandbox{next(self.serials):08d}"
