"""The groups and objects that `make sandbox` starts with, alike on both clouds."""

import json
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from nodetide.model.errors import BadInput
from nodetide.model.selectors import NO_SCHEDULE, Taint
from nodetide.sandbox import gpu_driver, manifests
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import Json
from nodetide.sandbox.oci.simulated import NODE_POOL_FLAGS
from tools.sandbox.control_plane import ControlPlane
from tools.sandbox.live import LiveCloud, LiveOciWorld, LiveWorld

_SPOT_GROUP = "spot"
_TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template"
_NODE = NodeProfile(join_seconds=0, not_ready_seconds=2)
"""Long enough for --steer-placement to hold it."""
_GPU_NODE = replace(_NODE, gpu_driver=gpu_driver.GpuDriver(seconds=1))


class Playground(LiveCloud, ABC):
    """Its groups are empty, and their nodes are labelled `pool`: general, gpu or spot.

    Its CRDs have no schema, and the only cloud event that reaches nodetide is that of `interrupt`.
    """

    spot_word: ClassVar[str]

    def install(self) -> None:
        self.plane.apply_definitions(
            manifests.definition("ProvisioningRequest", "v1"),
            manifests.definition("CapacityBuffer", "v1beta1", "v1alpha1"),
        )
        self.plane.admin.apply([gpu_driver.device_class()])

    def interrupt(self, node: str) -> str:
        """Terminates that node's instance in two minutes, and returns the cloud's notice."""
        with self.account.lock:
            spot = self._spot_nodes()
            if node in spot:
                return json.dumps(self._interrupt(spot[node]))
        choice = f"choose from {', '.join(spot)}" if spot else "apply examples/spot.yaml to get one"
        raise BadInput(f"there is no {self.spot_word} node named {node!r}: {choice}")

    @abstractmethod
    def new_image(self) -> None:
        """Makes every group launch a new image, so that its nodes are drifted."""

    @abstractmethod
    def _spot_nodes(self) -> dict[str, str]:
        """Returns the instance id of each spot node, by the node's name."""

    @abstractmethod
    def _interrupt(self, instance_id: str) -> Json: ...


class AwsPlayground(LiveWorld, Playground):
    spot_word = "spot"

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane)
        for zone in "abc":
            node, tags = _declared(_NODE, "general")
            self.aws.add_group(f"general-{zone}", zones=zone, node=node, tags=tags)
        for zone in "ab":
            node, tags = _declared(_NODE, "general")
            self.aws.add_group(
                f"small-{zone}", instance_type="m5.large", zones=zone, node=node, tags=tags
            )
        for zone in "ab":
            node, tags = _declared(_GPU_NODE, "gpu", "nvidia.com/gpu")
            tags |= gpu_driver.TAGS
            self.aws.add_group(
                f"gpu-{zone}", instance_type="g5.xlarge", zones=zone, node=node, tags=tags
            )
        node, tags = _declared(_NODE, "spot", "spot")
        self.aws.add_group(_SPOT_GROUP, spot=True, node=node, tags=tags)

    def new_image(self) -> None:
        for group in self.aws.groups.values():
            self.aws.new_image(group)

    def _spot_nodes(self) -> dict[str, str]:
        launched = self.aws.groups[_SPOT_GROUP].launched
        return {each.node_name: each.id for each in launched if each.powered}

    def _interrupt(self, instance_id: str) -> Json:
        (instance,) = (each for each in self.aws.instances() if each.id == instance_id)
        self.aws.events.drop()
        self.aws.ec2.interrupt(instance)
        return self.aws.events.sqs_batch(self.aws.events.take())


class OciPlayground(LiveOciWorld, Playground):
    """OKE taints GPU and preemptible nodes by itself."""

    spot_word = "preemptible"
    flags = NODE_POOL_FLAGS

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane)
        for domain in "123":
            self.oci.add_pool(
                f"general-{domain}", domains=domain, labels={"pool": "general"}, node=_NODE
            )
        for domain in "12":
            self.oci.add_pool(
                f"small-{domain}",
                ocpus=1,
                memory_gb=8,
                domains=domain,
                labels={"pool": "general"},
                node=_NODE,
            )
        for domain in "12":
            self.oci.add_pool(
                f"gpu-{domain}",
                shape="VM.GPU.A10.1",
                domains=domain,
                labels={"pool": "gpu"},
                tags=gpu_driver.TAGS,
                node=_GPU_NODE,
            )
        self.oci.add_pool(_SPOT_GROUP, preemptible=True, labels={"pool": "spot"}, node=_NODE)
        self.add_virtual_nodes(2)

    def new_image(self) -> None:
        for pool in self.oci.groups.values():
            self.oci.new_image(pool)

    def _spot_nodes(self) -> dict[str, str]:
        instances = self.oci.groups[_SPOT_GROUP].instances
        return {each.node_name: each.id for each in instances if each.powered}

    def _interrupt(self, instance_id: str) -> Json:
        return self.oci.preempt(instance_id)


def _declared(node: NodeProfile, pool: str, *taints: str) -> tuple[NodeProfile, dict[str, str]]:
    """Returns a node with that label and those taints, and the ASG tags that declare them."""
    tags = {f"{_TEMPLATE_TAG}/taint/{key}": f"present:{NO_SCHEDULE}" for key in taints}
    tainted = [Taint(key, "present", NO_SCHEDULE) for key in taints]
    return (
        replace(node, labels={"pool": pool}, taints=tainted),
        {f"{_TEMPLATE_TAG}/label/pool": pool, **tags},
    )
