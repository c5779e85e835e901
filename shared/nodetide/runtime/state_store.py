"""The state ConfigMap, and the versioned JSON in it."""

import logging
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodetide.cluster.protocol import Cluster, ConfigMap
from nodetide.model import keys
from nodetide.model.state import GroupState, State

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
    return replace(group, order=order, misses={}, unregistered_since={}, ordered=())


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


def as_inherited(state: State, transitions: int) -> State:
    """Nobody vouches for the timers of a state that was stored before a stranger's turn."""
    if state.lease_transitions == transitions:
        return state
    return replace(without_timers(state), lease_transitions=transitions)


class StateStore:
    """Reads the state, and writes it back only while nobody else has."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._stored = cluster.read_config_map(namespace, keys.STATE_CONFIG_MAP) or ConfigMap(
            namespace, keys.STATE_CONFIG_MAP
        )
        self.state = State()
        self.fault: str | None = None
        if KEY in self._stored.data:
            try:
                self.state = decode_state(self._stored.data[KEY])
            except ValueError as error:
                self.fault = (
                    f"the state in {namespace}/{keys.STATE_CONFIG_MAP} is started afresh: {error}"
                )

    def note(self, key: str) -> str:
        """What is kept beside the state, and plays no part in a decision."""
        return self._stored.data.get(key, "")

    def save_note(self, key: str, text: str) -> None:
        """Raises Conflict."""
        data = self._stored.data | {key: text}
        self._stored = self._cluster.write_config_map(replace(self._stored, data=data))

    def save(self, state: State) -> None:
        """Raises Conflict."""
        if state == self.state and not self.fault:
            return
        data = self._stored.data | {KEY: encode_state(state)}
        if data != self._stored.data:
            self._stored = self._cluster.write_config_map(replace(self._stored, data=data))
        self.state, self.fault = state, None
