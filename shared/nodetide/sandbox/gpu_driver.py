"""A stand-in for NVIDIA's DRA driver: its DeviceClass, and the ResourceSlice of each node."""

import uuid
from dataclasses import dataclass

from nodetide.sandbox.objects import Json

DRIVER = "gpu.nvidia.com"
TAGS = {"nodetide/devices": f"{DRIVER} type=gpu productName=NVIDIA A10G capacity:memory=23028Mi"}
"""They declare what the default GpuDriver publishes."""

_API_VERSION = "resource.k8s.io/v1"


@dataclass(frozen=True)
class GpuDriver:
    """It takes the device plugin's place, so the Node advertises no GPUs."""

    seconds: float = 5
    """From Ready until the slice is published."""
    count: int | None = None
    """By default, the GPUs of the instance type."""
    product: str = "NVIDIA A10G"
    memory: str = "23028Mi"

    def resource_slice(self, node: str, gpus: int) -> Json:
        count = gpus if self.count is None else self.count
        return {
            "apiVersion": _API_VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": slice_name(node)},
            "spec": {
                "driver": DRIVER,
                "nodeName": node,
                "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
                "devices": [self._device(node, index) for index in range(count)],
            },
        }

    def _device(self, node: str, index: int) -> Json:
        return {
            "name": f"gpu-{index}",
            "attributes": {
                "type": {"string": "gpu"},
                "productName": {"string": self.product},
                "uuid": {"string": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}"},
                "index": {"int": index},
                "driverVersion": {"version": "580.95.5"},
                "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{index // 2:02x}"},
            },
            "capacity": {"memory": {"value": self.memory}},
        }


def slice_name(node: str) -> str:
    return f"{node}-{DRIVER}"


def device_class(**spec: str) -> Json:
    selector = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    return _object("DeviceClass", DRIVER, {"selectors": _cel(selector), **spec})


def claim_template(name: str, count: int = 1, *selectors: str) -> Json:
    return _object("ResourceClaimTemplate", name, {"spec": _claim_spec(count, *selectors)})


def claim(name: str, count: int = 1, *selectors: str) -> Json:
    return _object("ResourceClaim", name, _claim_spec(count, *selectors))


def using(*, template: str = "", claim: str = "") -> Json:
    """The options of `manifests.workload` for a pod with one of these."""
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    return {"resourceClaims": [{"name": "gpu", **source}]}


def _claim_spec(count: int, *selectors: str) -> Json:
    exactly = {"deviceClassName": DRIVER, "count": count, "selectors": _cel(*selectors)}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


def _cel(*expressions: str) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]


def _object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
