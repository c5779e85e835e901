"""Explains a CapacityBuffer's status, and which nodes hold its spare capacity."""

from msgspec import Struct

from nodetide.cli.explain.remedies import FOR_BUFFERS, remedies
from nodetide.model.buffers import Buffer
from nodetide.model.reasons import Reason
from nodetide.model.requests import Condition
from nodetide.model.resources import Resources
from nodetide.planning import Decision


class BufferExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    buffer: str
    reason: Reason
    replicas: int
    requests: Resources
    nodes: dict[str, int]
    """How many of the buffer's pods fit on each node."""
    conditions: tuple[Condition, ...]
    remedies: tuple[str, ...]


def explain_buffer(decision: Decision, buffer: Buffer) -> BufferExplanation:
    verdict = next(each for each in decision.plan.buffers if each.buffer == buffer.key)
    nodes = {
        decision.inventory.nodes[index].name: count
        for index, pods in sorted(decision.capacity.buffered.items())
        if (count := sum(pod.key == buffer.key for pod in pods))
    }
    return BufferExplanation(
        buffer=buffer.key,
        reason=verdict.reason,
        replicas=verdict.replicas,
        requests=verdict.requests,
        nodes=nodes,
        conditions=buffer.status.conditions,
        remedies=remedies([verdict.reason], FOR_BUFFERS),
    )
