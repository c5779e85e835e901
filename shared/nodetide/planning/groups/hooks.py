"""Sets nodetide's lifecycle hooks on the groups, and answers those that hold an instance."""

from collections.abc import Mapping
from typing import Literal

from nodetide.model.groups import Hook, Instance, Transition
from nodetide.model.plan import AnswerHook, SetHooks
from nodetide.model.state import HeldInstance, InstalledHooks
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo

HEARTBEAT_SECONDS = 300
"""How long an instance is held if nodetide is down. AWS's cap is a hundred times this."""
_ANSWERS_PER_TIMEOUT = 5
_LONGEST_PAUSE = 60
_SILENCE_SECONDS = 300
"""After this long, Kubernetes by default deletes an unreachable node's pods."""


def is_held_by_us(group: NodeGroup, instance: Instance, transition: Transition) -> bool:
    ours = any(hook.transition == transition for hook in group.cloud.hooks)
    return ours and instance.held_at == transition


def keep_hooks_set(group: NodeGroup, plan: PlanBuilder) -> None:
    """Sets the hooks that the flags ask for, and again hourly, as not every pass reads them."""
    settings, before = group.settings, group.state.hooked
    flags: dict[Transition, bool] = {
        "launch": settings.launch_hook,
        "terminate": settings.terminate_hook,
    }
    wanted = tuple(transition for transition, is_on in flags.items() if is_on)
    if not group.cloud.takes_hooks or not (wanted or before):
        return
    if before and before.transitions == wanted and group.now < before.due_at:
        return
    draining = any(is_held_by_us(group, each, "terminate") for each in group.size.instances)
    if draining and "terminate" not in wanted:
        return  # Deleting the hook would terminate the instances that it holds.
    group.remember(hooked=InstalledHooks(wanted, group.now + _LONGEST_PAUSE))
    hooks = tuple(Hook(transition, HEARTBEAT_SECONDS) for transition in wanted)
    asked = " and ".join(f"--{transition}-hook" for transition in wanted) or "no hook"
    plan.add(SetHooks(group.id, hooks, f"the flags ask for {asked}"))


def due_answers(group: NodeGroup, unfinished: Mapping[NodeInfo, str]) -> list[AnswerHook]:
    """Returns the heartbeats and completions that are due.

    `unfinished` says what each drain still waits for. An answer is repeated only after a pause, as
    another controller's hook may still hold the instance.
    """
    if group.cloud.problem and not group.cloud.hooks:
        return []
    nodes = {node.instance.id: node for node in group.nodes if node.instance}
    now, held, due = group.now, {}, []
    for hook in group.cloud.hooks:
        pause = min(hook.heartbeat_seconds / _ANSWERS_PER_TIMEOUT, _LONGEST_PAUSE)
        for instance in (each for each in group.size.instances if each.held_at == hook.transition):
            node, before = nodes.get(instance.id), group.state.held.get(instance.id)
            answer, why = _answer(hook.transition, node, unfinished, now)
            is_over = answer == "complete"
            if before and before.completed == is_over and 0 <= now - before.answered_at < pause:
                held[instance.id] = before
                continue
            held[instance.id] = HeldInstance(before.since if before else now, now, is_over)
            name = node.name if node and not _is_dead(node, now) else None
            due.append(AnswerHook(group.id, instance.id, name, hook.transition, answer, why))
    group.remember(held=held)
    return due


def _is_dead(node: NodeInfo, now: float) -> bool:
    return node.obj.silent_since is not None and now - node.obj.silent_since >= _SILENCE_SECONDS


def _is_rebooting(node: NodeInfo) -> bool:
    return node.survives and not node.obj.ready


def _answer(
    transition: Transition, node: NodeInfo | None, unfinished: Mapping[NodeInfo, str], now: float
) -> tuple[Literal["heartbeat", "complete"], str]:
    if transition == "launch":
        if node is None or node.status in ("starting", "unready") or _is_rebooting(node):
            return "heartbeat", "its node is not ready yet"
        return "complete", "its node has started"
    if node is None:
        return "complete", "it has no node"
    if _is_dead(node, now):
        return "complete", "its node is unreachable, and no pod can be stopped there"
    if node in unfinished:
        return "heartbeat", unfinished[node]
    return "complete", "its node is fully drained"
