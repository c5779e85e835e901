"""What node pools and instance pools have in common, and what each kind must offer."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from nodetide.clouds.digest import digest
from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.model.groups import Instance, LaunchFailure
from nodetide.settings import PoolRule


class Pool(Struct, frozen=True, kw_only=True):
    """A pool as one read found it."""

    described: wire.NodePool | wire.InstancePool
    etag: str
    target: int
    instances: tuple[Instance, ...]
    """Only those that exist. Each one's type is its shape, where OCI tells that."""
    placements: tuple[wire.Placement, ...]
    changing: bool
    hold: str | None = None
    """Why it can be neither grown nor shrunk."""
    unlisted: bool = False
    """The reply has no list of instances, which may or may not mean that there are none."""
    failed_slot: str = ""
    """The error on a node that never got an instance."""
    running: int = 0
    """OCI's own count of running instances, where it gives one."""
    members: tuple[wire.Member, ...] = ()
    """An instance pool's instances, as listed."""

    @property
    def id(self) -> str:
        return self.described.id

    @property
    def compartment(self) -> str:
        return self.described.compartment_id

    @property
    def tags(self) -> Mapping[str, str]:
        return self.described.freeform_tags

    @property
    def tag_keys(self) -> tuple[str, ...]:
        """The keys of its tags. A defined tag's is `namespace.key`, as in a discovery rule."""
        defined = self.described.defined_tags
        return tuple(sorted([*self.tags, *(f"{n}.{key}" for n in defined for key in defined[n])]))

    @property
    def delivered(self) -> int:
        return sum(instance.counts for instance in self.instances)

    @property
    def version(self) -> str:
        """A digest of the etag, size and members. A new instance may not change the etag."""
        return digest([self.etag, self.target, [each.id for each in self.instances if each.counts]])


class PoolApi(Protocol):
    """The calls for one kind of pool. A write times out within `seconds`."""

    def summaries(self, rule: PoolRule) -> Sequence[wire.PoolSummary]: ...

    def read(self, pool_id: str) -> Pool: ...

    def launches(self, pool: Pool) -> list[Launch]:
        """The ways in which the pool may launch an instance, the likeliest first."""

    def work_in_progress(self, pool: Pool) -> list[wire.WorkRequest]: ...

    def recent_work(self, pool: Pool) -> list[wire.WorkRequest]:
        """At least the newest few requests."""

    def failed_work(self, pool: Pool) -> LaunchFailure | None: ...

    def resize(self, pool: Pool, target: int, seconds: float) -> None: ...

    def remove(self, pool: Pool, instance_id: str, replace: bool, seconds: float) -> None: ...


def is_deleted(summary: wire.PoolSummary) -> bool:
    return summary.lifecycle_state in ("DELETED", "TERMINATED")


def zone_name(availability_domain: str) -> str:
    """Labels leave out the tenancy's prefix: `Uocm:PHX-AD-1` is `PHX-AD-1`."""
    return availability_domain.rpartition(":")[2].upper()
