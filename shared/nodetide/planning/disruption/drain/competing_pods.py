"""Finds the pods that can be evicted together, wherever the scheduler puts their replacements.

Controllers race to replace pods, and the scheduler has scores that are not simulated. So a pod that
could take the only place of another waits for a later pass, which simulates it again.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nodetide.model.pods import Pod, PodShape
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.inventory.pods import replacement_of
from nodetide.scheduling.arrays import IntArray


def without_competitors(due: Sequence[Pod], work: Sequence[Pod], capacity: Capacity) -> list[Pod]:
    """Returns the first `due` pods, up to one that competes with them or with a stopping pod."""
    slots = _slots(work, capacity)
    moving = [pod for pod in work if pod.deleted_at is not None and pod.uid in slots]
    by_shape: dict[PodShape, list[Pod]] = defaultdict(list)
    for pod in sorted(due, key=lambda pod: pod.is_stateful):
        by_shape[pod.shape].append(pod)
    for alike in by_shape.values():
        if _compete([*moving, *alike], slots):
            break
        moving += alike
    return [pod for pod in moving if pod.deleted_at is None]


def earlier_competitor(
    work: Sequence[Pod], earlier: Sequence[Pod], capacity: Capacity
) -> Pod | None:
    """Returns a pod of an `earlier` drain whose capacity these pods could take."""
    slots = _slots([*earlier, *work], capacity)
    own = [pod for pod in work if pod.deleted_at is None and pod.uid in slots]
    reach = sum(slots[pod.uid] for pod in own)
    near = [pod for pod in earlier if pod.uid in slots and (slots[pod.uid] * reach).any()]
    return near[0] if near and _compete([*near, *own], slots) else None


def _slots(pods: Sequence[Pod], capacity: Capacity) -> dict[str, IntArray]:
    """Returns, by the uid of each pod yet to be replaced, how many such fit each ready node."""
    simulation, by_uid = capacity.simulation.fork(), {pod.uid: pod for pod in pods}
    reserved = []
    for index, expected in capacity.expected.items():
        for pod in (each for each in expected if each.uid in by_uid):
            simulation.unbind(pod, index)
            reserved.append(by_uid[pod.uid])
    shapes = {pod.shape: pod for pod in reserved}
    slots = {
        s: simulation.free_slots(replacement_of(pod))[capacity.ready] for s, pod in shapes.items()
    }
    return {pod.uid: slots[pod.shape] for pod in reserved}


def _compete(pods: Sequence[Pod], slots: Mapping[str, IntArray]) -> bool:
    shapes = {pod.shape: slots[pod.uid] for pod in pods if pod.uid in slots}
    return len(shapes) > 1 and not all(_is_enough(shapes[each], each, pods) for each in shapes)


def _is_enough(fit_count: IntArray, shape: PodShape, pods: Sequence[Pod]) -> bool:
    """Whether a pod of this shape fits wherever the others land. `slots` are by node."""
    asked = [(name, amount) for name, amount in shape.requests.items() if amount]
    most, left = int(fit_count.max(initial=1)), int(fit_count.sum())
    if np.count_nonzero(fit_count) >= len(pods):
        return True
    for pod in pods:
        size = max([1, *(pod.shape.requests.get(name, 0) / own for name, own in asked)])
        left -= min(math.ceil(size), most)
    return left >= 0
