"""The Cluster protocol on a real API server.

Nothing runs in the background: a watch is open only while a call reads it, and all that lasts
from one call to the next is the picture and each kind's version. A frozen process loses nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from nodetide.cluster import evictions, records, reports
from nodetide.cluster.api import Api, translating
from nodetide.cluster.connection import Connection
from nodetide.cluster.failures import Call
from nodetide.cluster.follower import SILENCE_SECONDS, Follower
from nodetide.cluster.kinds import (
    ADMISSION_KINDS,
    ESSENTIAL_KINDS,
    KINDS,
    POD_TEMPLATES,
    REQUESTS,
    Kind,
)
from nodetide.cluster.lists import list_all, list_cached
from nodetide.cluster.odd import Reader
from nodetide.cluster.outages import PATIENCE_SECONDS, Outages
from nodetide.cluster.patches import node_patch
from nodetide.cluster.protocol import (
    ADMISSION_SECONDS,
    REPORT_SECONDS,
    ConfigMap,
    Event,
    EvictionResult,
    Lease,
    StatusMap,
)
from nodetide.cluster.provisioning import LiveRequests
from nodetide.cluster.store import ObjectStore
from nodetide.cluster.trimming import trimmed
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.clock import Clock
from nodetide.model.errors import TryLater
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod
from nodetide.model.requests import Request
from nodetide.model.world import Picture

_LONGEST_WATCH_SECONDS = 60
_REWATCH_SECONDS = 0.5
# Returning at the first pod of a burst would cost a new watch for each of the others.
_LINGER_SECONDS = 0.05


class LiveCluster:
    """Leases and ConfigMaps may be used from any thread; the rest from one at a time."""

    def __init__(
        self,
        connection: Connection,
        clock: Clock,
        *,
        with_requests: bool = False,
        with_webhooks: bool = False,
    ) -> None:
        self.endpoint = connection.endpoint
        self._clock = clock
        self._api = Api(connection, clock)
        # For the other kinds than pods and nodes, whose reads are given less time.
        self._other_api = Api(connection, clock)
        self._other_api.room = self._api.room
        self._outages = Outages(self._other_api)
        self._store = ObjectStore()
        self._kinds = KINDS | {kind.name: kind for kind in ADMISSION_KINDS if with_webhooks}
        self._followers = {
            name: Follower(
                self._api if name in ESSENTIAL_KINDS else self._other_api, kind, self._store
            )
            for name, kind in self._kinds.items()
        }
        self._requests = LiveRequests(self._other_api, self._store)
        self._with_requests = with_requests
        self._reported: set[str] = set()
        self._pods_wait = False

    def begin(self, deadline: float) -> None:
        # The last invocation may not have reached `end`, and its sockets have died unnoticed.
        self._api.close_sockets()
        self._api.deadline = self._other_api.deadline = deadline
        self._pods_wait = False

    def end(self) -> None:
        self._api.close_sockets()

    @translating()
    def observe(self) -> Picture:
        followers = list(self._followers.values())
        self._outages.start_pass()
        hasty, self._pods_wait = self._pods_wait, False
        try:
            self._with_each(followers, Follower.start_catching_up)
            if self._with_requests:
                with self._outages.noting(REQUESTS.name, POD_TEMPLATES.name):
                    followers += self._requests.followers()
                self._with_each(followers[len(self._followers) :], Follower.start_catching_up)
            silent_at = self._clock.now() + SILENCE_SECONDS
            in_haste = partial(Follower.catch_up_hastily, silent_at=silent_at)
            self._with_each(followers, in_haste if hasty else Follower.finish_catching_up)
        finally:
            for follower in followers:
                follower.close()
        self._reported = self._unschedulable()
        return msgspec.structs.replace(self._store.picture(), unread=self._outages.causes)

    @translating()
    def wait_for_pods(self, seconds: float) -> bool:
        until, pods = self._api.within(seconds), self._followers["pods"]
        while not (news := self._unschedulable() - self._reported) and self._clock.now() < until:
            try:
                if pods.version is None:
                    pods.relist()
                else:
                    self._watch_pods(until)
            except TryLater:
                if self._clock.now() < self._api.deadline:
                    raise
        self._reported |= news
        self._pods_wait |= bool(news)
        return bool(news)

    @translating()
    def cordoned_nodes(self) -> Sequence[Node]:
        translate = partial(self._store.entry, "nodes")
        listing = list_cached(self._api, KINDS["nodes"], translate, "spec.unschedulable=true")
        return [node for _, node in listing.items]

    @translating()
    def current_nodes(self) -> Sequence[Node]:
        follower = self._followers["nodes"]
        try:
            follower.start_catching_up()
            follower.finish_catching_up()
        finally:
            follower.close()
        return self._store.picture().nodes

    @translating()
    def pods_on(self, node_name: str) -> Sequence[Pod]:
        translate = partial(self._store.entry, "pods")
        listing = list_all(self._api, KINDS["pods"], translate, f"spec.nodeName={node_name}")
        return [pod for _, pod in listing.items]

    @translating()
    def change_node(self, node: Node, change: NodeChange) -> Node:
        get = Call("get", KINDS["nodes"].api, "nodes", name=node.name)
        patch = node_patch(records.read_unchanged(self._api, get, node.resource_version), change)
        return self._api.write(get._replace(verb="patch"), patch, self._changed_node)

    @translating()
    def evict(self, eviction: Eviction) -> EvictionResult:
        result = evictions.evict(self._api.hurried(ADMISSION_SECONDS), eviction)
        if result != "blocked":
            self._followers["pods"].expect(partial(self._is_leaving, eviction))
        if result == "evicted" and self._has_budgets(eviction.namespace):
            # The server has also drawn on a budget, and does not say which or at what version.
            self._followers["poddisruptionbudgets"].version = None
        return result

    @translating()
    def write_request_conditions(self, request: Request) -> None:
        self._requests.write_conditions(request)

    @translating()
    def delete_request(self, request: Request) -> None:
        self._requests.delete(request)

    @translating()
    def read_config_map(self, namespace: str, name: str) -> ConfigMap | None:
        return records.read_config_map(self._api.hurried(PATIENCE_SECONDS), namespace, name)

    @translating()
    def write_config_map(self, config_map: ConfigMap) -> ConfigMap:
        return records.write_config_map(self._api.hurried(ADMISSION_SECONDS), config_map)

    @translating()
    def read_status(self, namespace: str, name: str) -> StatusMap | None:
        return reports.read_status(self._api.hurried(REPORT_SECONDS), namespace, name)

    @translating()
    def write_status(self, status: StatusMap) -> StatusMap:
        return reports.write_status(self._api.hurried(REPORT_SECONDS), status)

    @translating()
    def create_event(self, event: Event) -> None:
        reports.create_event(self._api.hurried(REPORT_SECONDS), event)

    @translating()
    def read_lease(self, namespace: str, name: str) -> Lease | None:
        return records.read_lease(self._api, namespace, name)

    @translating()
    def write_lease(self, lease: Lease) -> Lease:
        return records.write_lease(self._api, lease)

    @translating()
    def dump(self) -> dict[str, list[Json] | None]:
        """Every object that a pass reads, listed anew, as `store.picture_of` takes them."""
        kinds: dict[str, Kind | None] = {**self._kinds}
        if self._with_requests:
            kinds[REQUESTS.name] = self._requests.served_kind()
            kinds[POD_TEMPLATES.name] = POD_TEMPLATES
        return {name: self._dumped(kind) if kind else None for name, kind in kinds.items()}

    def _with_each(self, followers: list[Follower], step: Callable[[Follower], None]) -> None:
        for follower in followers:
            kind = follower.kind.name
            if kind in ESSENTIAL_KINDS:
                step(follower)
            elif kind not in self._outages.causes:
                with self._outages.noting(kind):
                    step(follower)

    def _dumped(self, kind: Kind) -> list[Json]:
        return list_all(self._api, kind, partial(self._checked_and_trimmed, kind.name)).items

    def _checked_and_trimmed(self, kind: str, source: Object) -> Json:
        self._store.entry(kind, source)
        return trimmed(source)

    def _watch_pods(self, until: float) -> None:
        pods, opened_at, found = self._followers["pods"], self._clock.now(), False

        def notice(pod: Pod) -> None:
            nonlocal until, found
            if not pod.unschedulable:
                self._reported.discard(pod.uid)
            elif not found and pod.uid not in self._reported:
                until, found = min(until, self._clock.now() + _LINGER_SECONDS), True

        until = min(until, opened_at + _LONGEST_WATCH_SECONDS)
        try:
            pods.open(math.ceil(until - opened_at) + 1)
            # A slow connection must not pass for a quiet spell.
            until = max(until, self._api.within(SILENCE_SECONDS))
            while pods.advance(until, notice):
                pass
        finally:
            pods.close()
        # A server that ends every watch at once must not be asked in a tight loop.
        self._clock.sleep(max(0.0, min(until, opened_at + _REWATCH_SECONDS) - self._clock.now()))

    def _unschedulable(self) -> set[str]:
        return {pod.uid for pod in self._store.picture().pods if pod.unschedulable}

    def _changed_node(self, data: bytearray) -> Node:
        translate = partial(self._store.entry, "nodes")
        source, _ = Reader(KINDS["nodes"])(msgspec.Raw(data), translate)
        self._followers["nodes"].expect_version(int(source.metadata.resource_version))
        return self._store.with_volume_limits(translate(source)[1])

    def _is_leaving(self, eviction: Eviction) -> bool:
        pod: Pod | None = self._store.get("pods", eviction.namespace, eviction.name)
        return pod is None or pod.uid != eviction.uid or pod.deleted_at is not None

    def _has_budgets(self, namespace: str) -> bool:
        return any(budget.namespace == namespace for budget in self._store.picture().budgets)
