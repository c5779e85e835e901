"""Read-only checks for what would make the OCI function useless."""

from collections.abc import Iterator, Mapping
from typing import Any

import oci
from msgspec.structs import replace

from nodetide.clouds.oci.api.identity import full_region_name
from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.clouds.oci.cloud import OciCloud
from nodetide.model.errors import BadInput, Refused
from nodetide.settings import Settings
from tools.deploy.oci.network import Network
from tools.deploy.oci.stack import OciStack


def check(
    stack: OciStack, variables: Mapping[str, Any], settings: Settings, unreadable: set[str]
) -> Iterator[str]:
    """Raises for what cannot work, and yields warnings. It only reads, as the deploying user.

    Adds to `unreadable` the pools that the function will not be able to read.
    """
    _check_registry(variables["image"], variables["region"])
    with stack.calling(f"find cluster {stack.cluster}", "use clusters"):
        engine = stack.client(oci.container_engine.ContainerEngineClient)
        cluster = engine.get_cluster(stack.cluster).data
    granted = variables["compartment_id"]
    if not _is_within(stack, cluster.compartment_id, granted):
        raise BadInput(
            f"the cluster is in {cluster.compartment_id}, where a policy for "
            f"compartment_id {granted} gives the function no rights"
        )
    yield from _check_pools(stack, settings, granted, unreadable)
    security_groups = variables.get("network_security_group_ids", ())
    yield from Network(stack).check(
        variables["subnet_ids"], security_groups, cluster.endpoint_config
    )


def _check_registry(image: str, region: str) -> None:
    for own in map(full_region_name, image.partition("/")[0].split(".")):
        if own in oci.regions.REGIONS and own != region:
            raise BadInput(f"IMAGE is in {own}, but a function in {region} pulls only from there")


def _check_pools(
    stack: OciStack, settings: Settings, granted: str, unreadable: set[str]
) -> Iterator[str]:
    settings = replace(settings, cluster_name=stack.cluster)
    cloud = OciCloud(settings, stack.clients.clock, stack.clients)
    fleet = cloud.read_fleet()
    problems = {group.id: group.problem for group in fleet.groups if group.problem}
    places = {g.id: cloud.compartment_of(g.id) for g in fleet.groups if not g.problem}
    outside = {each for each in set(places.values()) if not _is_within(stack, each, granted)}
    for pool, place in places.items():
        if place in outside:
            problems[pool] = f"it is in {place}, outside compartment_id"
    faults = [*(f"pool {pool}: {why}" for pool, why in problems.items()), *fleet.warnings]
    if len(problems) == len(fleet.groups):
        raise Refused(f"the function would have no pool to scale: {faults[0]}")
    unreadable.update(problems)
    yield from faults


def _is_within(stack: OciStack, compartment: str, ancestor: str) -> bool:
    """A policy covers a compartment and all below it."""
    if kind_of(ancestor) == "tenancy":
        return True
    while compartment != ancestor and kind_of(compartment) == "compartment":
        with stack.calling(f"read compartment {compartment}", "inspect compartments"):
            identity = stack.client(oci.identity.IdentityClient)
            compartment = identity.get_compartment(compartment).data.compartment_id
    return compartment == ancestor
