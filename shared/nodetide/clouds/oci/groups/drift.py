"""Finds the instances that differ from what their pool would launch.

It is unconfirmed that OKE lists a new node with its pool's Kubernetes version.
"""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from nodetide.clouds.digest import digest
from nodetide.clouds.drift import Difference, changed, unknown, with_drift
from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.groups.instance_pools import InstancePools
from nodetide.clouds.oci.groups.pools import Pool
from nodetide.clouds.oci.templates.hardware import is_flexible
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group

_MOST_SINGLE_READS = 12
_PER_PAGE = 1000
_LISTED_FOR_A_READ = 100
_KEPT_SECONDS = 3600
"""How long an instance's description is cached. It can be resized or reimaged in place."""
_LABELS_KEY = "oke-initial-node-labels"
_USER_DATA = "metadata user_data"

Found = dict[str, Difference | None]


class _Origin(NamedTuple):
    """What Compute says of a node pool's instance."""

    read_at: float
    shape: str
    config: wire.ShapeConfig
    image: str
    settings: dict[str, str]


class Drift:
    def __init__(self, clients: Clients, instance_pools: InstancePools) -> None:
        self._clients, self._instance_pools = clients, instance_pools
        self._origins: dict[str, _Origin] = {}
        self._confirmed: dict[str, Found] = {}

    def read(self, groups: list[Group], pools: Sequence[Pool]) -> tuple[list[Group], list[str]]:
        """The groups with their drift, and warnings. It never raises."""
        updating = {each.id: each.updating for each in groups if each.updating}
        # Cycling may replace boot volumes, so what was read before it does not hold after.
        faults = self._read_origins([each for each in pools if each.id not in updating])

        def compare(pool: Pool) -> Found:
            if isinstance(pool.described, wire.InstancePool):
                return self._compare_members(pool, pool.described)
            why = updating.get(pool.id) or faults.get(pool.compartment)
            return self._compare_nodes(pool, pool.described, why or "Compute has not described it")

        found = dict(self._clients.in_parallel(lambda each: (each.id, compare(each)), pools))
        warnings = [f"some nodes' drift cannot be checked: {each}" for each in faults.values()]
        return [with_drift(each, found.get(each.id, {})) for each in groups], warnings

    def _compare_members(self, pool: Pool, described: wire.InstancePool) -> Found:
        current = described.instance_configuration_id
        shapes = dict.fromkeys(each.shape for each in self._instance_pools.launches(pool))
        own = {each.shape for each in self._instance_pools.configured(current, pool.compartment)}
        found: Found = {}
        for member in pool.members:
            if not (source := member.instance_configuration_id):
                found[member.id] = unknown("OCI does not say what it was launched from")
            elif source != current:
                found[member.id] = changed("instance configuration", source, current)
            elif member.shape and member.shape not in shapes:
                # Oracle does not say whether a pool falls back from its overrides.
                difference = changed("shape", member.shape, " or ".join(shapes))
                found[member.id] = difference._replace(is_sure=member.shape not in own)
        if found.items() <= self._confirmed.get(pool.id, {}).items():
            return found
        # The pool was read before its members, and may have been changed in between.
        try:
            again, _ = self._instance_pools.describe(pool.id)
        except (TryLater, Refused) as error:
            return dict.fromkeys(found, unknown(error))
        policy = described.override_policy
        if (again.instance_configuration_id, again.override_policy) != (current, policy):
            return dict.fromkeys(found, unknown("its pool has just been changed"))
        self._confirmed[pool.id] = found
        return found

    def _compare_nodes(self, pool: Pool, described: wire.NodePool, why_unread: str) -> Found:
        labels = {each.key: each.value for each in described.initial_node_labels}
        wanted = _settings(described.node_metadata, labels)
        origins = {e.id: self._origins[e.id] for e in pool.instances if e.id in self._origins}
        # OKE writes metadata of its own. A node that has a value shows that OKE passes it on.
        passed_on = {_USER_DATA} | {
            key for e in origins.values() for key in wanted if e.settings.get(key) == wanted[key]
        }
        found: Found = {}
        for node in described.nodes or ():
            differences = [_version_difference(node, described)]
            if origin := origins.get(node.id):
                differences += _machine_differences(origin, described)
                differences += (
                    Difference(f"its {key} is not its pool's")
                    if key in passed_on
                    else unknown(f"no node has its pool's {key}, so a new one may not either")
                    for key in wanted
                    if origin.settings.get(key) != wanted[key]
                )
            else:
                differences.append(unknown(why_unread))
            found[node.id] = max(filter(None, differences), key=lambda e: e.is_sure, default=None)
        return found

    def _read_origins(self, pools: Sequence[Pool]) -> dict[str, str]:
        """Returns what went wrong, by compartment."""
        wanted = {
            each.id: pool.compartment
            for pool in pools
            if isinstance(pool.described, wire.NodePool)
            for each in pool.instances
            if each.state == "running"
        }
        oldest = self._clients.clock.now() - _KEPT_SECONDS
        self._origins = {
            n: e for n, e in self._origins.items() if n in wanted and e.read_at > oldest
        }
        faults = {}
        for compartment in sorted(set(wanted.values())):
            ids = {n for n in wanted.keys() - self._origins.keys() if wanted[n] == compartment}
            try:
                self._read_instances(compartment, ids)
            except (TryLater, Refused) as error:
                faults[compartment] = str(error)
        return faults

    def _read_instances(self, compartment: str, missing: set[str]) -> None:
        if len(missing) > _MOST_SINGLE_READS:
            listed = self._clients.iterate(
                Call(operations.LIST_INSTANCES, "list the nodes' images", compartment),
                wire.ComputeInstance,
                compartment_id=compartment,
                sort_by="TIMECREATED",
                sort_order="DESC",
                limit=_PER_PAGE,
            )
            # The list also brings the compartment's other instances, however many there are.
            for each in islice(listed, len(missing) * _LISTED_FOR_A_READ):
                if each.id in missing:
                    self._keep(each.id, each)
                    missing.remove(each.id)
                if not missing:
                    return

        def read(id_: str) -> None:
            call = Call(operations.GET_INSTANCE, f"read the image of {id_}", compartment)
            self._keep(id_, self._clients.get(call, wire.ComputeInstance, instance_id=id_)[0])

        self._clients.in_parallel(read, sorted(missing)[:_MOST_SINGLE_READS])

    def _keep(self, id_: str, found: wire.ComputeInstance) -> None:
        pairs = (each.partition("=") for each in str(found.metadata.get(_LABELS_KEY)).split(","))
        settings = _settings(found.metadata, {key: value for key, _, value in pairs})
        now, image = self._clients.clock.now(), found.source_details.image_id
        self._origins[id_] = _Origin(now, found.shape, found.shape_config, image, settings)


