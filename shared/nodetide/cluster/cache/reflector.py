"""Keeps one kind in the store up to date, by watching from its last resourceVersion or listing."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from nodetide.cluster.cache import lists
from nodetide.cluster.cache.malformed import Reader
from nodetide.cluster.cache.store import Entry, ObjectStore
from nodetide.cluster.cache.watches import Ended, Event, Expired, Watch
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Rejected
from nodetide.cluster.kinds import ESSENTIAL_KINDS, Kind
from nodetide.cluster.protocol import ShortOfMemory
from nodetide.cluster.wire.common import Wire
from nodetide.model.errors import NodetideError

# The server's cache can move on with no change to this kind, and then only a bookmark shows that
# nothing is missing. This is the shortest watch that gets one.
_CATCH_UP_SECONDS = 3
_SILENT_WATCH_SECONDS = _CATCH_UP_SECONDS + 2
_WATCHES_WITHOUT_PROGRESS = 2
_OWN_WRITE_SECONDS = 1.0
# A connection can die in silence, which shows only when its watch fails to end.
_ESSENTIAL_WATCH_SECONDS = 20
_OTHER_WATCH_SECONDS = 60


class _Version(Wire, frozen=True):
    resource_version: str


class _Bookmark(Wire, frozen=True):
    metadata: _Version


class Reflector:
    """Like client-go's Reflector, but it can resume after the process was frozen.

    Whatever fails, the store holds the kind exactly as it was at `version`, if that is set.
    `catch_up` verifies with the server that no change is missing. `keep_watching` then keeps a
    watch open, and the kind counts as verified for as long as the watches work.
    """

    def __init__(self, api: Api, kind: Kind, store: ObjectStore) -> None:
        self.version: int | None = None
        """The resourceVersion that the store is at. None if the kind must be listed."""
        self.api, self.kind = api.copy(), kind
        self.on_put: Callable[[Any], None] = lambda _: None
        """Is called with each object that a watch adds or changes."""
        self._is_essential = kind.name in ESSENTIAL_KINDS
        self._store = store
        self._read = Reader(kind)
        self._translate = partial(store.entry, kind.name)
        self._watch: Watch | None = None
        self._is_verified = False
        self._unfinished: lists.Listing[Entry] | None = None
        # The goal of catching up: the version of the server's cache, and our own writes.
        self._cached = 0
        self._written = 0
        self._awaited: list[Callable[[], bool]] = []

    @property
    def is_watching(self) -> bool:
        return self._is_verified and self._watch is not None

    def expect_version(self, version: int) -> None:
        """Makes catching up wait for a write of ours, even if the server's cache lags."""
        self._written = max(self._written, version)

    def expect(self, is_visible: Callable[[], bool]) -> None:
        """Like `expect_version`, for a write whose reply names no version."""
        self._awaited.append(is_visible)

    def start_over(self) -> None:
        """Makes the next `catch_up` list the kind."""
        self.close()
        self.version = None

    def apply_arrived(self) -> None:
        """Applies the events that the open watch has received. Never waits."""
        while self.advance(-math.inf, replayed=False):
            pass

    def keep_watching(self) -> None:
        """Applies the changes that have arrived, and leaves a watch open. Never waits."""
        self.apply_arrived()
        if self._watch is None and (self._is_verified or self._is_essential):
            self._open(_ESSENTIAL_WATCH_SECONDS if self._is_essential else _OTHER_WATCH_SECONDS)

    def has_kept_up(self) -> bool:
        """Applies the open watch's events, and returns whether `catch_up` can be skipped.

        It does not wait for a bookmark: 0.1 s of silence on a new watch counts as up to date.
        """
        if not self.is_watching:
            return False
        while self.advance(-math.inf):
            pass
        self._advance_to_goal(_OWN_WRITE_SECONDS)
        if not (self._is_verified and self._is_caught_up()):
            return False
        self._awaited.clear()
        return True

    def catch_up(self) -> None:
        """Brings the kind to where the server's cache is now, with our own writes."""
        self.close()
        try:
            self._set_goal()
            if self._unfinished:
                self.relist()
            self._watch_to_goal()
            if self.version is None:
                self.relist()
        finally:
            self.close()
        self._awaited.clear()
        self._is_verified = True

    def relist(self) -> None:
        """Replaces the kind's objects by a list, continuing one that ran out of time."""
        begun, self._unfinished = self._unfinished, None
        api, kind, check = self.api, self.kind, self._store.check_memory
        try:
            if begun is None:
                listing = lists.list_all(api, kind, self._translate, check_memory=check)
            else:
                listing = lists.list_rest(api, kind, self._translate, begun, check)
        except lists.Unfinished as unfinished:
            self._unfinished = unfinished.listing
            raise
        except ShortOfMemory:
            # The new list may fit where the outdated one was.
            self._store.forget(self.kind.name)
            raise
        self._store.replace_all(self.kind.name, dict(listing.items))
        self.version = listing.version
        # A list that was begun earlier shows that earlier moment, and has yet to catch up.
        if listing is not begun:
            self._cached, self._written = min(self._cached, listing.version), 0

    def advance(self, until: float, *, replayed: bool = True) -> bool:
        """Applies the open watch's next event. False if none came by `until`, or none will."""
        if self._watch is None:
            return False
        try:
            if event := self._watch.next(until, replayed=replayed):
                self._apply(event)
            return event is not None
        except Ended as ended:
            is_verified = self._is_verified and ended.on_time
            self.close()
            self._is_verified = is_verified
        except (Expired, ValueError, msgspec.DecodeError):
            self.start_over()
        except (Rejected, NodetideError):
            # Catching up will meet the same fault, and a pass can do without most kinds.
            is_reported = self._is_essential or not self._is_verified
            self.close()
            if is_reported:
                raise
        return False

    def close(self) -> None:
        if self._watch is not None:
            self._watch.close()
        self._watch, self._is_verified = None, False

    def _open(self, seconds: int) -> None:
        if self.version is not None:
            self._watch = Watch(self.api, self.kind, self.version, seconds)

    def _set_goal(self) -> None:
        before, self._cached = self._cached, lists.cached_version(self.api, self.kind)
        if self.version is None or self._cached >= before:
            return
        # After etcd is restored from a backup, a watch from a later version just stays silent.
        if lists.stored_version(self.api, self.kind) < self.version:
            self.version = None

    def _watch_to_goal(self) -> None:
        """Watches until caught up. If watches make no progress, clears `version`."""
        stalled = 0
        while self.version is not None and not self._is_caught_up():
            start = self.version
            self._open(_CATCH_UP_SECONDS)
            self._advance_to_goal(_SILENT_WATCH_SECONDS)
            # The server would have ended a watch that works.
            is_silent = self._watch is not None and self.version == start
            self.close()
            stalled += self.version == start or self._has_only_awaited_left()
            should_list = is_silent or stalled >= _WATCHES_WITHOUT_PROGRESS
            if should_list and not self._is_caught_up() and self.api.has_time_left():
                self.version = None

    def _advance_to_goal(self, seconds: float) -> None:
        until = self.api.within(seconds)
        while not self._is_caught_up() and self.advance(until) and self.api.clock.now() < until:
            pass

    def _has_reached_goal(self) -> bool:
        return self.version is not None and self.version >= max(self._cached, self._written)

    def _has_only_awaited_left(self) -> bool:
        """On a busy cluster, other events would keep a wait for a lost write going for ever."""
        return self._has_reached_goal() and bool(self._awaited)

    def _is_caught_up(self) -> bool:
        return self._has_reached_goal() and all(is_visible() for is_visible in self._awaited)

    def _apply(self, event: Event) -> None:
        if event.type == "BOOKMARK":
            bookmark = msgspec.json.decode(event.object, type=_Bookmark).metadata
            self.version = max(self.version or 0, int(bookmark.resource_version))
            return
        source, entry = self._read(event.object, self._translate)
        metadata = source.metadata
        version = int(metadata.resource_version)
        if event.type == "DELETED" or entry is None:
            self._store.delete(self.kind.name, metadata.namespace, metadata.name)
        else:
            self._store.put_entry(self.kind.name, entry)
            self.on_put(entry[1])
        self.version = version
