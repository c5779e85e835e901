"""Classifies pods for a drain: workload, daemon, expendable or passive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import repeat
from typing import overload

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.durations import parse_duration
from nodetide.model.pods import Pod
from nodetide.model.selectors import Taint
from nodetide.planning.inventory.drain_records import FORCED_TAINT, ForcedRecord
from nodetide.planning.inventory.protections import is_pinned, must_complete
from nodetide.settings import Settings

_STOP_MARGIN = 30
_SYSTEM_PRIORITY = 2_000_000_000
LONG_RUNNING = ("ReplicaSet", "ReplicationController", "StatefulSet")


@dataclass(frozen=True)
class Replicas(Sequence[Pod]):
    """One pod many times over, in constant memory."""

    pod: Pod
    number: int

    def __len__(self) -> int:
        return self.number

    def __iter__(self) -> Iterator[Pod]:
        return repeat(self.pod, self.number)

    @overload
    def __getitem__(self, where: int) -> Pod: ...

    @overload
    def __getitem__(self, where: slice) -> "Replicas": ...

    def __getitem__(self, where: int | slice) -> "Pod | Replicas":
        chosen = range(self.number)[where]
        return self.pod if isinstance(chosen, int) else Replicas(self.pod, len(chosen))


def is_on_every_node(pod: Pod) -> bool:
    return pod.is_daemon or pod.is_mirror


def is_expendable(pod: Pod, settings: Settings) -> bool:
    return pod.shape.priority < settings.expendable_pods_priority_cutoff


def is_overdue(pod: Pod, now: float) -> bool:
    """Whether it has been terminating for so long that nothing of it can still be running."""
    return pod.deleted_at is not None and now > pod.deleted_at + pod.grace_seconds + _STOP_MARGIN


def is_work(pod: Pod, now: float) -> bool:
    """Whether the pod must be gone before its instance is terminated."""
    if pod.finished or is_overdue(pod, now):
        return False
    return not is_on_every_node(pod) or is_pinned(pod)


def is_waited_for(pod: Pod, forced: ForcedRecord | None, now: float) -> bool:
    """Like `is_work`, for a forced drain.

    A replacement that tolerates the taints and comes back is not waited for, or the drain would
    never end.
    """
    if is_on_every_node(pod) or not is_work(pod, now) or (forced and forced.is_dead):
        return False
    if forced is None or forced.evicting_at is None or pod.created_at < int(forced.evicting_at):
        return True
    return not tolerates(pod, FORCED_TAINT, Taint(keys.CORDON_TAINT))


def tolerates(pod: Pod, *taints: Taint) -> bool:
    return all(any(each.tolerates(taint) for each in pod.shape.tolerations) for taint in taints)


def is_spread_over_nodes(pod: Pod) -> bool:
    """Whether it has a hostname spread constraint that still counts a tainted node."""
    spread = pod.shape.spread
    return any(each.topology_key == keys.HOSTNAME and not each.honours_taints for each in spread)


def needs_node(pod: Pod, settings: Settings) -> bool:
    """Whether removing the pod's node will create a replacement that must be scheduled."""
    return not (is_on_every_node(pod) or pod.is_replaced or is_expendable(pod, settings))


def surges(pod: Pod, settings: Settings) -> bool:
    """Whether a voluntary drain starts its replacement first. An unready pod is just evicted."""
    if not (pod.wants_surge or pod.released) or pod.deleted_at is not None:
        return False
    return bool(pod.released) or (pod.ready and not is_expendable(pod, settings))


def as_released(pod: Pod) -> Pod:
    """Returns the pod as it is once `nodetide/surge` has released it from its ReplicaSet."""
    labels = {key: value for key, value in pod.shape.labels.items() if key != keys.TEMPLATE_HASH}
    return replace(pod, shape=replace(pod.shape, labels=labels))


def replacement_of(pod: Pod) -> Pod:
    return replace(pod, node_name=None, deleted_at=None)


def scale_up_delay(pod: Pod, settings: Settings) -> float:
    """Returns how long the pod is pending before it causes a scale-up. Raises ValueError."""
    own = parse_duration(pod.annotations.get(keys.SCALE_UP_DELAY, "0"))
    return max(settings.new_pod_scale_up_delay, own)


def is_passive(pod: Pod, settings: Settings) -> bool:
    """Whether it is there only to serve other pods, so that the cluster may sleep."""
    if pod.is_cluster_autoscaler or is_pinned(pod):
        return False
    if is_on_every_node(pod):
        return True
    if must_complete(pod) or pod.shape.has_resource_claims:
        return False
    if keys.PASSIVE in pod.annotations:
        return pod.annotations[keys.PASSIVE] == "true"
    is_named = _is_passive_namespace(pod.shape.namespace, settings.passive_namespace)
    return is_named and pod.owner is not None and pod.owner.kind in LONG_RUNNING


@lru_cache(maxsize=4096)
def _is_passive_namespace(name: str, patterns: tuple[str, ...]) -> bool:
    return name == "kube-system" or any(fnmatchcase(name, each) for each in patterns)


def is_system_pod(pod: Pod) -> bool:
    """Whether applications may need it in order to stop, as they do DNS and CSI controllers."""
    is_system = pod.shape.namespace == "kube-system" or pod.shape.priority >= _SYSTEM_PRIORITY
    return is_system and not pod.claims
