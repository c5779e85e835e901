"""The input of a scale-up: batches of similar pods, or nodes that are already chosen."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from nodetide.model import keys
from nodetide.model.pods import Pod, PodShape, PodTerm, Spread
from nodetide.model.resources import CPU, GIB, MEMORY, PODS, Resources
from nodetide.model.selectors import Labels
from nodetide.model.storage import Storage
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo

_BYTES_PER_MILLICORE = 4 * GIB / 1000
"""A general-purpose instance's proportions, by which CPU and memory are added up."""


@dataclass(frozen=True, eq=False)
class PodBatch:
    """Pods that are alike to the scheduler."""

    pods: Sequence[Pod]
    digest: str
    """A hash of what these pods need of a node. It is stored, and their replacements share it."""
    overrides_pause: bool = False
    """The cloud displaced them, and only a paused group can grow for them."""
    domain: Labels = field(default_factory=dict)
    """Their gang's topology domain. Only groups that are sure to launch there are used."""

    @property
    def pod(self) -> Pod:
        return self.pods[0]

    @property
    def shape(self) -> PodShape:
        return self.pods[0].shape

    @cached_property
    def wide_keys(self) -> tuple[str, ...]:
        """The topologies above the node, such as zones, that decide where these pods may run."""
        shape = self.shape
        terms = [*shape.affinity, *shape.anti_affinity]
        return domain_keys_of([*terms, *shape.spread])

    @property
    def shares_a_claim(self) -> bool:
        """Whether the pods share a resource claim, and so must follow the first to its node."""
        return len(self.pods) > 1 and any(each.claim for each in self.shape.resource_claims)

    @property
    def depends_on_other_pods(self) -> bool:
        """Whether other pods decide where these may run, beyond anti-affinity by hostname."""
        shape = self.shape
        return bool(shape.affinity or shape.spread or self.wide_keys or self.shares_a_claim)


@dataclass(frozen=True)
class Demand:
    """A request to `Provisioner`, which has either pods or nodes."""

    pods: Sequence[PodBatch] = ()
    """In the scheduler's order."""
    nodes: Mapping[GroupTemplate, int] = field(default_factory=dict)
    reason: str = ""
    """What the nodes are for, as words that follow their number."""
    replaces: Sequence[NodeInfo] = ()
    """The nodes that are removed once the new ones are ready."""
    saves: bool = False
    """Whether the new nodes cost less than those that they replace."""


def domain_keys_of(rules: Iterable[PodTerm | Spread]) -> tuple[str, ...]:
    """Returns the topology keys whose domains hold several nodes: all but the hostname."""
    return tuple(sorted({each.topology_key for each in rules} - {keys.HOSTNAME}))


def batch_of(pods: Sequence[Pod], inventory: Inventory) -> PodBatch:
    """Returns the batch of these similar pods, with the digest of their needs."""
    shape, storage = pods[0].shape, inventory.cluster.storage
    needs: list[object] = [
        shape.namespace,
        shape.requests,
        shape.node_selector,
        shape.node_terms,
        shape.tolerations,
        shape.host_ports,
        [_placement_of_claim(f"{shape.namespace}/{name}", storage) for name in pods[0].claims],
    ]
    if shape.affinity or shape.anti_affinity or shape.spread:
        terms = [*shape.affinity, *shape.anti_affinity]
        needs.append([each.topology_key for each in terms] + [e.topology_key for e in shape.spread])
    if domain_keys_of(shape.affinity):
        needs.append(shape.affinity)  # So that an order shows which gang it is for.
    # Not by name: a template can be made anew, and each job may have one of its own.
    needs += inventory.resource_claims.asked_by(pods[0])
    encoded = msgspec.json.encode(needs, order="deterministic")
    return PodBatch(pods, hashlib.blake2b(encoded, digest_size=6).hexdigest())


def _placement_of_claim(key: str, storage: Storage) -> object:
    claim = storage.claims.get(key)
    if claim is None:
        return None
    volume = storage.volumes.get(claim.volume_name)
    return [claim.storage_class, volume and volume.node_terms, volume and volume.labels]


def split_pods(
    batches: Iterable[PodBatch], uids: Container[str]
) -> tuple[list[PodBatch], list[PodBatch]]:
    """Returns the batches of the pods with these uids, and those of the other pods."""
    inside, outside = list[PodBatch](), list[PodBatch]()
    for batch in batches:
        for side, is_inside in (inside, True), (outside, False):
            if pods := [pod for pod in batch.pods if (pod.uid in uids) == is_inside]:
                side.append(batch if len(pods) == len(batch.pods) else replace(batch, pods=pods))
    return inside, outside


def may_need_devices(shape: PodShape) -> bool:
    """Whether the pod has a resource claim, or requests an extended resource."""
    return shape.has_resource_claims or any("/" in name for name in shape.requests)


def resource_columns(amounts: Iterable[Resources]) -> list[str]:
    """Returns the resources of an array's columns: CPU, memory, pods, then any others."""
    named = {name for each in amounts for name in each}
    return [CPU, MEMORY, PODS, *sorted(named - {CPU, MEMORY, PODS})]


def size_of(shape: PodShape) -> float:
    return shape.requests.get(CPU, 0) + shape.requests.get(MEMORY, 0) / _BYTES_PER_MILLICORE


def packing_order(batches: Iterable[PodBatch]) -> list[PodBatch]:
    """Sorts batches by priority, then the hardest to fit first. Pods with affinity come last."""

    def key(batch: PodBatch) -> tuple[int, bool, bool, bool, float]:
        shape = batch.shape
        needs_devices = may_need_devices(shape)
        needs_many_nodes = bool(shape.host_ports) or any(
            each.topology_key == keys.HOSTNAME for each in shape.anti_affinity
        )
        size = size_of(shape)
        return -shape.priority, bool(shape.affinity), not needs_devices, not needs_many_nodes, -size

    return sorted(batches, key=key)
