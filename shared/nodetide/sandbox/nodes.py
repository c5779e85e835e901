"""The Node that an instance would register: on AWS, by default as EKS's AL2023 image does.

It shares no arithmetic with nodetide's own estimate, so that tests can catch that being wrong.
"""

from typing import NamedTuple

from nodetide.model import keys
from nodetide.model.resources import parse_amount
from nodetide.model.selectors import NO_EXECUTE, NO_SCHEDULE, Taint
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.instances import ImageFault, NodeProfile, Registration
from nodetide.sandbox.objects import Json, timestamp
from nodetide.sandbox.oci import oke_nodes
from nodetide.sandbox.oci.instances import OciInstance

Instance = SimulatedInstance | OciInstance

EBS_DRIVER = "ebs.csi.aws.com"
EBS_ZONE = f"topology.{EBS_DRIVER}/zone"

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
_CPU_RESERVATIONS = (60, 10, 5, 5)
_PARTITIONS_KIB = 77_844
# What EKS's VPC resource controller advertises for the types that tests use. It skips t3.
_BRANCH_INTERFACES = {
    "m5.large": 9,
    "m5.xlarge": 18,
    "m5a.xlarge": 18,
    "m5.2xlarge": 38,
    "g5.xlarge": 4,
}


class BootPhase(NamedTuple):
    """How far a node has come in starting, or stopping."""

    powered: bool
    ready: bool
    started: bool
    has_gpus: bool
    fault: ImageFault | None = None
    has_slices: bool = False


def boot_phase(instance: Instance, now: float) -> BootPhase | None:
    """None before the kubelet registers."""
    profile = instance.node
    joined_for = now - instance.in_service_at - profile.join_seconds
    if not profile.joins or profile.fault == "never-joins" or joined_for < 0:
        return None
    ready_for = -1 if profile.fault == "never-ready" else joined_for - profile.not_ready_seconds
    return BootPhase(
        powered=instance.powered,
        ready=instance.powered and ready_for >= 0 and now >= instance.restarting_until,
        started=ready_for >= profile.startup_seconds or not profile.startup_taints,
        has_gpus=ready_for >= profile.gpu_seconds,
        fault=profile.fault,
        has_slices=profile.gpu_driver is not None and ready_for >= profile.gpu_driver.seconds,
    )


def new_node(instance: Instance, phase: BootPhase, now: float) -> Json:
    taints = [taint_json(taint) for taint in instance.node.taints]
    registration = _registration(instance)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": instance.node_name,
            "labels": registration.labels,
            **({"annotations": registration.annotations} if registration.annotations else {}),
            "creationTimestamp": timestamp(instance.in_service_at + instance.node.join_seconds),
        },
        "spec": {
            "providerID": registration.provider_id,
            "taints": taints_at(instance, phase, taints, now),
        },
        "status": status_at(instance, phase, now),
    }


def csi_node(instance: Instance) -> Json:
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": instance.node_name},
        "spec": {"drivers": [_registration(instance).csi_driver]},
    }


def resource_slice(instance: Instance) -> Json:
    assert instance.node.gpu_driver
    gpus = _registration(instance).nvidia_gpus
    return instance.node.gpu_driver.resource_slice(instance.node_name, gpus)


def taint_json(taint: Taint) -> Json:
    value = {"value": taint.value} if taint.value else {}
    return {"key": taint.key, **value, "effect": taint.effect}


def taints_at(instance: Instance, phase: BootPhase, present: list[Json], now: float) -> list[Json]:
    """The taints present, with those that depend on the phase brought up to date."""
    startup = instance.node.startup_taints
    due = [] if phase.started else [*map(taint_json, startup)]
    if not phase.ready:
        key = NOT_READY if phase.powered else UNREACHABLE
        evicting = {"key": key, "effect": NO_EXECUTE, "timeAdded": timestamp(now)}
        due += [{"key": key, "effect": NO_SCHEDULE}, evicting]
    by_phase = {NOT_READY, UNREACHABLE, *(taint.key for taint in startup)}
    return [each for each in present if each["key"] not in by_phase] + due


def status_at(instance: Instance, phase: BootPhase, now: float) -> Json:
    registration = _registration(instance)
    counts = {
        "nvidia.com/gpu": 0 if instance.node.gpu_driver else registration.nvidia_gpus,
        "vpc.amazonaws.com/pod-eni": _branch_interfaces(instance),
    }
    devices = {name: str(count) for name, count in counts.items() if count and phase.has_gpus}
    overrides = instance.node.allocatable
    shared_with_system = ("cpu", "memory", "ephemeral-storage")
    counted = {name: each for name, each in overrides.items() if name not in shared_with_system}
    ready = "True" if phase.ready else "False" if phase.powered else "Unknown"
    return {
        "capacity": {**registration.capacity, **devices, **counted},
        "allocatable": {**registration.allocatable, **devices, **overrides},
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": timestamp(now)}],
        "addresses": [{"type": "InternalIP", "address": instance.address}],
    }


