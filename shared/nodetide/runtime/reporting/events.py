"""Builds a pass's Events. Alerts match on their reasons and first words, so keep those."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from nodetide.cluster.protocol import Subject
from nodetide.model import keys
from nodetide.model.plan import Discard, Evict, Grow, MarkNode, PodVerdict, Shrink, Terminate
from nodetide.model.reasons import ReasonCode
from nodetide.model.world import World
from nodetide.planning import (
    forced_record_on,
    parse_priorities,
    priority_of,
    recorded_drain,
)
from nodetide.runtime.results import ActionResult, PassResult
from nodetide.settings import Settings

_NO_SCALE_UP = (
    ReasonCode.CANNOT_GROW,
    ReasonCode.NO_GROUP_FITS,
    ReasonCode.RESOURCE_CLAIMS,
    ReasonCode.CONSUMES_REQUEST,
)


class PendingEvent(NamedTuple):
    subject: Subject
    reason: str
    message: str
    type: Literal["Normal", "Warning"] = "Normal"


class EventRecorder:
    """`status` is the status ConfigMap, which is the subject of Events about groups."""

    def __init__(
        self, world: World, pass_result: PassResult, settings: Settings, status: Subject
    ) -> None:
        self._world, self._result, self._settings, self._status = (
            world,
            pass_result,
            settings,
            status,
        )
        self._maximums = {group.id: group.maximum for group in pass_result.health.groups}
        self._tried = [result for result in pass_result.results if result.status != "skipped"]
        self._grown = [
            result.action
            for result in pass_result.results
            if isinstance(result.action, Grow) and result.status == "done"
        ]

    def of_groups_and_nodes(self) -> Iterator[PendingEvent]:
        has_status = self._settings.write_status_configmap
        return (each for each in self._all_but_pods() if has_status or each.subject != self._status)

    def of_pods_acted_on(self) -> Iterator[PendingEvent]:
        for action, status, *_ in self._tried:
            if isinstance(action, Evict) and action.node in self._removable:
                for each in action.pods:
                    pod = Subject("Pod", each.namespace, each.name, each.uid)
                    if status == "done":
                        yield PendingEvent(pod, "ScaleDown", "deleting pod for node scale down")
                    else:
                        message = "failed to delete pod for ScaleDown"
                        yield PendingEvent(pod, "ScaleDownFailed", message, "Warning")
        changes = {
            g.group: f"{{{g.group} {g.current}->{g.target} (max: {self._maximums[g.group]})}}"
            for g in self._grown
        }
        for pod, verdict in self._pending(ReasonCode.SCALE_UP, ReasonCode.TRIAL):
            if change := changes.get(verdict.bought_from or ""):
                yield PendingEvent(pod, "TriggeredScaleUp", f"pod triggered scale-up: [{change}]")

    def of_pods_left_pending(self) -> Iterator[PendingEvent]:
        for pod, verdict in self._pending(*_NO_SCALE_UP):
            message = f"pod didn't trigger scale-up: {verdict.reason.message}"
            # Cluster Autoscaler gives the Event of a ProvisioningRequest's pod no reason.
            reason = (
                "" if verdict.reason.code == ReasonCode.CONSUMES_REQUEST else "NotTriggerScaleUp"
            )
            yield PendingEvent(pod, reason, message)
        for pod, _ in self._pending(ReasonCode.PASSIVE):
            message = (
                "pod didn't trigger scale-up: it is passive, and the cluster is asleep or about to "
                "be. To wake it, run `nodetide wake --for 1h`, or create the ConfigMap "
                f"{self._settings.namespace}/{keys.WAKE_CONFIG_MAP} with no data"
            )
            yield PendingEvent(pod, "ClusterAsleep", message)

    def _all_but_pods(self) -> Iterator[PendingEvent]:
        yield from self._of_the_cluster()
        yield from self._of_priorities()
        if fault := self._result.health.args_fault:
            name = self._settings.args_from.config_map
            subject = Subject("ConfigMap", self._settings.namespace, name)
            yield PendingEvent(subject, "ArgsConfigMapInvalid", fault, "Warning")
        for result in self._tried:
            yield from self._of_group_action(result)
        for result in self._tried:
            yield from self._of_node_action(result)

    def _of_the_cluster(self) -> Iterator[PendingEvent]:
        health, most = self._result.health, self._settings.max_nodes_total
        if not health.healthy:
            yield self._warning("ClusterUnhealthy", "Cluster is unhealthy")
        held = (
            each for each in self._result.plan.pods if each.reason.code == ReasonCode.CANNOT_GROW
        )
        if most and any("--max-nodes-total" in why for v in held for why in v.groups.values()):
            yield self._warning(
                "MaxNodesTotalReached", f"Max total nodes in cluster reached: {most}"
            )
        for group in health.groups:
            if failure := group.failure:
                reason = "ScaleUpTimedOut" if failure.timed_out else "ScaleUpFailed"
                yield self._warning(reason, f"Failed adding nodes to {group.id}: {failure.cause}")

    def _of_priorities(self) -> Iterator[PendingEvent]:
        if self._world.priorities is None or not self._grown:
            return
        subject = Subject("ConfigMap", self._settings.namespace, keys.PRIORITY_CONFIG_MAP)
        try:
            table = parse_priorities(self._world.priorities, self._world.fleet.display_names)
        except ValueError as error:
            yield PendingEvent(subject, "PriorityConfigMapInvalid", str(error), "Warning")
            return
        unmatched = [id_ for id_ in self._maximums if priority_of(id_, table) is None]
        if unmatched:
            none = len(unmatched) == len(self._maximums)
            reason = f"PriorityConfigMap{'NoGroupMatched' if none else 'NotMatchedGroup'}"
            yield PendingEvent(
                subject, reason, f"no priority matches {', '.join(unmatched)}", "Warning"
            )

    def _of_group_action(self, result: ActionResult) -> Iterator[PendingEvent]:
        action, failed, fault = result.action, result.status == "failed", result.detail
        match action:
            case Grow() if failed:
                message = f"Scale-up failed for group {action.group}: {fault}"
                yield self._warning("FailedToScaleUpGroup", message)
            case Grow():
                sizes = f"{action.target} instead of {action.current}"
                limit = f"(max: {self._maximums[action.group]})"
                message = f"Scale-up: group {action.group} size set to {sizes} {limit}"
                yield PendingEvent(self._status, "ScaledUpGroup", message)
            case Shrink() if failed:
                message = f"Failed to revert the scale-up of group {action.group}: {fault}"
                yield self._warning("FailedToRevertScaleUp", message)
            case Discard() if failed:
                message = f"Failed to remove node {action.instance}: {fault}"
                yield self._warning("DeleteUnregisteredFailed", message)
            case Discard():
                message = f"Removed unregistered node {action.instance}"
                yield PendingEvent(self._status, "DeleteUnregistered", message)

    def _of_node_action(self, result: ActionResult) -> Iterator[PendingEvent]:
        action = result.action
        if not isinstance(action, MarkNode | Terminate) or action.node not in self._removable:
            return
        node, was_empty = self._removable[action.node]
        step = action.purpose if isinstance(action, MarkNode) else "terminate"
        if result.status == "failed" and step in ("start-drain", "terminate"):
            yield PendingEvent(
                node, "ScaleDownFailed", f"failed to remove it: {result.detail}", "Warning"
            )
        elif step == "start-drain":
            yield PendingEvent(node, "ScaleDown", "marked the node as toBeDeleted/unschedulable")
        elif step == "cancel-drain" and result.status == "done":
            yield PendingEvent(
                node, "ScaleDownFailed", f"its drain is cancelled: {action.reason}", "Warning"
            )
        elif step == "terminate" and was_empty:
            message = f"Scale-down: empty node {node.name} removed"
            yield PendingEvent(self._status, "ScaleDownEmpty", message)
        elif step == "terminate":
            message = f"Scale-down: node {node.name} removed with drain"
            yield PendingEvent(self._status, "ScaleDown", message)

    def _warning(self, reason: str, message: str) -> PendingEvent:
        return PendingEvent(self._status, reason, message, "Warning")

    def _pending(self, *codes: str) -> Iterator[tuple[Subject, PodVerdict]]:
        for verdict in self._result.plan.pods:
            if verdict.reason.code in codes and verdict.pod in self._unbound:
                yield self._unbound[verdict.pod], verdict

    @cached_property
    def _unbound(self) -> dict[str, Subject]:
        return {
            pod.key: Subject("Pod", pod.shape.namespace, pod.name, pod.uid)
            for pod in self._world.cluster.pods
            if pod.node_name is None
        }

    @cached_property
    def _removable(self) -> dict[str, tuple[Subject, bool]]:
        """The nodes under no forced drain, each with whether it was empty when its drain began."""
        return {
            node.name: (
                Subject("Node", "", node.name, node.uid),
                bool((drain := recorded_drain(node)) and drain.was_empty),
            )
            for node in self._world.cluster.nodes
            if not forced_record_on(node)
        }
