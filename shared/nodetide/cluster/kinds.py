"""The kinds of object that make up the cluster view, by their plural names."""

from typing import NamedTuple

from nodetide.cluster.wire import (
    admission,
    buffers,
    devices,
    nodes,
    pods,
    provisioning,
    storage,
    workloads,
)
from nodetide.cluster.wire.common import Object


class Kind(NamedTuple):
    name: str
    api: str
    form: type[Object]
    """The struct that its JSON is decoded into."""
    namespaced: bool

    @property
    def path(self) -> str:
        return f"{self.api}/{self.name}"


_CORE = "/api/v1"
_APPS = "/apis/apps/v1"
_STORAGE = "/apis/storage.k8s.io/v1"

KINDS = {
    kind.name: kind
    for kind in (
        Kind("pods", _CORE, pods.Pod, namespaced=True),
        Kind("nodes", _CORE, nodes.Node, namespaced=False),
        Kind("namespaces", _CORE, workloads.Namespace, namespaced=False),
        Kind("persistentvolumes", _CORE, storage.Volume, namespaced=False),
        Kind("persistentvolumeclaims", _CORE, storage.Claim, namespaced=True),
        Kind("limitranges", _CORE, workloads.LimitRange, namespaced=True),
        Kind("replicationcontrollers", _CORE, workloads.Replicated, namespaced=True),
        Kind("daemonsets", _APPS, workloads.DaemonSet, namespaced=True),
        Kind("replicasets", _APPS, workloads.Replicated, namespaced=True),
        Kind("statefulsets", _APPS, workloads.Replicated, namespaced=True),
        Kind("jobs", "/apis/batch/v1", workloads.Job, namespaced=True),
        Kind("poddisruptionbudgets", "/apis/policy/v1", workloads.Budget, namespaced=True),
        Kind("storageclasses", _STORAGE, storage.StorageClass, namespaced=False),
        Kind("csinodes", _STORAGE, storage.CsiNode, namespaced=False),
        Kind("csidrivers", _STORAGE, storage.CsiDriver, namespaced=False),
        Kind("csistoragecapacities", _STORAGE, storage.Capacity, namespaced=True),
        Kind("volumeattachments", _STORAGE, storage.Attachment, namespaced=False),
        Kind("runtimeclasses", "/apis/node.k8s.io/v1", workloads.RuntimeClass, namespaced=False),
    )
}

ESSENTIAL_KINDS = ("pods", "nodes")
"""No pass can do without these."""

# Read only with --enable-provisioning-requests, and missing from earlier snapshots.
POD_TEMPLATES = Kind("podtemplates", _CORE, provisioning.PodTemplate, namespaced=True)
REQUESTS = Kind(
    "provisioningrequests", "/apis/autoscaling.x-k8s.io/v1", provisioning.Request, namespaced=True
)
REQUEST_VERSIONS = (REQUESTS, REQUESTS._replace(api=f"{REQUESTS.api}beta1"))

# Read only with --sleep-after, and likewise missing.
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
WEBHOOK_KINDS = tuple(
    Kind(f"{sort}webhookconfigurations", _ADMISSION, admission.Configuration, namespaced=False)
    for sort in ("mutating", "validating")
)
SERVICES = Kind("services", _CORE, admission.Service, namespaced=True)
ADMISSION_KINDS = (*WEBHOOK_KINDS, SERVICES)

# Read only with --patch-pods, and likewise missing.
DEPLOYMENTS = Kind("deployments", _APPS, workloads.Deployment, namespaced=True)
SURGE_KINDS = (DEPLOYMENTS, SERVICES)

# Missing from earlier snapshots. The others are read only where there is a DeviceClass.
_RESOURCE = "/apis/resource.k8s.io/v1"
DEVICE_CLASSES = Kind("deviceclasses", _RESOURCE, devices.DeviceClass, namespaced=False)
DEVICE_KINDS = (
    DEVICE_CLASSES,
    Kind("resourceslices", _RESOURCE, devices.Slice, namespaced=False),
    Kind("resourceclaims", _RESOURCE, devices.Claim, namespaced=True),
    Kind("resourceclaimtemplates", _RESOURCE, devices.ClaimTemplate, namespaced=True),
)

# Read only with a --capacity-buffer flag, and likewise missing.
BUFFERS = Kind(
    "capacitybuffers", "/apis/autoscaling.x-k8s.io/v1beta1", buffers.Buffer, namespaced=True
)
BUFFER_VERSIONS = (BUFFERS, BUFFERS._replace(api="/apis/autoscaling.x-k8s.io/v1alpha1"))
KINDS_FOR_BUFFERS = (
    POD_TEMPLATES,
    Kind("resourcequotas", _CORE, buffers.Quota, namespaced=True),
    DEPLOYMENTS._replace(form=buffers.Deployment),
    KINDS["jobs"]._replace(form=buffers.Job),
    *(
        KINDS[name]._replace(form=buffers.Replicated)
        for name in ("replicasets", "replicationcontrollers", "statefulsets")
    ),
)
"""The workloads are then read with their templates."""

ALL_KINDS = KINDS | {
    kind.name: kind
    for kind in (POD_TEMPLATES, REQUESTS, *ADMISSION_KINDS, *SURGE_KINDS, *DEVICE_KINDS)
}
ALL_KINDS |= {kind.name: kind for kind in (BUFFERS, *KINDS_FOR_BUFFERS)}


class Features(NamedTuple):
    """The features for which more than KINDS is read."""

    requests: bool = False
    webhooks: bool = False
    surges: bool = False
    devices: bool = False
    buffers: bool = False

    def built_in_kinds(self) -> dict[str, Kind]:
        """Returns the kinds to read that every API server serves."""
        kinds = KINDS | {kind.name: kind for kind in ADMISSION_KINDS if self.webhooks}
        kinds |= {kind.name: kind for kind in SURGE_KINDS if self.surges}
        return kinds | {kind.name: kind for kind in KINDS_FOR_BUFFERS if self.buffers}


NO_FEATURES = Features()
