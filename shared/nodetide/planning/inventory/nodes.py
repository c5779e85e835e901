"""A Node with its pods, its instance, and the removal that is under way."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from nodetide.model import keys
from nodetide.model.devices import DeviceId, device_counts
from nodetide.model.groups import Instance
from nodetide.model.nodes import Node
from nodetide.model.notices import effect_of
from nodetide.model.pods import Pod
from nodetide.model.resources import Resources
from nodetide.planning.inventory.drain_records import Disruption, DrainRecord, ForcedRecord
from nodetide.planning.inventory.pods import is_on_every_node, is_waited_for, is_work
from nodetide.planning.inventory.protections import (
    is_pinned,
    node_protection,
    why_data_is_lost,
    why_pod_must_stay,
)

if TYPE_CHECKING:
    from nodetide.planning.inventory.node_groups import NodeGroup

Status = Literal["ready", "starting", "unready", "draining", "forced", "gone", "ignored"]
""""draining" is a voluntary drain, and "forced" a forced one.

A node that is "gone" only waits for its Node's deletion. Virtual nodes and those in a warm pool are
"ignored".
"""

TERMINATION_LAG_SECONDS = 30
"""How long after a termination a read of the cloud may still show the instance as running."""


@dataclass(eq=False)
class NodeInfo:
    """A node in one pass."""

    index: int
    """Its position in the inventory and in the simulation."""
    obj: Node
    """With the changes that the pass has planned so far."""
    pods: list[Pod]
    group: NodeGroup | None = None
    instance: Instance | None = None
    status: Status = "ready"
    why: str = ""
    """Why it is starting, unready or gone."""
    drain: DrainRecord | None = None
    forced: ForcedRecord | None = None
    local_claims: set[str] = field(default_factory=set)
    """The claims whose volumes are on its own disks."""
    local_data: str | None = None
    """Says what data is, or may be, on its disks without a running pod to show for it."""
    held_devices: dict[str, list[DeviceId]] = field(default_factory=dict)
    """By a pod's uid, those of the node's own devices that its claims have."""
    lasting_claim: str | None = None
    """The key of a claim that has some of its devices for a consumer that is not a pod."""
    unpublished: dict[str, str] = field(default_factory=dict)
    """By a pod's uid, a driver that gave it devices from a pool that is missing or incomplete."""
    kept_by_claims: dict[str, str] = field(default_factory=dict)
    """By a pod's uid, why its resource claims cannot be served elsewhere."""
    _work: list[Pod] | None = None

    @property
    def name(self) -> str:
        return self.obj.name

    @property
    def offered(self) -> Resources:
        """Its allocatable resources, and its number of devices by driver."""
        return self.obj.shape.allocatable | device_counts(self.obj.shape.device_pools)

    def requests_of(self, pod: Pod) -> Resources:
        """Returns the pod's requests in the terms of `offered`. A shared device counts once."""
        if not (held := self.held_devices.get(pod.uid)):
            return pod.shape.requests
        others = (each for uid, ids in self.held_devices.items() if uid < pod.uid for each in ids)
        counts = Counter(driver for driver, _, _ in set(held).difference(others))
        # An extended resource that the node does not advertise was served by these devices.
        requests, allocatable = pod.shape.requests, self.obj.shape.allocatable
        return {name: n for name, n in requests.items() if allocatable.get(name)} | counts

    @property
    def disruption(self) -> Disruption | None:
        return self.forced or self.drain

    def set_disruption(self, record: Disruption | None) -> None:
        self.drain = record if isinstance(record, DrainRecord) else None
        self.forced = record if isinstance(record, ForcedRecord) else None
        if record:
            self.status = "forced" if self.forced else "draining"
        else:
            self.status = "ready" if self.obj.ready else "unready"
            self.why = "" if self.obj.ready else "it is not Ready"

    @property
    def is_leaving(self) -> bool:
        return self.status in ("draining", "forced", "gone")

    @property
    def is_soft_tainted(self) -> bool:
        return self.obj.taint(keys.CANDIDATE_TAINT) is not None

    @property
    def is_terminated_by_us(self) -> bool:
        return self.disruption is not None and self.disruption.step == "terminating"

    @property
    def born_at(self) -> float:
        """When it started. A Node from a warm pool can be far older than that."""
        woken = self.group.state.woken_at if self.group else {}
        return max(self.obj.created_at, woken.get(self.obj.instance_id) or 0)

    @property
    def counts_toward_limits(self) -> bool:
        """Whether it counts toward the cluster's limits. One being reclaimed does not."""
        is_taken = self.forced and self.forced.is_urgent and not self.survives
        return self.status not in ("gone", "ignored") and not is_taken

    @property
    def protection(self) -> str | None:
        """Says how a person has protected it."""
        if protection := node_protection(self.obj):
            return f"it has {protection}"
        return self.group.protection_of(self.instance) if self.group and self.instance else None

    @property
    def why_it_must_stay(self) -> str | None:
        """Says what blocks a forced drain of it, for as long as the cloud allows."""
        pods = sorted((p for p in self.pods if p.deleted_at is None), key=lambda pod: pod.key)
        work = (pod for pod in pods if not is_on_every_node(pod) or is_pinned(pod))
        reasons = map(self.why_pod_must_stay, work)
        return self.protection or self.local_data or next(filter(None, reasons), None)

    def why_host_data_stays(self, *, deleted: bool) -> str | None:
        """Says which hostPath data would be lost, of its terminating pods or of the others."""
        if self.group is None:
            return None
        pods = (p for p in self.pods if bool(p.deleted_at) == deleted and not is_on_every_node(p))
        losses = (why_data_is_lost(pod, self.group.settings, has_scratch=True) for pod in pods)
        return min(filter(None, losses), default=None)

    def why_pod_must_stay(self, pod: Pod) -> str | None:
        if any(f"{pod.shape.namespace}/{name}" in self.local_claims for name in pod.claims):
            return self.local_data
        if why := self.kept_by_claims.get(pod.uid):
            return why
        return why_pod_must_stay(pod, self.group.settings) if self.group else None

    @property
    def survives(self) -> bool:
        """Whether it is drained for a reboot or a stop, and returns to service afterwards."""
        forced, group, instance = self.forced, self.group, self.instance
        if not (forced and group and instance and instance.counts) or forced.terminating_at:
            return False
        effect = effect_of(forced.cause, forced.detail)
        returns = effect == "reboot" or (effect == "stop" and group.cloud.keeps_stopped)
        # Ahead of its maintenance, a node that holds nothing of its own is simply replaced.
        holds = returns and (forced.is_urgent or forced.kept or self.why_it_must_stay)
        is_held_to_reboot = forced.cause == "terminate-hook" and instance.replacing_root_volume
        return instance.stopped or is_held_to_reboot or bool(holds)

    @property
    def is_in_shifted_zone(self) -> bool:
        """Whether a zonal shift covers its zone, by the cloud's API or by EKS's taint."""
        shifted = self.group.cloud.shifted_zones if self.group else ()
        is_shifted = self.instance is not None and self.instance.zone in shifted
        return is_shifted or self.obj.taint(keys.ZONAL_SHIFT_TAINT) is not None

    @property
    def is_replaced_by_cloud(self) -> bool:
        forced = self.forced
        if forced is None or forced.replacement_ordered:
            return False
        return (forced.is_urgent or forced.cloud_replaces) and not self.survives

    def has_pods_to_evict(self, now: float) -> bool:
        return any(pod.deleted_at is None for pod in self.work(now))

    def work(self, now: float) -> list[Pod]:
        """Returns the pods that must be gone before its instance is terminated, by name."""
        if self._work is None:
            self._work = sorted((p for p in self.pods if is_work(p, now)), key=lambda pod: pod.key)
        if not self.forced:
            return self._work
        # A new root volume destroys whatever data a pod would stay for.
        survives = self.survives and self.forced.cause != "terminate-hook"
        waited = (pod for pod in self._work if is_waited_for(pod, self.forced, now))
        return [pod for pod in waited if not (survives and self.why_pod_must_stay(pod))]
