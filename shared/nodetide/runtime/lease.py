"""Leader election on Cluster Autoscaler's own Lease, which one invocation holds at a time."""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import WRITE_SECONDS
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, NodetideError, TryLater
from nodetide.settings import Settings

_OWN_PREFIX = "nodetide-"
_CLOCK_SKEW = 2.0
"""Expiry is judged from a timestamp that another clock wrote."""

_LONGEST_UNCHANGED_WAIT = 15.0
"""Another holder's clock may be far off, so its expired Lease must also stay unchanged so long."""


class LeaseLost(TryLater):
    """The Lease has another holder: write nothing more."""


def transitions_once_taken(lease: Lease) -> int:
    """Returns leaseTransitions as it will be once nodetide takes the Lease.

    Invocations of nodetide do not count, so a change shows that another autoscaler has held it.
    """
    return lease.transitions + is_held_by_another(lease)


def is_held_by_another(lease: Lease) -> bool:
    """Whether the holder is something other than nodetide, such as Cluster Autoscaler."""
    return bool(lease.holder) and not lease.holder.startswith(_OWN_PREFIX)


class LeaseLock:
    """Takes, renews and releases the Lease, under an identity that is new for each lock."""

    def __init__(self, cluster: Cluster, settings: Settings, clock: Clock) -> None:
        self._cluster, self._clock = cluster, clock
        self._place = settings.namespace, settings.leader_elect_resource_name
        self._identity = f"{_OWN_PREFIX}{uuid.uuid4().hex[:16]}"
        shortest = WRITE_SECONDS + 2 * _CLOCK_SKEW
        self.duration = math.ceil(max(settings.leader_elect_lease_duration, shortest))
        self.renew_every = min(settings.leader_elect_renew_deadline / 2, self.duration / 3)
        self._held: Lease | None = None
        self._seen = Lease(*self._place)
        self._unchanged_since = clock.now()
        self._seen_renewed = False
        self.previous_renewal = 0.0
        """When the Lease was last renewed before we took it."""

    @property
    def is_held(self) -> bool:
        return self._held is not None

    @property
    def held(self) -> Lease | None:
        return self._held

    def read(self) -> Lease:
        lease = self._cluster.read_lease(*self._place) or Lease(*self._place)
        if (lease.holder, lease.renewed_at) != (self._seen.holder, self._seen.renewed_at):
            self._seen_renewed = lease.holder == self._seen.holder
            self._seen, self._unchanged_since = lease, self._clock.now()
        return lease

    def is_free(self, lease: Lease) -> bool:
        """Whether the Lease, as `read` last returned it, may be taken."""
        if lease.holder in ("", self._identity):
            return True
        unchanged_for = self._clock.now() - self._unchanged_since
        if is_held_by_another(lease):
            required = min(lease.duration_seconds or math.inf, _LONGEST_UNCHANGED_WAIT)
            return self._has_expired(lease) and unchanged_for >= required
        return self._has_expired(lease) or unchanged_for > lease.duration_seconds + _CLOCK_SKEW

    def why_not_ours(self, lease: Lease) -> str | None:
        """Returns the reason for standby, if another autoscaler holds the Lease."""
        if is_held_by_another(lease) and (self._seen_renewed or not self._has_expired(lease)):
            return f"{lease.holder} holds the Lease {'/'.join(self._place)}"
        return None

    def was_ours_within(self, seconds: float) -> bool:
        """Whether nodetide has held it so recently. A released Lease keeps its last renewal."""
        lease = self.read()
        return (
            not is_held_by_another(lease) and self._clock.now() - (lease.renewed_at or 0) < seconds
        )

    def take(self, lease: Lease) -> bool:
        """Takes the Lease. Returns False if it has changed since it was read as `lease`."""
        now = self._clock.now()
        wanted = replace(
            lease,
            holder=self._identity,
            duration_seconds=self.duration,
            acquired_at=now,
            renewed_at=now,
            transitions=transitions_once_taken(lease),
        )
        try:
            self._held = self._cluster.write_lease(wanted)
        except Conflict:
            return False
        self.previous_renewal = lease.renewed_at or 0.0
        return True

    def ensure(self, seconds: float = 0.0) -> None:
        """Renews the Lease if needed, so that it lasts so many seconds more. Otherwise raises."""
        for attempt in range(3):
            if self._held is None:
                break
            age = self._clock.now() - (self._held.renewed_at or 0)
            is_due = attempt == 0 and not 0 <= age < self.renew_every
            if not is_due and age + seconds < self.duration:
                return
            self._write(replace(self._held, renewed_at=self._clock.now()))
        if self._held is None:
            raise LeaseLost(f"the Lease {'/'.join(self._place)} was lost to another holder")
        raise TryLater("the API server is too slow to keep the Lease")

    def back_up(self, text: str, *, at_once: bool) -> None:
        """Stores the state's backup on the Lease: `at_once`, or else with the next write."""
        if self._held and self._held.backup != text:
            self._held = replace(self._held, backup=text)
            if at_once:
                self._write(replace(self._held, renewed_at=self._clock.now()))

    def renew_if_held(self) -> None:
        if self.is_held:
            self.ensure()

    @contextmanager
    def renewing(self) -> Iterator[None]:
        """Renews a held Lease in the background during the block, which must not write it."""

        def renew() -> None:
            with suppress(NodetideError):  # `ensure` below raises an error that lasts.
                self.renew_if_held()

        was_held = self.is_held
        with self._clock.repeating(self.renew_every / 4, renew):
            yield
        if was_held:
            self.ensure()

    def release(self) -> None:
        for _ in range(2):
            if self._held and self._held.holder:
                self._write(replace(self._held, holder=""))
        self._held = None

    def _has_expired(self, lease: Lease) -> bool:
        return self._clock.now() > (lease.renewed_at or 0) + lease.duration_seconds + _CLOCK_SKEW

    def _write(self, lease: Lease) -> None:
        try:
            self._held = self._cluster.write_lease(lease)
        except Conflict:
            # The change may be a write of our own whose reply was lost.
            current = self.read()
            self._held = current if current.holder == self._identity else None
