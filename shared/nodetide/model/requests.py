"""ProvisioningRequests: capacity that is asked for before the pods that need it exist."""

from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Pod

_CONSUMER_KEYS = (
    "autoscaling.x-k8s.io/consume-provisioning-request",
    keys.CA_PREFIX + "consume-provisioning-request",
)


class Condition(Struct, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    at: float
    observed_generation: int = 0


class PodSet(Struct, frozen=True):
    template: str
    """The name of a PodTemplate in the request's namespace."""
    count: int


class ProvisioningRequest(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    class_name: str
    pod_sets: tuple[PodSet, ...]
    created_at: float = 0.0
    deleted_at: float | None = None
    resource_version: str = ""
    generation: int = 0
    no_retry: bool = False
    processor_instance: str = ""
    conditions: dict[str, Condition] = field(default_factory=dict)
    """By type."""
    parameters: dict[str, str] = field(default_factory=dict)
    """Those with nodetide's prefix."""
    details: dict[str, str] = field(default_factory=dict)
    """Its status.provisioningClassDetails."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def pod_count(self) -> int:
        return sum(each.count for each in self.pod_sets)

    @property
    def wants_one_group(self) -> bool:
        return self.parameters.get(keys.SAME_GROUP, "").strip().lower() == "true"

    def true_condition(self, kind: str) -> Condition | None:
        found = self.conditions.get(kind)
        return found if found and found.status == "True" else None

    def with_conditions(self, changed: tuple[Condition, ...]) -> "ProvisioningRequest":
        return replace(self, conditions=self.conditions | {each.type: each for each in changed})

    def with_details(self, changed: dict[str, str]) -> "ProvisioningRequest":
        return replace(self, details=self.details | changed)


def request_consumed_by(pod: Pod) -> str | None:
    """The key of the request that the pod names, whether or not there is one."""
    for key in _CONSUMER_KEYS:
        if key in pod.annotations:
            return f"{pod.shape.namespace}/{pod.annotations[key]}"
    return None
