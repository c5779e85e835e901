"""Limits the rate of Events, and drops repeats. Its record is stored in the state ConfigMap."""

import hashlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from nodetide.cluster.protocol import Event
from nodetide.runtime.reporting.events import EventRecorder, PendingEvent

REPEAT_SECONDS = 300
# A kind is sent only while the minute's Events are fewer than this, so none starves a higher one.
MOST_A_MINUTE = 150
MOST_WITH_PODS_ACTED_ON = 100
MOST_WITH_PODS_LEFT_PENDING = 60

_LONGEST_MESSAGE = 1024
_LONGEST_STEM = 200


class _Record(Struct, omit_defaults=True):
    sent: dict[str, int] = field(default_factory=dict)
    """By digest, when each Event was sent."""
    minute: int = 0
    sent_this_minute: int = 0
    last_pod: tuple[str, str] = ("", "")
    """Pending pods take turns, in the order of their namespaces and names."""


class EventRateLimiter:
    def __init__(self, stored: str, now: float, *, repeats: bool) -> None:
        try:
            record = msgspec.json.decode(stored, type=_Record)
        except (msgspec.DecodeError, RecursionError):
            record = _Record()
        record.sent = {key: at for key, at in record.sent.items() if abs(now - at) < REPEAT_SECONDS}
        if record.minute != (minute := int(now // 60)):
            record.minute, record.sent_this_minute = minute, 0
        self._record, self._now, self._repeats = record, now, repeats

    def encode(self) -> str:
        return msgspec.json.encode(self._record).decode()

    def events(self, recorder: EventRecorder) -> Iterator[Event]:
        """Yields the Events to send, most important first. Each counts as sent once yielded."""
        for _, event in self._within(MOST_A_MINUTE, recorder.of_groups_and_nodes()):
            yield event
        for _, event in self._within(MOST_WITH_PODS_ACTED_ON, recorder.of_pods_acted_on()):
            yield event
        for pending, event in self._within(MOST_WITH_PODS_LEFT_PENDING, self._in_turn(recorder)):
            self._record.last_pod = _sort_key(pending)
            yield event

    def _in_turn(self, recorder: EventRecorder) -> Iterator[PendingEvent]:
        last = self._record.last_pod
        events = recorder.of_pods_left_pending()
        yield from sorted(
            events, key=lambda pending: (_sort_key(pending) <= last, _sort_key(pending))
        )

    def _within(
        self, most: int, items: Iterator[PendingEvent]
    ) -> Iterator[tuple[PendingEvent, Event]]:
        record = self._record
        while record.sent_this_minute < most and (pending := next(items, None)):
            digest = _digest(pending)
            if self._repeats or digest not in record.sent:
                record.sent[digest] = int(self._now)
                record.sent_this_minute += 1
                yield pending, self._event(pending, digest)

    def _event(self, pending: PendingEvent, digest: str) -> Event:
        # With the period in its name, an Event is not doubled even if this record is lost.
        period = int(self._now * 1000 if self._repeats else self._now // REPEAT_SECONDS)
        name = f"{pending.subject.name[:_LONGEST_STEM].rstrip('.-')}.{digest}{period:x}"
        message = pending.message[:_LONGEST_MESSAGE]
        return Event(name, pending.subject, pending.type, pending.reason, message, self._now)


def _sort_key(pending: PendingEvent) -> tuple[str, str]:
    return pending.subject.namespace, pending.subject.name


def _digest(pending: PendingEvent) -> str:
    """Identifies repeats. The status ConfigMap covers many groups, so there the message counts."""
    message = pending.message if pending.subject.kind == "ConfigMap" else ""
    content = msgspec.json.encode([pending.subject, pending.reason, message])
    return hashlib.sha256(content).hexdigest()[:12]
