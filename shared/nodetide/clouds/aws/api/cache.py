"""Caches reads, so that a pass in a warm function only has to list the groups.

Threads share it while the groups are read. What several of them need is fetched once.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.clouds.aws.api.failures import Rejected
from nodetide.model.errors import Refused, TryLater, Unreachable

T = TypeVar("T")

CHANGEABLE = 50.0
"""The lifetime of what can change. Under a minute, so each scheduled invocation reads it again."""
FIXED = 6 * 3600.0
"""The lifetime of what never changes. It expires so that a long run drops what is unused."""

_ZONAL_SHIFT = "arc-zonal-shift"
_NO_ROUTE_SECONDS = 300.0
"""How long zonal shifts are not read if their service has never answered, as in a private VPC
without its endpoint. Passes go on without it, and each would otherwise wait for its timeouts."""


class Cache:
    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._entries: dict[Hashable, tuple[float, Any]] = {}
        """By key, the expiry time and the value."""
        self._unreachable: dict[str, tuple[float, str]] = {}
        """By service, until when it is not called, and why."""
        self._has_answered: set[str] = set()
        self._failures: dict[Hashable, TryLater | Refused] = {}
        self._fetching: dict[Hashable, threading.Lock] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def start_reading(self) -> None:
        """Drops what has expired, and lets failed reads be tried again."""
        now = self.clients.clock.now()
        self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > now}
        self._unreachable = {key: each for key, each in self._unreachable.items() if each[0] > now}
        self._failures, self._fetching = {}, {}

    def get(self, service: str, key: Hashable, lifetime: float, fetch: Callable[[], T]) -> T:
        """The cached value, or a fetched one. A failure is repeated until `start_reading`."""
        with self._fetching.setdefault(key, threading.Lock()):
            if key in self._failures:
                raise self._failures[key]
            if key not in self._entries:
                expires_at = self.clients.clock.now() + lifetime
                try:
                    self.put(key, self.uncached(service, fetch), expires_at)
                except (TryLater, Refused) as error:
                    self._failures[key] = error
                    raise
        value: T = self._entries[key][1]
        return value

    def get_if_exists(self, action: str, purpose: str, key: str, /, **parameters: str) -> Json:
        """As `Clients.read_reply`, but cached, and empty if the resource does not exist."""

        def fetch() -> Json:
            try:
                return self.clients.read_reply(action, purpose, key, **parameters)
            except Rejected as error:
                if error.code != "ResourceNotFoundException":
                    raise
                return {}

        return self.get(action.partition(":")[0], (action, *parameters.values()), CHANGEABLE, fetch)

    def put(self, key: Hashable, value: object, expires_at: float) -> None:
        self._entries[key] = (expires_at, value)

    def forget(self, *keys: Hashable) -> None:
        for key in keys:
            self._entries.pop(key, None)

    def uncached(self, service: str, fetch: Callable[[], T]) -> T:
        """Fetches, unless the service is unreachable: each group would wait for its timeouts."""
        if service in self._unreachable:
            why = self._unreachable[service][1]
            raise Unreachable(f"{service} did not answer a recent call ({why})")
        try:
            fetched = fetch()
        except Unreachable as error:
            until = 0.0
            if service == _ZONAL_SHIFT:
                # If it has answered before, the cause may be the outage that a shift is for.
                pause = CHANGEABLE if service in self._has_answered else _NO_ROUTE_SECONDS
                until = self.clients.clock.now() + pause
            self._unreachable[service] = (until, str(error))
            raise
        self._has_answered.add(service)
        return fetched
