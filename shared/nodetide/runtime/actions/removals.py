"""Terminates and detaches instances by id, after checking each against the live group and Node."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import Busy, NodetideError, Refused
from nodetide.model.groups import Size
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Action, Discard, Release, Terminate
from nodetide.planning import (
    TERMINATION_LAG_SECONDS,
    ZoneBalance,
    forced_record_on,
    own_drain,
    refused_termination,
    undo_drain,
)
from nodetide.runtime.actions.lease_free import LeaseFreeActions
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.results import ActionResult, unsuccessful
from nodetide.runtime.state_store import StateStore

Termination = Terminate | Discard

_LONGEST_CHECKS_SECONDS = 1.0
"""A pod could be scheduled on a batch's first node while its last is being checked."""


class Removals:
    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        lease_free: LeaseFreeActions,
        lock: LeaseLock,
        store: StateStore,
        clock: Clock,
    ) -> None:
        self._cloud, self._lease_free, self._lock, self._store = cloud, lease_free, lock, store
        self._cluster, self._clock = cluster, clock
        self._terminated: set[str] = set()

    def terminate(self, actions: Sequence[Termination]) -> list[ActionResult]:
        """Terminates instances with the same `batch_key`, in one read of the group and one call.

        If the checks are slow, it applies only the first actions, and returns results for those.
        """
        planned = {each.node: self._lease_free.nodes[each.node] for each in _with_nodes(actions)}
        results: dict[str, ActionResult] = {}
        chosen: list[Termination] = []
        size = None if _is_released(actions[0]) else self._cloud.read_size(actions[0].group)
        nodes = () if planned else self._cluster.current_nodes()
        until = self._clock.now() + _LONGEST_CHECKS_SECONDS
        for action in actions:
            if (results or chosen) and self._clock.now() >= until:
                break
            try:
                self._lock.ensure()
                why = self._why_already_requested(action) or (
                    size and self._why_needed(action, size, chosen)
                )
                if size and size.overage and not (why or action.replace):
                    size = self._absorb_overage(action.group, size)
                if not why and isinstance(action, Discard):
                    why = self._why_registered(action.instance, nodes)
                elif not why and isinstance(action, Terminate):
                    why = self._record_if_empty(action)
            except Busy:
                raise
            except NodetideError as error:
                results[action.instance] = unsuccessful(action, error)
                continue
            if why:
                results[action.instance] = ActionResult(action, "skipped", why)
            else:
                chosen.append(action)
        results |= self._call(chosen, planned) if chosen else {}
        return [results[action.instance] for action in actions[: len(results)]]

    def release(self, action: Release) -> ActionResult:
        self._lease_free.change(action.node, action.change)
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.release(action.group, action.instance)
        return ActionResult(action, "done")

    def _call(
        self, actions: Sequence[Termination], planned: Mapping[str, Node]
    ) -> dict[str, ActionResult]:
        first, ids = actions[0], [each.instance for each in actions]
        try:
            self._lock.ensure(WRITE_SECONDS)
            if _is_released(first):
                self._cloud.terminate_released(first.instance)
            else:
                self._cloud.terminate(first.group, *ids, replace=first.replace)
        except Busy:
            for action in _with_nodes(actions):
                self._restore_annotations(planned[action.node])
            raise
        except NodetideError as error:
            failed = {each.instance: unsuccessful(each, error) for each in actions}
            is_refused = isinstance(error, Refused)
            return failed | self._after_refusal(actions, planned) if is_refused else failed
        self._terminated.update(ids)
        return {each.instance: ActionResult(each, "done") for each in actions}

    def _after_refusal(
        self, actions: Sequence[Termination], planned: Mapping[str, Node]
    ) -> dict[str, ActionResult]:
        """Retries each instance of a refused batch alone, and cancels the drain of a refused one.

        If anything fails here, the drain stays and a later pass calls the cloud again.
        """
        results: dict[str, ActionResult] = {}
        with suppress(NodetideError):
            # A cloud also refuses an instance that is already terminating. It must stay tainted.
            members = {i.id for i in self._cloud.read_size(actions[0].group).instances if i.counts}
            for action in (each for each in actions if each.instance in members):
                if len(actions) > 1:
                    results |= self._call([action], planned)
                elif isinstance(action, Terminate) and own_drain(planned[action.node]):
                    self._cancel_drain(action)
        return results

    def _why_already_requested(self, action: Termination) -> str | None:
        """Prevents a second call for an instance, which could lower the group's size twice."""
        node = self._lease_free.nodes[action.node] if isinstance(action, Terminate) else None
        if node and own_drain(node) and self._was_just_requested(node):
            return "an earlier call to terminate it may still take effect"
        return None

    def _why_needed(
        self, action: Termination, size: Size, chosen: Sequence[Termination]
    ) -> str | None:
        """Rechecks the group's minimum and zone balance, since earlier actions may have failed."""
        members = {each.id: each for each in size.instances if each.counts}
        if (instance := members.get(action.instance)) is None:
            return "its instance has already left the group"
        if action.replace:
            return None
        batch = {each.instance for each in chosen}
        weight = instance.weight + sum(members[each].weight for each in batch)
        if size.target + size.overage - weight < size.minimum:
            return f"the group is at its minimum of {size.minimum}"
        terminated = self._terminated | batch
        leaving = [members[each] for each in members.keys() & (terminated | self._just_requested())]
        zones = ZoneBalance(
            action.even_zones if isinstance(action, Terminate) else (), size.instances
        )
        for each in leaving:
            # A call whose outcome is unknown counts whichever way is worse.
            if each.id in terminated or each.zone == instance.zone:
                zones.take(each)
        if why := zones.why_unbalanced(instance, action.group):
            return why
        return (
            "the cloud does not show an earlier termination yet"
            if size.overage and leaving
            else None
        )

    def _absorb_overage(self, group: str, size: Size) -> Size:
        """Raises the group's size to the capacity that it has, which launches nothing.

        Otherwise the termination would lower the size below the capacity that remains.
        """
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.grow(group, size.target + size.overage)
        return replace(size, target=size.target + size.overage)

    def _record_if_empty(self, action: Terminate) -> str | None:
        """Records the termination on the Node, or returns why not if it has a pod again."""
        if pod := self._lease_free.work_left_on(action.node, action.riders):
            return f"{pod.key} has just been scheduled there"
        self._lease_free.change(action.node, action.change)
        return None

    def _why_registered(self, instance: str, nodes: Sequence[Node]) -> str | None:
        """A slow instance may have registered since the pass read the Nodes, and have pods."""
        for node in nodes:
            if node.instance_id == instance:
                return f"it has just joined as node {node.name}"
            if not (node.instance_id or node.is_virtual or node.name in self._lease_free.nodes):
                return f"node {node.name} has just joined and names no instance"
        return None

    def _just_requested(self) -> set[str]:
        return {
            n.instance_id for n in self._lease_free.nodes.values() if self._was_just_requested(n)
        }

    def _was_just_requested(self, node: Node) -> bool:
        if (drain := own_drain(node)) and drain.step == "terminating":
            requested_at: float | None = drain.step_at
        else:
            requested_at = forced.terminating_at if (forced := forced_record_on(node)) else None
        return (
            requested_at is not None
            and abs(self._clock.now() - requested_at) < TERMINATION_LAG_SECONDS
        )

    def _restore_annotations(self, before: Node) -> None:
        """Removes the record of a call that did nothing, so that the next pass need not wait."""
        annotations = {key: before.annotations.get(key) for key in (keys.DRAIN, keys.FORCED_DRAIN)}
        with suppress(NodetideError):
            self._lease_free.change(before.name, NodeChange(annotations=annotations))

    def _cancel_drain(self, action: Terminate) -> None:
        node = self._lease_free.nodes[action.node]
        self._lock.ensure()
        self._store.save(refused_termination(self._store.state, action, self._clock.now()))
        self._lease_free.change(node.name, undo_drain(node, own_drain(node)))


def batch_key(action: Action) -> Hashable:
    """Returns a key that is equal for actions which can share a cloud call, or else None."""
    if isinstance(action, Termination) and not _is_released(action):
        return type(action), action.group, action.replace
    return None


def _is_released(action: Termination) -> bool:
    return isinstance(action, Terminate) and action.released


def _with_nodes(actions: Sequence[Termination]) -> list[Terminate]:
    return [each for each in actions if isinstance(each, Terminate)]
