"""The decoder of each kind. A new kind also needs a field in cache/view.py."""

from collections.abc import Callable
from typing import Any

from nodetide.cluster.decode import (
    admission,
    buffers,
    daemons,
    devices,
    objects,
    provisioning,
    storage,
)
from nodetide.cluster.decode.pods import PodDecoder
from nodetide.cluster.kinds import (
    WEBHOOK_KINDS,
)
from nodetide.model.buffers import SCALABLES


def decoders() -> dict[str, Callable[[Any], object]]:
    """Returns a new table, by plural name: the decoder of pods has caches of its own."""
    return {
        "pods": PodDecoder(),
        "nodes": objects.node,
        "namespaces": objects.namespace_labels,
        "persistentvolumes": storage.volume,
        "persistentvolumeclaims": storage.claim,
        "limitranges": daemons.default_requests,
        "daemonsets": daemons.checked_daemon_set,
        "poddisruptionbudgets": objects.budget,
        "storageclasses": storage.storage_class,
        "csinodes": storage.volume_limits,
        "csidrivers": storage.tracks_capacity,
        "csistoragecapacities": storage.capacity,
        "volumeattachments": storage.attachment,
        "runtimeclasses": daemons.checked_runtime_class,
        "podtemplates": provisioning.checked_template,
        "provisioningrequests": provisioning.request,
        "services": admission.service,
        "capacitybuffers": buffers.buffer,
        "resourcequotas": buffers.quota,
        "deviceclasses": devices.device_class,
        "resourceslices": devices.resource_slice,
        "resourceclaims": devices.claim,
        "resourceclaimtemplates": devices.template,
        **dict.fromkeys(SCALABLES.values(), lambda workload: workload),
        **dict.fromkeys((kind.name for kind in WEBHOOK_KINDS), admission.webhooks),
    }
