"""Builds a buffer's status, with Cluster Autoscaler's conditions and reasons."""

from msgspec.structs import replace

from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.requests import Condition
from nodetide.model.text import count_of
from nodetide.planning.provisioning.sources.buffers.sizing import MOST_PODS, READY, Size
from nodetide.settings import Settings

_PROVISIONING, _LIMITED = "Provisioning", "LimitedByQuotas"
_LONGEST_MESSAGE = 1024
ASLEEP = "no spare capacity is kept while the cluster sleeps"

_Conditions = dict[str, tuple[bool, str, str]]
"""By type of condition: whether it holds, its reason and its message."""


def describe_size(size: Size) -> str:
    pods = count_of(size.count, "pod")
    if size.quotas:
        return f"{pods} of {size.asked}, as ResourceQuota {', '.join(size.quotas)} allows no more"
    return f"{pods}, the most for one buffer" if size.asked > MOST_PODS else pods


def status_of(
    buffer: Buffer, size: Size | str, settings: Settings, now: float, *, is_asleep: bool
) -> BufferStatus:
    """Returns the buffer's new status. `size` may instead say why it has none.

    Each of the two flags owns a part of the status, and the rest stays as it is.
    """
    status, wanted = buffer.status, _Conditions()
    if settings.capacity_buffer_controller_enabled:
        status = BufferStatus(strategy=buffer.strategy)
        if isinstance(size, str):
            wanted[READY] = False, "error", size
        else:
            template = buffer.template.name if buffer.template else None
            status = BufferStatus(size.count, template, size.source.generation, buffer.strategy)
            wanted[READY] = (
                True,
                "AttributesSetSuccessfully",
                f"it is sized for {describe_size(size)}",
            )
        is_limited = isinstance(size, Size) and bool(size.quotas)
        if is_limited or buffer.status.condition(_LIMITED):
            why = wanted[READY][2] if is_limited else "no ResourceQuota lowers it"
            wanted[_LIMITED] = is_limited, "ResourceQuotasAllocated", why
    if settings.capacity_buffer_pod_injection_enabled:
        wanted[_PROVISIONING] = _provisioning(size, is_asleep=is_asleep)
    conditions = {each.type: each for each in buffer.status.conditions}
    for kind, (holds, reason, message) in wanted.items():
        before = conditions.get(kind)
        since = before.at if before and before.status == str(holds) else int(now)
        message = message[:_LONGEST_MESSAGE]
        conditions[kind] = Condition(kind, str(holds), reason, message, since, buffer.generation)
    return replace(status, conditions=tuple(conditions.values()))


def _provisioning(size: Size | str, *, is_asleep: bool) -> tuple[bool, str, str]:
    if isinstance(size, str):
        return False, "NotReadyForProvisioning", size
    if not size.count:
        return False, "BufferIsEmpty", "it is sized for no pods"
    if is_asleep:
        return False, "ClusterAsleep", ASLEEP
    return True, "FakePodsInjected", "`nodetide explain buffer/NAME` says whether its pods fit"
