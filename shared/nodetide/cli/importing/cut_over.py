"""The commands that stop Cluster Autoscaler and start it again, for each kind of workload."""

import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from nodetide.cli.importing.source import Source, controller_of

_NO_NODE_HAS = "nodetide/cluster-autoscaler-stopped"
_MANIFESTS = "the kubelet's staticPodPath, usually /etc/kubernetes/manifests"
_SAVED_POD = "cluster-autoscaler-pod.yaml"
# Its node may be gone by the rollback, and no Pod can be created with ephemeral containers.
_UNBOUND = json.dumps({"spec": {"nodeName": None, "ephemeralContainers": None}})


class CutOver(NamedTuple):
    stop: str
    start: str
    notes: Sequence[str] = ()


def cut_over_for(source: Source, *, live: bool, options: Sequence[str] = ()) -> CutOver:
    """Returns both commands. `options` are kubectl's flags that select the cluster."""
    workload = source.workload
    (kind, name), namespace = controller_of(workload), workload.metadata.namespace
    target = f"{kind.lower()}/{name}"
    notes = [] if namespace else ["the manifest names no namespace: add -n to the kubectl commands"]

    def kubectl(*words: str) -> str:
        return shlex.join(["kubectl", *options, *(["-n", namespace] if namespace else []), *words])

    def select_nodes(value: str | None) -> str:
        patch = {"spec": {"template": {"spec": {"nodeSelector": {_NO_NODE_HAS: value}}}}}
        return kubectl("patch", target, "--type=merge", "-p", json.dumps(patch))

    match kind:
        case "StaticPod":
            return CutOver(
                f"on each node that runs {name}, move its file out of {_MANIFESTS}",
                "move each file back",
            )
        case "DaemonSet":
            return CutOver(select_nodes("true"), select_nodes(None), notes)
        case "Pod":
            if not live:
                notes.append(
                    f"if {name} is a static Pod, kubectl cannot stop it: on each node that runs "
                    f"it, move its file out of {_MANIFESTS}, and back to roll back"
                )
            notes.append(f"{_SAVED_POD} is never overwritten: move it before a second cut-over")
            read = kubectl(
                "patch", target, "--dry-run=client", "--type=merge", "-p", _UNBOUND, "-o", "yaml"
            )
            # A failed read must leave no empty file in the way of the next try.
            save = f'pod=$({read}) && printf "%s\\n" "$pod" > {_SAVED_POD}'
            return CutOver(
                f"(set -C; {save}) && {kubectl('delete', target)}",
                kubectl("create", "-f", _SAVED_POD),
                notes,
            )
        case "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController":
            replicas = f"--replicas={max(workload.spec.replicas, 1)}"
            return CutOver(
                kubectl("scale", target, "--replicas=0"), kubectl("scale", target, replicas), notes
            )
    return CutOver(f"make the {kind} {name} stop its pods", "make it start them again")
