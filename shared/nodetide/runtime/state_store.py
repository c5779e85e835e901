"""Reads and writes the ConfigMap nodetide-state, and the state's backup on the Lease."""

import logging
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.cluster.protocol import Cluster, ConfigMap, Lease
from nodetide.model import keys
from nodetide.model.controls import Pause
from nodetide.model.errors import Refused, TryLater
from nodetide.model.state import GroupState, State
from nodetide.runtime.lease import transitions_once_taken

KEY = "state.json"
VERSION = 1
"""Rises only for a change that older releases cannot read. They skip unknown fields."""

_MOST_BYTES = 999_900
_MOST_BACKUP_BYTES = 200_000
"""An object's annotations may hold 256 KiB."""
_FEWEST_TIMERS = 1000

log = logging.getLogger("nodetide")


class _Version(Struct):
    version: int


class _Stored(Struct):
    version: int
    state: State


class _Backup(Struct, omit_defaults=True):
    """The Lease's annotation nodetide/backup. It is stored, so only add optional fields."""

    state: State = field(default_factory=State)
    """The cluster's own groups and instances, and their misses. The whole state if `supersedes`."""
    supersedes: str | None = None
    """The resourceVersion of the ConfigMap that could not be overwritten."""
    pauses: tuple[Pause, ...] = ()


def encode_state(state: State) -> str:
    return _encoded(_Stored(VERSION, _fitted(state, _MOST_BYTES)))


def _encoded(value: object) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def _fitted(state: State, most_bytes: int) -> State:
    """Returns the state within the size limit, dropping first what is cheapest to learn again."""
    for each in _smaller_and_smaller(state):
        if len(msgspec.json.encode(each)) <= most_bytes:
            break
    if each is not state:
        log.warning("the state is too large for a ConfigMap, so a part of it is not kept")
    return each


def _smaller_and_smaller(state: State) -> Iterator[State]:
    yield state
    yield (state := replace(state, prices={}, revisions=None))
    # The oldest timers are kept: once their nodes are removed, there is space for the others.
    oldest = sorted(state.unneeded_since.items(), key=lambda timer: (timer[1], timer[0]))
    yield (state := replace(state, unneeded_since=dict(oldest[:_FEWEST_TIMERS])))
    groups = {name: replace(each, shapes={}, awaited=None) for name, each in state.groups.items()}
    yield (state := replace(state, groups=groups, daemon_sizes={}))
    bare = {name: _bare(each) for name, each in groups.items()}
    yield replace(state, groups=bare, requests={}, lost={}, drain_failed_at={}, drain_failures={})


def _bare(group: GroupState) -> GroupState:
    order = group.order and replace(group.order, bought_for={}, trial_for=())
    group = replace(group, order=order, reservations=(), misses={})
    return replace(group, unregistered_since={}, ordered=(), instances=())


def _owned(group: GroupState) -> GroupState:
    return GroupState(joined=group.joined, ordered=group.ordered)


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
    """Returns the state with the scale-down and sleep timers reset."""
    return replace(state, unneeded_since={}, timers_checked_at=None, idle=None)


class StateStore:
    """Reads the state once, and writes it back conditionally on its resourceVersion."""

    def __init__(self, cluster: Cluster, namespace: str, *, required: bool = True) -> None:
        """Unless it is `required`, a ConfigMap that cannot be read only sets `outage`."""
        self._cluster = cluster
        self._stored = ConfigMap(namespace, keys.STATE_CONFIG_MAP)
        self.state = State()
        self.fault: str | None = None
        """Why the stored state could not be decoded."""
        self.outage: str | None = None
        """Why it cannot be read or written. `state` is then only in the backup."""
        try:
            self._stored = cluster.read_config_map(namespace, self._stored.name) or self._stored
        except (TryLater, Refused) as error:
            if required:
                raise
            self.outage = str(error)
        self._version = self._stored.resource_version or ""
        self.pauses: tuple[Pause, ...] = ()
        """The pauses as last read, which apply while their ConfigMap cannot be read."""
        if KEY in self._stored.data:
            try:
                self.state = decode_state(self._stored.data[KEY])
            except ValueError as error:
                place = f"{namespace}/{self._stored.name}"
                self.fault = f"the state in {place} is reset: {error}"
        self._saved = self.state

    @property
    def exists(self) -> bool:
        return self._stored.resource_version is not None

    def inherit(self, lease: Lease) -> None:
        """Merges the Lease's backup, and resets the timers if another autoscaler has held it."""
        try:
            backup = msgspec.json.decode(lease.backup, type=_Backup)
        except msgspec.DecodeError:
            backup = _Backup()
        self.pauses = backup.pauses
        is_unread = self.outage is not None
        if backup.supersedes is not None and (is_unread or backup.supersedes == self._version):
            self.state, self._version = backup.state, backup.supersedes
        else:
            # Deleting the ConfigMap is how a user clears the misses, so they are not restored.
            known = backup.state.groups
            known = known if is_unread else {name: _owned(each) for name, each in known.items()}
            self.state = replace(self.state, groups=known | self.state.groups)
        if self.state.lease_transitions != (transitions := transitions_once_taken(lease)):
            self.state = replace(without_timers(self.state), lease_transitions=transitions)

    def backup(self) -> str:
        """Returns the backup: what must survive the ConfigMap's loss, or all during an outage."""
        if self.outage:
            state = _fitted(self.state, _MOST_BACKUP_BYTES)
            return _encoded(_Backup(state, self._version, self.pauses))
        groups = {
            name: replace(_owned(each), configuration=each.configuration, misses=each.misses)
            if each.misses
            else _owned(each)
            for name, each in self.state.groups.items()
            if each.joined or each.ordered or each.misses
        }
        if len(msgspec.json.encode(groups)) > _MOST_BACKUP_BYTES:
            groups = {name: _owned(each) for name, each in groups.items()}
        return _encoded(_Backup(State(groups=groups), pauses=self.pauses))

    def note(self, key: str) -> str:
        """Returns another key of the ConfigMap, such as the record of the Events sent."""
        return self._stored.data.get(key, "")

    def save_note(self, key: str, text: str) -> None:
        """Writes another key of the ConfigMap. Raises Conflict."""
        if not self.outage:
            self._write(self._stored.data | {key: text})

    def save(self, state: State) -> None:
        """Writes the state if it has changed. Raises Conflict; other failures set `outage`."""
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
            self._version = self._stored.resource_version or ""
