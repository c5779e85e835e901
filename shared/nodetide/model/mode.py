"""The mode, which says how much nodetide may do just now."""

from typing import Literal

from msgspec import Struct

from nodetide.model.controls import Pause, Wake


class Mode(Struct, frozen=True):
    """Decided once for each pass or event.

    - active: everything.
    - paused: it only drains the instances that the cloud terminates, and scales up for their pods.
    - standby: it drains for its own hooks and records maintenance dates, without the Lease.
    - dry-run: nothing.
    """

    kind: Literal["active", "paused", "standby", "dry-run"] = "active"
    message: str | None = None
    """Why it is not active."""
    degraded: str | None = None
    """What cannot be read or written. Scale-up and forced drains go on without it."""
    pauses: tuple[Pause, ...] = ()
    """The pauses in force, of single groups or of all, the tag's included. Empty in a dry run."""
    wake: Wake | None = None

    @property
    def takes_lease(self) -> bool:
        """Whether the plan is carried out. Otherwise it is only logged."""
        return self.kind in ("active", "paused")

    @property
    def forced_only(self) -> bool:
        """Whether only forced drains may remove nodes."""
        return self.kind == "paused" or self.degraded is not None


ACTIVE = Mode()
