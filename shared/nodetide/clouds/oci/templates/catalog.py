"""Reads the shapes that node templates are built from."""

import threading

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.templates.hardware import Hardware, is_flexible, vcpus_per_ocpu
from nodetide.model.errors import Refused

_RELIST_SECONDS = 50


class Shapes:
    """A cache of shapes. They never change, so they are listed again only to find a new one."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._known: dict[str, wire.Shape] = {}
        self._listed_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def hardware(self, name: str, config: wire.ShapeConfig, compartment: str) -> Hardware:
        with self._lock:  # Pools that are read in parallel wait for one list.
            shape = self._find(name, compartment)
        if not is_flexible(name):
            return Hardware(name, shape.ocpus, shape.memory, shape.gpus, shape.max_vnic_attachments)
        ocpus = config.ocpus or config.vcpus / vcpus_per_ocpu(name) or shape.ocpus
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
