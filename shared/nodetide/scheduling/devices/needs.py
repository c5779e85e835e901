"""What a pod requires of devices, from its claims, claim templates and extended resources."""

from collections.abc import Hashable

from msgspec import Struct

from nodetide.model.devices import ClaimSpec, DeviceRequest, Devices, PodClaim
from nodetide.model.pods import Pod
from nodetide.scheduling.devices.matching import NO_DEVICES, UNSIMULATED
from nodetide.scheduling.filters.result import Refusal


class Needs(Struct, frozen=True, cache_hash=True):
    """What one pod requires. It is equal for pods that are interchangeable."""

    claims: tuple[tuple[str, ClaimSpec], ...] = ()
    """Each with its key, or with "" if it is the pod's own and has yet to be allocated."""
    extended: tuple[tuple[str, DeviceRequest], ...] = ()
    """By extended resource, what stands for it on a node that does not advertise it."""
    fault: Refusal | None = None


class NeedsReader:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self.class_of = devices.extended_resources()
        self._known: dict[Hashable, Needs] = {}

    def has_any(self, pod: Pod) -> bool:
        shape, served = pod.shape, self.class_of
        return bool(shape.resource_claims or (served and served.keys() & shape.requests.keys()))

    def __call__(self, pod: Pod) -> Needs:
        key = (pod.shape, pod.generated_claims)
        if key not in self._known:
            self._known[key] = self._read(pod)
        return self._known[key]

    def _read(self, pod: Pod) -> Needs:
        if why := self._devices.unread:
            message = f"resource claims are not simulated: {why}"
            return Needs(fault=Refusal(UNSIMULATED, message, local=False))
        claims: list[tuple[str, ClaimSpec]] = []
        for entry in pod.shape.resource_claims:
            found = self._claim(pod, entry)
            if isinstance(found, str):
                if not self._devices.classes:
                    found = "the cluster has no DeviceClass"  # So its claims were not read.
                return Needs(fault=Refusal(NO_DEVICES, found, entry.name, local=False))
            if not (found[0] and found in claims):
                claims.append(found)
        extended = tuple(
            (resource, DeviceRequest(resource, self.class_of[resource], count=amount))
            for resource, amount in sorted(pod.shape.requests.items())
            if resource in self.class_of
        )
        return Needs(tuple(claims), extended)

    def _claim(self, pod: Pod, entry: PodClaim) -> tuple[str, ClaimSpec] | str:
        """Its key and spec, or what is wrong."""
        namespace = pod.shape.namespace
        name = entry.claim or dict(pod.generated_claims).get(entry.name, "")
        key = f"{namespace}/{name}"
        if claim := self._devices.claims.get(key):
            if claim.deleting:
                return f"ResourceClaim {name} is being deleted"
            return key if entry.claim or claim.allocation else "", claim.spec
        if entry.claim:
            return f"ResourceClaim {name} does not exist"
        if spec := self._devices.templates.get(f"{namespace}/{entry.template}"):
            return "", spec
        if not entry.template:
            return f"its resource claim {entry.name} names neither a claim nor a template"
        return f"ResourceClaimTemplate {entry.template} does not exist"
