"""`nodetide wake`: wakes a sleeping cluster, and holds it awake."""

from argparse import Namespace
from collections.abc import Mapping

from nodetide.cli.common.controls import control_for
from nodetide.cli.common.pauses import describe_groups, is_each_group_paused, paused_groups
from nodetide.model import keys
from nodetide.model.controls import Wake, format_time, parse_wake
from nodetide.runtime.reporting.status.last_pass import LastPass


def execute(options: Namespace) -> int:
    with control_for(options) as control:
        control.require_sleep()
        until = control.until

        def is_enough(wake: Wake | None) -> bool:
            if wake is None or wake.fault or wake.sleep_at is not None:
                return False
            return wake.until is None or (until is not None and wake.until >= until)

        def hold(data: Mapping[str, str] | None) -> dict[str, str]:
            """Sets the hold, unless a longer one is stored."""
            if data is not None and is_enough(parse_wake(data)):
                return dict(data)
            return {"until": format_time(until)} if until else {}

        control.edit(keys.WAKE_CONFIG_MAP, hold)
        if not (last := control.await_pass(lambda last: is_enough(last.wake))):
            return control.unconfirmed()
        message = f"nodetide has seen it: the cluster is held awake until {_end(last)}"
        is_prevented = last.mode == "paused"
        if is_prevented:
            message += f", but no node is added while nodetide is {last.message}"
        elif paused := paused_groups(last):
            is_prevented = is_each_group_paused(last) or last.paused_pod_count > 0
            lack = "but pods get no node while" if is_prevented else "though"
            message += f", {lack} {describe_groups(paused)}"
        return control.confirmed(message, is_in_effect=not is_prevented)


def _end(last: LastPass) -> str:
    return format_time(last.wake.until) if last.wake and last.wake.until else "`nodetide sleep`"
