"""`nodetide resume`: removes pauses from their ConfigMap, and waits for nodetide to see it."""

from argparse import Namespace
from collections.abc import Mapping

from nodetide.cli.common.controls import control_for
from nodetide.cli.common.messages import tell
from nodetide.cli.common.pauses import describe_pause, display_names, without_pauses
from nodetide.model import keys
from nodetide.model.controls import Pause
from nodetide.model.groups import resolve_group
from nodetide.runtime.checks.mode import read_pauses


def execute(options: Namespace) -> int:
    with control_for(options) as control:
        names, group = display_names(control.before), options.group
        pauses = read_pauses(control.cluster, control.namespace)
        # A paused group may since have been deleted.
        if group is not None and (group in names.values() or all(p.group != group for p in pauses)):
            group = resolve_group(group, names)

        def is_chosen(pause: Pause) -> bool:
            is_named = group is None or pause.group in (group, names.get(group, ""))
            return is_named and not pause.is_tag

        def remove(data: Mapping[str, str] | None) -> dict[str, str] | None:
            return without_pauses(data, is_chosen) or None

        control.edit(keys.PAUSE_CONFIG_MAP, remove)
        for pause in (p for p in pauses if is_chosen(p) and p.holds_at(control.clock.now())):
            tell(f"ending this pause: {describe_pause(pause)}")
        if not (last := control.await_pass(lambda last: not any(map(is_chosen, last.pauses)))):
            return control.unconfirmed()
        if whole := next((each for each in last.pauses if each.group is None), None):
            fix = "remove that tag in the cloud" if whole.is_tag else "run `nodetide resume`"
            message = f"nodetide has seen it, but everything is still {whole}. To end that, {fix}"
            return control.confirmed(message, is_in_effect=False)
        what = f"group {group} is not" if group else "nothing is"
        return control.confirmed(f"nodetide has seen it: {what} paused")
