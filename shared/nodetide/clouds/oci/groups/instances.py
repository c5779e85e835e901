"""Reads from Compute what the pools do not list about instances."""

from collections.abc import Sequence
from datetime import datetime

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients

_MOST_SINGLE_READS = 5


class _Launched(wire.Reply, frozen=True):
    id: str
    time_created: datetime


class _State(wire.Reply, frozen=True):
    lifecycle_state: str


def read_terminated(clients: Clients, ids: Sequence[str]) -> set[str]:
    """The ids that are terminated. A 404 raises, as it may only mean a missing permission."""

    def state_of(id_: str) -> str:
        call = Call(operations.GET_INSTANCE, f"confirm that {id_} is terminated")
        return clients.get(call, _State, instance_id=id_)[0].lifecycle_state

    states = clients.in_parallel(state_of, ids)
    return {id_ for id_, state in zip(ids, states, strict=True) if state == "TERMINATED"}


def read_launch_times(
    clients: Clients, pool: wire.PoolSummary, ids: Sequence[str]
) -> dict[str, float]:
    """Launch times by id. A node pool needs a call for each instance, so it is only sampled."""
    purpose, compartment = f"read the launch times of {pool.id}", pool.compartment_id
    if isinstance(pool, wire.NodePool):
        call = Call(operations.GET_INSTANCE, purpose, compartment)
        sample = ids[:_MOST_SINGLE_READS]
        found = clients.in_parallel(
            lambda id_: clients.get(call, _Launched, instance_id=id_)[0], sample
        )
    else:
        call = Call(operations.LIST_MEMBERS, purpose, compartment)
        found = clients.list_all(
            call, _Launched, compartment_id=compartment, instance_pool_id=pool.id
        )
    return {each.id: each.time_created.timestamp() for each in found if each.id in ids}
