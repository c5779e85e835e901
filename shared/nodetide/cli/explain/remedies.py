"""The advice that `explain` prints for each reason code that a user can act on."""

from collections.abc import Iterable

from nodetide.model import keys
from nodetide.model.reasons import Reason, ReasonCode

_SAFE = f"annotate the pod {keys.SAFE_TO_EVICT}=true"
_OUTDATED = "Wait for its replacement, or fix what the reason says is delaying that."
_ANY = {
    ReasonCode.PAUSED: "End the pause: run `nodetide resume`, or remove the tag if one caused it.",
    ReasonCode.DEGRADED: "Fix the read that fails: `nodetide doctor` says how.",
    ReasonCode.CLUSTER_UNHEALTHY: "Repair or delete the nodes that are not ready.",
}
FOR_PODS = _ANY | {
    ReasonCode.CANNOT_GROW: "For a group that fits, raise the maximum or limit that it has "
    "reached, or fix its launch failure. Or add another group that fits.",
    ReasonCode.NO_GROUP_FITS: "Add a group that can run it, or change its requests, selector or "
    "tolerations to suit one.",
    ReasonCode.TOO_NEW: "Wait, or shorten --new-pod-scale-up-delay or the pod's own delay.",
    ReasonCode.CONSUMES_REQUEST: "Run `nodetide explain provreq/NAME` for its request.",
    ReasonCode.PASSIVE: "Run `nodetide wake`, or start a pod that is not passive.",
    ReasonCode.EXPENDABLE: "Give it a priority of at least --expendable-pods-priority-cutoff.",
    ReasonCode.DAEMON_POD: "Free capacity on its node, or give it a priority that preempts.",
    ReasonCode.OTHER_SCHEDULER: "Add its scheduler to --allowed-scheduler-names.",
    ReasonCode.RESOURCE_CLAIMS: "Fix what the reason names, or add its node yourself.",
    ReasonCode.SCHEDULER_REFUSES: "Fix what its FailedScheduling Event names.",
    ReasonCode.GATED: "Remove its scheduling gates.",
    ReasonCode.NOT_REFUSED: "Check that its scheduler is running, or add that scheduler to "
    "--bypassed-scheduler-names.",
}
FOR_NODES = _ANY | {
    ReasonCode.UNMANAGED: "Name its group with --node-group-auto-discovery or --nodes.",
    ReasonCode.NOT_READY: "Fix its kubelet or its instance (`kubectl describe node` has the "
    "details), or terminate its instance.",
    ReasonCode.BUFFER: "Make the CapacityBuffer smaller, or delete it.",
    ReasonCode.IN_USE: "Lower its pods' requests, or raise the utilization threshold "
    "(--scale-down-utilization-threshold, or its GPU or group variant).",
    ReasonCode.SCALE_DOWN_DISABLED: "Remove the annotation or protection that the reason names, or "
    "turn on the flag that it names.",
    ReasonCode.GROUP_HELD: "In the cloud, end what stops its group from scaling down.",
    ReasonCode.GROUP_MINIMUM: "Lower its group's minimum.",
    ReasonCode.CLUSTER_MINIMUM: "Lower --cores-total, --memory-total or --gpu-total's minimum.",
    ReasonCode.CALENDAR: "Wait for the window to close, or change --schedule.",
    ReasonCode.DISRUPTION_BUDGET: "Wait, fix unready nodes, or relax --disruption-budget.",
    ReasonCode.DRIFTED: _OUTDATED,
    ReasonCode.EXPIRED: _OUTDATED,
    ReasonCode.ZONE_BALANCE: "Suspend the group's AZRebalance, or use one group for each zone.",
    ReasonCode.NOT_SAFE_TO_EVICT: "Remove the annotation that protects the pod, or let it finish.",
    ReasonCode.NO_CONTROLLER: f"Run the pod under a controller, or {_SAFE}.",
    ReasonCode.CUSTOM_CONTROLLER: f"If its controller replaces it, {_SAFE}.",
    ReasonCode.TOO_FEW_REPLICAS: "Add replicas, or lower --min-replica-count.",
    ReasonCode.SYSTEM_POD: f"Give the pod a PodDisruptionBudget, or {_SAFE}.",
    ReasonCode.LOCAL_STORAGE: f"If the data may be lost, delete the local claim, or {_SAFE}.",
    ReasonCode.WOULD_RETURN: f"Narrow the pod's tolerations, or {_SAFE}.",
    ReasonCode.BUDGET: "Get more replicas Ready, relax the PodDisruptionBudget, or delete the "
    "pod yourself. A pod that two budgets select is never evicted.",
    ReasonCode.RESOURCE_CLAIMS: "Fix what the reason names, or give each pod a claim of its own "
    "from a template.",
    ReasonCode.NO_SURGE: f"Fix that, or remove {keys.SURGE} to have the pod evicted as usual.",
    ReasonCode.NO_PLACE: "Free capacity on another node, or relax the pod's scheduling rules.",
    ReasonCode.LAST_READY_REPLICA: "Get another replica Ready.",
    ReasonCode.WAITS_FOR_COMPLETION: "Let the pod finish, or delete it.",
}
FOR_REQUESTS = _ANY | {
    ReasonCode.NO_CAPACITY: "Ask for less, or add capacity: a higher maximum or limit, a group "
    "that fits, or for a check of capacity, more nodes.",
    ReasonCode.NO_TEMPLATE: "Create the PodTemplate in the request's namespace.",
    ReasonCode.FAILED: "Fix the cause, and create a new request: this one is not tried again.",
    ReasonCode.BOOKING_ENDED: "Create a new request for any pods that still need capacity.",
    ReasonCode.OTHER_CLASS: "Use a class that nodetide answers, or match its processorInstance "
    "with --check-capacity-processor-instance.",
}
FOR_BUFFERS = _ANY | {
    ReasonCode.NO_CAPACITY: "Ask for less, raise a maximum or a limit, or add a group that fits.",
    ReasonCode.FAILED: "Fix its spec, or create what it names.",
}


def remedies(reasons: Iterable[Reason], table: dict[ReasonCode, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(table[each.code] for each in reasons if each.code in table))
