"""Finds what protects a node or pod from removal, and the data that would be lost with a node.

A protection counts as an annotation or as a label, in any letter case, and also where its value
cannot be read. A permission counts only as the annotation that Cluster Autoscaler reads.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node
from nodetide.model.pods import Job, Pod
from nodetide.model.selectors import Labels, Selector
from nodetide.model.storage import Storage, Volume
from nodetide.settings import Settings

_ON_PODS = {
    keys.SAFE_TO_EVICT: ("true", "on-completion"),
    keys.DO_NOT_DISRUPT: ("false",),
    keys.DO_NOT_EVICT: ("false",),
}
_ON_NODES = dict.fromkeys(
    (keys.SCALE_DOWN_DISABLED, keys.DO_NOT_DISRUPT, keys.DO_NOT_CONSOLIDATE), ("false",)
)
"""By key, the values that do not protect."""


def pod_protection(pod: Pod) -> str | None:
    """Returns the `key=value` that forbids the pod's eviction."""
    return next((f"{key}={value}" for key, value in _of_pod(pod)), None)


def node_protection(node: Node) -> str | None:
    """Returns the `key=value` that forbids the node's removal."""
    return next((f"{key}={value}" for key, value in _of_node(node)), None)


def unreadable_protections(node: Node, pods: Sequence[Pod]) -> Iterator[str]:
    """Warns of each protection whose value is neither true nor false."""
    found = [(f"node {node.name}", *each) for each in _of_node(node)]
    # Few nodes have any such key, and this looks at every pod in the cluster.
    used = set().union(*[pod.annotations for pod in pods], *[pod.shape.labels for pod in pods])
    if not _ON_PODS.keys().isdisjoint(map(_plain, used)):
        found += [(f"pod {pod.key}", *each) for pod in pods for each in _of_pod(pod)]
    for subject, key, value in sorted(found):
        if _plain(value) not in ("true", "false"):
            yield f"{subject}: {key} is {value!r}, which is not true or false, so the node is kept"


def is_pinned(pod: Pod) -> bool:
    return any(_of_pod(pod))


def is_safe_to_evict(pod: Pod) -> bool:
    return _plain(pod.annotations.get(keys.SAFE_TO_EVICT, "")) == "true"


def is_safe_on_completion(pod: Pod) -> bool:
    values = pod.annotations.get(keys.SAFE_TO_EVICT), pod.shape.labels.get(keys.SAFE_TO_EVICT)
    return values != (None, None) and any(_plain(each or "") == "on-completion" for each in values)


def must_complete(pod: Pod) -> bool:
    return pod.fails_its_job or is_safe_on_completion(pod)


def why_it_must_complete(pod: Pod) -> str:
    if pod.fails_its_job and pod.owner:
        return (
            f"{pod.key} must finish first, as an eviction would fail Job {pod.owner.name}; "
            f"annotate it {keys.SAFE_TO_EVICT}=true to allow its eviction"
        )
    return f"{pod.key} must finish first"


def with_job_failures(
    pods: Sequence[Pod], jobs: Mapping[str, Job], spent: Counter[str]
) -> list[Pod]:
    """Sets `fails_its_job` on one node's pods.

    `spent` has, by Job, the retries that other drains are about to use.
    """
    evicted = spent + job_pods(pods, jobs)
    marked = []
    for pod in pods:
        uid = pod.owner.uid if pod.owner else ""
        retries = jobs[uid].retries_for(pod) if uid in jobs and pod.deleted_at is None else None
        fails = retries is not None and retries < evicted[uid] and not is_safe_to_evict(pod)
        marked.append(replace(pod, fails_its_job=True) if fails else pod)
    return marked


def job_pods(pods: Iterable[Pod], jobs: Mapping[str, Job]) -> Counter[str]:
    return Counter(
        pod.owner.uid for pod in pods if pod.owner and pod.owner.uid in jobs and not pod.deleted_at
    )


