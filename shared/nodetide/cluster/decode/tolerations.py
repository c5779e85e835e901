"""The tolerations that the DaemonSet controller adds to its pods, and those that we add."""

from msgspec.structs import replace

from nodetide.cluster.wire.pods import PodSpec, Toleration
from nodetide.model import keys
from nodetide.model.selectors import NO_EXECUTE, NO_SCHEDULE


def _tolerate(condition: str, effect: str = NO_SCHEDULE) -> Toleration:
    return Toleration(f"node.kubernetes.io/{condition}", "Exists", effect=effect)


DAEMON_TOLERATIONS = (
    _tolerate("not-ready", NO_EXECUTE),
    _tolerate("unreachable", NO_EXECUTE),
    *map(_tolerate, ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
)
HOST_NETWORK_TOLERATION = _tolerate("network-unavailable")


def without_steering(spec: PodSpec) -> tuple[PodSpec, tuple[str, ...]]:
    """Returns the spec as its controller made it, and the values of our own tolerations."""
    ours = [each for each in spec.tolerations if each.key == keys.HOLD_TAINT and each.value]
    if not ours:
        return spec, ()
    others = tuple(each for each in spec.tolerations if each not in ours)
    return replace(spec, tolerations=others), tuple(each.value for each in ours)
