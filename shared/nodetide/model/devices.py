"""Dynamic resource allocation: the devices that drivers publish, and the claims on them."""

from collections import Counter
from collections.abc import Container, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model.resources import GPUS, NEURON, Resources
from nodetide.model.selectors import NodeTerm

TURNED_OFF = "--enable-dynamic-resource-allocation is false"
TAINTED = "device taints"
PLUGIN_RESOURCES = {
    "gpu.nvidia.com": "nvidia.com/gpu",
    "gpu.amd.com": "amd.com/gpu",
    "gpu.intel.com": "gpu.intel.com/xe",
    "gaudi.intel.com": "habana.ai/gaudi",
    "neuron.aws.com": NEURON,
}
"""By driver of accelerators, the resource that a device plugin would advertise for them."""

DeviceId = tuple[str, str, str]
"""Driver, pool and name."""


class Version(Struct, frozen=True, gc=False):
    """An attribute that is a semantic version, and so never equals a string."""

    version: str


Attribute = bool | int | str | Version


class Device(Struct, frozen=True, omit_defaults=True, gc=False):
    """A device in a ResourceSlice. It is stored, so only add optional fields."""

    name: str
    """Unique in its pool."""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    """By domain/name."""
    capacity: dict[str, str] = field(default_factory=dict)
    """Quantities, by domain/name."""
    unsimulated: str = ""
    """What it uses that is not simulated, such as "device taints". It is then never allocated."""


class DevicePool(Struct, frozen=True, omit_defaults=True):
    """The devices of a pool's newest generation that the same nodes reach. It is stored."""

    driver: str
    """The DRA driver's name."""
    name: str = ""
    """The pool's name. Empty in a node template."""
    devices: tuple[Device, ...] = ()
    """Those of all its ResourceSlices."""
    is_complete: bool = True
    """False while slices are missing, or name a device twice. Nothing is allocated from it."""


class SharedPool(DevicePool, frozen=True):
    """A pool that several nodes reach."""

    node_terms: tuple[NodeTerm, ...] | None = None
    """Selects those nodes. None for all nodes."""


class DeviceClass(Struct, frozen=True):
    selectors: tuple[str, ...] = ()
    """CEL expressions."""
    extended_resource: str = ""
    created_at: float = 0.0
    unsimulated: str = ""


class DeviceRequest(Struct, frozen=True):
    name: str
    """`request/alternative` for one of firstAvailable."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None for all that match."""
    admin_access: bool = False


class MatchAttribute(Struct, frozen=True):
    attribute: str
    requests: tuple[str, ...] = ()
    """Empty for all."""


class ClaimSpec(Struct, frozen=True, cache_hash=True):
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    """For each request its alternatives, in order."""
    constraints: tuple[MatchAttribute, ...] = ()
    unsimulated: str = ""


class Allocation(Struct, frozen=True):
    devices: tuple[DeviceId, ...] = ()
    """Without those given for admin access, which stay free."""
    node_terms: tuple[NodeTerm, ...] | None = None


class ResourceClaim(Struct, frozen=True):
    spec: ClaimSpec
    allocation: Allocation | None = None
    reserved_for: tuple[str, ...] = ()
    """The uids of its consumers."""
    deleting: bool = False
    outlives_pods: bool = False
    """One of its consumers is not a pod."""


class PodClaim(Struct, frozen=True, gc=False):
    """An entry of a pod's spec.resourceClaims, which names a claim or a template."""

    name: str
    claim: str = ""
    template: str = ""


class Devices(Struct, frozen=True):
    """The cluster's DRA objects, but for the nodes' own pools, which are in their NodeShapes."""

    classes: dict[str, DeviceClass] = field(default_factory=dict)
    claims: dict[str, ResourceClaim] = field(default_factory=dict)
    """By namespace/name."""
    templates: dict[str, ClaimSpec] = field(default_factory=dict)
    """By namespace/name."""
    shared_pools: tuple[SharedPool, ...] = ()
    unread: str = ""
    """Why none of this was read. A node that shows no pools may then have some."""

    def extended_resources(self) -> dict[str, str]:
        """By resource name, the class that serves it where no device plugin does."""
        served = {f"deviceclass.resource.kubernetes.io/{name}": name for name in self.classes}
        # Of classes that name one resource the newest wins, and then the first by name.
        for name in sorted(self.classes, key=lambda name: (-self.classes[name].created_at, name)):
            if resource := self.classes[name].extended_resource:
                served.setdefault(resource, name)
        return served

    def without_consumers(self, uids: Container[str]) -> "Devices":
        """A copy without these pods. A claim is deallocated with its last consumer."""
        claims = dict(self.claims)
        for key, claim in self.claims.items():
            left = tuple(uid for uid in claim.reserved_for if uid not in uids)
            if left != claim.reserved_for:
                allocation = claim.allocation if left else None
                claims[key] = replace(claim, reserved_for=left, allocation=allocation)
        return replace(self, claims=claims)


def drives_accelerators(driver: str) -> bool:
    return driver in PLUGIN_RESOURCES or driver.startswith("gpu.")


def device_counts(pools: Iterable[DevicePool]) -> Resources:
    """How many devices each driver has."""
    counts: Counter[str] = Counter()
    for pool in pools:
        counts[pool.driver] += len(pool.devices)
    return dict(+counts)


def as_gpus(counts: Resources) -> Resources:
    """Drivers' GPUs under the names that device plugins give them."""
    named = ((PLUGIN_RESOURCES.get(driver), count) for driver, count in counts.items())
    return {name: count for name, count in named if name in GPUS}
