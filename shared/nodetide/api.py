"""The Python API. Its functions take flags and return JSON values, so no inner type is public.

Importing the package must stay cheap, so each function imports what it needs.
"""

import json
import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nodetide.model.errors import BadInput

if TYPE_CHECKING:
    from nodetide.settings import Settings

Flags = str | Sequence[str]


def plan(flags: Flags = ()) -> dict[str, Any]:
    """Returns the current plan, as `nodetide plan -o json` prints it. Writes nothing."""
    from nodetide.runtime import bootstrap
    from nodetide.runtime.reporting import json_output

    result = bootstrap.connect(_as_deployed(flags)).preview()
    return dict(json.loads(json_output.plan_json(result.plan, result.standby)))


def take_snapshot(flags: Flags = ()) -> bytes:
    """Returns a snapshot of the cluster and its groups, as `nodetide snapshot` saves it."""
    from nodetide.runtime.snapshots import snapshot

    return snapshot.take(_as_deployed(flags))


def plan_snapshot(data: bytes, flags: Flags = ()) -> dict[str, Any]:
    """Returns a snapshot's plan, offline. `flags` come after those that it was taken with."""
    from nodetide.runtime.reporting import json_output
    from nodetide.runtime.snapshots import snapshot

    if not isinstance(data, bytes):
        raise BadInput(f"the snapshot must be a file's bytes, not {type(data).__name__}")
    plan = snapshot.read_snapshot(data, _words(flags)).plan()
    return dict(json.loads(json_output.plan_json(plan)))


def run_once(flags: Flags = ()) -> dict[str, Any]:
    """Runs one invocation, as `nodetide run --once` does, and returns its summary."""
    import msgspec

    from nodetide.runtime import bootstrap

    settings = bootstrap.load_settings(_words(flags))
    if "watch-seconds" not in settings.given:
        settings = msgspec.structs.replace(settings, watch_seconds=0)
    return dict(msgspec.to_builtins(bootstrap.connect(settings).invoke()))


def _as_deployed(flags: Flags) -> "Settings":
    import logging

    from nodetide.runtime import bootstrap
    from nodetide.runtime.flags import published_flags

    resolved = published_flags.resolve(bootstrap.own_arguments(_words(flags)))
    # Only a warning reaches standard error in a program that has not set up logging.
    return resolved.announced(logging.WARNING if resolved.installation else logging.INFO)


def _words(flags: Flags) -> list[str]:
    from nodetide.settings import split_arguments

    if isinstance(flags, str):
        return split_arguments(flags)
    if not isinstance(flags, Sequence) or not all(isinstance(each, str) for each in flags):
        raise BadInput(f"flags must be a string or a list of strings, not {reprlib.repr(flags)}")
    return list(flags)
