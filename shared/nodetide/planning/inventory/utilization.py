"""Computes a node's utilization from its pods' requests."""

from collections import Counter
from typing import NamedTuple

from nodetide.model.devices import drives_accelerators
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.resources import CPU, GPUS, MEMORY
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_expendable, is_on_every_node, is_overdue


class Utilization(NamedTuple):
    """The requested share of a node's fullest resource, and the threshold that applies."""

    share: float
    resource: str
    threshold: float
    is_low: bool

    def why_in_use(self) -> Reason | None:
        side = "over" if self.share > self.threshold else "not under"
        why = f"{self.share:.0%} of its {self.resource} is requested, {side} {self.threshold:.0%}"
        return None if self.is_low else Reason(ReasonCode.IN_USE, why)


def utilization(node: NodeInfo) -> Utilization:
    """Returns the node's utilization. On a GPU node, only GPUs and devices count."""
    assert node.group
    settings, now = node.group.settings, node.group.now
    allocatable = node.obj.shape.allocatable
    gpus = [name for name in GPUS if allocatable.get(name)]
    skips_daemons = settings.ignore_daemonsets_utilization
    skips_mirrors = settings.ignore_mirror_pods_utilization
    cutoff = settings.expendable_pods_priority_cutoff
    counted, ignored = [], []
    for pod in node.pods:
        if (skips_daemons and pod.is_daemon) or (skips_mirrors and pod.is_mirror):
            ignored.append(pod.shape.requests)
        elif pod.shape.priority >= cutoff and not (pod.deleted_at and is_overdue(pod, now)):
            counted.append(pod.shape.requests)
    pools = _shares_of_pools(node) if node.obj.shape.device_pools or node.unpublished else {}
    has_gpus = bool(gpus) or any(map(drives_accelerators, pools))
    shares = {}
    for name in gpus if has_gpus else (CPU, MEMORY):
        available = allocatable.get(name, 0) - sum([each.get(name, 0) for each in ignored])
        shares[name] = sum([each.get(name, 0) for each in counted]) / max(available, 1)
    shares |= {f"pool of {driver}": share for driver, share in pools.items()}
    fullest = max(shares, key=shares.__getitem__)
    threshold = (
        settings.scale_down_gpu_utilization_threshold
        if has_gpus or fullest not in (CPU, MEMORY)
        else settings.scale_down_utilization_threshold
    )
    share = shares[fullest]
    is_low = share <= threshold if settings.scale_down_at_threshold else share < threshold
    return Utilization(share, fullest, threshold, is_low)


def _shares_of_pools(node: NodeInfo) -> dict[str, float]:
    """Returns the used share of each driver's fullest pool. DaemonSet pods do not count."""
    assert node.group
    settings = node.group.settings
    work = [pod for pod in node.pods if not (is_on_every_node(pod) or is_expendable(pod, settings))]
    held = {each for pod in work for each in node.held_devices.get(pod.uid, ())}
    taken = Counter(each[:2] for each in held)
    shares: dict[str, float] = {}
    for pool in (each for each in node.obj.shape.device_pools if each.devices):
        share = taken[pool.driver, pool.name] / len(pool.devices)
        shares[pool.driver] = max(share, shares.get(pool.driver, 0))
    # While a driver restarts, the devices in use are all that is known of its pool.
    return shares | {node.unpublished[p.uid]: 1.0 for p in work if p.uid in node.unpublished}
