"""Notes on other tools that affect the cut-over: termination handlers, GitOps and Helm."""

from collections.abc import Iterator, Sequence

from nodetide.cluster.operations.administration import WORKLOAD_KINDS, Workload

_TERMINATION_HANDLER = "aws-node-termination-handler"
_CHANGES = {"DaemonSet": "add the node selector", "Pod": "remove it"}
_MANAGERS = {
    "argocd.argoproj.io/": "Argo CD",
    "kustomize.toolkit.fluxcd.io/": "Flux",
    "helm.toolkit.fluxcd.io/": "Flux",
    "addon.kops.k8s.io/": "kOps",
    "meta.helm.sh/": "Helm",
}


def runs_termination_handler(workload: Workload) -> bool:
    return any(_TERMINATION_HANDLER in container.image for container in workload.containers)


def termination_handler_notes(workloads: Sequence[Workload]) -> Iterator[str]:
    for workload in filter(runs_termination_handler, workloads):
        if workload.spec.replicas and workload.kind in ("Deployment", "DaemonSet"):
            yield (
                f"{workload.key} runs {_TERMINATION_HANDLER}, which drains for the same notices "
                "as nodetide: remove it, and then its lifecycle hooks, after the cut-over"
            )


def manager_notes(workload: Workload) -> Iterator[str]:
    meta = workload.metadata
    keys = [*meta.labels, *meta.annotations]
    tools = [tool for prefix, tool in _MANAGERS.items() if any(k.startswith(prefix) for k in keys)]
    if meta.labels.get("app.kubernetes.io/managed-by") == "Helm":
        tools.append("Helm")
    if workload.kind != "Pod":
        owners = (each for each in meta.owner_references if each.kind not in WORKLOAD_KINDS)
        tools += [f"the {each.kind} {each.name}" for each in owners if each.controller]
    if tools:
        change = _CHANGES.get(workload.kind, "set its replicas to 0")
        yield (
            f"{tools[0]} manages {workload.key}: {change} there, or it will come back and put "
            "nodetide on standby"
        )
