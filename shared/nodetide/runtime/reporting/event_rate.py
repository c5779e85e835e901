"""Which Events may be sent now. The record of those sent outlives the process."""

import hashlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from nodetide.cluster.protocol import Event
from nodetide.runtime.reporting.events import EventRecorder, PendingEvent

REPEAT_SECONDS = 300
# A kind is sent only while the minute's Events are fewer than this, so none starves a higher one.
MOST_A_MINUTE = 150
MOST_WITH_PODS_ACTED_FOR = 100
MOST_WITH_PODS_LEFT_WAITING = 60

_LONGEST_MESSAGE = 1024
_LONGEST_STEM = 200


class _Record(Struct, omit_defaults=True):
    sent: dict[str, int] = field(default_factory=dict)
    """When, by digest."""
    minute: int = 0
    sent_this_minute: int = 0
    last_pod: tuple[str, str] = ("", "")
    """Waiting pods take turns, in the order of their namespaces and names."""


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
        """The most important first. Each counts as sent once it is taken."""
        for _, event in self._within(MOST_A_MINUTE, recorder.of_groups_and_nodes()):
            yield event
        for _, event in self._within(MOST_WITH_PODS_ACTED_FOR, recorder.of_pods_acted_for()):
            yield event
        for news, event in self._within(MOST_WITH_PODS_LEFT_WAITING, self._in_turn(recorder)):
            self._record.last_pod = _place(news)
            yield event

    def _in_turn(self, recorder: EventRecorder) -> Iterator[PendingEvent]:
        last = self._record.last_pod
        waiting = recorder.of_pods_left_waiting()
        yield from sorted(waiting, key=lambda news: (_place(news) <= last, _place(news)))

    def _within(
        self, most: int, items: Iterator[PendingEvent]
    ) -> Iterator[tuple[PendingEvent, Event]]:
        record = self._record
        while record.sent_this_minute < most and (news := next(items, None)):
            digest = _digest(news)
            if self._repeats or digest not in record.sent:
                record.sent[digest] = int(self._now)
                record.sent_this_minute += 1
                yield news, self._event(news, digest)

    def _event(self, news: PendingEvent, digest: str) -> Event:
        # With the period in its name, an Event is not doubled even if this record is lost.
        period = int(self._now * 1000 if self._repeats else self._now // REPEAT_SECONDS)
        name = f"{news.subject.name[:_LONGEST_STEM].rstrip('.-')}.{digest}{period:x}"
        message = news.message[:_LONGEST_MESSAGE]
        return Event(name, news.subject, news.type, news.reason, message, self._now)


def _place(news: PendingEvent) -> tuple[str, str]:
    return news.subject.namespace, news.subject.name


def _digest(news: PendingEvent) -> str:
    """The status ConfigMap speaks for many groups and nodes, so there the message counts too."""
    message = news.message if news.subject.kind == "ConfigMap" else ""
    return hashlib.sha256(msgspec.json.encode([news.subject, news.reason, message])).hexdigest()[
        :12
    ]
