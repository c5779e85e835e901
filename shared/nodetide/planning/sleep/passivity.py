"""Which pods are there only to serve others."""

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.planning.inventory.protections import is_pinned, must_complete
from nodetide.planning.provisioning.sources.pods import is_expendable
from nodetide.settings import Settings

_LONG_RUNNING = ("ReplicaSet", "ReplicationController", "StatefulSet")


def is_passive(pod: Pod, settings: Settings) -> bool:
    if pod.is_cluster_autoscaler or is_pinned(pod):
        return False
    if pod.is_daemon or pod.is_mirror:
        return True
    if must_complete(pod) or pod.shape.has_resource_claims:
        return False
    if keys.PASSIVE in pod.annotations:
        return pod.annotations[keys.PASSIVE] == "true"
    namespace = pod.shape.namespace
    is_named = namespace == "kube-system" or namespace in settings.passive_namespace
    return is_named and pod.owner is not None and pod.owner.kind in _LONG_RUNNING


def is_active(pod: Pod, settings: Settings) -> bool:
    """Whether it keeps the cluster awake. Some pods could never be bought a node."""
    is_stuck_daemon = pod.is_daemon and pod.node_name is None
    return not (is_passive(pod, settings) or is_expendable(pod, settings) or is_stuck_daemon)
