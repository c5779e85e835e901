"""resource.k8s.io/v1. Drivers' opaque parameters have no field here, so they are never decoded.

Devices, requests and constraints are left as JSON, since a field that a later Kubernetes adds to
one of them changes what it means, and must not go unnoticed.
"""

from msgspec import field

from nodetide.cluster.wire.common import Identity, Json, NodeSelector, Object, Quantity, Time, Wire


class Cel(Wire, frozen=True):
    expression: str


class Selector(Wire, frozen=True):
    cel: Cel | None = None


class TimedMeta(Identity, frozen=True):
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


class ClassSpec(Wire, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    metadata: TimedMeta
    spec: ClassSpec = ClassSpec()


class Attribute(Wire, frozen=True):
    integer: int | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Capacity(Wire, frozen=True):
    value: Quantity


class Device(Wire, frozen=True):
    name: str
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)


class Pool(Wire, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[Json, ...] | None = None


class Slice(Object, frozen=True):
    spec: SliceSpec


class ExactRequest(Wire, frozen=True):
    device_class_name: str
    name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Wire, ...] = ()


class Request(Wire, frozen=True):
    name: str
    exactly: Json | None = None
    first_available: tuple[Json, ...] = ()


class Constraint(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class DeviceClaim(Wire, frozen=True):
    requests: tuple[Json, ...] | None = None
    constraints: tuple[Json, ...] = ()


class ClaimSpec(Wire, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class Result(Wire, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class Results(Wire, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(Wire, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class Consumer(Wire, frozen=True):
    uid: str
    resource: str = "pods"


class ClaimStatus(Wire, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class Claim(Object, frozen=True):
    metadata: TimedMeta
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(Wire, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ClaimTemplate(Object, frozen=True):
    spec: TemplateSpec
