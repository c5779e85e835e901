"""The checks that are specific to OCI."""

from collections.abc import Iterator, Sequence

from nodetide.cli.doctor.findings import Finding, ok, warning
from nodetide.cli.doctor.groups import missed_tags
from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Clients
from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.clouds.oci.groups.instance_pools import InstancePools
from nodetide.clouds.oci.groups.node_pools import NodePools
from nodetide.clouds.oci.groups.pools import is_deleted
from nodetide.clouds.protocol import Location
from nodetide.model.clock import Clock
from nodetide.model.groups import Fleet, group_title
from nodetide.model.nodes import Node
from nodetide.runtime.bootstrap import load_cloud_config
from nodetide.settings import Settings

_WRITES = {
    "nodepool": (operations.UPDATE_NODE_POOL, operations.DELETE_NODE),
    "instancepool": (operations.UPDATE_INSTANCE_POOL, operations.DETACH_INSTANCE),
}


class OciChecks:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._rules = settings.auto_discovery.pools
        self._clients = Clients.from_environment(
            clock,
            load_cloud_config(settings, clock),
            Location(settings.region, settings.compartment),
        )

    def identity(self) -> Finding:
        identity, principal = self._clients.identity, self._clients.options.principal
        user = f" as {identity.config['user']}" if identity.config.get("user") else ""
        return ok("cloud", f"signed in by {principal}{user}, in {identity.region}")

    def check(self, fleet: Fleet, nodes: Sequence[Node]) -> Iterator[Finding]:
        managed = {group.id for group in fleet.groups}
        for rule in self._rules:
            kind = NodePools(self._clients) if rule.cluster else InstancePools(self._clients)
            for pool in kind.summaries(rule):
                if pool.id not in managed and not is_deleted(pool):
                    yield from _near_miss(pool, dict(rule.tags))
        writes = [each for name in managed for each in _WRITES.get(kind_of(name), ())]
        if grants := sorted({grant for write in writes for grant in write.grants}):
            yield warning(
                "permissions",
                "only reads were tried: OCI cannot say whether a write would be allowed",
                f"check that a policy allows the function to {', '.join(grants)}",
            )


def _near_miss(pool: wire.PoolSummary, wanted: dict[str, str]) -> Iterator[Finding]:
    defined = {
        f"{namespace}.{key}": str(value)
        for namespace, tags in pool.defined_tags.items()
        for key, value in tags.items()
    }
    missed = missed_tags(wanted, {**pool.freeform_tags, **defined})
    if missed and all(missed.values()):
        yield warning(
            "tags",
            f"pool {group_title(pool.id, pool.display_name)} is not managed: "
            f"it has {' and '.join(map(str, missed.values()))}",
            f"if it should be, tag it {' and '.join(f'{key}={wanted[key]}' for key in missed)}",
        )
