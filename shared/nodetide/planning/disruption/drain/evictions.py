"""Chooses which of a node's pods are evicted next, and with what grace period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodetide.model.durations import format_duration
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod
from nodetide.model.resources import CPU, MEMORY
from nodetide.model.text import count_of
from nodetide.planning.inventory.pods import surges
from nodetide.settings import Settings


def largest_first(pod: Pod) -> tuple[int, int, int, str]:
    """A sort key for evictions: by falling priority, then by falling size."""
    requests = pod.shape.requests
    return -pod.shape.priority, -requests.get(CPU, 0), -requests.get(MEMORY, 0), pod.key


def replacement_waves(pods: Iterable[Pod], settings: Settings) -> list[list[Pod]]:
    """Groups the pods by when their replacements reach the scheduler."""
    waves = defaultdict(list)
    for pod in pods:
        waves[not surges(pod, settings), _tier(pod, settings), pod.is_stateful].append(pod)
    return [waves[turn] for turn in sorted(waves)]


def next_in_turn(work: Sequence[Pod], settings: Settings) -> list[Pod]:
    """Returns the running pods of the lowest --drain-priority-config tier that has any pods."""
    lowest = min(_tier(pod, settings) for pod in work)
    due = (pod for pod in work if pod.deleted_at is None and _tier(pod, settings) == lowest)
    return sorted(due, key=largest_first)


def evictions_of(
    pods: Iterable[Pod], settings: Settings, longest: int | None = None
) -> tuple[Eviction, ...]:
    evictions = []
    for pod in sorted(pods, key=largest_first):
        grace = grace_of(pod, settings, longest)
        evictions.append(Eviction(pod.shape.namespace, pod.name, pod.uid, grace))
    return tuple(evictions)


def grace_of(pod: Pod, settings: Settings, longest: int | None = None) -> int:
    caps = [cap for cap in (_tier(pod, settings)[1], longest) if cap and cap > 0]
    return min([pod.grace_seconds, *caps])


def why_grace_is_cut(
    pods: Iterable[Pod], settings: Settings, longest: int | None = None
) -> str | None:
    """Names the pod that asks for the longest of the grace periods that are cut."""
    cut = [pod for pod in pods if grace_of(pod, settings, longest) < pod.grace_seconds]
    if not cut:
        return None
    pod = min(cut, key=lambda pod: (-pod.grace_seconds, pod.key))
    grace = grace_of(pod, settings, longest)
    if grace < grace_of(pod, settings):
        cause = "the cloud's deadline"
    elif settings.drain_priority_config:
        cause = "--drain-priority-config"
    else:
        cause = "--max-graceful-termination-sec"
    change = f"from {format_duration(pod.grace_seconds)} to {format_duration(grace)}"
    others = f", and that of {count_of(len(cut) - 1, 'other pod')}" if cut[1:] else ""
    return f"{cause} cuts the grace period of {pod.key} {change}{others}"


def _tier(pod: Pod, settings: Settings) -> tuple[int, int]:
    """Returns the pod's tier and its longest grace period. The lowest tier takes all below it."""
    tiers = sorted(settings.drain_priority_config)
    if not tiers:
        return 0, settings.max_graceful_termination_sec
    return max((tier for tier in tiers if tier[0] <= pod.shape.priority), default=tiers[0])
