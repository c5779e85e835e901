"""What a shape has at a given size: CPUs, memory, GPUs and VNICs."""

import re

from msgspec import Struct

_ARM = re.compile(r"\.Standard\.A[0-9]+\.|\.GPU\.GB[0-9]+")
_ONE_THREAD = re.compile(r"\.Standard\.A1\.|\.GPU\.GB[0-9]+")
_GPU_MODEL = re.compile(r"\.(GPU[0-9])\.|\.GPU\.([A-Z0-9]+)")
_GPU_GENERATIONS = {"GPU2": "P100", "GPU3": "V100", "GPU4": "A100"}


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
        return max(1, int(self.ocpus * vcpus_per_ocpu(self.shape)))

    @property
    def arch(self) -> str:
        return "arm64" if _ARM.search(self.shape) else "amd64"

    @property
    def gpu_model(self) -> str:
        """Its GPUs' model. Newer shapes are named for it: VM.GPU.A10.1, BM.GPU.A100-v2.8."""
        match = _GPU_MODEL.search(self.shape)
        name = (match[1] or match[2]) if match else ""
        return _GPU_GENERATIONS.get(name, name)

    @property
    def gpu_resource(self) -> str:
        return "amd.com/gpu" if ".GPU.MI" in self.shape else "nvidia.com/gpu"


def is_flexible(shape: str) -> bool:
    return shape.endswith((".Flex", ".Generic"))


def vcpus_per_ocpu(shape: str) -> int:
    """An OCPU is two threads on x86, two cores on Ampere's A2 and later, and one core on A1."""
    return 1 if _ONE_THREAD.search(shape) else 2
