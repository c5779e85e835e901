"""Applies the actions that need no Lease, because each is conditional or safe to repeat."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, NodetideError, Refused, TryLater
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Action, AnswerHook, Evict, MarkNode, PatchPod
from nodetide.model.pods import Pod
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView
from nodetide.planning import forced_record_on, is_waited_for, is_work
from nodetide.runtime.results import ActionResult, unsuccessful


class LeaseFreeActions:
    """Patches Nodes and pods, evicts, and answers hooks. It calls `keep_alive` per eviction."""

    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        view: ClusterView,
        clock: Clock,
        keep_alive: Callable[[], object] = lambda: None,
    ) -> None:
        self._cluster, self._cloud, self._view = cluster, cloud, view
        self._clock, self._keep_alive = clock, keep_alive
        self.nodes = {node.name: node for node in view.nodes}
        """By name, the Nodes as the decision saw them, or as we last wrote them."""

    def apply_all(self, actions: Sequence[Action]) -> Iterator[ActionResult]:
        for action in actions:
            try:
                yield self.apply(action)
            except NodetideError as error:
                yield unsuccessful(action, error)

    def apply(self, action: Action) -> ActionResult:
        match action:
            case MarkNode(purpose="hold" | "lift-hold"):
                self._change_new_node(action)
                return ActionResult(action, "done")
            case MarkNode():
                self.change(action.node, action.change)
                return ActionResult(action, "done")
            case Evict():
                return self._evict(action)
            case PatchPod():
                return self._patch(action)
            case AnswerHook():
                return self._answer(action)
            case _:
                raise AssertionError(f"{action} needs the Lease")

    def change(self, name: str, change: NodeChange) -> Node:
        self.nodes[name] = self._cluster.change_node(self.nodes[name], change)
        return self.nodes[name]

    def work_left_on(self, name: str, riders: Sequence[str] = ()) -> Pod | None:
        """Returns a pod that must stop before the node does, read from the API server.

        `riders` are the uids of the pods that the plan terminates with the node.
        """
        forced, pods = forced_record_on(self.nodes[name]), self._cluster.pods_on(name)
        now = self._clock.now()
        work = (p for p in pods if (is_waited_for(p, forced, now) if forced else is_work(p, now)))
        return next((pod for pod in work if pod.uid not in riders), None)

    def _change_new_node(self, action: MarkNode) -> None:
        """Retries a conflict once: many controllers edit a new Node, and it is soon Ready."""
        planned = self.nodes[action.node]
        try:
            self.change(action.node, action.change)
        except Conflict:
            node = next((n for n in self._cluster.watched_nodes() if n.uid == planned.uid), None)
            if not node or (node.cordoned, node.annotations) != (
                planned.cordoned,
                planned.annotations,
            ):
                raise
            self.nodes[action.node] = self._cluster.change_node(node, action.change)

    def _evict(self, action: Evict) -> ActionResult:
        node = self.nodes[action.node]
        # A new or changed pod stops only a voluntary drain.
        if not forced_record_on(node) and (pod := self._new_or_changed_pod(action.node)):
            return ActionResult(
                action, "skipped", f"{pod.key} has just been scheduled there, or has changed"
            )
        answers: Counter[str] = Counter()
        faults = []
        try:
            self.change(action.node, action.change)
        except (TryLater, Refused) as error:
            # A forced drain has set its taint already, and this patch only records progress.
            if not forced_record_on(node):
                raise
            faults.append(str(error))
        for eviction in action.pods:
            self._keep_alive()
            try:
                answers[self._cluster.evict(eviction)] += 1
            except NodetideError as error:
                answers["failed"] += 1
                faults.append(str(error))
        blocked, evictions = answers["blocked"], (answers["evicted"], answers["failed"])
        if faults:
            return ActionResult(action, "failed", faults[0], evictions)
        detail = f"a PodDisruptionBudget blocks {count_of(blocked, 'pod')}" if blocked else ""
        return ActionResult(action, "done", detail, evictions)

    def _patch(self, action: PatchPod) -> ActionResult:
        try:
            self._cluster.change_pod(action.change)
        except Refused as error:
            if action.otherwise is None or self._cluster.evict(action.otherwise) == "blocked":
                raise
            return ActionResult(action, "done", f"it is evicted instead: {error}", (1, 0))
        return ActionResult(action, "done")

    def _new_or_changed_pod(self, name: str) -> Pod | None:
        planned = {pod.uid: pod for pod in self._view.pods if pod.node_name == name}
        for pod in self._cluster.pods_on(name):
            before = planned.get(pod.uid)
            known = before and (before.annotations, before.shape.labels) == (
                pod.annotations,
                pod.shape.labels,
            )
            if not known and is_work(pod, self._clock.now()):
                return pod
        return None

    def _answer(self, action: AnswerHook) -> ActionResult:
        if action.answer == "heartbeat":
            self._cloud.heartbeat(action.group, action.instance, action.transition)
            return ActionResult(action, "done")
        node = action.node if action.transition == "terminate" else None
        if node and (pod := self.work_left_on(node)):
            return ActionResult(action, "skipped", f"{pod.key} has just been scheduled there")
        self._cloud.complete_hook(action.group, action.instance, action.transition)
        return ActionResult(action, "done")
