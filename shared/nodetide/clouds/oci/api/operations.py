"""Every call that nodetide makes to OCI, with what a policy must grant for it.

The grants follow Cluster Autoscaler's documentation, with `use clusters` and the reading of work
requests added. Whether they suffice, or are the least, is unconfirmed.
"""

from typing import Literal, NamedTuple

Service = Literal["oke", "pools", "compute", "work"]

_NODE_POOLS = "manage cluster-node-pools"
_INSTANCE_POOLS = "manage instance-pools"
_LAUNCHING = ("manage instance-family", "use subnets", "use vnics")
_PLACING = ("read virtual-network-family", "inspect compartments")


class Operation(NamedTuple):
    service: Service
    method: str
    """As the SDK names it."""
    grants: tuple[str, ...]


LIST_NODE_POOLS = Operation("oke", "list_node_pools", (_NODE_POOLS,))
GET_NODE_POOL = Operation("oke", "get_node_pool", (_NODE_POOLS,))
UPDATE_NODE_POOL = Operation("oke", "update_node_pool", (_NODE_POOLS, *_LAUNCHING, *_PLACING))
DELETE_NODE = Operation("oke", "delete_node", (_NODE_POOLS, *_LAUNCHING))
LIST_OKE_WORK = Operation("oke", "list_work_requests", ("read cluster-work-requests",))
LIST_OKE_WORK_ERRORS = Operation("oke", "list_work_request_errors", LIST_OKE_WORK.grants)
GET_CLUSTER = Operation("oke", "get_cluster", ("use clusters",))
CREATE_KUBECONFIG = Operation("oke", "create_kubeconfig", ("use clusters",))

LIST_INSTANCE_POOLS = Operation("pools", "list_instance_pools", (_INSTANCE_POOLS,))
GET_INSTANCE_POOL = Operation("pools", "get_instance_pool", (_INSTANCE_POOLS,))
LIST_MEMBERS = Operation("pools", "list_instance_pool_instances", (_INSTANCE_POOLS,))
UPDATE_INSTANCE_POOL = Operation(
    "pools",
    "update_instance_pool",
    (_INSTANCE_POOLS, *_LAUNCHING, *_PLACING, "manage volume-family"),
)
DETACH_INSTANCE = Operation("pools", "detach_instance_pool_instance", UPDATE_INSTANCE_POOL.grants)
GET_CONFIGURATION = Operation(
    "pools", "get_instance_configuration", ("read instance-configurations",)
)
GET_INSTANCE = Operation("compute", "get_instance", ("manage instance-family",))
LIST_INSTANCES = Operation("compute", "list_instances", GET_INSTANCE.grants)
LIST_SHAPES = Operation("compute", "list_shapes", ("manage instance-family",))
LIST_WORK = Operation("work", "list_work_requests", ("inspect work-requests",))
LIST_WORK_ERRORS = Operation("work", "list_work_request_errors", LIST_WORK.grants)
