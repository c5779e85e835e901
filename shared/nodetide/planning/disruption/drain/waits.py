"""What an emptied node waits for before its termination. Each wait has a time limit."""

from collections.abc import Iterator

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.storage import Storage
from nodetide.planning.disruption.drain.evictions import grace_of
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import Disruption, DrainRecord
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_overdue
from nodetide.planning.inventory.protections import is_pinned
from nodetide.settings import Settings

DETACH_SECONDS = 120
"""After six minutes Kubernetes would force the volumes off."""
_LOAD_BALANCER_SECONDS = 30
"""For load balancers to stop sending a node connections, and for those it has to finish."""
_USUAL_TAINT_DELAY = 5
"""Whoever lowers --node-delete-delay-after-taint below this shortens that wait too."""
_STOP_MARGIN = 5


def waits(node: NodeInfo, record: Disruption, inventory: Inventory) -> Iterator[tuple[float, str]]:
    """Yields each wait: until when, and for what."""
    settings, delay = inventory.settings, inventory.settings.node_delete_delay_after_taint
    yield record.started_at + delay, "the schedulers to see its taint"
    if node.obj.ready and not record.daemons_evicted:
        seconds = max(delay, _LOAD_BALANCER_SECONDS) if delay >= _USUAL_TAINT_DELAY else delay
        yield (record.excluded_at or 0) + seconds, "load balancers to drop it"
        if has_volumes_to_detach(node, inventory.cluster.storage):
            yield record.step_at + DETACH_SECONDS, "its volumes to be detached"
    for pod in node.pods if node.obj.ready else ():
        if pod.deleted_at is not None and not is_overdue(pod, inventory.now):
            yield record.step_at + grace_of(pod, settings) + _STOP_MARGIN, f"{pod.key} to stop"
    for key in sorted(node.obj.annotations):
        if key.startswith(keys.DELAY_DELETION_PREFIX) and not (
            record.is_urgent or record.daemons_evicted
        ):
            yield record.step_at + settings.node_deletion_delay_timeout, f"{key} to be removed"


def has_volumes_to_detach(node: NodeInfo, storage: Storage) -> bool:
    """Whether a volume is attached that none of the node's remaining pods uses."""
    attached = {each.volume_name for each in storage.attachments if each.node_name == node.name}
    claims = (f"{pod.shape.namespace}/{name}" for pod in node.pods for name in pod.claims)
    return bool(
        attached - {storage.claims[key].volume_name for key in claims if key in storage.claims}
    )


def daemons_to_evict(node: NodeInfo, record: Disruption, settings: Settings) -> list[Pod]:
    """Returns the DaemonSet pods to evict. They stop last, as they serve network and volumes."""
    if record.daemons_evicted or not node.obj.ready:
        return []
    usual = settings.daemonset_eviction_for_occupied_nodes
    if record.was_empty if isinstance(record, DrainRecord) else record.evicting_at is None:
        usual = settings.daemonset_eviction_for_empty_nodes
    daemons = (
        p for p in node.pods if p.is_daemon and not (p.is_mirror or p.deleted_at or is_pinned(p))
    )
    return [
        p for p in daemons if p.annotations.get(keys.EVICT_DAEMON, str(usual).lower()) == "true"
    ]
