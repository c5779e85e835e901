"""Puts our own lifecycle hooks on the groups, and answers those that hold an instance."""

from typing import Literal

from msgspec.structs import replace

from nodetide.model.groups import Hook, Instance, Transition
from nodetide.model.plan import AnswerHook, SetHooks
from nodetide.model.state import Held, Hooked
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import NodeGroup, NodeInfo
from nodetide.planning.lifecycle.evacuation import work_on
from nodetide.settings import Settings

HEARTBEAT_SECONDS = 300
"""How long an instance is held if nodetide is down. AWS's cap is a hundred times this."""

_ANSWERS_PER_TIMEOUT = 5
_LONGEST_PAUSE = 60

_SILENCE_SECONDS = 300
"""By default Kubernetes itself then deletes an unreachable node's pods, whatever their budgets."""


def is_held_by_us(roster: NodeGroup, instance: Instance, transition: Transition) -> bool:
    ours = any(hook.transition == transition for hook in roster.group.hooks)
    return ours and instance.held_at == transition


def keep_hooks_set(roster: NodeGroup, settings: Settings, ledger: PlanBuilder) -> None:
    """Hooks are not described in every pass, so setting them is repeated now and then."""
    group, before = roster.group, roster.memory.hooked
    flags: dict[Transition, bool] = {
        "launch": settings.launch_hook,
        "terminate": settings.terminate_hook,
    }
    wanted = tuple(transition for transition, is_on in flags.items() if is_on)
    if not group.takes_hooks or not (wanted or before):
        return
    if before and before.transitions == wanted and ledger.now < before.due_at:
        return
    draining = any(is_held_by_us(roster, each, "terminate") for each in group.size.instances)
    if draining and "terminate" not in wanted:
        return  # Deleting the hook would end the instances that it holds.
    roster.memory = replace(roster.memory, hooked=Hooked(wanted, ledger.now + _LONGEST_PAUSE))
    hooks = tuple(Hook(transition, HEARTBEAT_SECONDS) for transition in wanted)
    asked = " and ".join(f"--{transition}-hook" for transition in wanted) or "no hook"
    ledger.actions.append(SetHooks(group.id, hooks, f"the flags ask for {asked}"))


def due_answers(roster: NodeGroup, settings: Settings, ledger: PlanBuilder) -> list[AnswerHook]:
    """An answer is repeated only after a pause, as another's hook may hold the instance on."""
    if roster.group.problem and not roster.group.hooks:
        return []
    hosts = {host.instance.id: host for host in roster.members if host.instance}
    now, held, due = ledger.now, {}, []
    for hook in roster.group.hooks:
        pause = min(hook.heartbeat_seconds / _ANSWERS_PER_TIMEOUT, _LONGEST_PAUSE)
        for instance in roster.group.size.instances:
            if instance.held_at != hook.transition:
                continue
            host = hosts.get(instance.id)
            answer, why = _answer(hook.transition, host, settings, now)
            before = roster.memory.held.get(instance.id)
            complete = answer == "complete"
            if before and before.completed == complete and 0 <= now - before.answered_at < pause:
                held[instance.id] = before
                continue
            held[instance.id] = Held(before.since if before else now, now, complete)
            node = host.name if host and not _is_dead(host, now) else None
            due.append(AnswerHook(roster.group.id, instance.id, node, hook.transition, answer, why))
    roster.memory = replace(roster.memory, held=held)
    return due


def _is_dead(host: NodeInfo, now: float) -> bool:
    since = host.node.silent_since
    return since is not None and now - since >= _SILENCE_SECONDS


def _answer(
    transition: Transition, host: NodeInfo | None, settings: Settings, now: float
) -> tuple[Literal["heartbeat", "complete"], str]:
    if transition == "launch":
        if host is None or host.status in ("starting", "unready"):
            return "heartbeat", "its node is not ready yet"
        return "complete", "its node has started"
    if host is None:
        return "complete", "it has no node"
    if _is_dead(host, now):
        return "complete", "its node is unreachable, and no pod can be stopped there"
    if work := work_on(host, now):
        return "heartbeat", f"its node still has {count_of(len(work), 'pod')}"
    if host.doom and now < host.doom.at + settings.node_delete_delay_after_taint:
        return "heartbeat", "the schedulers get a moment to see its node's taint"
    return "complete", "no work is left on its node"
