"""Keeps every kind that a pass reads up to date, with one Reflector for each.

Watches stay open from the first wait to the end of the invocation, because every call is a line
in the cluster's audit log. Only the objects and each kind's resourceVersion outlast the invocation,
so a frozen process loses nothing.
"""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from nodetide.cluster.cache.custom_resources import CustomResource
from nodetide.cluster.cache.devices import DeviceReflectors, why_refused
from nodetide.cluster.cache.lists import list_all
from nodetide.cluster.cache.optional_kinds import UnreadKinds
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import Dump, ObjectStore
from nodetide.cluster.cache.unschedulable import UnschedulablePods
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Rejected
from nodetide.cluster.kinds import (
    BUFFER_VERSIONS,
    BUFFERS,
    DEVICE_CLASSES,
    DEVICE_KINDS,
    ESSENTIAL_KINDS,
    POD_TEMPLATES,
    REQUEST_VERSIONS,
    REQUESTS,
    Features,
    Kind,
)
from nodetide.cluster.redaction import redacted
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.devices import TURNED_OFF
from nodetide.model.errors import TryLater
from nodetide.model.parallel import parallel_map
from nodetide.model.world import ClusterView

_REWATCH_SECONDS = 0.5


class ClusterCache:
    """Its methods may raise Rejected, which the caller translates."""

    def __init__(self, api: Api, store: ObjectStore, features: Features) -> None:
        self._api, self._store, self._features = api, store, features
        self.reflectors = {
            name: Reflector(api, kind, store) for name, kind in features.built_in_kinds().items()
        }
        templates = [] if POD_TEMPLATES.name in self.reflectors else [POD_TEMPLATES]
        self.requests = CustomResource(api, store, REQUEST_VERSIONS, along_with=templates)
        self.buffers = CustomResource(api, store, BUFFER_VERSIONS)
        self.devices = DeviceReflectors(api, store, enabled=features.devices)
        self._unread = UnreadKinds()
        self._unschedulable = UnschedulablePods()
        self.reflectors["pods"].on_put = self._unschedulable.on_pod
        self._relied_on_watches = False

    def observe(self) -> ClusterView:
        """Brings every kind up to date, in parallel, and returns the view."""
        self._unread.start_pass()
        if self._features.requests:
            with self._unread.recording(self.requests.api, REQUESTS.name, POD_TEMPLATES.name):
                self.requests.find_version()
        if self._features.buffers:
            with self._unread.recording(self.buffers.api, BUFFERS.name):
                self.buffers.find_version()
        readable = [r for r in self._all_reflectors() if r.kind.name not in self._unread.causes]
        for reflector in (each for each in readable if each.is_watching):
            reflector.keep_watching()  # Reopens the watches that have ended, all at once.
        behind = [each for each in readable if not each.has_kept_up()]
        self._relied_on_watches = len(behind) < len(readable)
        parallel_map(self._catch_up, behind, len(behind))
        if needed := self.devices.newly_needed():
            parallel_map(self._catch_up, needed, len(needed))
        unread = dict(sorted(self._unread.causes.items()))
        self.devices.take_over_errors(unread)
        view = self._store.view()
        self._unschedulable.reset(view.pods)
        return replace(view, unread=unread)

    def close_watches(self) -> bool:
        """Returns whether the last `observe` relied on one of them."""
        for reflector in self._all_reflectors():
            reflector.close()
        return self._relied_on_watches

    def wait_for_pods(self, seconds: float) -> bool:
        """Waits for a newly unschedulable pod, and returns whether a burst is under way."""
        until = self._api.within(seconds)
        while not self._unschedulable.has_new and self._api.clock.now() < until:
            try:
                self._watch_pods(until)
            except TryLater:
                if self._api.has_time_left():
                    raise
        return self._unschedulable.take_new()

    def dump(self) -> Dump:
        """Lists every kind again, and returns the redacted objects."""
        kinds: dict[str, Kind | None] = {**self._features.built_in_kinds()}
        if self._features.requests:
            kinds[REQUESTS.name] = self.requests.served_kind()
            kinds[POD_TEMPLATES.name] = POD_TEMPLATES
        if self._features.buffers:
            kinds[BUFFERS.name] = self.buffers.served_kind()
        dumped = {name: self._dump_kind(kind) if kind else None for name, kind in kinds.items()}
        return {**dumped, **self._dump_devices()}

    def _all_reflectors(self) -> list[Reflector]:
        custom = (*self.requests.reflectors(), *self.buffers.reflectors())
        return [*self.reflectors.values(), *custom, *self.devices.reflectors()]

    def _catch_up(self, reflector: Reflector) -> None:
        name = reflector.kind.name
        is_essential = name in ESSENTIAL_KINDS
        with nullcontext() if is_essential else self._unread.recording(reflector.api, name):
            if reflector.kind in DEVICE_KINDS:
                self.devices.catch_up(reflector)
            else:
                reflector.catch_up()

    def _watch_pods(self, until: float) -> None:
        """Returns at `until`, at a newly unschedulable pod, or when the watch on pods ends."""
        pods, clock, unschedulable = self.reflectors["pods"], self._api.clock, self._unschedulable
        started = clock.now()
        if pods.version is None:
            pods.relist()
            unschedulable.on_relist(self._store.all("pods"))
        for reflector in self._all_reflectors():
            reflector.keep_watching()
        while not unschedulable.has_new and pods.advance(until) and clock.now() < until:
            pass
        pods.apply_arrived()
        if not (unschedulable.has_new or pods.is_watching):
            # A server that ends every watch at once must not be asked in a tight loop.
            clock.sleep(max(0.0, min(until, started + _REWATCH_SECONDS) - clock.now()))

    def _dump_devices(self) -> Dump:
        """If the devices cannot be read, the reason takes the place of the DeviceClasses."""
        if not self._features.devices:
            return {DEVICE_CLASSES.name: TURNED_OFF}
        try:
            dumped = {DEVICE_CLASSES.name: self._dump_kind(DEVICE_CLASSES)}
            others = DEVICE_KINDS[1:] if dumped[DEVICE_CLASSES.name] else ()
            return dumped | {kind.name: self._dump_kind(kind) for kind in others}
        except Rejected as rejected:
            return {DEVICE_CLASSES.name: why_refused(rejected)}

    def _dump_kind(self, kind: Kind) -> list[Json]:
        translate = partial(self._checked_and_redacted, kind.name)
        return list_all(self._api, kind, translate, check_memory=self._store.check_memory).items

    def _checked_and_redacted(self, kind: str, source: Object) -> Json:
        self._store.entry(kind, source)
        return redacted(source)
