"""The Cloud protocol on OCI. Every write starts from a fresh read of its pool."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nodetide.clouds.drift import READING_SECONDS
from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.api.clients import Clients
from nodetide.clouds.oci.api.failures import Conflicting
from nodetide.clouds.oci.api.identity import full_region_name
from nodetide.clouds.oci.api.ocids import is_pool, kind_of, not_a_pool, region_of
from nodetide.clouds.oci.cluster_access import cluster_access
from nodetide.clouds.oci.groups.discovery import Discovery
from nodetide.clouds.oci.groups.drift import Drift
from nodetide.clouds.oci.groups.instance_pools import InstancePools
from nodetide.clouds.oci.groups.instances import read_launch_times, read_terminated
from nodetide.clouds.oci.groups.node_pools import NodePools
from nodetide.clouds.oci.groups.pools import Pool, PoolApi
from nodetide.clouds.oci.groups.reading import read_group, size_of
from nodetide.clouds.oci.groups.work_requests import is_recent
from nodetide.clouds.oci.templates.catalog import Shapes
from nodetide.clouds.oci.templates.what_if import default_machine, split_type
from nodetide.clouds.protocol import WRITE_SECONDS, ClusterAccess, Location
from nodetide.model.clock import Clock
from nodetide.model.errors import Busy, Refused, TryLater
from nodetide.model.groups import Fleet, Group, Hook, Machine, Price, Size, Transition
from nodetide.model.keys import PAUSED_TAG
from nodetide.settings import Bounds, Settings

_LEAST_WRITE_SECONDS = 4.0


class _Found(NamedTuple):
    group: Group | None
    warnings: list[str]
    paused: bool
    pool: Pool | None = None
    """Only if it was read whole."""


class OciCloud:
    terminations_per_call = 1

    def __init__(self, settings: Settings, clock: Clock, clients: Clients | None = None) -> None:
        self._clock = clock
        self._clients = clients = clients or Clients.from_environment(clock)
        self._cluster = settings.cluster_name if kind_of(settings.cluster_name) == "cluster" else ""
        pools = InstancePools(clients)
        self._apis: dict[str, PoolApi] = {"nodepool": NodePools(clients), "instancepool": pools}
        self._drift = Drift(clients, pools) if settings.replace_drifted else None
        self._discovery = Discovery(settings, self._apis, clock, clients)
        self._shapes = Shapes(clients)
        self._described: dict[str, wire.PoolSummary] = {}
        self._clusters: dict[str, ClusterAccess] = {}

    def begin(self, deadline: float) -> None:
        self._clients.begin(deadline)

    def location(self) -> Location:
        return Location(self._clients.identity.region, self._clients.options.compartment)

    def read_fleet(self) -> Fleet:
        # Credentials that do not load are a fault of the whole pass, not of each pool.
        region = self._clients.identity.region
        ids, warnings = self._discovery.find()
        found = self._clients.in_parallel(lambda each: self._read_group(each, region), ids)
        groups = [each.group for each in found if each.group]
        drift_warnings: list[str] = []
        if self._drift:
            with self._clients.within(READING_SECONDS):
                groups, drift_warnings = self._drift.read(
                    groups, [each.pool for each in found if each.pool]
                )
        return Fleet(
            tuple(groups),
            (*warnings, *(warning for each in found for warning in each.warnings), *drift_warnings),
            next((name for name, each in zip(ids, found, strict=True) if each.paused), None),
        )

    def read_size(self, group_id: str) -> Size:
        pool = self._read_managed(group_id)
        return size_of(pool, self._bounds(pool))

    def cluster_of(self, group_id: str) -> str:
        pool = self._described.get(group_id)
        return pool.cluster_id if isinstance(pool, wire.NodePool) else ""

    def compartment_of(self, group_id: str) -> str:
        """The compartment of a pool that has been read."""
        return self._described[group_id].compartment_id

    def describe_cluster(self, name: str) -> ClusterAccess:
        if kind_of(name) != "cluster":
            raise Refused(f"{name} is not the OCID of a cluster")
        if name not in self._clusters:
            self._clusters[name] = cluster_access(name, self._clients)
        return self._clusters[name]

    def read_launch_times(self, group_id: str, instance_ids: Sequence[str]) -> dict[str, float]:
        return read_launch_times(self._clients, self._described[group_id], instance_ids)

    def read_terminated(self, instance_ids: Sequence[str]) -> set[str]:
        return read_terminated(self._clients, instance_ids)

    def estimate_type(self, instance_type: str, like: Group) -> Machine:
        shape, config = split_type(instance_type)
        hardware = self._shapes.hardware(shape, config, self.compartment_of(like.id))
        return default_machine(hardware, like)

    def grow(self, group_id: str, target: int) -> None:
        started, pool = self._clock.now(), self._read_managed(group_id)
        if target > (maximum := self._bounds(pool).maximum):
            raise Refused(f"cannot grow {group_id} to {target}: its maximum is {maximum}")
        if target > pool.target:
            with self._writing(pool, started) as seconds:
                self._api(group_id).resize(pool, target, seconds)

    def terminate(self, group_id: str, *instance_ids: str, replace: bool = False) -> None:
        (instance_id,) = instance_ids
        started, pool = self._clock.now(), self._read_managed(group_id)
        refusal = f"cannot terminate {instance_id or 'a node with no instance'} of {group_id}"
        if not any(each.id == instance_id and each.counts for each in pool.instances):
            raise Refused(f"{refusal}: it is not in the pool, or is already terminating")
        if not replace and pool.target <= (minimum := self._bounds(pool).minimum):
            raise Refused(f"{refusal}: the pool is at its minimum of {minimum}")
        with self._writing(pool, started) as seconds:
            self._api(group_id).remove(pool, instance_id, replace, seconds)

    def shrink(self, group_id: str, target: int, version: str) -> None:
        started, pool = self._clock.now(), self._read_managed(group_id)
        refusal = f"cannot shrink {group_id} to {target}"
        if pool.version != version:
            raise Busy(f"{refusal}: it has changed since it was read")
        if target < (members := max(pool.delivered, pool.running)):
            raise Refused(
                f"{refusal}: OCI would pick which of its {members} instances to terminate"
            )
        if target < (minimum := self._bounds(pool).minimum):
            raise Refused(f"{refusal}: its minimum is {minimum}")
        if pool.unlisted and not self._api(group_id).failed_work(pool):
            raise Refused(f"{refusal}: OCI lists neither its nodes nor a failed launch")
        if not pool.etag:
            raise Refused(f"{refusal}: OCI gave no etag to make the write conditional on")
        if target < pool.target:
            with self._writing(pool, started) as seconds:
                self._api(group_id).resize(pool, target, seconds)

    def protect(self, group_id: str, instance_ids: Sequence[str], on: bool) -> None:
        raise Refused(f"cannot protect instances of {group_id}: OCI has no scale-in protection")

    def release(self, group_id: str, instance_id: str) -> None:
        raise Refused(f"cannot release {instance_id}: OCI cannot detach it from {group_id}")

    def terminate_released(self, instance_id: str) -> None:
        raise Refused(f"cannot terminate {instance_id} outside a pool: none is ever detached")

    def set_hooks(self, group_id: str, hooks: Sequence[Hook]) -> None:
        if hooks:
            raise Refused(f"cannot set hooks on {group_id}: OCI has no lifecycle hooks")

    def heartbeat(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """OCI has no lifecycle hooks."""

    def complete_hook(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """OCI has no lifecycle hooks."""

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float = 0.0
    ) -> dict[str, Price]:
        """OCI's prices are fixed and the same in every region, so the estimates stand."""
        return dict(known)

    def _read_group(self, pool_id: str, region: str) -> _Found:
        size, paused = Size(0, 0, 0), False
        try:
            pool = self._api(pool_id).read(pool_id)
            self._described[pool_id] = pool.described
            size = size_of(pool, Bounds(pool.target, pool.target))
            if why := self._why_unmanaged(pool):
                return _Found(None, [f"group {pool_id} is left alone: {why}"], False)
            paused = pool.tags.get(PAUSED_TAG, "false").strip().lower() != "false"
            group, faults = read_group(pool, self._bounds(pool), self._api(pool_id), self._shapes)
            return _Found(group, faults, paused, pool)
        except (TryLater, Refused) as error:
            problem = f"{error}{_region_hint(pool_id, region)}"
            name = known.display_name if (known := self._described.get(pool_id)) else ""
            group = Group(pool_id, size, problem=problem, keeps_stopped=True, display_name=name)
            return _Found(group, [], paused)

    def _api(self, pool_id: str) -> PoolApi:
        if not is_pool(pool_id):
            raise Refused(not_a_pool(pool_id))
        return self._apis[kind_of(pool_id)]

    def _read_managed(self, pool_id: str) -> Pool:
        pool = self._api(pool_id).read(pool_id)
        if why := self._why_unmanaged(pool):
            raise Refused(f"group {pool_id} is left alone: {why}")
        return pool

    def _why_unmanaged(self, pool: Pool) -> str | None:
        described = pool.described
        if isinstance(described, wire.NodePool) and self._cluster not in ("", described.cluster_id):
            return f"it belongs to cluster {described.cluster_id}, not {self._cluster}"
        return self._discovery.why_unmanaged(described)

    def _bounds(self, pool: Pool) -> Bounds:
        return self._discovery.bounds(pool.described)

    @contextmanager
    def _writing(self, pool: Pool, started: float) -> Iterator[float]:
        """Yields the seconds that a write may take. Raises if the pool cannot accept one now."""
        if pool.hold:
            raise Refused(f"cannot change {pool.id}: {pool.hold}")
        # The state alone will not do: a pool can stay UPDATING after its work has failed.
        try:
            work = self._api(pool.id).work_in_progress(pool) if pool.changing else []
        except Refused:
            work = []  # OCI answers 409 if there is any.
        if work:
            raise Busy(f"cannot change {pool.id} yet: its {work[0].operation_type} is in progress")
        seconds = started + WRITE_SECONDS - self._clock.now()
        if seconds < _LEAST_WRITE_SECONDS:
            raise Busy(f"cannot change {pool.id} now: reading it took too long")
        try:
            yield seconds
        except Conflicting as error:
            if self._may_be_busy(pool):
                raise Busy(str(error)) from error
            raise

    def _may_be_busy(self, pool: Pool) -> bool:
        try:
            work = self._api(pool.id).recent_work(pool)
        except (TryLater, Refused):
            return True
        return any(is_recent(each, self._clock.now()) for each in work)


def _region_hint(pool_id: str, region: str) -> str:
    own = full_region_name(region_of(pool_id))
    return "" if own in ("", region) else f"; it is in {own}, but OCI_REGION is {region}"
