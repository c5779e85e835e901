"""Builds the history's entries from what was done or observed, never from what was planned."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodetide.model.nodes import Node
from nodetide.model.notices import effect_of
from nodetide.model.plan import (
    AnswerHook,
    Discard,
    Grow,
    MarkNode,
    PatchPod,
    Release,
    Shrink,
    Terminate,
)
from nodetide.model.text import shortened
from nodetide.model.world import ClusterView
from nodetide.planning import Inventory, NodeInfo, forced_record_on, own_drain, recorded_drain
from nodetide.runtime.reporting import history
from nodetide.runtime.reporting.history import Entry
from nodetide.runtime.results import ActionResult

_RECENT_SECONDS = 300
"""A pass reports what the Nodes show for this long, in case an earlier pass was killed."""


def entries_of_pass(inventory: Inventory, results: Sequence[ActionResult]) -> Iterator[Entry]:
    names = {group.id: group.cloud.display_name for group in inventory.groups}
    seen = (e for e in _observed(inventory) if inventory.now - e.at < _RECENT_SECONDS)
    for entry in (*seen, *entries_of_results(results, inventory.cluster, inventory.now)):
        node = inventory.by_name.get(entry.node)
        group = entry.group or (node.group.id if node and node.group else "")
        yield replace(entry, group=group, group_name=names.get(group, ""))


def entries_of_results(
    results: Sequence[ActionResult], view: ClusterView, now: float
) -> Iterator[Entry]:
    nodes = {node.name: node for node in view.nodes} if results else {}
    for result in (each for each in results if each.status == "done"):
        match action := result.action:
            case Grow():
                sizes = f"from {action.current} to {action.target}"
                why = "; ".join(filter(None, (f"{sizes}: {action.reason}", result.detail)))
                added = action.target - action.current
                yield Entry(int(now), history.SCALE_UP, action.group, "", "", shortened(why), added)
            case Shrink():
                why = shortened(f"from {action.current} to {action.target}: {action.reason}")
                yield Entry(int(now), history.SCALE_UP_CANCELLED, action.group, reason=why)
            case Discard():
                why = shortened(action.reason)
                yield Entry(int(now), history.REMOVED, action.group, "", action.instance, why)
            case MarkNode(purpose="cancel-drain" | "undoom"):
                yield _entry(nodes[action.node], history.DRAIN_CANCELLED, now, action.reason)
            case PatchPod(change=change):
                event = history.POD_RESTORED if change.is_controlled else history.POD_RELEASED
                why = "; ".join(filter(None, (action.reason, result.detail)))
                yield _entry(
                    nodes[action.node], event, now, f"{change.namespace}/{change.name}: {why}"
                )
            case Release():
                why = "it is detached early, so that its group replaces it at once"
                entry = _entry(nodes[action.node], history.DETACHED, now, f"{action.reason}: {why}")
                yield replace(entry, group=action.group)
            case MarkNode(purpose="start-drain" | "doom") | Terminate():
                written = {key: text or "" for key, text in action.change.annotations.items()}
                node = nodes[action.node]
                node = nodes[node.name] = replace(node, annotations=node.annotations | written)
                if isinstance(action, Terminate):
                    yield replace(_entry(node, history.REMOVED, now), group=action.group)
                elif record := forced_record_on(node) or recorded_drain(node):
                    yield _entry(node, history.DRAIN, record.started_at)
            case AnswerHook(transition="terminate", answer="complete", node=str(name)):
                forced = forced_record_on(nodes[name])
                if forced and effect_of(forced.cause, forced.detail) == "terminate":
                    yield _entry(nodes[name], history.REMOVED, now)


def _observed(inventory: Inventory) -> Iterator[Entry]:
    stored = {node.name: node for node in inventory.cluster.nodes}
    are_all_read = not any(group.cloud.problem for group in inventory.groups)
    for node in inventory.nodes:
        obj = stored[node.name]  # Without the changes that were only planned.
        if node.instance and _may_be_from_scale_up(node):
            joined = _entry(obj, history.JOINED, node.born_at, "no scale-up is recorded for it")
            yield replace(joined, size=node.instance.weight)
        if record := forced_record_on(obj) or own_drain(obj):
            yield _entry(obj, history.DRAIN, record.started_at)
            was_requested = record.step == "terminating"
            if node.forced and node.forced.released:
                is_terminated = False  # Outside its group, no pass sees its instance.
            elif node.instance:
                is_terminated = node.instance.state == "terminating" and not node.instance.held_at
            else:
                is_terminated = was_requested and are_all_read
            if is_terminated:
                at = record.step_at if was_requested else inventory.now
                yield _entry(obj, history.REMOVED, at)


def _may_be_from_scale_up(node: NodeInfo) -> bool:
    grew_at = node.group and node.group.state.grew_at
    return bool(node.group and grew_at and abs(node.born_at - grew_at) < node.group.longest_start)


def _entry(node: Node, event: str, at: float, why: str = "") -> Entry:
    forced = forced_record_on(node)
    record = forced or recorded_drain(node)
    cause = record.removal_reason if record and event in (history.DRAIN, history.REMOVED) else ""
    why = why or (record.why if record else "") or "its drain began without a recorded reason"
    group = forced.group if forced else ""
    return Entry(int(at), event, group, node.name, node.instance_id, shortened(why), cause=cause)
