"""OKE's managed node pools.

It is unconfirmed that a pool leaves ACTIVE while it cycles its nodes, and that DeleteNode calls may
overlap. So a 409 also counts as busy, and nodes are deleted one at a time.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.groups.pools import Pool, zone_name
from nodetide.clouds.oci.groups.work_requests import IN_PROGRESS, latest_failure
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.model.groups import Instance, LaunchFailure
from nodetide.settings import PoolRule

_USABLE = ("ACTIVE", "UPDATING", "NEEDS_ATTENTION")
_LAUNCHING = ("NODEPOOL_CREATE", "NODEPOOL_UPDATE", "NODEPOOL_RECONCILE")
_DELETING = ("DELETING", "DELETED")
_WORK_PER_PAGE = 20


class NodePools:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def summaries(self, rule: PoolRule) -> list[wire.NodePoolSummary]:
        purpose = f"list the node pools of {rule.cluster}"
        return self._clients.list_all(
            Call(operations.LIST_NODE_POOLS, purpose, rule.compartment),
            wire.NodePoolSummary,
            compartment_id=rule.compartment,
            cluster_id=rule.cluster,
        )

    def read(self, pool_id: str) -> Pool:
        call = Call(operations.GET_NODE_POOL, f"read node pool {pool_id}")
        pool, etag = self._clients.get(call, wire.NodePool, node_pool_id=pool_id)
        listed = pool.nodes or ()
        nodes = [node for node in listed if node.id and node.lifecycle_state != "DELETED"]
        instances = tuple(_instance(node, pool) for node in sorted(nodes, key=lambda n: n.id))
        slots = [node for node in listed if not (node.id or node.lifecycle_state in _DELETING)]
        config = pool.node_config_details
        return Pool(
            described=pool,
            etag=etag,
            target=config.size if config else sum(each.counts for each in instances),
            instances=instances,
            placements=config.placement_configs if config else (),
            changing=pool.lifecycle_state != "ACTIVE",
            hold=_hold(pool),
            unlisted=pool.nodes is None,
            failed_slot=next(filter(None, (str(node.node_error) for node in slots)), ""),
        )

    def launches(self, pool: Pool) -> list[Launch]:
        described = pool.described
        assert isinstance(described, wire.NodePool)
        config = described.node_config_details or wire.NodeConfig(0)
        preemptible = [each.preemptible_node_config is not None for each in pool.placements]
        launch = Launch(
            shape=described.node_shape,
            config=described.node_shape_config,
            source=described.node_source_details,
            metadata=described.node_metadata,
            labels={label.key: label.value for label in described.initial_node_labels},
            network=config.node_pool_pod_network_option_details,
            preemptible=2 * sum(preemptible) > len(preemptible),
            kubernetes_version=described.kubernetes_version,
        )
        return [launch]

    def work_in_progress(self, pool: Pool) -> list[wire.WorkRequest]:
        return list(self._work(pool, status=list(IN_PROGRESS)))

    def recent_work(self, pool: Pool) -> list[wire.WorkRequest]:
        return list(islice(self._work(pool), _WORK_PER_PAGE))

    def failed_work(self, pool: Pool) -> LaunchFailure | None:
        purpose = f"find out why {pool.id} is missing nodes"
        call = Call(operations.LIST_OKE_WORK_ERRORS, purpose, pool.compartment)
        return latest_failure(
            islice((each for each in self._work(pool) if each.operation_type in _LAUNCHING), 1),
            lambda request: self._clients.list_all(
                call, wire.WorkError, compartment_id=pool.compartment, work_request_id=request
            ),
        )

    def resize(self, pool: Pool, target: int, seconds: float) -> None:
        self._clients.attempt(
            Call(operations.UPDATE_NODE_POOL, f"resize {pool.id} to {target}", pool.compartment),
            seconds,
            node_pool_id=pool.id,
            update_node_pool_details={"nodeConfigDetails": {"size": target}},
            if_match=pool.etag or None,
        )

    def remove(self, pool: Pool, instance_id: str, replace: bool, seconds: float) -> None:
        self._clients.attempt(
            Call(operations.DELETE_NODE, f"delete {instance_id} of {pool.id}", pool.compartment),
            seconds,
            node_pool_id=pool.id,
            node_id=instance_id,
            is_decrement_size=not replace,
            # The node is drained or dead already. OKE's own drain could hold the pool for an hour.
            override_eviction_grace_duration="PT0M",
            is_force_deletion_after_override_grace_duration=True,
            if_match=pool.etag or None,
        )

    def _work(self, pool: Pool, **selection: Any) -> Iterator[wire.WorkRequest]:
        """The pool's work requests, the newest first."""
        purpose = f"list the work requests of {pool.id}"
        return self._clients.iterate(
            Call(operations.LIST_OKE_WORK, purpose, pool.compartment),
            wire.WorkRequest,
            compartment_id=pool.compartment,
            resource_id=pool.id,
            resource_type="NODEPOOL",
            sort_by="TIME_ACCEPTED",
            sort_order="DESC",
            limit=_WORK_PER_PAGE,
            **selection,
        )


def _instance(node: wire.Node, pool: wire.NodePool) -> Instance:
    state = node.lifecycle_state
    starting = state in ("CREATING", "UPDATING", "FAILING")
    error = str(node.node_error) or ("OKE reports it as FAILING" if state == "FAILING" else "")
    return Instance(
        node.id,
        zone_name(node.availability_domain),
        pool.node_shape,
        # A stopped node, or one in a state that is new to us, still fills its place in the pool.
        state="terminating" if state in _DELETING else "pending" if starting else "running",
        outdated=node.kubernetes_version not in ("", pool.kubernetes_version),
        failure=error if starting and error else None,
        stopped=state == "INACTIVE",
    )


def _hold(pool: wire.NodePool) -> str | None:
    if pool.node_config_details is None:
        return "it is sized by quantityPerSubnet: give it placement configurations instead"
    if pool.lifecycle_state not in _USABLE:
        return f"the node pool is {pool.lifecycle_state}"
    return None
