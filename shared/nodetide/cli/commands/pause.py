"""`nodetide pause`: adds a pause to its ConfigMap, and waits for nodetide to see it."""

import math
import shlex
from argparse import Namespace
from collections.abc import Mapping

from nodetide.cli.common.controls import control_for
from nodetide.cli.common.messages import tell
from nodetide.cli.common.pauses import describe_pause, display_names, entries_of, without_pauses
from nodetide.model import keys
from nodetide.model.controls import LONGEST_REASON, MOST_PAUSES, Pause, parse_pauses, pause_entries
from nodetide.model.errors import BadInput, Refused
from nodetide.model.groups import resolve_group


def execute(options: Namespace) -> int:
    reason = options.reason.strip() or "no reason was given"
    if len(reason) > LONGEST_REASON:
        raise BadInput(f"--reason may have at most {LONGEST_REASON} characters")
    with control_for(options) as control:
        if control.before is None and (options.group is not None or control.until):
            raise Refused(
                "nothing is paused: nodetide publishes no status, and an earlier release would "
                "pause every group with no end. For that, leave out --group and --for"
            )
        names = display_names(control.before)
        group = None if options.group is None else resolve_group(options.group, names)
        pause, earlier = Pause(group, control.until, reason), list[Pause]()

        def is_over(other: Pause) -> bool:
            return other.group == group or not other.holds_at(control.clock.now())

        def is_enough(other: Pause) -> bool:
            return other.group == group and not other.is_tag and _end(other) >= _end(pause)

        def add(data: Mapping[str, str] | None) -> dict[str, str]:
            """Adds the pause, unless the same group already has a longer one."""
            stored = () if data is None else parse_pauses(data, keys.PAUSE_CONFIG_MAP)
            earlier[:] = (p for p in stored if p.group == group and p.holds_at(control.clock.now()))
            if any(_end(other) > _end(pause) for other in earlier):
                return dict(data or {})
            others = without_pauses(data, is_over)
            if len(pause_entries(others)) >= MOST_PAUSES:
                raise BadInput(f"at most {MOST_PAUSES} groups can be paused one by one")
            return others | entries_of(pause)

        control.edit(keys.PAUSE_CONFIG_MAP, add)
        longest = max([pause, *earlier], key=_end)
        if longest != pause:
            resume = shlex.join(["nodetide", "resume", *([f"--group={group}"] if group else [])])
            tell(f"an earlier pause lasts longer, and stays: {describe_pause(longest)}")
            tell(f"to end it sooner, run `{resume}`")
        else:
            for other in (each for each in earlier if each != pause):
                tell(f"this replaces an earlier pause: {describe_pause(other)}")
        if not control.await_pass(lambda last: any(map(is_enough, last.pauses))):
            return control.unconfirmed()
        return control.confirmed(f"nodetide has seen it: {describe_pause(longest)}")


def _end(pause: Pause) -> float:
    return math.inf if pause.until is None else pause.until
