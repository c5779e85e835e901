"""A plan as `-o json` prints it, and the format version of every command's JSON."""

from collections.abc import Sequence

import msgspec

from nodetide.model.plan import Plan

VERSION = 1


def plan_json(plan: Plan, standby: str | None = None, what_if: Sequence[object] = ()) -> bytes:
    fields = msgspec.to_builtins(plan)
    del fields["state"], fields["waits"]
    asked = {"what_if": what_if} if what_if else {}
    return msgspec.json.encode({"version": VERSION, "standby": standby, **asked, **fields})
