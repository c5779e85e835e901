"""Tracks what the cluster-wide limits on nodes, cores, memory, GPUs and cost still allow."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.devices import as_gpus, device_counts
from nodetide.model.groups import Fleet, Machine, Rate
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, GPUS, MEMORY, Resources, gpu_count, total
from nodetide.planning.capacity.bill import Bill
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.settings import Settings

_UNLIMITED = 2**62
_ROUNDING = 1e-9


def gpu_models(fleet: Fleet) -> dict[str, str]:
    """Returns each instance type's GPU model, by the value of the instance type label."""
    machines = (machine for group in fleet.groups for machine in group.machines)
    return {type_label(each): each.gpu_model for each in machines if each.gpu_model}


def type_label(machine: Machine) -> str:
    return machine.estimate.labels.get(keys.INSTANCE_TYPE, machine.instance_type)


def capacity_of(shape: NodeShape) -> Resources:
    """Returns a node's capacity, with the GPUs that only a DRA driver publishes."""
    advertised = {name: amount for name, amount in shape.capacity.items() if amount}
    return as_gpus(device_counts(shape.device_pools)) | advertised


def gpus_of_type(shape: NodeShape, kind: str, models: Mapping[str, str]) -> int:
    """Counts a node's GPUs of a kind: a resource, accelerator label, GPU model or instance type."""
    # A node that has yet to be launched may be of any of its group's types.
    types = shape.labels.get(keys.INSTANCE_TYPE, "").split(",")
    names = [shape.labels.get(keys.GPU_TYPE, ""), *types, *(models.get(t, "") for t in types)]
    if kind.lower() in map(str.lower, names):
        return gpu_count(capacity_of(shape))
    return capacity_of(shape).get(kind.lower(), 0)


def limits_of(inventory: Inventory, nodes: Iterable[NodeInfo]) -> "Limits":
    settings = inventory.settings
    shapes = (_with_due_gpus(n) if settings.gpu_total else n.obj.shape for n in nodes)
    return Limits(settings, gpu_models(inventory.world.fleet), shapes)


def _with_due_gpus(node: NodeInfo) -> NodeShape:
    """Returns the node's shape, with its type's GPUs if its driver has not published any yet."""
    shape, group = node.obj.shape, node.group
    if not (group and node.instance) or gpu_count(capacity_of(shape)):
        return shape
    kind = node.instance.instance_type
    due = next((m.estimate.capacity for m in group.cloud.machines if m.instance_type == kind), {})
    return replace(shape, capacity=shape.capacity | {n: due[n] for n in GPUS if n in due})


class Limits:
    """Counts the capacity of nodes, managed or not, by the flag that bounds it."""

    def __init__(
        self, settings: Settings, models: Mapping[str, str], nodes: Iterable[NodeShape] = ()
    ) -> None:
        """`models` is from `gpu_models`."""
        self._settings, self._models = settings, models
        self._bounds = {
            "--max-nodes-total": (0, settings.max_nodes_total or _UNLIMITED),
            "--cores-total": (settings.cores_total.minimum, settings.cores_total.maximum),
            "--memory-total": (settings.memory_total.minimum, settings.memory_total.maximum),
        } | {
            f"--gpu-total for {kind}": (bounds.minimum, bounds.maximum)
            for kind, bounds in settings.gpu_total.items()
        }
        self._used = Counter(total(map(self._amounts, nodes)))

    def copy(self) -> "Limits":
        twin = Limits(self._settings, self._models)
        twin._used = self._used.copy()
        return twin

    def add(self, shape: NodeShape, count: int) -> None:
        for flag, amount in self._amounts(shape).items():
            self._used[flag] += amount * count

    def headroom_for(self, shape: NodeShape) -> tuple[int, str]:
        """Returns how many more such nodes are allowed, and the flag that limits them."""
        return min(
            (
                (max(0, (self._bounds[flag][1] - self._used[flag]) // amount), flag)
                for flag, amount in self._amounts(shape).items()
            ),
            default=(_UNLIMITED, ""),
        )

    def is_short_of(self, shape: NodeShape, other: NodeShape) -> bool:
        """Whether a bound that allows no further node of that shape also counts the other."""
        return any(
            self._used[flag] + amount > self._bounds[flag][1] and flag in self._amounts(other)
            for flag, amount in self._amounts(shape).items()
        )

    def nodes_left(self) -> int:
        return max(0, self._bounds["--max-nodes-total"][1] - self._used["--max-nodes-total"])

    def minimum_that_needs(self, shape: NodeShape) -> str | None:
        """Returns the flag whose minimum the cluster would fall below without such a node."""
        for flag, amount in self._amounts(shape).items():
            if self._used[flag] - amount < self._bounds[flag][0]:
                return flag
        return None

    def _amounts(self, shape: NodeShape) -> dict[str, int]:
        amounts = {
            "--max-nodes-total": 1,
            "--cores-total": shape.capacity.get(CPU, 0),
            "--memory-total": shape.capacity.get(MEMORY, 0),
        }
        for kind in self._settings.gpu_total:
            amounts[f"--gpu-total for {kind}"] = gpus_of_type(shape, kind, self._models)
        return {flag: amount for flag, amount in amounts.items() if amount}


class CostLimit:
    """Tracks --max-usd-per-hour. Unlike the other limits, it counts only the managed groups."""

    def __init__(self, most: float, bill: Bill, *, has_prices: bool) -> None:
        self.most, self.bill, self._has_prices = most or math.inf, bill, has_prices

    def copy(self) -> "CostLimit":
        return CostLimit(self.most, self.bill.copy(), has_prices=self._has_prices)

    @property
    def usd_left(self) -> float:
        return max(0.0, self.most - self.bill.usd_per_hour)

    def headroom_for(self, rate: Rate) -> int:
        """Returns how many more such nodes are allowed. Free ones are, even above the limit."""
        if self.most == math.inf or not rate.usd_per_hour:
            return _UNLIMITED
        if not self._has_prices:
            return 0
        affordable = min((self.usd_left + _ROUNDING) / rate.usd_per_hour, _UNLIMITED)
        return self.bill.unused(rate) + int(affordable)

    def is_reached_for(self, rate: Rate) -> bool:
        """Whether the limit is known to be reached, and not just assumed for lack of prices."""
        return self._has_prices and not self.headroom_for(rate)

    def why_no_headroom(self, rate: Rate) -> str:
        if not self._has_prices:
            return "--max-usd-per-hour cannot be checked until --prices has been read"
        doubt = ", at estimated prices" if rate.estimated or self.bill.is_estimated else ""
        return f"another node would exceed --max-usd-per-hour={self.most:g}{doubt}"
