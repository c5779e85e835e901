"""`nodetide sleep`: ends the hold of `nodetide wake`, so that an idle cluster sleeps at once."""

from argparse import Namespace

from nodetide.cli.common.controls import control_for
from nodetide.cli.common.pauses import describe_groups, paused_groups
from nodetide.model import keys
from nodetide.model.controls import Wake, format_time


def execute(options: Namespace) -> int:
    with control_for(options) as control:
        control.require_sleep()
        now = int(control.clock.now())
        control.edit(keys.WAKE_CONFIG_MAP, lambda _: {"sleep-at": format_time(now)})
        if not (last := control.await_pass(lambda last: last.wake == Wake(sleep_at=now))):
            return control.unconfirmed()
        kept = [group for group in paused_groups(last) if group.target and not group.minimum]
        is_prevented = bool(kept) or (last.mode == "paused" and not last.asleep)
        if is_prevented:
            why = f"nodetide is {last.message}" if last.mode == "paused" else describe_groups(kept)
            result = f"the cluster is no longer held awake, but nodes stay while {why}"
        elif last.asleep:
            result = "the cluster is asleep"
        elif last.why_awake:
            result = f"the cluster is no longer held awake, but cannot sleep, as {last.why_awake}"
        else:
            result = "the cluster goes to sleep, once any delay after a scale-up has passed"
        return control.confirmed(f"nodetide has seen it: {result}", is_in_effect=not is_prevented)
