"""The Deployments of a burst, and the DaemonSets that every node is to run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.bill.bursts import Burst, Request
from benchmarks.bill.lower_bound import NodeType
from nodetide.model.keys import HOSTNAME
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import Json

GPU = "nvidia.com/gpu"
_DAEMON = Request(100, 128)
_DAEMON_SPECS: dict[str, Json] = {
    "network": {
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
    },
    "log-agent": {},
}


def daemon_sets() -> list[Json]:
    return [
        _workload(name, 0, _DAEMON, kind="DaemonSet", namespace="kube-system", **spec)
        for name, spec in _DAEMON_SPECS.items()
    ]


def beside_daemons(node: NodeType) -> NodeType:
    """Returns the node type less the DaemonSets' requests."""
    count = len(_DAEMON_SPECS)
    left = (has - count * asked for has, asked in zip(node.allocatable, _DAEMON, strict=True))
    return NodeType(Request(*left), node.pods - count, node.usd_per_hour)


def deployments(burst: Burst, pods: Sequence[Request]) -> Iterator[Json]:
    """One for each size of pod in the burst, with a replica for each of `pods` of that size."""
    replicas = Counter(pods)
    for number, shape in enumerate(dict.fromkeys(burst.pods)):
        name = f"app-{number}"
        yield _workload(name, replicas[shape], shape, kind="Deployment", **_preference(burst, name))


def _preference(burst: Burst, app: str) -> Json:
    if burst.preference == "spread":
        spread = manifests.spread(app, HOSTNAME, whenUnsatisfiable="ScheduleAnyway")
        return {"topologySpreadConstraints": [spread]}
    if burst.preference == "anti-affinity":
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
        terms = [{"weight": 1, "podAffinityTerm": term}]
        apart = {"preferredDuringSchedulingIgnoredDuringExecution": terms}
        return {"affinity": {"podAntiAffinity": apart}}
    return {}


def _workload(name: str, replicas: int, request: Request, **options: Any) -> Json:
    cpu, memory = f"{request.millicores}m", f"{request.mib}Mi"
    limits = {GPU: str(request.gpus)} if request.gpus else {}
    return manifests.workload(name, replicas, cpu=cpu, memory=memory, limits=limits, **options)
