"""For each rule, an edit of the API objects that amounts to not knowing the rule.

If the edit changes a verdict that the real scheduler confirmed, the rule decided that case.
"""

from nodetide.model.keys import LEGACY_ZONE, ZONE
from tests.scheduling.scenarios import GPU, HUGE_PAGES, REQUIRED
from tests.scheduling.storage_scenarios import SELECTED_NODE


def _holders(value, key):
    if isinstance(value, dict):
        if key in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _holders(each, key)


def _subjects(objects, kind):
    if kind in ("pending", "running"):
        pods = objects["pods"]
        return [pod for pod in pods if ("nodeName" in pod["spec"]) == (kind == "running")]
    return objects[kind]


def without(kind, *keys, under=None):
    def edit(objects):
        subjects = _subjects(objects, kind)
        if under:
            subjects = [holder[under] for holder in _holders(subjects, under)]
        for key in keys:
            for holder in list(_holders(subjects, key)):
                del holder[key]

    return edit


def swapping(kind, key, old, new):
    def edit(objects):
        for holder in _holders(_subjects(objects, kind), key):
            if holder[key] == old:
                holder[key] = new

    return edit


def dropping(kind, unwanted=lambda _: True):
    def edit(objects):
        objects[kind] = [each for each in objects[kind] if not unwanted(each)]

    return edit


def _endless_pod_slots(objects):
    for node in objects["nodes"]:
        node["status"]["allocatable"]["pods"] = "1000"


def _no_pod_level_requests(objects):
    for pod in objects["pods"]:
        pod["spec"].pop("resources", None)


def _no_affinity_label_keys(objects):
    """The API server has merged them into the selectors."""
    for term in _holders([pod["spec"].get("affinity") for pod in objects["pods"]], "labelSelector"):
        selector = term["labelSelector"]
        expressions = selector.get("matchExpressions", ())
        selector["matchExpressions"] = [each for each in expressions if each["key"] != "revision"]


def _no_spread_label_keys(objects):
    for pod in objects["pods"]:
        for constraint in pod["spec"].get("topologySpreadConstraints", ()):
            if constraint.pop("matchLabelKeys", None):
                selector = constraint["labelSelector"]
                selector["matchExpressions"] = selector.get("matchExpressions", [])[:-1]


RULES = {
    "cpu": without("pending", "cpu"),
    "memory": without("pending", "memory"),
    "ephemeral storage": without("pending", "ephemeral-storage"),
    "extended resources": without("pending", GPU),
    "huge pages": without("pending", HUGE_PAGES),
    "init containers": without("pods", "requests", under="initContainers"),
    "sidecars": without("pods", "restartPolicy"),
    "overhead": without("pods", "overhead"),
    "pod-level resources": _no_pod_level_requests,
    "resize: actual resources": without("running", "resources", under="status"),
    "resize: allocated resources": without("running", "allocatedResources"),
    "resize: infeasible": swapping("running", "reason", "Infeasible", "Deferred"),
    "finished pods": without("running", "phase"),
    "pod slots": _endless_pod_slots,
    "cordons": without("nodes", "unschedulable"),
    "NoSchedule taints": swapping("nodes", "effect", "NoSchedule", "PreferNoSchedule"),
    "NoExecute taints": swapping("nodes", "effect", "NoExecute", "PreferNoSchedule"),
    "PreferNoSchedule taints": swapping("nodes", "effect", "PreferNoSchedule", "NoSchedule"),
    "tolerations": without("pending", "tolerations"),
    "toleration effects": without("pending", "effect"),
    "toleration values": swapping("pending", "operator", "Exists", "Equal"),
    "node selectors": without("pending", "nodeSelector"),
    "node affinity": without("pending", "nodeAffinity"),
    "node affinity: fields": without("pending", "matchFields"),
    "node affinity: Gt": swapping("pending", "operator", "Gt", "Exists"),
    "node affinity: Lt": swapping("pending", "operator", "Lt", "Exists"),
    "NotIn": swapping("pending", "operator", "NotIn", "Exists"),
    "DoesNotExist": swapping("pending", "operator", "DoesNotExist", "NotIn"),
    "host ports": without("pending", "ports"),
    "host ports: protocol": without("pods", "protocol"),
    "host ports: address": without("pods", "hostIP"),
    "host ports: sidecars": without("pods", "ports", under="initContainers"),
    "pod affinity": without("pending", "podAffinity"),
    "pod anti-affinity": without("pending", REQUIRED, under="podAntiAffinity"),
    "anti-affinity of running pods": without("running", "podAntiAffinity"),
    "namespace lists": without("pods", "namespaces"),
    "namespace selectors": without("pending", "namespaceSelector"),
    "namespace selectors of running pods": without("running", "namespaceSelector"),
    "namespace labels": without("namespaces", "labels"),
    "affinity: label keys": _no_affinity_label_keys,
    "spread": without("pending", "labelSelector", under="topologySpreadConstraints"),
    "spread: maxSkew": swapping("pending", "maxSkew", 2, 1),
    "spread: minDomains": without("pending", "minDomains"),
    "spread: nodeAffinityPolicy": without("pending", "nodeAffinityPolicy"),
    "spread: nodeTaintsPolicy": without("pending", "nodeTaintsPolicy"),
    "spread: matchLabelKeys": _no_spread_label_keys,
    "spread: ScheduleAnyway": swapping(
        "pending", "whenUnsatisfiable", "ScheduleAnyway", "DoNotSchedule"
    ),
    "spread: terminating pods": without("running", "deletionTimestamp"),
    "volume node affinity": without("persistentvolumes", "nodeAffinity"),
    "volume zone labels": without("persistentvolumes", ZONE),
    "volume legacy zone labels": without("persistentvolumes", LEGACY_ZONE),
    "immediate binding": swapping(
        "storageclasses", "volumeBindingMode", "Immediate", "WaitForFirstConsumer"
    ),
    "claims being deleted": without("persistentvolumeclaims", "deletionTimestamp"),
    "lost claims": without("persistentvolumeclaims", "status"),
    "late binding": without("storageclasses", "volumeBindingMode"),
    "allowed topologies": without("storageclasses", "allowedTopologies"),
    "selected node": without("persistentvolumeclaims", SELECTED_NODE),
    "spare volumes": dropping("persistentvolumes", lambda each: "claimRef" not in each["spec"]),
    "storage capacity": dropping("csidrivers"),
    "ephemeral volumes": without("pending", "ephemeral"),
    "ReadWriteOncePod": swapping(
        "persistentvolumeclaims", "accessModes", ["ReadWriteOncePod"], ["ReadWriteOnce"]
    ),
    "inline disks": without("running", "awsElasticBlockStore", "gcePersistentDisk", "iscsi"),
    "attach limits": dropping("csinodes"),
    "attach limits: in-tree volumes": without("persistentvolumes", "awsElasticBlockStore"),
    "attach limits: attachments": dropping("volumeattachments"),
}
