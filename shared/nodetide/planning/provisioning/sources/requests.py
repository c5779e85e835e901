"""Gives requests their room, oldest first, and keeps it from other requests and from scale-down.

Ordinary pods come first on the nodes that are ready, as they do with the scheduler, and first in
what may still be bought. Only the nodes that were bought for a request are counted as its own.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.mode import Mode
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import RequestOrder, State
from nodetide.model.text import count_of
from nodetide.model.world import Picture, World
from nodetide.planning.bookings import Bookings
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.requests.answers import PROVISIONED, Answers
from nodetide.planning.provisioning.requests.buying import Buyer
from nodetide.planning.provisioning.requests.consumers import waiting_consumers
from nodetide.planning.provisioning.requests.placeholders import Placeholders
from nodetide.planning.provisioning.requests.placing import (
    RequestPlacement,
    count_pods,
    place,
    take_back,
)
from nodetide.planning.provisioning.requests.triage import OpenRequest, Triage
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings

_MOST_PURCHASES = 3
"""For one request. Other pods can take its nodes as they join, since nothing reserves them."""

NO_CRD = "--enable-provisioning-requests is on, but the cluster has no such resource"
NO_CRD_FIX = "install the CRD provisioningrequests.autoscaling.x-k8s.io, or remove the flag"


class RequestProcessor:
    def __init__(
        self,
        census: Inventory,
        stage: Capacity,
        draining: Sequence[NodeInfo],
        world: World,
        state: State,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._stage, self._world, self._settings, self._ledger = stage, world, settings, ledger
        self._rosters = {roster.group.id: roster for roster in census.rosters}
        self._simulation = self._unbooked = stage.simulation
        self._leaving = [
            host.index
            for host in draining
            if host.node.ready and host.drain and host.drain.step != "terminating"
        ]
        seated = {pod.uid for host in census.hosts for pod in host.expected}
        consumers = waiting_consumers(census.unbound, ledger)
        self._stranded = {key for pod, key in consumers if pod.uid not in seated}
        self._holders: dict[int, str] = {}
        self._answer = Answers(settings, ledger)
        picture, enabled = world.cluster, settings.enable_provisioning_requests
        if enabled and not picture.serves_requests:
            ledger.warnings.append(f"{NO_CRD}: {NO_CRD_FIX}")
        requests = picture.requests if enabled else ()
        self._stored = state.requests
        self.hold = _why_left_alone(census.mode, picture)
        if self.hold:
            for request in requests:
                self._answer.explain(request, self.hold)
            requests = ()
        placeholders = Placeholders(picture, census.hosts)
        self._triage = Triage(placeholders, self._answer, settings, ledger.now)
        for request in sorted(requests, key=lambda each: (each.created_at, each.key)):
            self._triage.take(request, state.requests.get(request.uid))
        # In the order of the promises, so that each finds the room that it was promised.
        self._triage.booked.sort(key=lambda case: case.request.conditions[PROVISIONED].at)
        self._short: list[OpenRequest] = []

    def orders(self) -> dict[str, RequestOrder]:
        """One is kept until its request is seen to be over, as the last write to it may be lost."""
        if self.hold:
            return self._stored
        triage = self._triage
        cases = (*triage.booked, *triage.provisioning, *triage.due)
        return {case.request.uid: case.order for case in cases if case.order}

    def halt(self, why: str) -> None:
        for case in (*self._triage.provisioning, *self._triage.due):
            self._answer.explain(case.request, Reason(ReasonCode.CLUSTER_UNHEALTHY, why))

    def hold_promised_room(self) -> list[PodBatch]:
        """Before ordinary pods are bought for. Returns the pods for which nodes were bought."""
        awaited = [demand for case in self._triage.provisioning for demand in case.unplaced]
        for case in self._triage.booked:
            self._hold(case, self._place(case, ready_only=True))
            awaited += case.unplaced if case.order else []
        for case in self._triage.provisioning:
            self._follow(case)
        self._stage.simulation = self._simulation
        return awaited

    def serve(
        self, offers: Sequence[GroupTemplate], basket: ScaleUp, waiting: Sequence[PodBatch]
    ) -> None:
        """After the basket has been filled for the ordinary pods that are `waiting`."""
        homeless = [case for case in self._triage.booked if case.unplaced]
        if homeless or self._short or self._triage.due:
            self._simulation = self._stage.simulation.fork()
            for offer in offers:
                add_launches(self._simulation, offer, basket.zones(offer))
            self._simulation = place(self._simulation, waiting).simulation
            for case in homeless:
                self._hold(case, self._place(case))
            buyer = Buyer(offers, basket, self._world, self._settings, self._ledger)
            for case in homeless:
                if case.unplaced and case.kind.buys and case.request.key in self._stranded:
                    self._buy_lost_room(case, buyer)
            for case in self._short:
                self._buy(case, self._place(case), buyer)
            for case in self._triage.due:
                self._try(case, buyer)
        self._keep_from_scale_down()

    def _follow(self, case: OpenRequest) -> None:
        """For a request whose nodes have been ordered."""
        assert case.order
        if not (ready := self._place(case, ready_only=True)).unplaced:
            self._provide(case, ready, "CapacityIsProvisioned")
            return
        placement = self._place(case)
        if why := self._why_hopeless(case.order, is_short=bool(placement.unplaced)):
            self._triage.refuse(case, why)
            return
        self._hold(case, placement)
        if case.unplaced:
            self._short.append(case)
        else:
            self._await_nodes(case)

    def _why_hopeless(self, order: RequestOrder, *, is_short: bool) -> str | None:
        if is_short:
            for group in sorted(order.pods.keys() & self._rosters.keys()):
                backoff = self._rosters[group].memory.backoff
                if backoff and backoff.failed_at >= order.at:
                    return f"not all of its nodes arrived ({group}: {backoff.cause})"
            if order.purchases >= _MOST_PURCHASES:
                return f"its pods still have no room after {order.purchases} purchases"
        if self._ledger.now >= order.at + (patience := self._patience(order)):
            return f"not all of its nodes were ready in {format_duration(patience)}"
        return None

    def _patience(self, order: RequestOrder) -> float:
        own = [self._rosters[group].settings for group in order.pods if group in self._rosters]
        return max(
            each.max_node_provision_time + each.max_node_startup_time
            for each in own or [self._settings]
        )

    def _try(self, case: OpenRequest, buyer: Buyer) -> None:
        placement = self._place(case, ready_only=True)
        if placement.unplaced:
            placement = self._place(case)
            if case.kind.buys:
                self._buy(case, placement, buyer)
                return
        if missing := count_pods(placement.unplaced):
            pods = count_of(case.request.pod_count, "pod")
            self._triage.refuse(case, f"the cluster has no room for {missing} of its {pods}")
        else:
            self._provide(case, placement, "CapacityIsFound")

    def _buy(self, case: OpenRequest, placement: RequestPlacement, buyer: Buyer) -> None:
        """Nodes that are on their way anyway may be enough."""
        order = case.order or RequestOrder(int(self._ledger.now))
        if placement.unplaced:
            bought = buyer.buy(case.request.key, placement)
            if isinstance(bought, str):
                self._triage.refuse(case, f"nothing is bought for it, as {bought}")
                return
            placement = bought.placement
            order = _extended(order, bought.pods)
        case.order = order
        self._hold(case, placement)
        self._await_nodes(case)

    def _buy_lost_room(self, case: OpenRequest, buyer: Buyer) -> None:
        """For a booking whose consumers wait. It stays provisioned, whatever comes of this."""
        order = case.order or RequestOrder(int(self._ledger.now))
        why = f"it has lost the room for {count_of(count_pods(case.unplaced), 'pod')}"
        placement = self._place(case)
        if not placement.unplaced:
            self._hold(case, placement)
            return
        if order.purchases >= _MOST_PURCHASES:
            why += f", and nothing more is bought after {order.purchases} purchases"
        elif isinstance(bought := buyer.buy(case.request.key, placement), str):
            why += f", and nothing is bought, as {bought}"
        else:
            why += ", which is bought again"
            case.order = _extended(order, bought.pods)
            self._hold(case, bought.placement)
        until = case.request.conditions[PROVISIONED].at + case.kind.booked_for
        self._answer.explain(case.request, Reason(ReasonCode.PROVISIONED, why), until)

    def _provide(self, case: OpenRequest, placement: RequestPlacement, cause: str) -> None:
        self._hold(case, placement)
        self._answer.provide(case.request, cause, case.kind.booked_for)

    def _await_nodes(self, case: OpenRequest) -> None:
        assert case.order
        self._answer.await_nodes(case.request, case.order.at + self._patience(case.order))

    def _place(self, case: OpenRequest, *, ready_only: bool = False) -> RequestPlacement:
        bought_for = case.order.pods if case.order else {}
        shares = [(self._nodes_of(group), bought_for[group]) for group in sorted(bought_for)]
        among = np.flatnonzero(self._stage.ready).tolist() if ready_only else None
        placement = place(self._simulation, case.unplaced, among, shares)
        leaving = [] if ready_only else [i for i in self._leaving if i not in self._holders]
        return take_back(placement, leaving)

    def _nodes_of(self, group: str) -> list[int]:
        members = self._rosters[group].members if group in self._rosters else []
        return [*(host.index for host in members), *self._stage.upcoming.get(group, ())]

    def _hold(self, case: OpenRequest, placement: RequestPlacement) -> None:
        self._simulation, case.unplaced = placement.simulation, placement.unplaced
        for index in placement.nodes:
            self._holders.setdefault(index, case.request.key)

    def _keep_from_scale_down(self) -> None:
        """Such a node neither goes, nor is counted on to take the pods of one that does."""
        real = {i: key for i, key in sorted(self._holders.items()) if i < len(self._stage.hosts)}
        if real:
            unbooked = self._unbooked.fork()
            for index in real.keys() & self._leaving:
                unbooked.restore(index)
            self._stage.bookings = Bookings(unbooked, real)
        for host in self._stage.hosts:
            if holder := real.get(host.index):
                self._stage.simulation.close(host.index)
                if host.roster and host.status == "ready" and host.name not in self._ledger.nodes:
                    why = f"it holds room for ProvisioningRequest {holder}"
                    self._ledger.explain_node(host, Reason(ReasonCode.BOOKED, why))


def _why_left_alone(mode: Mode, picture: Picture) -> Reason | None:
    if mode.kind == "paused":
        return Reason(ReasonCode.PAUSED, str(mode.message))
    unread = picture.unread.get("provisioningrequests") or picture.unread.get("podtemplates")
    return Reason(ReasonCode.DEGRADED, unread) if unread else None


def _extended(order: RequestOrder, bought: dict[str, dict[str, int]]) -> RequestOrder:
    pods = {group: dict(counts) for group, counts in order.pods.items()}
    for group, counts in bought.items():
        known = pods.setdefault(group, {})
        known |= {digest: known.get(digest, 0) + count for digest, count in counts.items()}
    return replace(order, pods=pods, purchases=order.purchases + 1)
