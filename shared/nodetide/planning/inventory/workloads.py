"""The replicas of each workload. A Deployment's ReplicaSets count as one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodetide.model.pods import Pod
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_expendable, is_on_every_node
from nodetide.settings import Settings


class Workloads:
    def __init__(
        self,
        nodes: Mapping[str, NodeInfo],
        unbound: Sequence[Pod],
        desired: Mapping[str, int],
        settings: Settings,
    ) -> None:
        self._desired, self._nodes, self._settings = desired, nodes, settings
        self._serving: dict[tuple[str, ...], list[Pod] | None] = {}
        by_owner: defaultdict[str, list[Pod]] = defaultdict(list)
        for pods in (unbound, *(node.pods for node in nodes.values())):
            for pod in pods:
                if pod.owner:
                    by_owner[pod.owner.uid].append(pod)
        self._pods: defaultdict[tuple[str, ...], list[Pod]] = defaultdict(list)
        for pods in by_owner.values():
            self._pods[workload_of(pods[0])] += pods

    def replicas_of(self, pod: Pod) -> Sequence[Pod]:
        """Returns all pods of the pod's workload, pending and terminating ones included."""
        return self._pods.get(workload_of(pod), [pod])

    def node_of(self, pod: Pod) -> NodeInfo | None:
        return self._nodes.get(pod.node_name or "")

    def serving(self, pod: Pod) -> list[Pod] | None:
        """Returns its workload's ready replicas, or None if it need not keep one ready."""
        is_service = pod.owner and pod.owner.kind != "Job" and not is_on_every_node(pod)
        if not is_service or is_expendable(pod, self._settings):
            return None
        if (workload := workload_of(pod)) not in self._serving:
            self._serving[workload] = self._ready(self.replicas_of(pod))
        return self._serving[workload]

    def _ready(self, replicas: Sequence[Pod]) -> list[Pod] | None:
        """Returns the ready replicas whose nodes stay up, or None if the workload has only one."""
        # A custom controller's count is unknown, and it may replace a pod only once that is gone.
        owners = (
            (each.owner.uid, each.deleted_at)
            for each in replicas
            if each.owner and not each.released
        )
        live = Counter(uid for uid, deleted in owners if not (deleted and uid in self._desired))
        if sum(max(count, self._desired.get(uid, 0)) for uid, count in live.items()) < 2:
            return None
        ready = (each for each in replicas if each.ready and each.deleted_at is None)
        return [each for each in ready if (node := self.node_of(each)) and _stays_up(node)]


def workload_of(pod: Pod) -> tuple[str, ...]:
    if pod.owner is None:
        return (pod.uid,)
    name = pod.owner.name.removesuffix(f"-{pod.template_hash}")
    return pod.shape.namespace, pod.owner.kind, name


def _stays_up(node: NodeInfo) -> bool:
    is_ending = node.forced and node.forced.evicts_at_once(node.group.now if node.group else 0)
    return node.obj.ready and node.status != "gone" and not is_ending
