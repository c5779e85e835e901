"""The Nodes that OKE would register.

They share no arithmetic with nodetide's own estimate, so that tests can catch that being wrong.
"""

from nodetide.model import keys
from nodetide.sandbox.instances import Registration
from nodetide.sandbox.objects import Json
from nodetide.sandbox.oci.instances import PREEMPTIBLE, SHAPES, OciInstance

BLOCK_VOLUME_DRIVER = "blockvolume.csi.oraclecloud.com"
VIRTUAL_TAINT = "sandbox/virtual-node"
VIRTUAL_LABEL = "node-role.kubernetes.io/virtual-node"
ON_VIRTUAL_NODES: Json = {
    "nodeSelector": {VIRTUAL_LABEL: ""},
    "tolerations": [{"key": VIRTUAL_TAINT, "operator": "Exists"}],
}
"""For a pod's spec."""
TOLERATES_PREEMPTION: Json = {"key": PREEMPTIBLE, "operator": "Exists"}

_OCI = "oci.oraclecloud.com/"
_UNGROWN_ROOT_KIB = 40_223_552


def registration(instance: OciInstance) -> Registration:
    capacity, allocatable = _resources(instance)
    is_managed = ".nodepool." in instance.pool_id
    driver = {
        "name": BLOCK_VOLUME_DRIVER,
        "nodeID": instance.node_name,
        "topologyKeys": [keys.LEGACY_ZONE, keys.ZONE],
        "allocatable": {"count": instance.node.volume_limit or 32},
    }
    return Registration(
        provider_id=instance.id if is_managed else f"oci://{instance.id}",
        labels=_labels(instance, is_managed),
        annotations={f"{_OCI}node-pool-id": instance.pool_id} if is_managed else {},
        capacity=capacity,
        allocatable=allocatable,
        nvidia_gpus=SHAPES[instance.blueprint.shape].gpus,
        csi_driver=driver,
    )


def virtual_nodes(count: int) -> list[Json]:
    return [virtual_node(f"virtual-{number}") for number in range(1, count + 1)]


def virtual_node(name: str) -> Json:
    """It is vast, and belongs to no node pool. Its taint keeps the sandbox's pods off it."""
    capacity = {"cpu": "1000", "memory": "4Ti", "pods": "1000"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                keys.HOSTNAME: name,
                keys.OS: "linux",
                VIRTUAL_LABEL: "",
            },
            "annotations": {f"{_OCI}virtual-node-pool-id": "ocid1.virtualnodepool.oc1.phx.sandbox"},
        },
        "spec": {
            "providerID": f"ocid1.virtualnode.oc1.phx.{name}",
            "taints": [{"key": VIRTUAL_TAINT, "effect": "NoSchedule"}],
        },
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _labels(instance: OciInstance, is_managed: bool) -> dict[str, str]:
    shape, zone = instance.blueprint.shape, instance.availability_domain.partition(":")[2]
    name = f"oke-{instance.id[-8:]}"
    return {
        "beta.kubernetes.io/arch": SHAPES[shape].arch,
        "beta.kubernetes.io/instance-type": shape,
        "beta.kubernetes.io/os": "linux",
        "displayName": name,
        "hostname": name,
        "internal_addr": instance.address,
        f"{_OCI}fault-domain": instance.fault_domain,
        f"{_OCI}host.id": instance.id[-11:],
        f"{_OCI}node.info.{'managed' if is_managed else 'byon'}": "true",
        keys.ARCH: SHAPES[shape].arch,
        keys.HOSTNAME: instance.node_name,
        keys.INSTANCE_TYPE: shape,
        keys.LEGACY_REGION: instance.region_code,
        keys.LEGACY_ZONE: zone,
        keys.OS: "linux",
        keys.REGION: instance.region_code,
        keys.ZONE: zone,
        **instance.blueprint.labels,
        **instance.node.labels,
    }


def _resources(instance: OciInstance) -> tuple[Json, Json]:
    """The figures follow real nodes."""
    blueprint = instance.blueprint
    cpus = int(blueprint.ocpus * SHAPES[blueprint.shape].vcpus_per_ocpu)
    memory_kib = int(blueprint.memory_gb * 2**20 * 0.985) - 430_000
    gb = blueprint.memory_gb
    reserved_kib = int(min(0.22 * gb, 1.6 + 0.046 * gb, 5 + 0.02 * gb) * 2**20)
    disk_kib = _UNGROWN_ROOT_KIB
    common = {"pods": str(blueprint.native_pods or 110), "hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    capacity = {"cpu": str(cpus), "memory": f"{memory_kib}Ki", "ephemeral-storage": f"{disk_kib}Ki"}
    allocatable = {
        "cpu": f"{cpus * 1000 - int(min(150 + 8 * cpus, 177.5 + 2.5 * cpus))}m",
        "memory": f"{memory_kib - reserved_kib - 200 * 1024}Ki",
        "ephemeral-storage": str(int(disk_kib * 1024 * 0.9)),
    }
    return capacity | common, allocatable | common
