"""The taint eviction controller, and the pod garbage collector, for nodes that are down."""

import math

from nodetide.model import keys
from nodetide.model.selectors import NO_EXECUTE, Taint, Toleration
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.nodes import NOT_READY, UNREACHABLE
from nodetide.sandbox.objects import Json, is_deleting, name_of, seconds_of

_DEFAULT_TOLERATION_SECONDS = 300


def evict_from_dead_nodes(api: MemoryApi, now: float) -> None:
    """It asks no budget. A deleted pod stays Terminating while its instance is off."""
    for node in api.list("nodes"):
        for taint in node["spec"].get("taints") or ():
            if taint["key"] == keys.OUT_OF_SERVICE_TAINT:
                _collect_pods(api, node)
            elif "timeAdded" in taint and taint["key"] in (NOT_READY, UNREACHABLE):
                tainted_for = now - seconds_of(taint["timeAdded"])
                for pod in api.list("pods"):
                    is_there = pod["spec"].get("nodeName") == name_of(node) and not is_deleting(pod)
                    if is_there and tainted_for >= _toleration_seconds(pod, taint["key"]):
                        api.delete_pod(pod)


def _collect_pods(api: MemoryApi, node: Json) -> None:
    for pod in api.list("pods"):
        if pod["spec"].get("nodeName") == name_of(node) and (
            is_deleting(pod) or _toleration_seconds(pod, keys.OUT_OF_SERVICE_TAINT) < math.inf
        ):
            api.remove("pods", pod)


def _toleration_seconds(pod: Json, key: str) -> float:
    for each in pod["spec"].get("tolerations", ()):
        fields = {name: value for name, value in each.items() if name != "tolerationSeconds"}
        if Toleration(**fields).tolerates(Taint(key, effect=NO_EXECUTE)):
            return float(each.get("tolerationSeconds", math.inf))
    return _DEFAULT_TOLERATION_SECONDS
