"""What a cloud's event says, whichever cloud sent it. It is a hint: the cloud's APIs decide."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

NoticeKind = Literal[
    "terminate-hook",
    "launch-hook",
    "launch-failed",
    "interruption",
    "maintenance",
    "maintenance-off",
    "stopping",
    "rebalance",
    "group-changed",
]


class Notice(Struct, frozen=True):
    kind: NoticeKind
    at: float
    instance: str = ""
    group: str = ""
    """Empty where the event names none."""
    deadline: float | None = None
    """When the cloud will stop or terminate the instance."""
    detail: str = ""
    event: str = ""
    """The cloud's id for a maintenance, which stays when that is moved or cancelled."""

    def __str__(self) -> str:
        when = f"due {date_of(self.deadline)}" if self.deadline else f"sent {date_of(self.at)}"
        return f"the {self.kind} notice for {self.instance} ({when})"


Effect = Literal["terminate", "stop", "reboot"]

_WORDS: dict[Effect, tuple[str, ...]] = {
    "terminate": ("TERMINAT", "SHUTTING-DOWN", "PREEMPT"),
    # A retired instance is stopped, unless its root volume is an instance store.
    "stop": ("STOP", "HIBERNAT", "RETIRE"),
    "reboot": ("REBOOT",),
}
_USUAL_EFFECTS: dict[str, Effect] = {"maintenance": "reboot", "stopping": "stop"}


def effect_of(kind: str, detail: str) -> Effect:
    """What happens to the instance, by the cloud's code. Unknown maintenance is a reboot."""
    named = (each for each, words in _WORDS.items() if any(w in detail.upper() for w in words))
    return next(named, _USUAL_EFFECTS.get(kind, "terminate"))


def date_of(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
