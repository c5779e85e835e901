"""Which of a node's pods can be evicted together, wherever the scheduler puts their replacements.

Controllers race to replace pods, and the scheduler has scores that are not simulated. So a pod that
could take the only room of another waits for a later pass, which first looks for its room again.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nodetide.model.pods import Pod, PodShape
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.inventory.pods import is_replaced_once_gone, replacement_of
from nodetide.scheduling.arrays import IntArray


def without_competitors(due: Sequence[Pod], work: Sequence[Pod], capacity: Capacity) -> list[Pod]:
    """The first of the `due` pods, up to one that competes with them or with a stopping pod."""
    simulation, uids = capacity.simulation.fork(), {pod.uid for pod in work}
    reserved = set()
    for index, expected in capacity.expected.items():
        for pod in (each for each in expected if each.uid in uids):
            simulation.unbind(pod, index)
            reserved.add(pod.uid)
    moving = [pod for pod in work if pod.deleted_at is not None and pod.uid in reserved]
    rooms: dict[PodShape, IntArray] = {}
    for pod in (*moving, *due):
        if pod.shape not in rooms and pod.uid in reserved:
            rooms[pod.shape] = simulation.room(replacement_of(pod))[capacity.ready]
    by_shape: dict[PodShape, list[Pod]] = defaultdict(list)
    for pod in sorted(due, key=is_replaced_once_gone):
        by_shape[pod.shape].append(pod)
    for alike in by_shape.values():
        pods = [*moving, *alike]
        shapes = rooms.keys() & {pod.shape for pod in pods}
        if len(shapes) > 1 and not all(_is_enough(rooms[each], each, pods) for each in shapes):
            break
        moving = pods
    return [pod for pod in moving if pod.deleted_at is None]


def _is_enough(room: IntArray, shape: PodShape, pods: Sequence[Pod]) -> bool:
    """`room` is how many of this shape each node can take. Any of the pods may use some up."""
    asked = [(name, amount) for name, amount in shape.requests.items() if amount]
    most, left = int(room.max(initial=1)), int(room.sum())
    if np.count_nonzero(room) >= len(pods):
        return True
    for pod in pods:
        size = max([1, *(pod.shape.requests.get(name, 0) / own for name, own in asked)])
        left -= min(math.ceil(size), most)
    return left >= 0
