"""Shares the bill among namespaces by what their pods request."""

from collections import defaultdict

from msgspec import Struct

from nodetide.model.devices import as_gpus
from nodetide.model.resources import CPU, GIB, MEMORY, Resources, gpu_count, total
from nodetide.planning import Inventory, rate_of_node

# What a core, a GiB and a GPU are worth against each other: the ratios of OpenCost's defaults.
_WORTH = (1 / 1000, 0.134 / GIB, 30.0)


class NamespaceCost(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    namespace: str
    usd_per_hour: float


def cost_by_namespace(inventory: Inventory) -> list[NamespaceCost]:
    """Returns the costs, highest first. The rest of the bill is capacity that no pod requests."""
    costs: defaultdict[str, float] = defaultdict(float)
    for node in inventory.nodes:
        offered = _amounts(node.offered)
        worth = [each * amount for each, amount in zip(_WORTH, offered, strict=True)]
        if not ((rate := rate_of_node(node, inventory.world)) and any(worth)):
            continue
        asked = _amounts(total(map(node.requests_of, node.pods)))
        # A node can hold more than it offers, as when its kubelet has lost a GPU.
        cpu, memory, gpu = (
            rate.usd_per_hour * part / sum(worth) / max(has, wanted, 1)
            for part, has, wanted in zip(worth, offered, asked, strict=True)
        )
        for pod in node.pods:
            millicores, size, gpus = _amounts(node.requests_of(pod))
            costs[pod.shape.namespace] += millicores * cpu + size * memory + gpus * gpu
    ranked = sorted(costs.items(), key=lambda each: (-each[1], each[0]))
    return [NamespaceCost(name, round(cost, 6)) for name, cost in ranked]


def _amounts(resources: Resources) -> tuple[int, int, int]:
    gpus = gpu_count(resources) or gpu_count(as_gpus(resources))
    return resources.get(CPU, 0), resources.get(MEMORY, 0), gpus