def _settings(metadata: dict[str, str], labels: dict[str, str]) -> dict[str, str]:
    """Digests by name, since user data is large and may hold secrets."""
    named = {
        f"metadata {key}": each for key, each in metadata.items() if key != _LABELS_KEY and each
    }
    named |= {f"label {key}": each for key, each in labels.items()}
    return {name: digest(each) for name, each in named.items()}


def _version_difference(node: wire.Node, pool: wire.NodePool) -> Difference | None:
    """Compares only the parts that both versions give: v1.34 equals v1.34.1."""
    has, wanted = node.kubernetes_version, pool.kubernetes_version
    parts = zip(*(each.removeprefix("v").split(".") for each in (has, wanted)), strict=False)
    differs = has and wanted and any(one != other for one, other in parts)
    return changed("Kubernetes version", has, wanted) if differs else None


def _machine_differences(origin: _Origin, pool: wire.NodePool) -> list[Difference]:
    found, image = [], pool.node_source_details.image_id
    if not (origin.image and image):
        found.append(unknown("OCI does not give both its image and its pool's"))
    elif origin.image != image:
        found.append(changed("image", origin.image, image))
    if origin.shape.lower() != pool.node_shape.lower():
        found.append(changed("shape", origin.shape, pool.node_shape))
    elif is_flexible(pool.node_shape):
        for what, has, wanted in (
            ("OCPU count", origin.config.ocpus, pool.node_shape_config.ocpus),
            ("memory in GB", origin.config.memory, pool.node_shape_config.memory),
        ):
            if has and wanted and not math.isclose(has, wanted):
                found.append(changed(what, f"{has:g}", f"{wanted:g}"))
    return found
