"""The actions that take one instance, by its id, out of its group."""

from contextlib import suppress

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import Busy, NodetideError, Refused
from nodetide.model.groups import Instance, Size
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Discard, Release, Terminate
from nodetide.planning import (
    TERMINATION_LAG_SECONDS,
    ZoneBalance,
    forced_record_on,
    own_drain,
    refused_termination,
    undo_drain,
)
from nodetide.runtime.lock import Lock
from nodetide.runtime.outcome import Result
from nodetide.runtime.state_store import StateStore
from nodetide.runtime.steps import Steps


class Removals:
    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        steps: Steps,
        lock: Lock,
        store: StateStore,
        clock: Clock,
    ) -> None:
        self._cloud, self._steps, self._lock, self._store = cloud, steps, lock, store
        self._cluster, self._clock = cluster, clock
        self._ended: set[str] = set()

    def terminate(self, action: Terminate) -> Result:
        before = self._steps.nodes[action.node]
        # A second call for one instance could lower the group's size twice.
        if own_drain(before) and self._was_just_asked_for(before):
            return Result(action, "skipped", "an earlier call may yet take effect")
        if not action.released and (why := self._prepare(action)):
            return Result(action, "skipped", why)
        if pod := self._steps.work_left_on(action.node, action.riders):
            return Result(action, "skipped", f"{pod.key} has just arrived")
        node = self._steps.change(action.node, action.change)
        self._lock.ensure(WRITE_SECONDS)
        try:
            if action.released:
                self._cloud.end_released(action.instance)
            else:
                self._cloud.terminate(action.group, action.instance, replace=action.replace)
        except Busy:
            self._take_back_the_mark(before)
            raise
        except Refused:
            if own_drain(before):
                self._give_up(action, node)
            raise
        self._ended.add(action.instance)
        return Result(action, "done")

    def discard(self, action: Discard) -> Result:
        if why := self._prepare(action) or self._why_registered(action.instance):
            return Result(action, "skipped", why)
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.terminate(action.group, action.instance, replace=action.replace)
        self._ended.add(action.instance)
        return Result(action, "done")

    def release(self, action: Release) -> Result:
        self._steps.change(action.node, action.change)
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.release(action.group, action.instance)
        return Result(action, "done")

    def _prepare(self, action: Terminate | Discard) -> str | None:
        """Says why the instance must stay after all: the plan's earlier steps may have failed."""
        size = self._cloud.read_size(action.group)
        instance = next((each for each in size.instances if each.id == action.instance), None)
        if instance is None or not instance.counts:
            return "its instance has already left the group"
        if action.replace:
            return None
        if size.target + size.overage - instance.weight < size.minimum:
            return f"the group is at its minimum of {size.minimum}"
        leaving = self._still_listed(size)
        zones = ZoneBalance(
            action.even_zones if isinstance(action, Terminate) else (), size.instances
        )
        for each in leaving:
            # A call whose outcome is unknown counts whichever way is worse.
            if each.id in self._ended or each.zone == instance.zone:
                zones.take(each)
        if why := zones.why_upset(instance, action.group):
            return why
        if size.overage:
            if leaving:
                return "an earlier termination does not show yet"
            # This launches nothing. Without it, the size would fall below what stays.
            self._lock.ensure(WRITE_SECONDS)
            self._cloud.grow(action.group, size.target + size.overage)
        return None

    def _why_registered(self, instance: str) -> str | None:
        """A slow instance may have registered since the pass looked, and have pods already."""
        for node in self._cluster.current_nodes():
            if node.instance_id == instance:
                return f"it has just joined as node {node.name}"
            if not (node.instance_id or node.is_virtual or node.name in self._steps.nodes):
                return f"node {node.name} has just joined and names no instance"
        return None

    def _still_listed(self, size: Size) -> list[Instance]:
        """Members that the cloud has just been asked to end."""
        nodes = self._steps.nodes.values()
        asked = self._ended | {node.instance_id for node in nodes if self._was_just_asked_for(node)}
        return [each for each in size.instances if each.counts and each.id in asked]

    def _was_just_asked_for(self, node: Node) -> bool:
        if (drain := own_drain(node)) and drain.step == "terminating":
            asked_at: float | None = drain.step_at
        else:
            asked_at = forced.terminating_at if (forced := forced_record_on(node)) else None
        return asked_at is not None and abs(self._clock.now() - asked_at) < TERMINATION_LAG_SECONDS

    def _take_back_the_mark(self, before: Node) -> None:
        """No call is in doubt, so the next pass need not wait for one to show."""
        marks = {key: before.annotations.get(key) for key in (keys.DRAIN, keys.DOOMED)}
        with suppress(NodetideError):
            self._steps.change(before.name, NodeChange(annotations=marks))

    def _give_up(self, action: Terminate, node: Node) -> None:
        """Whatever fails here, the drain stands and a later pass asks the cloud again."""
        with suppress(NodetideError):
            # A cloud also refuses to end what is already ending, and no pod must land on that.
            instances = self._cloud.read_size(action.group).instances
            if any(each.id == action.instance and each.counts for each in instances):
                self._lock.ensure()
                now = self._clock.now()
                self._store.save(refused_termination(self._store.state, action, now))
                self._steps.change(node.name, undo_drain(node, own_drain(node)))
