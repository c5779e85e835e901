"""Explains an unready node: which condition it has, since when, and what happens next."""

from nodetide.model.durations import format_duration
from nodetide.model.notices import date_of
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.inventory.nodes import NodeInfo


def why_unready(node: NodeInfo) -> Reason:
    obj, what = node.obj, node.why or "it is not Ready"
    if fault := obj.fault:
        state = "NotReady" if fault.type == "Ready" else "unfit for pods"
        since = f" since {date_of(fault.since)}" if fault.since else ""
        cause = f", {fault.reason}" if fault.reason else ""
        what = f"it has been {state}{since} ({fault.type}={fault.status}{cause})"
    return Reason(ReasonCode.NOT_READY, what + _outlook(node))


def _outlook(node: NodeInfo) -> str:
    group = node.group
    if group is None or node.is_leaving:
        return ""
    wait = format_duration(group.settings.scale_down_unready_time)
    if node.name in group.state.unresponsive_since:
        return f"; its group is at its minimum, so it is replaced if this lasts {wait}"
    if group.settings.scale_down_unready_enabled:
        return f"; it is removed once nothing has blocked its removal for {wait}"
    return ""
