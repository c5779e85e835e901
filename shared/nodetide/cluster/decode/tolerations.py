"""The tolerations that the DaemonSet controller adds to its pods."""

from nodetide.cluster.wire.pods import Toleration
from nodetide.model.selectors import NO_EXECUTE, NO_SCHEDULE


def _tolerate(condition: str, effect: str = NO_SCHEDULE) -> Toleration:
    return Toleration(f"node.kubernetes.io/{condition}", "Exists", effect=effect)


DAEMON_TOLERATIONS = (
    _tolerate("not-ready", NO_EXECUTE),
    _tolerate("unreachable", NO_EXECUTE),
    *map(_tolerate, ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
)
HOST_NETWORK_TOLERATION = _tolerate("network-unavailable")
