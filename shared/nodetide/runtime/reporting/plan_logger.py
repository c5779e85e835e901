"""Describes actions in words, and logs a plan's actions, warnings and reasons."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable

import msgspec

from nodetide.model.mode import Mode
from nodetide.model.plan import (
    Action,
    AnswerHook,
    DeleteRequest,
    Discard,
    Evict,
    Grow,
    MarkNode,
    PatchPod,
    Plan,
    Release,
    SetHooks,
    Shrink,
    SteerPods,
    Terminate,
    Unprotect,
    UpdateBuffer,
    UpdateRequest,
)
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.runtime.results import ActionResult

_NAMES_SHOWN = 3
_LINES_OF_REASONS = 50
_QUIET_NODE_CODES = (
    ReasonCode.IN_USE,
    ReasonCode.UNMANAGED,
    ReasonCode.STARTING,
    ReasonCode.DRAINING,
    ReasonCode.TERMINATING,
)
_VERBS = {"skipped": "no longer able", "failed": "failed"}
PURPOSES = {
    "start-drain": "start draining",
    "advance-drain": "continue draining",
    "cancel-drain": "stop draining",
    "soft-taint": "add a PreferNoSchedule taint to",
    "soft-untaint": "remove the PreferNoSchedule taint from",
    "doom": "start a forced drain of",
    "advance-doom": "continue the forced drain of",
    "undoom": "cancel the forced drain of",
    "out-of-service": "add the out-of-service taint to",
    "note-maintenance": "record the maintenance schedule on",
    "note-ownership": "record nodetide's own instances on",
    "hold": "add the steering taint to",
    "lift-hold": "remove the steering taint from",
}

log = logging.getLogger("nodetide")


def describe(action: Action) -> str:
    match action:
        case Grow():
            what = f"scale up {action.group} from {action.current} to {action.target}"
        case MarkNode():
            what = f"{PURPOSES[action.purpose]} {action.node}"
        case Evict():
            what = f"drain {action.node}"
        case PatchPod(change=change):
            what = f"{action.purpose} pod {change.namespace}/{change.name} on {action.node}"
        case SteerPods():
            what = f"steer {count_of(len(action.pods), 'pod')}"
        case Terminate():
            what = f"terminate {action.node} ({action.instance}) of {action.group}"
        case Release():
            what = f"detach {action.node} ({action.instance}) from {action.group}"
        case Discard():
            what = f"{'replace' if action.replace else 'remove'} an instance of {action.group}"
        case Shrink():
            what = f"reduce the size of {action.group} from {action.current} to {action.target}"
        case Unprotect():
            what = f"unprotect {count_of(len(action.instances), 'instance')} of {action.group}"
        case SetHooks():
            what = f"set the lifecycle hooks of {action.group}"
        case AnswerHook():
            verb = "complete" if action.answer == "complete" else "extend"
            what = f"{verb} the {action.transition} hook of {action.instance} in {action.group}"
        case UpdateRequest():
            changes = ", ".join(f"{each.type}={each.status}" for each in action.conditions)
            what = f"set {changes} on ProvisioningRequest {action.request}"
        case UpdateBuffer():
            what = f"write the status of CapacityBuffer {action.buffer}"
        case DeleteRequest():
            what = f"delete ProvisioningRequest {action.request}"
    return f"{what}: {action.reason}"


class PlanLogger:
    """Logs every action, but each warning and reason only once in an invocation."""

    def __init__(self) -> None:
        self._logged: set[Hashable] = set()

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in filter(self._is_new, warnings):
            log.warning("%s", warning)

    def mode(self, mode: Mode) -> None:
        if mode.message:
            heading = "" if mode.kind == "paused" else "standby: "
            log.info("%s%s", heading, mode.message, extra={"standby": mode.message})

    def plan(self, plan: Plan, mode: Mode) -> None:
        self.warn(plan.warnings)
        self.mode(mode)
        if not mode.takes_lease:
            for action in plan.actions:
                log.info("would %s", describe(action), extra=_fields(action))
        self._reasons("pod", [(each.pod, each.reason) for each in plan.pods])
        self._reasons("node", [(each.node, each.reasons[0]) for each in plan.nodes])
        open_requests = (each for each in plan.requests if each.until is not None)
        self._reasons("request", [(each.request, each.reason) for each in open_requests])

    def result(self, result: ActionResult) -> None:
        action, status, detail, _ = result
        fields = _fields(action) | {"status": status}
        if status == "done":
            log.info("%s%s", describe(action), f" ({detail})" if detail else "", extra=fields)
        else:
            level = logging.ERROR if status == "failed" else logging.INFO
            log.log(level, "%s to %s (%s)", _VERBS[status], describe(action), detail, extra=fields)

    def _reasons(self, kind: str, verdicts: list[tuple[str, Reason]]) -> None:
        names = defaultdict(list)
        for name, reason in verdicts:
            quiet = kind == "node" and reason.code in _QUIET_NODE_CODES
            if not quiet or log.isEnabledFor(logging.DEBUG):
                names[reason].append(name)
        new = [each for each in names.items() if self._is_new((each[0].code, *each[1]))]
        for reason, subjects in new[:_LINES_OF_REASONS]:
            shown = ", ".join(subjects[:_NAMES_SHOWN]) + ", ..." * (len(subjects) > _NAMES_SHOWN)
            fields = {"code": reason.code, "kind": kind, "count": len(subjects)}
            log.info(
                "%s (%s): %s", count_of(len(subjects), kind), shown, reason.message, extra=fields
            )
        if more := len(new[_LINES_OF_REASONS:]):
            log.info("`nodetide plan` shows %s", count_of(more, f"more {kind} reason"))

    def _is_new(self, key: Hashable) -> bool:
        new = key not in self._logged
        self._logged.add(key)
        return new


def _fields(action: Action) -> dict[str, object]:
    fields: dict[str, object] = msgspec.to_builtins(action)
    fields.pop("change", None)
    if isinstance(action, SteerPods):
        fields["pods"] = len(action.pods)
    return fields
