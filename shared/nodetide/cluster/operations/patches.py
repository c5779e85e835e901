"""Builds the merge patches for Nodes and pods, each conditional on the resourceVersion."""

from nodetide.cluster.wire.common import Json
from nodetide.model import keys
from nodetide.model.errors import Conflict
from nodetide.model.nodes import NodeChange
from nodetide.model.pods import PodChange, PodToleration
from nodetide.model.selectors import Taint


def node_patch(node: Json, change: NodeChange) -> Json:
    """Returns the patch for `node`, which is the Node as Kubernetes JSON.

    A merge patch replaces a list whole, so the taints of others are sent back just as they came.
    """
    metadata: Json = {"resourceVersion": node["metadata"]["resourceVersion"]}
    spec: Json = {}
    if change.annotations:
        metadata["annotations"] = dict(change.annotations)
    if change.labels:
        metadata["labels"] = dict(change.labels)
    if touched := {*change.remove_taints, *(taint.key for taint in change.add_taints)}:
        present = node.get("spec", {}).get("taints") or ()
        kept = [taint for taint in present if taint["key"] not in touched]
        spec["taints"] = [*kept, *map(_as_json, change.add_taints)] or None
    if change.cordoned is not None:
        spec["unschedulable"] = change.cordoned or None
    return {"metadata": metadata, "spec": spec} if spec else {"metadata": metadata}


def pod_patch(pod: Json | None, change: PodChange) -> Json:
    """Raises Conflict if the pod is gone, or the change is made already."""
    metadata = pod["metadata"] if pod else {}
    owners = metadata.get("ownerReferences", ())
    was_controlled = [bool(o.get("controller")) for o in owners if o["uid"] == change.owner]
    if metadata.get("uid") != change.uid or was_controlled != [not change.is_controlled]:
        raise Conflict(f"pod {change.namespace}/{change.name} has changed or is gone")
    patched = {
        "resourceVersion": metadata["resourceVersion"],
        "labels": change.labels,
        "annotations": change.annotations,
        "ownerReferences": [
            each | {"controller": change.is_controlled} if each["uid"] == change.owner else each
            for each in owners
        ],
    }
    return {"metadata": patched}


def toleration_patch(pod: Json | None, wanted: PodToleration) -> Json:
    """Raises Conflict if the pod is gone or bound, or has the toleration already."""
    added = _as_json(Taint(keys.HOLD_TAINT, wanted.value)) | {"operator": "Equal"}
    metadata, spec = (pod["metadata"], pod["spec"]) if pod else ({}, {})
    present = spec.get("tolerations") or []
    if metadata.get("uid") != wanted.uid or spec.get("nodeName") or added in present:
        raise Conflict(f"pod {wanted.namespace}/{wanted.name} has changed or is gone")
    return {
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "spec": {"tolerations": [*present, added]},
    }


def _as_json(taint: Taint) -> Json:
    value = {"value": taint.value} if taint.value else {}
    return {"key": taint.key, **value, "effect": taint.effect}
