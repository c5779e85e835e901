"""Gives CapacityBuffers the capacity that all other demands leave, and adds what is lacking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nodetide.model.buffers import ACTIVE_CAPACITY, SCALABLES, Buffer
from nodetide.model.plan import BufferVerdict, UpdateBuffer
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.buffer_placement import BufferPlacement
from nodetide.planning.capacity.capacity import Capacity, add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import Replicas
from nodetide.planning.inventory.utilization import utilization
from nodetide.planning.provisioning.demand import (
    PodBatch,
    batch_of,
    may_need_devices,
    packing_order,
)
from nodetide.planning.provisioning.pod_reasons import PodReasons
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.sources.buffers.sizing import BadBuffer, Size, Sizing
from nodetide.planning.provisioning.sources.buffers.status import ASLEEP, describe_size, status_of
from nodetide.planning.provisioning.sources.pending_pods import FOR_VOLUMES
from nodetide.planning.provisioning.sources.requests.placing import (
    RequestPlacement,
    place,
    place_on_draining,
)
from nodetide.scheduling.simulation import Simulation

NO_BUFFER_CRD = "a --capacity-buffer flag is on, but the cluster has no such resource"
NO_BUFFER_CRD_FIX = "install the CRD capacitybuffers.autoscaling.x-k8s.io, or remove the flags"
_READ = (
    *("capacitybuffers", "podtemplates", "resourcequotas", "limitranges"),
    *SCALABLES.values(),
    *FOR_VOLUMES,
)


class Buffers:
    def __init__(self, capacity: Capacity, idleness: Idleness, plan: PlanBuilder) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        self._idleness = idleness
        settings, view = self._inventory.settings, self._inventory.cluster
        self._sizes: dict[str, Size] = {}
        self._ready: Mapping[str, int] = {}
        """By buffer, how many of its placeholders fit ready nodes."""
        self.batches: list[PodBatch] = []
        """The placeholders, one batch for each active buffer."""
        if not settings.reads_buffers:
            return
        if not view.serves_buffers:
            plan.warn(f"{NO_BUFFER_CRD}: {NO_BUFFER_CRD_FIX}")
        self._unread = next(filter(None, map(view.unread.get, _READ)), None)
        sizing = Sizing(view, settings)
        for buffer in sorted(view.buffers, key=lambda each: (each.created_at, each.key)):
            self._take(buffer, sizing)
        self.batches = sorted(packing_order(map(self._batch, self._sizes.values())), key=_turn)

    def lacking(self) -> list[PodBatch]:
        """Returns the placeholders that fit no ready node."""
        return self._hold(self._simulation()) if self.batches else []

    def halt(self, reason: Reason) -> None:
        """Keeps the capacity that exists, and adds none."""
        for batch in self.lacking():
            self._explain_short(batch, reason.code, reason.message)

    def serve(
        self, provisioner: Provisioner, pending: Sequence[PodBatch], *, after_request: bool
    ) -> None:
        """Adds nodes for the buffers, after all other demands and the `pending` pods are served."""
        if not self.batches:
            return
        capacity, scale_up = self._capacity, provisioner.scale_up
        in_the_way = self._yield_to_pending(scale_up)
        if reason := self._why_no_node_is_added(after_request=after_request):
            self.halt(reason)
            return
        simulation = self._simulation()
        if not (lacking := self._hold(simulation)):
            return
        coming = {group: list(indices) for group, indices in capacity.upcoming.items()}
        for template in capacity.templates:
            if added := add_launches(simulation, template, scale_up.zones(template)):
                coming.setdefault(template.id, []).extend(added)
        simulation = place(simulation, pending).simulation
        for batch in lacking:
            self._explain_short(batch, ReasonCode.PROVISIONING, "nodes are on their way")
        simulation, lacking = self._cancel_scale_downs(simulation, lacking)
        with scale_up.holding(in_the_way):
            placement = provisioner.provision_buffers(lacking, simulation, coming).placement
            reasons = PodReasons(capacity, provisioner.fits, scale_up, self._plan)
            for batch in placement.unplaced():
                pods = count_of(len(placement.left(batch)), "pod")
                why = f"no node can be added for {pods} ({reasons.summary(batch)})"
                self._explain_short(batch, ReasonCode.NO_CAPACITY, why)

    def _yield_to_pending(self, scale_up: ScaleUp) -> dict[GroupTemplate, str]:
        """Lets underused nodes be removed for pending pods. Returns the groups not to scale up."""
        if not scale_up.waited_for:
            return {}
        capacity = self._capacity
        managed = (node for node in self._inventory.nodes if node.group)
        nodes = [n for n in managed if n.counts_toward_limits and _may_be_removed(n)]
        limits = scale_up.in_way_of_pending(nodes)
        groups = {template.group for template in limits}
        capacity.in_way_of_pending = {node.index for node in nodes if node.group in groups}
        return {each: f"pending pods come first ({limit})" for each, limit in limits.items()}

    def _take(self, buffer: Buffer, sizing: Sizing) -> None:
        """Sizes one buffer, and plans the update of its status."""
        settings, mode = self._inventory.settings, self._inventory.mode
        if buffer.deleted_at is not None or buffer.strategy != ACTIVE_CAPACITY:
            why = (
                "it is being deleted" if buffer.deleted_at else f"its strategy is {buffer.strategy}"
            )
            self._leave(buffer, ReasonCode.INACTIVE, f"{why}, so it is ignored")
            return
        if self._unread:
            self._leave(buffer, ReasonCode.DEGRADED, self._unread)
            return
        size: Size | str
        try:
            is_ours = settings.capacity_buffer_controller_enabled
            size = sizing.from_spec(buffer) if is_ours else sizing.from_status(buffer)
            unread = self._inventory.cluster.devices.unread
            # An extended resource may be served by a DeviceClass.
            if unread and may_need_devices(size.pod.shape) and not self._why_inactive(size):
                self._capacity.buffer_with_unread_claims = buffer.key
            if unread and size.pod.shape.resource_claims:
                self._leave(buffer, ReasonCode.DEGRADED, unread)
                self._plan.warn(f"no node is added for CapacityBuffer {buffer.key}: {unread}")
                return
            if unknown := self._inventory.resource_claims.why_unsimulated(size.pod):
                raise BadBuffer(unknown)
        except BadBuffer as fault:
            size = str(fault)
            self._leave(buffer, ReasonCode.FAILED, size)
            self._plan.warn(f"CapacityBuffer {buffer.key} keeps no spare capacity: {size}")
        else:
            if why_not := self._why_inactive(size):
                self._leave(buffer, ReasonCode.INACTIVE, why_not, size.count)
            else:
                self._sizes[buffer.key] = size
        is_asleep = not self._idleness.keeps_buffers
        status = status_of(buffer, size, settings, self._inventory.now, is_asleep=is_asleep)
        if status != buffer.status and mode.kind != "paused":
            why = size if isinstance(size, str) else f"it is sized for {describe_size(size)}"
            self._plan.add(UpdateBuffer(buffer.key, status, ASLEEP if is_asleep else why))

    def _why_inactive(self, size: Size) -> str | None:
        if not size.count:
            return f"it is sized for {describe_size(size)}"
        if not self._inventory.settings.capacity_buffer_pod_injection_enabled:
            return "no spare capacity is kept without --capacity-buffer-pod-injection-enabled"
        return None if self._idleness.keeps_buffers else ASLEEP

    def _batch(self, size: Size) -> PodBatch:
        """Returns the placeholders, under a digest that no real pod's orders or misses share."""
        batch = batch_of(Replicas(size.pod, size.count), self._inventory)
        return replace(batch, digest=f"buffer-{batch.digest}")

    def _simulation(self) -> Simulation:
        return self._capacity.for_scale_up([each.pods for each in self.batches]).fork()

    def _hold(self, simulation: Simulation) -> list[PodBatch]:
        """Binds the placeholders on ready nodes, and returns the others."""
        capacity = self._capacity
        capacity.buffers = [Replicas(each.pod, len(each.pods)) for each in self.batches]
        fitted = BufferPlacement(simulation, capacity.buffers, capacity.ready)
        capacity.buffered, self._ready = fitted.by_node(), fitted.counts
        for key, size in self._sizes.items():
            reason = Reason(ReasonCode.PROVISIONED, f"there is capacity for {describe_size(size)}")
            self._explain(key, reason, size.count)
        remainders = ((each, each.pods[self._ready[each.pod.key] :]) for each in self.batches)
        return [replace(batch, pods=rest) for batch, rest in remainders if rest]

    def _why_no_node_is_added(self, *, after_request: bool) -> Reason | None:
        if self._inventory.mode.kind == "paused":
            return Reason(ReasonCode.PAUSED, str(self._inventory.mode.message))
        if not self._idleness.scales_up_for_buffers:
            return Reason(ReasonCode.INACTIVE, "no node is added while only passive pods run")
        if after_request:
            return Reason(ReasonCode.PROVISIONING, "the next loop adds nodes, after requests")
        return None

    def _cancel_scale_downs(
        self, simulation: Simulation, lacking: list[PodBatch]
    ) -> tuple[Simulation, list[PodBatch]]:
        """Keeps unneeded nodes that are still draining, before any node is added."""
        if not (leaving := list(self._unneeded_nodes())):
            return simulation, lacking
        rest = place(simulation, lacking).unplaced
        kept = place_on_draining(RequestPlacement(simulation, frozenset(), rest), leaving)
        self._capacity.kept_for_buffers = sorted(kept.nodes)
        left = {each.pod.key: len(each.pods) for each in kept.unplaced}
        taken = {each.pod.key: len(each.pods) - left.get(each.pod.key, 0) for each in rest}
        remainders = ((each, each.pods[taken.get(each.pod.key, 0) :]) for each in lacking)
        return kept.simulation, [replace(batch, pods=pods) for batch, pods in remainders if pods]

    def _unneeded_nodes(self) -> Iterator[int]:
        taken = self._capacity.booked.keys() | self._capacity.in_way_of_pending
        for node in self._inventory.draining():
            is_whole = node.obj.ready and not node.is_terminated_by_us
            is_free = node.index not in taken
            if is_whole and is_free and node.drain and node.drain.reason == "unneeded":
                yield node.index

    def _explain_short(self, batch: PodBatch, code: ReasonCode, why: str) -> None:
        key = batch.pod.key
        ready, size = self._ready[key], self._sizes[key]
        message = f"there is capacity for {ready} of its {describe_size(size)}; {why}"
        self._explain(key, Reason(code, message), ready)

    def _explain(self, key: str, reason: Reason, ready: int) -> None:
        size = self._sizes[key]
        verdict = BufferVerdict(key, reason, size.count, ready, size.pod.shape.requests)
        self._plan.explain_buffer(verdict)

    def _leave(self, buffer: Buffer, code: ReasonCode, why: str, count: int = 0) -> None:
        self._plan.explain_buffer(BufferVerdict(buffer.key, Reason(code, why), count, 0, {}))


def _turn(batch: PodBatch) -> tuple[int, bool, bool]:
    """A sort key that puts buffers which only some nodes suit before the others."""
    shape = batch.shape
    needs_devices = may_need_devices(shape)
    is_confined = needs_devices or shape.node_selector or shape.node_terms or batch.pod.claims
    return -shape.priority, bool(shape.affinity), not is_confined


def _may_be_removed(node: NodeInfo) -> bool:
    return node.is_leaving or (node.status == "ready" and utilization(node).is_low)
