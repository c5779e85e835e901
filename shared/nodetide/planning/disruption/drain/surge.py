"""`nodetide/surge`: releases a pod from its ReplicaSet, which then starts a successor first.

The released pod serves on until the successor is available, and is then evicted. Restoring its
label undoes this. All progress is on the pod, so any pass can finish or undo it. Meanwhile Services
keep both pods, and the Deployment's status counts one replica as unavailable.
"""

from collections.abc import Iterator, Sequence

import msgspec

from nodetide.model import keys
from nodetide.model.plan import PatchPod
from nodetide.model.pods import Deployment, Pod, PodChange, Released
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import Selector
from nodetide.planning.disruption.drain.evictions import evictions_of, grace_of
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import ForcedRecord
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import as_released, surges
from nodetide.planning.inventory.workloads import workload_of

_LONGEST_WAIT = 3600
"""For a Deployment whose progress deadline is longer, or turned off."""
_MARGIN = 15
"""The time left before an instance's deadline, besides the pod's grace period."""
_SHARED = {"ReadWriteMany", "ReadOnlyMany"}


class Surges:
    """Decides when pods are released, evicted or restored."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._view = inventory, inventory.cluster
        self._settings, self._now = inventory.settings, inventory.now
        self._is_frozen = inventory.mode.forced_only or bool(self._view.unread)
        """A pod that was released now would be restored in the next pass."""
        self._released_now: set[tuple[str, ...]] = set()

    def why_declined(self, pod: Pod) -> Reason | None:
        """Says why the pod cannot surge. Its node then stays, as the annotation asks."""
        if not (surges(pod, self._settings) and (why := next(self._obstacles(pod), None))):
            return None
        return Reason(ReasonCode.NO_SURGE, f"{pod.key} has {keys.SURGE}, but {why}")

    def release(self, pods: Sequence[Pod]) -> Iterator[PatchPod]:
        """Releases one pod of each Deployment at a time, which any maxSurge allows."""
        for pod in () if self._is_frozen else pods:
            replicas, deployment = self._inventory.workloads.replicas_of(pod), self._deployment(pod)
            is_busy = any(each.released and each.deleted_at is None for each in replicas)
            if is_busy or deployment is None or workload_of(pod) in self._released_now:
                continue
            self._released_now.add(workload_of(pod))
            until = int(self._now) + self._timeout(pod)
            others = [each for each in self._serving(pod) if each.uid != pod.uid]
            record = msgspec.json.encode(Released(until, len(others) + 1)).decode()
            why = "its ReplicaSet starts a replacement while it still serves"
            yield PatchPod(pod.node_name or "", "release", _change(pod, record), why)

    def succeeded_at(self, pod: Pod) -> float | None:
        """Returns when the released pod's successor counts as available. None until it is Ready."""
        assert pod.released and pod.owner
        wanted = min(pod.released.replicas, self._view.controllers.get(pod.owner.uid, 1))
        since = sorted(each.ready_since for each in self._serving(pod))
        if len(since) < max(wanted, 1):
            return None
        settling = (self._deployment(pod) or Deployment()).min_ready_seconds
        return since[max(wanted, 1) - 1] + settling if settling else 0.0

    def has_successor(self, pod: Pod) -> bool:
        return (at := self.succeeded_at(pod)) is not None and at <= self._now

    def is_held(self, pod: Pod, node: NodeInfo) -> bool:
        """Whether a released pod is to keep serving. In a forced drain it does while it can."""
        if not pod.released or self.has_successor(pod):
            return False
        if not node.forced:
            return True
        if node.forced.evicts_at_once(self._now) and not pod.ready:
            return False
        return self._now < pod.released.until and self._has_time(pod, node.forced)

    def awaits_release(self, pod: Pod, node: NodeInfo) -> bool:
        """Whether a forced drain releases the pod first. If not possible in time, it is evicted."""
        forced, now = node.forced, self._now
        if (
            not (forced and surges(pod, self._settings))
            or pod.released
            or forced.evicts_at_once(now)
        ):
            return False
        began_at = forced.evicting_at or now
        newest = max(each.created_at for each in self._inventory.workloads.replicas_of(pod))
        until = min(max(began_at, newest) + self._timeout(pod), began_at + _LONGEST_WAIT)
        if now >= until or not self._has_time(pod, forced):
            return False
        return not (forced.is_unavoidable(now) if self._is_frozen else self.why_declined(pod))

    def why_timed_out(self, pods: Sequence[Pod]) -> str | None:
        for pod in pods:
            if pod.released and self._now > pod.released.until and not self.has_successor(pod):
                return f"the replacement of {pod.key} did not become available in time"
        return None

    def restorations(self, why_drains_stop: str | None = None) -> Iterator[PatchPod]:
        """Yields a patch that restores each released pod that no drain is going to evict."""
        for node in self._inventory.nodes:
            for pod in sorted((p for p in node.pods if p.released), key=lambda pod: pod.key):
                if pod.deleted_at is None and (
                    why := self._why_restored(pod, node, why_drains_stop)
                ):
                    yield self.restoration(pod, why)

    def restoration(self, pod: Pod, why: str) -> PatchPod:
        """Returns the patch. If that is forbidden, a pod that has its successor is evicted."""
        spare = evictions_of([pod], self._settings)[0] if self.has_successor(pod) else None
        return PatchPod(pod.node_name or "", "restore", _change(pod, None), why, spare)

    def _timeout(self, pod: Pod) -> float:
        each = self._deployment(pod) or Deployment()
        return min(each.progress_deadline_seconds, _LONGEST_WAIT) + each.min_ready_seconds

    def _has_time(self, pod: Pod, forced: ForcedRecord) -> bool:
        return not forced.is_due_within(grace_of(pod, self._settings) + _MARGIN, self._now)

    def _why_restored(self, pod: Pod, node: NodeInfo, why_drains_stop: str | None) -> str | None:
        assert pod.owner
        if self._view.controllers.get(pod.owner.uid) == 0:
            return "its ReplicaSet is scaled to zero"
        if self._is_rolling_out(pod):
            return "its Deployment is rolling out"
        if node.forced and node.forced.is_urgent:
            return None
        if not (pod.ready or node.obj.ready or self.has_successor(pod)):
            return None  # The ReplicaSet would keep this pod, and delete the one that can run.
        return why_drains_stop or (None if node.is_leaving else "its node is no longer drained")

    def _obstacles(self, pod: Pod) -> Iterator[str]:
        """Yields each reason why a second copy of the pod cannot run beside it."""
        if not self._settings.patch_pods:
            yield "nodetide may not patch pods: deploy it with --patch-pods"
        deployment = self._deployment(pod)
        if deployment is None:
            yield "it belongs to no Deployment"
            return
        if deployment.recreates:
            yield "its Deployment's strategy, Recreate, forbids two copies"
        if not deployment.may_surge:
            yield "its Deployment's maxSurge, 0, forbids another copy"
        if self._is_rolling_out(pod):
            yield "its Deployment is rolling out"
        for name in pod.claims:
            claim = self._view.storage.claims.get(f"{pod.shape.namespace}/{name}")
            is_ephemeral = name.startswith(f"{pod.name}-")
            if not is_ephemeral and (claim is None or _SHARED.isdisjoint(claim.access_modes)):
                yield f"two copies cannot share its claim {name}"
        for disk in (each for each in pod.shape.inline_volumes if not each.read_only):
            yield f"two copies cannot share its disk {disk.handle}"
        selectors = self._services(pod) | {
            f"PodDisruptionBudget {each.key}": each.selector
            for each in self._inventory.budgets.covering(pod)
            if each.selector
        }
        for name, selector in sorted(selectors.items()):
            if not selector.matches(as_released(pod).shape.labels):
                yield f"{name} selects it by {keys.TEMPLATE_HASH}, which a release takes away"

    def _deployment(self, pod: Pod) -> Deployment | None:
        if not (pod.owner and pod.owner.kind == "ReplicaSet" and pod.template_hash):
            return None
        namespace, _, name = workload_of(pod)
        return self._view.deployments.get(f"{namespace}/{name}")

    def _is_rolling_out(self, pod: Pod) -> bool:
        if not (pod.owner and (deployment := self._deployment(pod))):
            return False
        revision = self._view.revisions.get(pod.owner.uid, deployment.revision)
        return deployment.has_old_replicas or revision != deployment.revision

    def _services(self, pod: Pod) -> dict[str, Selector]:
        return {
            f"Service {key}": each.selector
            for key, each in self._view.services.items()
            if each.namespace == pod.shape.namespace
            if each.selector and each.selector.matches(pod.shape.labels)
        }

    def _serving(self, pod: Pod) -> list[Pod]:
        """Returns the Ready replicas that are behind all of its Services, on nodes that stay up."""
        workloads, selectors = self._inventory.workloads, self._services(pod).values()
        return [
            each
            for each in workloads.replicas_of(pod)
            if each.ready and each.deleted_at is None and not each.released
            if (node := workloads.node_of(each)) and node.obj.ready
            if node.status not in ("forced", "gone")
            if all(selector.matches(each.shape.labels) for selector in selectors)
        ]


def _change(pod: Pod, record: str | None) -> PodChange:
    """Returns the patch that releases the pod, or without a record restores it.

    The ReplicaSet stays its owner, though not its controller, so the pod goes when that does.
    """
    assert pod.owner
    label, kept = (None, pod.template_hash) if record else (pod.template_hash, None)
    return PodChange(
        pod.shape.namespace,
        pod.name,
        pod.uid,
        labels={keys.TEMPLATE_HASH: label},
        annotations={keys.RELEASED_HASH: kept, keys.RELEASED: record},
        owner=pod.owner.uid,
        is_controlled=record is None,
    )
