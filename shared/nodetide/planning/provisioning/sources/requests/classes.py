"""The classes of request that nodetide serves. A request of any other is never touched."""

from dataclasses import dataclass

from nodetide.model.requests import ProvisioningRequest
from nodetide.settings import Settings

_WEEK = 7 * 86_400


@dataclass(frozen=True)
class RequestClass:
    """How the requests of one provisioningClassName are served."""

    adds_nodes: bool
    """Whether nodes are added for it. It is then provisioned only by nodes that are ready."""
    takes_parameters: bool
    """Whether noRetry and processorInstance apply."""
    booked_for: float = 600
    expires_after: float = _WEEK
    """Since its creation, if it has not been provisioned."""
    deleted_after: float = _WEEK
    """Since it was provisioned or failed."""


CLASSES = {
    "check-capacity.autoscaling.x-k8s.io": RequestClass(adds_nodes=False, takes_parameters=True),
    "best-effort-atomic-scale-up.autoscaling.x-k8s.io": RequestClass(
        adds_nodes=True, takes_parameters=False
    ),
}


def class_of(request: ProvisioningRequest, settings: Settings) -> RequestClass | None:
    """Returns the request's class, or None if it is for another controller or instance."""
    ours = settings.check_capacity_processor_instance
    name, addressee = request.class_name, request.processor_instance
    if ours and not addressee and name.startswith(ours):
        # The older way to name an instance.
        name, addressee = name.removeprefix(ours), ours
    found = CLASSES.get(name)
    if found and (addressee if found.takes_parameters else "") == ours:
        return found
    return None