def why_data_is_lost(pod: Pod, settings: Settings, *, has_scratch: bool = False) -> str | None:
    """Says which local volume an eviction would lose. `has_scratch` disregards emptyDir."""
    volumes = pod.host_paths if has_scratch else pod.local_volumes
    if not (volumes and settings.skip_nodes_with_local_storage) or is_safe_to_evict(pod):
        return None
    exempt = [each.strip() for each in pod.annotations.get(keys.SAFE_LOCAL_VOLUMES, "").split(",")]
    name = next((each for each in volumes if each not in exempt), None)
    return name and (
        f"{pod.key} keeps data in the local volume {name}; "
        f"name that in its annotation {keys.SAFE_LOCAL_VOLUMES} to allow its eviction"
    )


def is_deployments(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "ReplicaSet"


def why_pod_must_stay(pod: Pod, settings: Settings) -> str | None:
    """Says why the pod is evicted only when the cloud leaves no choice."""
    if protection := pod_protection(pod):
        return f"{pod.key} has {protection}"
    if must_complete(pod):
        return why_it_must_complete(pod)
    if not pod.owner:
        return f"{pod.key} has no controller to replace it"
    is_add_on = pod.shape.namespace == "kube-system" and is_deployments(pod)
    return why_data_is_lost(pod, settings, has_scratch=is_add_on)


def why_volume_stays(claim: str) -> str:
    return (
        f"it holds the local volume of PersistentVolumeClaim {claim}; "
        "delete the claim and its volume to allow the node's removal"
    )


def local_claims(
    nodes: Sequence[Node], pods: Mapping[str | None, Sequence[Pod]], storage: Storage
) -> dict[str, set[str]]:
    """Returns, by node name, the claims whose data is on that node's disks, in use or not."""
    claimed = [v for v in storage.volumes.values() if v.claim_key and not v.available]
    if not claimed:
        return {}
    by_name = {
        name: node
        for node in nodes
        for name in (node.instance_id, node.shape.labels.get(keys.HOSTNAME), node.name)
    }
    found = defaultdict(set)
    for volume in claimed:
        for node in _holders(volume, nodes, by_name, pods):
            if not any(_is_scratch_of(pod, volume) for pod in pods.get(node.name, ())):
                found[node.name].add(volume.claim_key)
    return found


def _holders(
    volume: Volume,
    nodes: Sequence[Node],
    by_name: Mapping[str | None, Node],
    pods: Mapping[str | None, Sequence[Pod]],
) -> list[Node]:
    """Returns the nodes that a local volume is on.

    CSI drivers name the node under keys of their own, so any key counts.
    """
    terms = volume.node_terms or ()
    wanted = [each for t in terms for each in (*t.labels, *t.fields) if each.operator == "In"]
    named = [by_name[value] for each in wanted for value in each.values if value in by_name]
    if named or not volume.local or any(each.key == keys.HOSTNAME for each in wanted):
        return named
    if terms:
        selectors = [Selector(term.labels) for term in terms if term.labels]
        return [node for node in nodes if any(s.matches(node.shape.labels) for s in selectors)]
    return [node for node in nodes if any(_uses(pod, volume) for pod in pods.get(node.name, ()))]


def _uses(pod: Pod, volume: Volume) -> bool:
    return any(f"{pod.shape.namespace}/{name}" == volume.claim_key for name in pod.claims)


def _is_scratch_of(pod: Pod, volume: Volume) -> bool:
    """Whether it is a DaemonSet pod's generic ephemeral volume, which would block every node."""
    return pod.is_daemon and _uses(pod, volume) and volume.claim_key.startswith(f"{pod.key}-")


def _of_pod(pod: Pod) -> Iterator[tuple[str, str]]:
    return _protections(_ON_PODS, pod.annotations, pod.shape.labels)


def _of_node(node: Node) -> Iterator[tuple[str, str]]:
    return _protections(_ON_NODES, node.annotations, node.shape.labels)


def _protections(
    harmless: Mapping[str, Sequence[str]], annotations: Labels, labels: Labels
) -> Iterator[tuple[str, str]]:
    for key, value in (*annotations.items(), *labels.items()):
        if (known := _plain(key)) in harmless and _plain(value) not in harmless[known]:
            yield key, value


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return text.strip().lower().replace("_", "-")
