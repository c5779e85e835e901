"""Compute's instance pools, whose nodes join the cluster by their own boot script.

Instances are listed in the pool's compartment. It is unconfirmed that this finds those that are
launched in another.
"""

from msgspec.structs import replace as with_fields

from nodetide.clouds.digest import digest
from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.groups.pools import Pool, zone_name
from nodetide.clouds.oci.groups.work_requests import IN_PROGRESS, latest_failure
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.model.errors import Refused
from nodetide.model.groups import Instance, LaunchFailure
from nodetide.settings import PoolRule

_USABLE = ("RUNNING", "SCALING")
_LAUNCHING = "LaunchInstancesInPool"


class InstancePools:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        # What an instance configuration launches can never be edited.
        self._configurations: dict[str, list[Launch]] = {}

    def summaries(self, rule: PoolRule) -> list[wire.PoolSummary]:
        purpose = f"list the instance pools of {rule.compartment}"
        call = Call(operations.LIST_INSTANCE_POOLS, purpose, rule.compartment)
        return self._clients.list_all(call, wire.PoolSummary, compartment_id=rule.compartment)

    def describe(self, pool_id: str) -> tuple[wire.InstancePool, str]:
        call = Call(operations.GET_INSTANCE_POOL, f"read instance pool {pool_id}")
        return self._clients.get(call, wire.InstancePool, instance_pool_id=pool_id)

    def read(self, pool_id: str) -> Pool:
        pool, etag = self.describe(pool_id)
        members = self._clients.list_all(
            Call(operations.LIST_MEMBERS, f"list the instances of {pool_id}", pool.compartment_id),
            wire.Member,
            compartment_id=pool.compartment_id,
            instance_pool_id=pool_id,
        )
        # A change between two pages can list an instance twice.
        alive = {each.id: each for each in members if each.state.lower() != "terminated"}
        state = pool.lifecycle_state
        return Pool(
            described=pool,
            etag=etag,
            target=pool.size,
            instances=tuple(_instance(alive[each], pool) for each in sorted(alive)),
            placements=pool.placement_configurations,
            changing=state != "RUNNING",
            hold=None if state in _USABLE else f"the instance pool is {state}",
            running=pool.current_size,
            members=tuple(alive.values()),
        )

    def launches(self, pool: Pool) -> list[Launch]:
        described = pool.described
        assert isinstance(described, wire.InstancePool)
        configured = self.configured(described.instance_configuration_id, pool.compartment)
        overrides = {
            zone_name(statement.selector.availability_domain): statement.override_options
            for statement in described.override_policy.override_statements
        }
        launches = []
        for placement in pool.placements:
            options = overrides.get(zone_name(placement.availability_domain))
            for override in [each.override for each in options] if options else [wire.Override()]:
                launches += [_overridden(launch, override) for launch in configured]
        return launches or configured

    def work_in_progress(self, pool: Pool) -> list[wire.WorkRequest]:
        return [each for each in self.recent_work(pool) if each.status in IN_PROGRESS]

    def recent_work(self, pool: Pool) -> list[wire.WorkRequest]:
        """All its work requests, since Compute can neither sort nor filter this list."""
        return self._clients.list_all(
            Call(operations.LIST_WORK, f"list the work requests of {pool.id}", pool.compartment),
            wire.WorkRequest,
            compartment_id=pool.compartment,
            resource_id=pool.id,
        )

    def failed_work(self, pool: Pool) -> LaunchFailure | None:
        purpose = f"find out why {pool.id} is missing instances"
        call = Call(operations.LIST_WORK_ERRORS, purpose, pool.compartment)
        return latest_failure(
            (each for each in self.recent_work(pool) if each.operation_type == _LAUNCHING),
            lambda request: self._clients.list_all(call, wire.WorkError, work_request_id=request),
        )

    def resize(self, pool: Pool, target: int, seconds: float) -> None:
        purpose = f"resize {pool.id} to {target}"
        self._clients.attempt(
            Call(operations.UPDATE_INSTANCE_POOL, purpose, pool.compartment),
            seconds,
            instance_pool_id=pool.id,
            update_instance_pool_details={"size": target},
            if_match=pool.etag or None,
        )

    def remove(self, pool: Pool, instance_id: str, replace: bool, seconds: float) -> None:
        purpose = f"detach {instance_id} from {pool.id}"
        self._clients.attempt(
            Call(operations.DETACH_INSTANCE, purpose, pool.compartment),
            seconds,
            instance_pool_id=pool.id,
            detach_instance_pool_instance_details={
                "instanceId": instance_id,
                "isDecrementSize": not replace,
                "isAutoTerminate": True,
            },
            # This call takes no if-match. Two that start from the same read count as one.
            opc_retry_token=digest([pool.version, instance_id, replace]),
        )

    def configured(self, configuration_id: str, compartment: str) -> list[Launch]:
        if configuration_id not in self._configurations:
            purpose = f"read instance configuration {configuration_id}"
            configuration, _ = self._clients.get(
                Call(operations.GET_CONFIGURATION, purpose, compartment),
                wire.InstanceConfiguration,
                instance_configuration_id=configuration_id,
            )
            details = configuration.instance_details
            launches = [_launch(each.launch_details) for each in details.options or [details]]
            self._configurations[configuration_id] = launches
        return self._configurations[configuration_id]


def _instance(member: wire.Member, pool: wire.InstancePool) -> Instance:
    state = member.state.lower()
    starting = state in ("provisioning", "starting")
    return Instance(
        member.id,
        zone_name(member.availability_domain),
        member.shape,
        # A stopped instance still fills its place in the pool.
        state="terminating" if state == "terminating" else "pending" if starting else "running",
        outdated=member.instance_configuration_id != pool.instance_configuration_id,
        stopped=state in ("stopping", "stopped"),
    )


def _launch(details: wire.LaunchDetails) -> Launch:
    native = details.metadata.get("oke-native-pod-networking", "").lower() == "true"
    return Launch(
        shape=details.shape,
        config=details.shape_config,
        source=details.source_details,
        metadata=details.metadata,
        network=wire.PodNetwork("OCI_VCN_IP_NATIVE" if native else ""),
        preemptible=details.preemptible_instance_config is not None,
    )


def _overridden(launch: Launch, override: wire.Override) -> Launch:
    if override.shape:
        return with_fields(launch, shape=override.shape, config=override.shape_config_details)
    if not launch.shape:
        raise Refused("its instance configuration names no shape")
    return launch
