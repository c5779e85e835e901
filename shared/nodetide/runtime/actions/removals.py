"""The actions that take instances, by their ids, out of their group."""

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

Ending = Terminate | Discard

_LONGEST_CHECKS_SECONDS = 1.0
"""A pod could land on a batch's first node while its last is being checked."""


class Removals:
    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        steps: LeaseFreeActions,
        lock: LeaseLock,
        store: StateStore,
        clock: Clock,
    ) -> None:
        self._cloud, self._steps, self._lock, self._store = cloud, steps, lock, store
        self._cluster, self._clock = cluster, clock
        self._ended: set[str] = set()

    def end(self, actions: Sequence[Ending]) -> list[ActionResult]:
        """For actions of one `call_of`: one read of their group, and one call.

        Takes only the leading actions if their checks are slow, and returns a result for each.
        """
        judged = {each.node: self._steps.nodes[each.node] for each in _of_nodes(actions)}
        results: dict[str, ActionResult] = {}
        chosen: list[Ending] = []
        size = None if _is_released(actions[0]) else self._cloud.read_size(actions[0].group)
        nodes = () if judged else self._cluster.current_nodes()
        until = self._clock.now() + _LONGEST_CHECKS_SECONDS
        for action in actions:
            if (results or chosen) and self._clock.now() >= until:
                break
            try:
                self._lock.ensure()
                why = self._why_asked_for(action) or (
                    size and self._why_needed(action, size, chosen)
                )
                if size and size.overage and not (why or action.replace):
                    size = self._absorb_overage(action.group, size)
                if not why and isinstance(action, Discard):
                    why = self._why_registered(action.instance, nodes)
                elif not why and isinstance(action, Terminate):
                    why = self._mark(action)
            except Busy:
                raise
            except NodetideError as error:
                results[action.instance] = unsuccessful(action, error)
                continue
            if why:
                results[action.instance] = ActionResult(action, "skipped", why)
            else:
                chosen.append(action)
        results |= self._call(chosen, judged) if chosen else {}
        return [results[action.instance] for action in actions[: len(results)]]

    def release(self, action: Release) -> ActionResult:
        self._steps.change(action.node, action.change)
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.release(action.group, action.instance)
        return ActionResult(action, "done")

    def _call(
        self, actions: Sequence[Ending], judged: Mapping[str, Node]
    ) -> dict[str, ActionResult]:
        first, ids = actions[0], [each.instance for each in actions]
        try:
            self._lock.ensure(WRITE_SECONDS)
            if _is_released(first):
                self._cloud.end_released(first.instance)
            else:
                self._cloud.terminate(first.group, *ids, replace=first.replace)
        except Busy:
            for action in _of_nodes(actions):
                self._take_back_the_mark(judged[action.node])
            raise
        except NodetideError as error:
            failed = {each.instance: unsuccessful(each, error) for each in actions}
            is_refused = isinstance(error, Refused)
            return failed | self._after_refusal(actions, judged) if is_refused else failed
        self._ended.update(ids)
        return {each.instance: ActionResult(each, "done") for each in actions}

    def _after_refusal(
        self, actions: Sequence[Ending], judged: Mapping[str, Node]
    ) -> dict[str, ActionResult]:
        """One instance may have failed the call for all, so each gets its own, or is given back.

        Whatever fails here, the drain stands and a later pass asks the cloud again.
        """
        results: dict[str, ActionResult] = {}
        with suppress(NodetideError):
            # A cloud also refuses to end what is already ending, and no pod must land on that.
            members = {i.id for i in self._cloud.read_size(actions[0].group).instances if i.counts}
            for action in (each for each in actions if each.instance in members):
                if len(actions) > 1:
                    results |= self._call([action], judged)
                elif isinstance(action, Terminate) and own_drain(judged[action.node]):
                    self._give_up(action)
        return results

    def _why_asked_for(self, action: Ending) -> str | None:
        """A second call for one instance could lower the group's size twice."""
        node = self._steps.nodes[action.node] if isinstance(action, Terminate) else None
        if node and own_drain(node) and self._was_just_asked_for(node):
            return "an earlier call to terminate it may still take effect"
        return None

    def _why_needed(self, action: Ending, size: Size, chosen: Sequence[Ending]) -> str | None:
        """Why it must stay if the `chosen` go: the plan's earlier steps may have failed."""
        members = {each.id: each for each in size.instances if each.counts}
        if (instance := members.get(action.instance)) is None:
            return "its instance has already left the group"
        if action.replace:
            return None
        going = {each.instance for each in chosen}
        weight = instance.weight + sum(members[each].weight for each in going)
        if size.target + size.overage - weight < size.minimum:
            return f"the group is at its minimum of {size.minimum}"
        ended = self._ended | going
        leaving = [members[each] for each in members.keys() & (ended | self._just_asked_for())]
        zones = ZoneBalance(
            action.even_zones if isinstance(action, Terminate) else (), size.instances
        )
        for each in leaving:
            # A call whose outcome is unknown counts whichever way is worse.
            if each.id in ended or each.zone == instance.zone:
                zones.take(each)
        if why := zones.why_unbalanced(instance, action.group):
            return why
        return (
            "the cloud does not show an earlier termination yet"
            if size.overage and leaving
            else None
        )

    def _absorb_overage(self, group: str, size: Size) -> Size:
        """This launches nothing. Without it, the size would fall below what stays."""
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.grow(group, size.target + size.overage)
        return replace(size, target=size.target + size.overage)

    def _mark(self, action: Terminate) -> str | None:
        """Says why not, if the node is no longer empty."""
        if pod := self._steps.work_left_on(action.node, action.riders):
            return f"{pod.key} has just been scheduled there"
        self._steps.change(action.node, action.change)
        return None

    def _why_registered(self, instance: str, nodes: Sequence[Node]) -> str | None:
        """A slow instance may have registered since the pass looked, and have pods already."""
        for node in nodes:
            if node.instance_id == instance:
                return f"it has just joined as node {node.name}"
            if not (node.instance_id or node.is_virtual or node.name in self._steps.nodes):
                return f"node {node.name} has just joined and names no instance"
        return None

    def _just_asked_for(self) -> set[str]:
        return {n.instance_id for n in self._steps.nodes.values() if self._was_just_asked_for(n)}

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

    def _give_up(self, action: Terminate) -> None:
        node = self._steps.nodes[action.node]
        self._lock.ensure()
        self._store.save(refused_termination(self._store.state, action, self._clock.now()))
        self._steps.change(node.name, undo_drain(node, own_drain(node)))


def call_of(action: Action) -> Hashable:
    """Equal for the actions that one call to the cloud can take, and None if it needs its own."""
    if isinstance(action, Ending) and not _is_released(action):
        return type(action), action.group, action.replace
    return None


def _is_released(action: Ending) -> bool:
    return isinstance(action, Terminate) and action.released


def _of_nodes(actions: Sequence[Ending]) -> list[Terminate]:
    return [each for each in actions if isinstance(each, Terminate)]
