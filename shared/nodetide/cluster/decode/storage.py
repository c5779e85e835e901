"""Claims, volumes, classes and the CSI objects."""

from nodetide.cluster.decode.common import amounts, node_terms, requirements, selector
from nodetide.cluster.decode.disks import driver_of, in_tree_disk
from nodetide.cluster.wire import storage as wire
from nodetide.model.selectors import NodeTerm
from nodetide.model.storage import Attachment, Claim, StorageCapacity, StorageClass, Volume


def claim(source: wire.Claim) -> Claim:
    spec, annotations = source.spec, source.metadata.annotations
    return Claim(
        volume_name=spec.volume_name,
        bound=bool(spec.volume_name) and annotations.bind_completed is not None,
        lost=source.status.phase == "Lost",
        deleting=source.metadata.deletion_timestamp is not None,
        storage_class=_class_name(annotations, spec.storage_class_name),
        size=amounts(spec.resources.requests, "spec.resources.requests").get("storage", 0),
        access_modes=spec.access_modes,
        volume_mode=spec.volume_mode,
        selector=selector(spec.selector),
        selected_node=annotations.selected_node,
    )


def volume(source: wire.Volume) -> Volume:
    spec = source.spec
    driver, handle = _driver_and_handle(spec)
    return Volume(
        labels=source.metadata.labels,
        node_terms=node_terms(spec.node_affinity.required),
        driver=driver,
        handle=handle,
        storage_class=_class_name(source.metadata.annotations, spec.storage_class_name),
        size=amounts(spec.capacity, "spec.capacity").get("storage", 0),
        access_modes=spec.access_modes,
        volume_mode=spec.volume_mode,
        claim_key=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        in_tree=spec.csi is None,
        local=spec.local is not None or spec.host_path is not None,
        available=source.status.phase == "Available",
        deleting=source.metadata.deletion_timestamp is not None,
    )


def storage_class(source: wire.StorageClass) -> StorageClass:
    return StorageClass(
        provisioner=driver_of(source.provisioner),
        waits_for_consumer=source.volume_binding_mode == "WaitForFirstConsumer",
        allowed_topologies=tuple(
            NodeTerm(requirements(each.match_label_expressions))
            for each in source.allowed_topologies
        ),
    )


def volume_limits(source: wire.CsiNode) -> dict[str, int]:
    counts = {driver.name: driver.allocatable.count for driver in source.spec.drivers or ()}
    return {name: count for name, count in counts.items() if count is not None}


def tracks_capacity(source: wire.CsiDriver) -> bool:
    return source.spec.storage_capacity


def capacity(source: wire.Capacity) -> StorageCapacity:
    given = {"capacity": source.capacity, "maximumVolumeSize": source.maximum_volume_size}
    sizes = amounts({name: size for name, size in given.items() if size is not None}, "$")
    largest = sizes.get("maximumVolumeSize", sizes.get("capacity", 0))
    return StorageCapacity(source.storage_class_name, selector(source.node_topology), largest)


def attachment(source: wire.Attachment) -> Attachment:
    spec = source.spec
    return Attachment(spec.node_name, spec.attacher, spec.source.persistent_volume_name)


def _class_name(annotations: wire.Annotations, from_spec: str) -> str:
    return from_spec if annotations.storage_class is None else annotations.storage_class


def _driver_and_handle(spec: wire.VolumeSpec) -> tuple[str | None, str]:
    if spec.csi:
        return spec.csi.driver, spec.csi.volume_handle
    disk = in_tree_disk(spec)
    return (disk.driver, disk.handle) if disk else (None, "")
