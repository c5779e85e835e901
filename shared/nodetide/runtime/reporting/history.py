"""Reads and writes the ConfigMap nodetide-history. No decision depends on it."""

import base64
import gzip
import logging
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodetide.cluster.protocol import Cluster, ConfigMap
from nodetide.model import keys
from nodetide.model.errors import Conflict
from nodetide.settings import Settings

KEY = "history.json.gz.base64"
MOST_ENTRIES = 20_000
MOST_BYTES = 500_000

SCALE_UP, SCALE_UP_CANCELLED, JOINED = "scale-up", "scale-up-cancelled", "joined"
DRAIN, DRAIN_CANCELLED, DETACHED, REMOVED = "drain", "drain-cancelled", "detached", "removed"
POD_RELEASED, POD_RESTORED = "pod-released", "pod-restored"

_MOST_JSON_BYTES = 30_000_000
_TRIES = 3
_CLOCK_SKEW = 5

log = logging.getLogger("nodetide")


class Entry(Struct, frozen=True):
    """One line of the history. It is stored, so only add optional fields."""

    at: int
    event: str
    group: str = ""
    node: str = ""
    instance: str = ""
    reason: str = ""
    size: int = 0
    """How much a scale-up adds to its group's size, or a node that has joined counts for."""
    group_name: str = ""
    """The group's display name, if it has one."""
    cause: str = ""
    """For a drain or a removal, one of REMOVAL_REASONS."""

    @property
    def key(self) -> Hashable:
        """Equal for two reports of one thing."""
        reason = "" if self.event == JOINED else self.reason
        return self.at, self.event, self.instance or self.group, reason


def decode_history(stored: ConfigMap | None) -> list[Entry]:
    """Returns the entries, oldest first. Raises ValueError."""
    if not (stored and stored.data.get(KEY)):
        return []
    try:
        inflate = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress
        text = inflate(base64.b64decode(stored.data[KEY]), _MOST_JSON_BYTES)
        return msgspec.json.decode(text, type=list[Entry])
    except (zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def encode_history(entries: list[Entry]) -> str:
    """Encodes the entries, dropping the oldest if they do not all fit."""
    entries = entries[-MOST_ENTRIES:]
    while True:
        data = msgspec.json.encode(entries)
        text = base64.b64encode(gzip.compress(data, compresslevel=4)).decode()
        share = min(MOST_BYTES / len(text), _MOST_JSON_BYTES / len(data))
        if share >= 1:
            return text
        entries = entries[len(entries) - int(0.9 * share * len(entries)) :]


def merged(entries: list[Entry], new: Iterable[Entry], longest_start: float) -> list[Entry]:
    """Returns the entries, with those of `new` that they do not have yet."""
    entries, known = list(entries), {each.key for each in entries}
    latest = {each.instance: each for each in entries if each.instance}
    scale_ups = _ScaleUps(longest_start)
    for entry in entries:
        scale_ups.note(entry)
    for entry in sorted(new, key=lambda each: each.at):
        last = latest.get(entry.instance)
        # Several steps can report one removal. Only an instance in a warm pool joins again.
        is_over = last and last.event == REMOVED and (entry.event != JOINED or entry.at <= last.at)
        if is_over or entry.key in known:
            continue
        if last:
            group, name = entry.group or last.group, entry.group_name or last.group_name
            entry = replace(entry, group=group, group_name=name)
        if scale_up := scale_ups.note(entry):
            entry = replace(entry, reason=scale_up.reason)
        entries.append(entry)
        known.add(entry.key)
        if entry.instance:
            latest[entry.instance] = entry
    return sorted(entries, key=lambda each: each.at)


class _ScaleUps:
    """Matches new nodes to a group's scale-ups in order, as no cloud says which launched which."""

    def __init__(self, longest_start: float) -> None:
        self._longest_start = longest_start
        self._unfilled: defaultdict[str, list[Entry]] = defaultdict(list)

    def note(self, entry: Entry) -> Entry | None:
        """For a node that has joined, returns its scale-up."""
        unfilled = self._unfilled[entry.group]
        if entry.event == SCALE_UP:
            unfilled.append(entry)
        elif entry.event == SCALE_UP_CANCELLED:
            unfilled.clear()
        elif entry.event == JOINED:
            unfilled[:] = (o for o in unfilled if o.size > 0 and self._is_recent(o, entry))
            if unfilled and unfilled[0].at <= entry.at + _CLOCK_SKEW:
                unfilled[0] = replace(unfilled[0], size=unfilled[0].size - entry.size)
                return unfilled[0]
        return None

    def _is_recent(self, scale_up: Entry, joined: Entry) -> bool:
        return joined.at - scale_up.at <= self._longest_start


class History:
    """Collects one invocation's entries and appends them. It needs no Lease, and never raises."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self._seen: set[Hashable] = set()
        self._unwritten: list[Entry] = []
        self._failures = 0

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.key not in self._seen:
                self._seen.add(entry.key)
                self._unwritten.append(entry)

    def write(self) -> None:
        """Writes the new entries. Retries a conflict at once, and other errors at the next call."""
        while self._unwritten and self._failures < _TRIES:
            try:
                self._append()
                self._unwritten, self._failures = [], 0
            except Exception as error:
                self._failures += 1
                if self._failures == _TRIES or not isinstance(error, Conflict):
                    log.warning("the history is not written: %s", error)
                    return

    def _append(self) -> None:
        place = self._settings.namespace, keys.HISTORY_CONFIG_MAP
        stored = self._cluster.read_report(*place) or ConfigMap(*place)
        try:
            before = decode_history(stored)
        except ValueError as error:
            log.warning("the history in %s/%s is reset: %s", *place, error)
            before = []
        after = merged(before, self._unwritten, self._settings.max_node_provision_time)
        if after != before:
            self._cluster.write_report(replace(stored, data={KEY: encode_history(after)}))
