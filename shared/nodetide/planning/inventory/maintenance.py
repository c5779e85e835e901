"""The Node annotation that records scheduled maintenance. It does not affect scheduling."""

import math

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.notices import Notice
from nodetide.planning.inventory.drain_records import record_on

HELD_EVERY = 600
OVERDUE_SECONDS = 86_400
"""How long after its start a maintenance may still come."""


class Window(Struct, frozen=True, omit_defaults=True):
    sent_at: float
    """The time of the latest event. A cancelled window is kept, to override late events."""
    start: float | None = None
    detail: str = ""
    called_off: bool = False

    def seconds_left(self, now: float) -> float:
        return math.inf if self.start is None else self.start - now


class MaintenanceRecord(Struct, frozen=True, omit_defaults=True):
    """The value of the maintenance annotation. It is stored, so only add optional fields."""

    instance: str
    windows: dict[str, Window] = field(default_factory=dict)
    """By the cloud's id for the event."""
    given_up_at: float | None = None
    """When an early replacement last timed out."""
    held_at: float | None = None
    """When a pod last kept data on its disks, to ten minutes. That pod may only be restarting."""

    def change(self) -> NodeChange:
        return NodeChange(annotations={keys.MAINTENANCE: msgspec.json.encode(self).decode()})

    def after(self, notice: Notice) -> "MaintenanceRecord":
        """Returns the record updated by the notice.

        The latest notice of each event wins. A cancellation that names no event cancels them all.
        """
        is_off = notice.kind == "maintenance-off"
        update = Window(notice.at, notice.deadline, notice.detail, is_off)
        events = {notice.event, *(self.windows if is_off and not notice.event else ())}
        windows = dict(self.windows)
        for event in sorted(events):
            known = windows.get(event, update)
            windows[event] = max(update, known, key=lambda each: (each.sent_at, each.called_off))
        return self if windows == self.windows else replace(self, windows=windows, given_up_at=None)

    def without_past(self, now: float) -> "MaintenanceRecord":
        begun = {name: each for name, each in self.windows.items() if each.seconds_left(now) <= 0}
        over = {name: replace(each, called_off=True) for name, each in begun.items()}
        return replace(self, windows=self.windows | over)

    def next_window(self, now: float) -> Window | None:
        standing = (
            each
            for each in self.windows.values()
            if not each.called_off and each.seconds_left(now) >= -OVERDUE_SECONDS
        )
        return min(standing, key=lambda each: each.seconds_left(now), default=None)


def maintenance_on(node: Node) -> MaintenanceRecord:
    """Returns the Node's record, which is empty if it is malformed or of another instance."""
    record = record_on(node, keys.MAINTENANCE, MaintenanceRecord)
    is_ours = record and record.instance == node.instance_id
    return record if record and is_ours else MaintenanceRecord(node.instance_id)
