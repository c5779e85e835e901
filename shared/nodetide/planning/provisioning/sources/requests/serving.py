"""Books capacity for requests, oldest first, and keeps it from other requests and scale-down.

Ordinary pods come first on the nodes that are ready, as they do with the scheduler, and first
within the limits. Only the nodes that were added for a request count as its own.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nodetide.model.durations import format_duration
from nodetide.model.mode import Mode
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.selectors import Labels
from nodetide.model.state import RequestOrder
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, add_launches
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.gangs.domain_choice import Refusal, why_no_domain
from nodetide.planning.provisioning.gangs.gang import names_of
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.pending_pods import PodQueue
from nodetide.planning.provisioning.sources.requests.answers import (
    BOOKING_EXPIRED,
    FAILED,
    HAS_LOST,
    PROVISIONED,
    Answers,
    all_fit,
    within,
)
from nodetide.planning.provisioning.sources.requests.classes import class_of
from nodetide.planning.provisioning.sources.requests.domains import confine_consumers, details_of
from nodetide.planning.provisioning.sources.requests.placeholders import Placeholders
from nodetide.planning.provisioning.sources.requests.placing import (
    RequestPlacement,
    count_pods,
    place,
    place_on_draining,
)
from nodetide.planning.provisioning.sources.requests.triage import OpenRequest, Triage

_MOST_SCALE_UPS = 3
"""For one request. Other pods can take its nodes as they join, since nothing reserves them."""

NO_CRD = "--enable-provisioning-requests is on, but the cluster has no such resource"
NO_CRD_FIX = "install the CRD provisioningrequests.autoscaling.x-k8s.io, or remove the flag"


_ANSWERED = (ReasonCode.PROVISIONED, ReasonCode.BOOKING_ENDED, ReasonCode.FAILED)


def open_requests(inventory: Inventory) -> list[ProvisioningRequest]:
    """Returns the requests that keep the cluster awake.

    One that waits between tries counts, or the cluster would wake and sleep for each.
    """
    settings = inventory.settings
    return [
        each
        for each in (inventory.cluster.requests if settings.enable_provisioning_requests else ())
        if class_of(each, settings) and each.deleted_at is None
        if not (each.true_condition(FAILED) or each.true_condition(BOOKING_EXPIRED))
    ]


class Requests:
    def __init__(self, capacity: Capacity, queue: PodQueue, plan: PlanBuilder) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        inventory = self._inventory
        settings, view = inventory.settings, inventory.cluster
        self._groups = {group.id: group for group in inventory.groups}
        self._simulation = self._unbooked = capacity.simulation
        self._leaving = [
            node.index
            for node in inventory.nodes
            if node.status == "draining" and node.obj.ready and not node.is_terminated_by_us
        ]
        self._consumers = queue.consumers
        self._holders: dict[int, str] = {}
        self._answer = Answers(settings, inventory.now, plan)
        if settings.enable_provisioning_requests and not view.serves_requests:
            plan.warn(f"{NO_CRD}: {NO_CRD_FIX}")
        self._held = _why_left_alone(inventory.mode, view)
        placeholders = Placeholders(capacity, (pod for pod, _ in queue.consumers))
        self._triage = Triage(capacity, placeholders, self._answer, settings, inventory.now)
        requests = view.requests if settings.enable_provisioning_requests else ()
        self._requests = {each.key: each for each in requests}
        for request in sorted(requests, key=lambda each: (each.created_at, each.key)):
            if self._held:
                self._answer.explain(request, self._held)
            else:
                self._triage.take(request, inventory.state.requests.get(request.uid))
        # In the order of the bookings, so that each finds the capacity that it was promised.
        self._triage.booked.sort(key=lambda entry: entry.request.conditions[PROVISIONED].at)
        self._short: list[OpenRequest] = []

    def finish(self) -> list[Pod]:
        """Stores the orders, and returns the consumers whose request has had its answer."""
        triage, reasons = self._triage, self._answer.reasons
        if not self._held:
            # An order is kept until its request is seen to be over, as a write to it may be lost.
            entries = (*triage.booked, *triage.provisioning, *triage.due)
            self._inventory.remember(requests={e.request.uid: e.order for e in entries if e.order})
        for pod, key in self._consumers:
            reason = reasons.get(key, self._held)
            status = f"{reason.code}: {reason.message}" if reason else "there is none"
            why = (
                f"it consumes ProvisioningRequest {key}, and gets a node only through it ({status})"
            )
            self._plan.explain_pods([pod], ReasonCode.CONSUMES_REQUEST, why)
        return [
            p for p, key in self._consumers if key in reasons and reasons[key].code in _ANSWERED
        ]

    def halt(self, why: str) -> None:
        for entry in (*self._triage.provisioning, *self._triage.due):
            self._answer.explain(entry.request, Reason(ReasonCode.CLUSTER_UNHEALTHY, why))

    def confine(self, pending: Iterable[PodBatch]) -> list[PodBatch]:
        return list(confine_consumers(pending, self._requests, self._unbooked))

    def hold_booked_capacity(self) -> list[PodBatch]:
        """Holds booked capacity, before pending pods are served. Returns the pods with orders."""
        awaited = [batch for entry in self._triage.provisioning for batch in entry.unplaced]
        for entry in self._triage.booked:
            self._hold(entry, self._place(entry, ready_only=True))
            awaited += entry.unplaced if entry.order else []
            if not entry.unplaced:
                self._clear_loss(entry)
        for entry in self._triage.provisioning:
            self._follow(entry)
        self._capacity.simulation = self._simulation
        return awaited

    def serve(self, provisioner: Provisioner, pending: Sequence[PodBatch]) -> None:
        """Serves the open requests, after the ordinary `pending` pods."""
        unplaced = [entry for entry in self._triage.booked if entry.unplaced]
        if unplaced or self._short or self._triage.due:
            self._simulation = self._capacity.simulation.fork()
            for template in self._capacity.templates:
                add_launches(self._simulation, template, provisioner.scale_up.zones(template))
            self._simulation = place(self._simulation, pending).simulation
            lost = {entry: count_pods(entry.unplaced) for entry in unplaced}
            for entry in unplaced:
                self._hold(entry, self._place(entry))
            for entry in unplaced:
                self._restore_booking(entry, lost[entry], provisioner)
            for entry in self._short:
                self._provision(entry, self._place(entry), provisioner)
            for entry in self._triage.due:
                self._try(entry, provisioner)
        self._keep_from_scale_down()

    def _follow(self, entry: OpenRequest) -> None:
        """Follows up a request whose nodes have been ordered."""
        assert entry.order
        if not (ready := self._place(entry, ready_only=True)).unplaced:
            self._provide(entry, ready, "CapacityIsProvisioned")
            return
        placement = self._place(entry)
        if why := self._why_failed(entry.order, is_short=bool(placement.unplaced)):
            self._triage.refuse(entry, why)
            return
        self._hold(entry, placement)
        if entry.unplaced:
            self._short.append(entry)
        else:
            self._await_nodes(entry)

    def _why_failed(self, order: RequestOrder, *, is_short: bool) -> str | None:
        if is_short:
            for group in sorted(order.pods.keys() & self._groups.keys()):
                backoff = self._groups[group].state.backoff
                if backoff and backoff.failed_at >= order.at:
                    return f"not all of its nodes arrived ({group}: {backoff.cause})"
            if order.purchases >= _MOST_SCALE_UPS:
                return f"its pods still do not fit after {order.purchases} scale-ups"
        if self._inventory.now >= order.at + (timeout := self._timeout(order)):
            return f"not all of its nodes were ready in {format_duration(timeout)}"
        return None

    def _timeout(self, order: RequestOrder) -> float:
        settings = self._inventory.settings
        own = (self._groups[each].longest_start for each in order.pods if each in self._groups)
        return max(own, default=settings.max_node_provision_time + settings.max_node_startup_time)

    def _try(self, entry: OpenRequest, provisioner: Provisioner) -> None:
        placement = self._place(entry, ready_only=True)
        if placement.unplaced:
            placement = self._place(entry)
            if entry.kind.adds_nodes:
                self._provision(entry, placement, provisioner)
                return
        if missing := count_pods(placement.unplaced):
            pods = count_of(entry.request.pod_count, "pod")
            why = f"the cluster has no capacity for {missing} of its {pods}"
            if entry.gang:
                why += f" in any one {names_of(entry.gang.keys)}"
            self._triage.refuse(entry, why)
        else:
            self._provide(entry, placement, "CapacityIsFound")

    def _provision(
        self, entry: OpenRequest, placement: RequestPlacement, provisioner: Provisioner
    ) -> None:
        """Adds nodes for the request, unless those on their way are enough."""
        if not placement.unplaced:
            entry.order = entry.order or RequestOrder(int(self._inventory.now))
            self._hold(entry, placement)
        elif why := self._add_nodes(entry, placement, provisioner):
            self._triage.refuse(entry, f"no node is added for it, as {why}")
            return
        self._await_nodes(entry)

    def _restore_booking(self, entry: OpenRequest, lost: int, provisioner: Provisioner) -> None:
        """Restores a booking that ready nodes no longer hold. It stays provisioned in any case."""
        if not (entry.kind.adds_nodes or entry.unplaced):
            self._clear_loss(entry)
            return
        why = f"{HAS_LOST} the capacity for {count_of(lost, 'pod')}{within(entry.domain)}"
        placement = self._place(entry)
        if not placement.unplaced:
            self._hold(entry, placement)
            why += ", and nodes are on their way"
        elif not entry.kind.adds_nodes:
            why += ", and its class adds no nodes"
        elif entry.order and entry.order.purchases >= _MOST_SCALE_UPS:
            why += f", and no more nodes are added after {entry.order.purchases} scale-ups"
        elif obstacle := self._add_nodes(entry, placement, provisioner):
            why += f", and no node is added, as {obstacle}"
        else:
            why += ", and nodes are on their way"
        until = entry.request.conditions[PROVISIONED].at + entry.kind.booked_for
        self._answer.restate(entry.request, why)
        self._answer.explain(entry.request, Reason(ReasonCode.PROVISIONED, why), until)

    def _clear_loss(self, entry: OpenRequest) -> None:
        if entry.request.conditions[PROVISIONED].message.startswith(HAS_LOST):
            self._answer.restate(entry.request, all_fit(entry.domain))

    def _provide(self, entry: OpenRequest, placement: RequestPlacement, cause: str) -> None:
        # Kueue gives every pod the same selector, so only what holds for all is reported.
        own = [entry.gang.members.get(each, ()) for each in entry.unplaced] if entry.gang else []
        domain = {k: v for k, v in placement.domain.items() if all(k in each for each in own)}
        details = details_of(domain, placement.nodes, placement.simulation, self._capacity)
        self._hold(entry, placement)
        self._answer.provide(entry.request, cause, entry.kind.booked_for, domain, details)

    def _await_nodes(self, entry: OpenRequest) -> None:
        assert entry.order
        until = entry.order.at + self._timeout(entry.order)
        self._answer.await_nodes(entry.request, until, entry.domain)

    def _place(self, entry: OpenRequest, *, ready_only: bool = False) -> RequestPlacement:
        """Places the pods. A gang gets the first domain that holds it, or that holds the most."""
        best = RequestPlacement(self._simulation, frozenset(), entry.unplaced)
        if not entry.gang:
            return self._place_in(entry, {}, ready_only=ready_only) if entry.unplaced else best
        with_leaving = self._simulation.fork()
        for index in self._leaving:
            with_leaving.restore(index)
        for domain in entry.gang.domains(with_leaving):
            if best.unplaced:
                placement = self._place_in(entry, domain, ready_only=ready_only)
                best = min(best, placement, key=lambda each: count_pods(each.unplaced))
        return best

    def _place_in(
        self, entry: OpenRequest, domain: Labels, *, ready_only: bool = False
    ) -> RequestPlacement:
        batches = entry.gang.confine(entry.unplaced, domain) if entry.gang else entry.unplaced
        added_for = entry.order.pods if entry.order else {}
        shares = [(self._nodes_of(group), added_for[group]) for group in sorted(added_for)]
        among = np.flatnonzero(self._capacity.ready).tolist() if ready_only else None
        placement = place(self._simulation, batches, among, shares)
        leaving = [] if ready_only else [i for i in self._leaving if i not in self._holders]
        return replace(place_on_draining(placement, leaving), domain=domain)

    def _nodes_of(self, group: str) -> list[int]:
        members = self._groups[group].nodes if group in self._groups else []
        return [*(node.index for node in members), *self._capacity.upcoming.get(group, ())]

    def _hold(self, entry: OpenRequest, placement: RequestPlacement) -> None:
        self._simulation, entry.unplaced = placement.simulation, placement.unplaced
        if placement.domain:
            entry.gang, entry.domain = None, placement.domain
        for index in placement.nodes:
            self._holders.setdefault(index, entry.request.key)

    def _add_nodes(
        self, entry: OpenRequest, begun: RequestPlacement, provisioner: Provisioner
    ) -> str | None:
        """Adds nodes and holds their capacity for the request, or else says why it cannot."""
        choice, base = provisioner.domain_choice(with_upcoming=False), provisioner.scale_up
        gang, starts = entry.gang, [begun]
        if gang:
            domains = gang.domains(self._simulation, choice.suited(gang))
            starts = [self._place_in(entry, domain) for domain in domains]
        own = provisioner.on_own_platforms
        tried, refusals = {}, list[Refusal]()
        for start in starts:
            # Its other pod sets may be gangs of their own.
            served, refused = choice.confine_pending(own(start.unplaced), start.simulation, base)
            refusals += refused.values()
            if not refused:
                tried[choice.attempt(start.domain, served, start.simulation, base)] = start
        if refusals and not tried:
            return refusals[0].why
        best = next(iter(tried), None)
        if gang:
            best = choice.best(gang, list(tried), own(entry.unplaced), self._simulation, base)
            if not best or best.missing:
                return why_no_domain(gang, self._simulation, best)
        assert best
        if best.missing:
            return best.shortfall
        estimate, held = best.estimate, tried[best].nodes if best in tried else frozenset()
        provisioner.provision_request(entry.request.key, estimate)
        order = entry.order or RequestOrder(int(self._inventory.now))
        pods = {group: Counter(counts) for group, counts in order.pods.items()}
        for template in estimate.nodes:
            pods[template.id] = pods.get(template.id, Counter()) + estimate.added_for[template]
        entry.order = RequestOrder(
            order.at, {g: dict(n) for g, n in pods.items()}, order.purchases + 1, order.consumed
        )
        nodes = held.union(*estimate.placement.indices.values())
        self._hold(entry, RequestPlacement(estimate.placement.simulation, nodes, [], best.domain))
        return None

    def _keep_from_scale_down(self) -> None:
        """Keeps booked nodes from being removed, and from taking the pods of other drains."""
        capacity, nodes = self._capacity, len(self._inventory.nodes)
        capacity.booked = {i: key for i, key in sorted(self._holders.items()) if i < nodes}
        if capacity.booked:
            capacity.without_bookings = self._unbooked.fork()
            for index in capacity.booked.keys() & self._leaving:
                capacity.without_bookings.restore(index)
        for index in capacity.booked:
            capacity.simulation.close(index)


def _why_left_alone(mode: Mode, view: ClusterView) -> Reason | None:
    if mode.kind == "paused":
        return Reason(ReasonCode.PAUSED, str(mode.message))
    unread = view.unread.get("provisioningrequests") or view.unread.get("podtemplates")
    return Reason(ReasonCode.DEGRADED, unread) if unread else None
