"""The state ConfigMap, and the versioned JSON in it."""

import logging
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.cluster.protocol import Cluster, ConfigMap, Lease
from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.model.state import GroupState, State
from nodetide.runtime.lock import transitions_once_taken

KEY = "state.json"
VERSION = 1
"""Rises only for a change that older releases cannot read. They skip unknown fields."""

_MOST_BYTES = 1_000_000
_FEWEST_TIMERS = 1000

log = logging.getLogger("nodetide")


class _Version(Struct):
    version: int


class _Stored(Struct):
    version: int
    state: State


class _Owned(Struct, omit_defaults=True):
    groups: tuple[str, ...] = ()
    ordered: dict[str, tuple[str, ...]] = field(default_factory=dict)


def encode_state(state: State) -> str:
    """What is too much for a ConfigMap loses first the parts that are cheapest to learn again."""
    for each in _ever_leaner(state):
        encoded = msgspec.json.encode(_Stored(VERSION, each), order="deterministic")
        if len(encoded) <= _MOST_BYTES:
            break
    if each is not state:
        log.warning("the state is too large for a ConfigMap, so a part of it is not kept")
    return encoded.decode()


def _ever_leaner(state: State) -> Iterator[State]:
    yield state
    yield (state := replace(state, prices={}))
    # The oldest timers run out, their nodes go, and the others then have room.
    oldest = sorted(state.unneeded_since.items(), key=lambda timer: (timer[1], timer[0]))
    yield (state := replace(state, unneeded_since=dict(oldest[:_FEWEST_TIMERS])))
    unshaped = {name: replace(each, shapes={}, awaited=None) for name, each in state.groups.items()}
    yield (state := replace(state, groups=unshaped, daemon_sizes={}))
    bare = {name: _bare(each) for name, each in unshaped.items()}
    yield replace(state, groups=bare, requests={}, drain_failed_at={}, drain_failures={})


def _bare(group: GroupState) -> GroupState:
    order = group.order and replace(group.order, bought_for={}, trial_for=())
    return replace(group, order=order, misses={}, unregistered_since={}, ordered=(), instances=())


def decode_state(text: str) -> State:
    """Raises ValueError."""
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version != VERSION:
            raise ValueError(f"its format is version {version}, and this release reads {VERSION}")
        return msgspec.json.decode(text, type=_Stored).state
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def without_timers(state: State) -> State:
    return replace(state, unneeded_since={}, timers_checked_at=None, idle=None)


def as_inherited(state: State, lease: Lease) -> State:
    """With what the Lease remembers, and without timers from before a stranger's turn."""
    groups = dict(state.groups)
    with suppress(msgspec.DecodeError):
        owned = msgspec.json.decode(lease.owned, type=_Owned)
        for name in (*owned.groups, *owned.ordered):
            recalled = GroupState(joined=name in owned.groups, ordered=owned.ordered.get(name, ()))
            groups.setdefault(name, recalled)
    state, transitions = replace(state, groups=groups), transitions_once_taken(lease)
    if state.lease_transitions == transitions:
        return state
    return replace(without_timers(state), lease_transitions=transitions)


def encode_ownership(state: State) -> str:
    """For the Lease: no Node may be left to show which groups and instances are this cluster's."""
    joined = tuple(name for name, each in state.groups.items() if each.joined)
    ordered = {name: each.ordered for name, each in state.groups.items() if each.ordered}
    return msgspec.json.encode(_Owned(joined, ordered), order="deterministic").decode()


class StateStore:
    """Reads the state, and writes it back only while nobody else has."""

    def __init__(self, cluster: Cluster, namespace: str, *, required: bool = True) -> None:
        """Unless it is `required`, a ConfigMap that cannot be read is only noted in `outage`."""
        self._cluster = cluster
        self._stored = ConfigMap(namespace, keys.STATE_CONFIG_MAP)
        self.state = State()
        self.fault: str | None = None
        """Why what was stored is of no use."""
        self.outage: str | None = None
        """Why it cannot be read or written. `state` is then only in memory."""
        try:
            self._stored = cluster.read_config_map(namespace, self._stored.name) or self._stored
        except (TryLater, Refused) as error:
            if required:
                raise
            self.outage = str(error)
        self._is_read = self.outage is None
        if KEY in self._stored.data:
            try:
                self.state = decode_state(self._stored.data[KEY])
            except ValueError as error:
                place = f"{namespace}/{self._stored.name}"
                self.fault = f"the state in {place} is started afresh: {error}"
        self._saved = self.state

    @property
    def exists(self) -> bool:
        return self._stored.resource_version is not None

    def carry_over(self, earlier: "StateStore") -> None:
        """Takes what an earlier pass of this process knew, unless something newer is stored."""
        is_unchanged = self._stored.resource_version == earlier._stored.resource_version
        if not self._is_read:
            self._stored, self.state = earlier._stored, earlier.state
        elif earlier.outage and is_unchanged:
            self.state = earlier.state

    def note(self, key: str) -> str:
        """What is kept beside the state, and plays no part in a decision."""
        return self._stored.data.get(key, "")

    def save_note(self, key: str, text: str) -> None:
        """Raises Conflict."""
        if not self.outage:
            self._write(self._stored.data | {key: text})

    def save(self, state: State) -> None:
        """Raises Conflict. After any other failure, this and later states stay in memory."""
        if not self.outage and (state != self._saved or self.fault):
            try:
                self._write(self._stored.data | {KEY: encode_state(state)})
                self._saved, self.fault = state, None
            except (TryLater, Refused) as error:
                self.outage = str(error)
        self.state = state

    def _write(self, data: dict[str, str]) -> None:
        if data != self._stored.data:
            self._stored = self._cluster.write_config_map(replace(self._stored, data=data))