def _branch_interfaces(instance: Instance) -> int:
    if isinstance(instance, OciInstance) or not instance.node.pod_eni:
        return 0
    return _BRANCH_INTERFACES.get(instance.instance_type["InstanceType"], 0)


def _registration(instance: Instance) -> Registration:
    if isinstance(instance, OciInstance):
        return oke_nodes.registration(instance)
    # The root volume and a second network interface each take one of the instance's attachments.
    attachments = instance.instance_type["EbsInfo"].get("MaximumEbsAttachments", 27) - 2
    driver = {
        "name": EBS_DRIVER,
        "nodeID": instance.id,
        "topologyKeys": [keys.OS, EBS_ZONE, keys.ZONE],
        "allocatable": {"count": instance.node.volume_limit or attachments},
    }
    gpus = instance.instance_type.get("GpuInfo", {}).get("Gpus", ())
    nvidia = sum(gpu["Count"] for gpu in gpus if gpu["Manufacturer"] == "NVIDIA")
    provider_id = f"aws:///{instance.zone}/{instance.id}"
    return Registration(provider_id, _labels(instance), {}, *_resources(instance), nvidia, driver)


def _labels(instance: SimulatedInstance) -> dict[str, str]:
    described = instance.instance_type
    is_arm = "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]
    architecture = "arm64" if is_arm else "amd64"
    return {
        "beta.kubernetes.io/arch": architecture,
        "beta.kubernetes.io/instance-type": described["InstanceType"],
        "beta.kubernetes.io/os": "linux",
        "k8s.io/cloud-provider-aws": "5d0e7a1c9b3f4e2a8c6d1f0b7a9e3c54",
        "topology.k8s.aws/zone-id": instance.zone_id,
        keys.ARCH: architecture,
        keys.HOSTNAME: instance.node_name,
        keys.INSTANCE_TYPE: described["InstanceType"],
        keys.LEGACY_REGION: instance.region,
        keys.LEGACY_ZONE: instance.zone,
        keys.OS: "linux",
        keys.REGION: instance.region,
        keys.ZONE: instance.zone,
        EBS_ZONE: instance.zone,
        **instance.node.labels,
    }


def _resources(instance: SimulatedInstance) -> tuple[Json, Json]:
    described = instance.instance_type
    cores = described["VCpuInfo"]["DefaultVCpus"]
    pods = _pod_limit(instance) if instance.node.eks_bootstrap else 110
    reserved = _reserved(instance.node, cores, pods)
    huge_pages = sum(
        parse_amount(name, each)
        for name, each in instance.node.allocatable.items()
        if name.startswith("hugepages-")
    )
    # Firmware and the kernel keep a share and a fixed amount; the figures follow real nodes.
    memory_kib = int((described["MemoryInfo"]["SizeInMiB"] * 0.97 - 135) * 1024)
    disk_kib = instance.root_volume_gib * 2**20 - _PARTITIONS_KIB
    common = {"pods": str(pods), "hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    capacity = {
        "cpu": str(cores),
        "memory": f"{memory_kib}Ki",
        "ephemeral-storage": f"{disk_kib}Ki",
    }
    allocatable = {
        "cpu": f"{cores * 1000 - reserved['cpu']}m",
        "memory": f"{memory_kib - (reserved['memory'] + huge_pages) // 1024 - 100 * 1024}Ki",
        "ephemeral-storage": str(int(disk_kib * 1024 * 0.9) - reserved["ephemeral-storage"]),
    }
    return capacity | common, allocatable | common


def _reserved(profile: NodeProfile, cores: int, pods: int) -> dict[str, int]:
    by_eks = {
        "cpu": sum(_CPU_RESERVATIONS[:cores]) + int(2.5 * max(0, cores - 4)),
        "memory": (255 + 11 * pods) * 2**20,
        "ephemeral-storage": 2**30,
    }
    told = {name: parse_amount(name, each) for name, each in profile.reserved.items()}
    return (by_eks if profile.eks_bootstrap else dict.fromkeys(by_eks, 0)) | told


def _pod_limit(instance: SimulatedInstance) -> int:
    network = instance.instance_type["NetworkInfo"]
    card = network["NetworkCards"][network["DefaultNetworkCardIndex"]]
    pods: int = card["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2
    if "eks.amazonaws.com/nodegroup" not in instance.node.labels:
        return pods
    return min(pods, 250 if instance.instance_type["VCpuInfo"]["DefaultVCpus"] > 30 else 110)
