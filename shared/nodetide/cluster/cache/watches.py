"""One watch: the changes to a kind after some version, in order."""

import math
from collections import deque
from contextlib import closing
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NoReturn

import msgspec

from nodetide.cluster.client.api import Api, Reply
from nodetide.cluster.client.failures import Call, Rejected, Status
from nodetide.cluster.kinds import Kind
from nodetide.cluster.wire.common import Wire
from nodetide.model.errors import TryLater

_REPLAY_SECONDS = 0.1
"""A server sends what its cache holds as soon as it has accepted a watch."""
_GRACE_SECONDS = 2
"""A watch that the server has not ended so long after its time counts as broken."""


class Event(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class Expired(Exception):
    """The server no longer has the changes after that version."""


class Ended(Exception):
    """No more events will come."""

    def __init__(self, *, on_time: bool = False) -> None:
        self.on_time = on_time
        """Whether the server ended it when it was asked to, and so it worked until then."""


_decode_event = msgspec.json.Decoder(Event).decode


class Watch:
    """An open watch. It has a thread of its own, so that many can be open and none blocks."""

    def __init__(self, api: Api, kind: Kind, version: int, seconds: int) -> None:
        """The server ends it after `seconds`, and sends a bookmark about two seconds before."""
        self._api = api
        self._arrived: SimpleQueue[list[bytes] | Exception] = SimpleQueue()
        self._lines: deque[bytes] = deque()
        self._reply: Reply | None = None
        self._replayed_at = math.inf
        self._is_closed = False
        Thread(target=self._run, args=(kind, version, seconds), daemon=True).start()

    def next(self, until: float, *, replayed: bool = True) -> Event | None:
        """Returns the next event, or None at `until`. If `replayed`, it also awaits the replay.

        Raises Ended, Expired, whatever kept it from opening, and DecodeError for a line that is
        no event. The watch cannot be used after that.
        """
        while not self._lines:
            left = (max(until, self._replayed_at) if replayed else until) - self._api.clock.now()
            try:
                # Opening has a time limit of its own, and always leaves something in the queue.
                arrived = self._arrived.get(timeout=None if left == math.inf else max(left, 0))
            except Empty:
                return None
            if isinstance(arrived, Exception):
                raise arrived
            self._lines.extend(filter(None, arrived))
        event = _decode_event(self._lines.popleft())
        if event.type != "ERROR":
            return event
        raise Expired if msgspec.json.decode(event.object, type=Status).code == 410 else Ended()

    def close(self) -> None:
        self._is_closed = True
        if self._reply is not None:
            self._reply.interrupt()

    def _run(self, kind: Kind, version: int, seconds: int) -> None:
        query = {
            "watch": "true",
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        try:
            with closing(self._api.stream(Call("watch", kind.api, kind.name), query)) as reply:
                self._reply = reply
                self._receive(reply, seconds)
        except Exception as error:
            is_expired = isinstance(error, Rejected) and error.status.code == 410
            self._arrived.put(Expired() if is_expired else error)

    def _receive(self, reply: Reply, seconds: int) -> NoReturn:
        now, unfinished = self._api.clock.now, b""
        due, until = now() + seconds, self._api.within(seconds + _GRACE_SECONDS)
        self._replayed_at = now() + _REPLAY_SECONDS
        self._arrived.put([])
        try:
            while not self._is_closed and (chunk := reply.chunk(until)):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                self._arrived.put(lines)
        except TryLater:
            raise Ended from None
        raise Ended(on_time=now() >= due - 1)
