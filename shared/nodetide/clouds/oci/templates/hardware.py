"""What a shape, at a given size, is made of."""

import re
import threading

from msgspec import Struct

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.model.errors import Refused

_ARM = re.compile(r"\.Standard\.A[0-9]+\.|\.GPU\.GB[0-9]+")
_ONE_THREAD = re.compile(r"\.Standard\.A1\.|\.GPU\.GB[0-9]+")
_GPU_MODEL = re.compile(r"\.(GPU[0-9])\.|\.GPU\.([A-Z0-9]+)")
_GPU_GENERATIONS = {"GPU2": "P100", "GPU3": "V100", "GPU4": "A100"}
_RELIST_SECONDS = 50


class Hardware(Struct, frozen=True):
    shape: str
    ocpus: float
    memory_gib: float
    gpus: int
    vnics: int

    @property
    def name(self) -> str:
        """Its key in a price list, which for a flexible shape must tell the size."""
        size = f".{self.ocpus:g}o.{self.memory_gib:g}g" if is_flexible(self.shape) else ""
        return self.shape.lower() + size

    @property
    def vcpus(self) -> int:
        return max(1, int(self.ocpus * _threads(self.shape)))

    @property
    def arch(self) -> str:
        return "arm64" if _ARM.search(self.shape) else "amd64"

    @property
    def gpu_model(self) -> str:
        """Newer shapes are named for it: VM.GPU.A10.1, BM.GPU.A100-v2.8."""
        match = _GPU_MODEL.search(self.shape)
        name = (match[1] or match[2]) if match else ""
        return _GPU_GENERATIONS.get(name, name)

    @property
    def gpu_resource(self) -> str:
        return "amd.com/gpu" if ".GPU.MI" in self.shape else "nvidia.com/gpu"


class Shapes:
    """A shape never changes, so a compartment's are listed again only to find a new one."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._known: dict[str, wire.Shape] = {}
        self._listed_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def hardware(self, name: str, config: wire.ShapeConfig, compartment: str) -> Hardware:
        with self._lock:  # Pools that are read side by side wait for one list.
            shape = self._find(name, compartment)
        if not is_flexible(name):
            return Hardware(name, shape.ocpus, shape.memory, shape.gpus, shape.max_vnic_attachments)
        ocpus = config.ocpus or config.vcpus / _threads(name) or shape.ocpus
        per_ocpu = shape.memory_options.per_ocpu or shape.memory / shape.ocpus
        limits = shape.max_vnic_attachment_options
        vnics = int(min(max(ocpus * limits.default_per_ocpu, limits.min), limits.max))
        return Hardware(name, ocpus, config.memory or ocpus * per_ocpu, shape.gpus, vnics)

    def of_instance(self, instance_id: str, compartment: str) -> Hardware:
        call = Call(operations.GET_INSTANCE, f"read the size of {instance_id}", compartment)
        found, _ = self._clients.get(call, wire.ComputeInstance, instance_id=instance_id)
        return self.hardware(found.shape, found.shape_config, compartment)

    def _find(self, name: str, compartment: str) -> wire.Shape:
        now, listed_at = self._clients.clock.now(), self._listed_at.get(compartment)
        if name not in self._known and (listed_at is None or now - listed_at >= _RELIST_SECONDS):
            call = Call(operations.LIST_SHAPES, "list the shapes", compartment)
            shapes = self._clients.list_all(call, wire.Shape, compartment_id=compartment)
            self._known |= {each.shape: each for each in shapes if each.ocpus and each.memory}
            self._listed_at[compartment] = now
        if name not in self._known:
            raise Refused(f"compartment {compartment} has no shape {name}")
        return self._known[name]


def is_flexible(shape: str) -> bool:
    return shape.endswith((".Flex", ".Generic"))


def _threads(shape: str) -> int:
    """An OCPU is two threads on x86, two cores on Ampere's A2 and later, and one core on A1."""
    return 1 if _ONE_THREAD.search(shape) else 2
