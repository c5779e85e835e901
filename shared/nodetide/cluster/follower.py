"""Keeps one kind in the store up to date, by watching where it can and listing where it must."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from nodetide.cluster import lists
from nodetide.cluster.api import Api
from nodetide.cluster.kinds import Kind
from nodetide.cluster.memory import ShortOfMemory
from nodetide.cluster.odd import Reader
from nodetide.cluster.store import Entry, ObjectStore
from nodetide.cluster.watches import Event, Expired, Watch
from nodetide.cluster.wire.common import Wire

# The server's cache can move on with no change to this kind, and then only a bookmark shows that
# nothing is missing. This is the shortest watch that gets one.
_CATCH_UP_SECONDS = 3
_PATIENCE_SECONDS = _CATCH_UP_SECONDS + 2
_FRUITLESS_WATCHES = 2
_MOMENT_SECONDS = 0.01
SILENCE_SECONDS = 0.1


class _Version(Wire, frozen=True):
    resource_version: str


class _Bookmark(Wire, frozen=True):
    metadata: _Version


class Follower:
    """Whatever fails, the store holds the kind exactly as it was at `version`, if that is set."""

    def __init__(self, api: Api, kind: Kind, store: ObjectStore) -> None:
        self.version: int | None = None
        """None when only a list will do."""
        self._api = api
        self.kind = kind
        self._store = store
        self._read = Reader(kind)
        self._translate = partial(store.entry, kind.name)
        self._watch: Watch | None = None
        self._unfinished: lists.Listing[Entry] | None = None
        self._opened_at = 0.0
        self._cached = 0
        self._written = 0
        self._awaited: list[Callable[[], bool]] = []

    def expect_version(self, version: int) -> None:
        """Catching up will include a write of ours, even if the server's cache lags behind it."""
        self._written = max(self._written, version)

    def expect(self, is_visible: Callable[[], bool]) -> None:
        """The same, for a write whose reply names no version."""
        self._awaited.append(is_visible)

    def start_catching_up(self) -> None:
        """Fixes the goal and opens the watch, so that all kinds can wait for bookmarks at once."""
        before, self._cached = self._cached, lists.cached_version(self._api, self.kind)
        if self.version is None:
            return
        # After etcd is restored from a backup, a watch from a later version just stays silent.
        if self._cached < before and lists.stored_version(self._api, self.kind) < self.version:
            self.version = None
        elif not self._is_caught_up():
            self.open(_CATCH_UP_SECONDS)

    def catch_up_hastily(self, silent_at: float) -> None:
        """Takes a watch that has fallen silent for one with nothing to send, without the proof.

        A server sends what its cache holds at once. Our own writes are still waited for.
        """
        until = self._api.within(max(silent_at - self._api.clock.now(), _MOMENT_SECONDS))
        while not self._is_caught_up() and self.advance(until):
            until = self._api.within(SILENCE_SECONDS)
        is_silent = until <= self._api.clock.now() < self._api.deadline
        if is_silent and self.version is not None:
            self._cached = min(self._cached, self.version)
        self.finish_catching_up()

    def finish_catching_up(self) -> None:
        if self._unfinished:
            self.relist()
        fruitless = 0
        while self.version is not None and not self._is_caught_up():
            if fruitless == _FRUITLESS_WATCHES:
                self.version = None
                break
            before = self.version
            self.open(_CATCH_UP_SECONDS)
            # From its opening, so that the watches of all kinds share one wait.
            left = self._opened_at + _PATIENCE_SECONDS - self._api.clock.now()
            until = self._api.within(max(left, SILENCE_SECONDS))
            while not self._is_caught_up() and self.advance(until):
                pass
            if self._api.clock.now() < self._api.deadline:
                fruitless += self.version == before or self._has_only_awaited_left()
                if self.version == before and self._api.clock.now() >= until:
                    # The server would have ended a watch that works.
                    fruitless = _FRUITLESS_WATCHES
        self.close()
        if self.version is None:
            self.relist()
        self._awaited.clear()

    def relist(self) -> None:
        begun, self._unfinished = self._unfinished, None
        try:
            if begun is None:
                listing = lists.list_all(self._api, self.kind, self._translate)
            else:
                listing = lists.list_rest(self._api, self.kind, self._translate, begun)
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
            self._cached = min(self._cached, listing.version)
            self._written = 0

    def open(self, seconds: int) -> None:
        if self._watch is None and self.version is not None:
            self._watch = Watch(self._api, self.kind, self.version, seconds)
            self._opened_at = self._api.clock.now()

    def advance(self, until: float, on_put: Callable[[Any], None] | None = None) -> bool:
        """Applies the open watch's next event. False, with the watch closed, if none came."""
        try:
            if self._watch is not None and (event := self._watch.next(until)):
                self._apply(event, on_put)
                return True
        except (Expired, ValueError, msgspec.DecodeError):
            self.version = None
        self.close()
        return False

    def close(self) -> None:
        if self._watch is not None:
            self._watch.close()
            self._watch = None

    def _has_reached_goal(self) -> bool:
        return self.version is not None and self.version >= max(self._cached, self._written)

    def _has_only_awaited_left(self) -> bool:
        """On a busy cluster, other events would keep a wait for a lost write going for ever."""
        return self._has_reached_goal() and bool(self._awaited)

    def _is_caught_up(self) -> bool:
        return self._has_reached_goal() and all(is_visible() for is_visible in self._awaited)

    def _apply(self, event: Event, on_put: Callable[[Any], None] | None) -> None:
        if event.type == "BOOKMARK":
            mark = msgspec.json.decode(event.object, type=_Bookmark).metadata
            self.version = max(self.version or 0, int(mark.resource_version))
            return
        source, entry = self._read(event.object, self._translate)
        metadata = source.metadata
        version = int(metadata.resource_version)
        if event.type == "DELETED" or entry is None:
            self._store.delete(self.kind.name, metadata.namespace, metadata.name)
        else:
            self._store.put_entry(self.kind.name, entry)
            if on_put:
                on_put(entry[1])
        self.version = version
