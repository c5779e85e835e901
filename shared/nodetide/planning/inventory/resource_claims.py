"""Finds the devices that bound pods hold, and the resource claims that stop a pod from moving."""

from collections import defaultdict
from collections.abc import Container, Sequence

from nodetide.model.devices import TAINTED, ClaimSpec, DeviceId, Devices, ResourceClaim
from nodetide.model.pods import Pod
from nodetide.model.selectors import NodeTerm
from nodetide.model.world import ClusterView
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.scheduling.devices.matching import Matcher
from nodetide.scheduling.devices.needs import NeedsReader
from nodetide.scheduling.simulation import Simulation


class ResourceClaims:
    """The cluster's ResourceClaims and devices, as they bear on each pod."""

    def __init__(self, devices: Devices) -> None:
        self._devices, self._needs = devices, NeedsReader(devices)
        self._matcher = Matcher(devices.classes, ())
        self._faults: dict[object, str | None] = {}

    def why_unsimulated(self, pod: Pod) -> str | None:
        """Says why the pod's claims cannot be simulated, or why no node could serve them."""
        if not pod.shape.resource_claims:
            return None
        if (needs := self._needs(pod)) not in self._faults:
            faults = (needs.fault, *(self._matcher.fault(spec) for _, spec in needs.claims))
            self._faults[needs] = next((each.message for each in faults if each), None)
        return self._faults[needs]

    def asked_by(self, pod: Pod) -> list[ClaimSpec | NodeTerm]:
        """Returns its claims' specs, and the node terms of those allocated to other pods."""
        claims = self._needs(pod).claims if pod.shape.resource_claims else ()
        existing = (self._devices.claims[key] for key, _ in claims if key)
        terms = (t for c in existing if pod.uid not in c.reserved_for for t in _node_terms(c))
        return [*(spec for _, spec in claims), *terms]

    def note_on(self, nodes: Sequence[NodeInfo], view: ClusterView) -> None:
        """Sets each node's fields for devices and claims."""
        reserved = defaultdict(list)
        for claim in self._devices.claims.values():
            for uid in claim.reserved_for if claim.allocation else ():
                reserved[uid].append(claim)
        lasting = {
            device: key
            for key, claim in self._devices.claims.items()
            if claim.outlives_pods
            for device in _allocated([claim])
        }
        # A driver that restarts has no slices, but the allocation still names the node.
        pinned = {
            name: key
            for key in sorted(set(lasting.values()), reverse=True)
            for term in _node_terms(self._devices.claims[key])
            for field in term.fields
            if field.operator == "In"
            for name in field.values
        }
        unallocated: dict[NodeInfo, list[Pod]] = defaultdict(list)
        shared = {(pool.driver, pool.name) for pool in self._devices.shared_pools}
        for node in nodes:
            pools = node.obj.shape.device_pools
            own = {(p.driver, p.name, d.name): d.unsimulated for p in pools for d in p.devices}
            holders = map(lasting.__getitem__, lasting.keys() & own)
            node.lasting_claim = min(holders, default=pinned.get(node.name))
            complete = {(pool.driver, pool.name) for pool in pools if pool.is_complete}
            with_claims = (p for p in node.pods if p.shape.resource_claims or p.uid in reserved)
            for pod in filter(self._needs.has_any, node.pods) if own else with_claims:
                local = [e for e in _allocated(reserved.get(pod.uid, ())) if e[:2] not in shared]
                if missing := [each for each in local if each[:2] not in complete]:
                    node.unpublished[pod.uid] = missing[0][0]
                if held := [each for each in local if each in own]:
                    node.held_devices[pod.uid] = held
                elif own and pod.uid not in reserved:
                    unallocated[node].append(pod)
                features = [own[each] for each in held if own[each] not in ("", TAINTED)]
                if why := self._why_kept(pod, {*own, *local}, features):
                    node.kept_by_claims[pod.uid] = f"{pod.key} cannot be moved: {why}"
        if unallocated:
            _allocate(unallocated, view)

    def _why_kept(self, pod: Pod, own: Container[DeviceId], features: Sequence[str]) -> str | None:
        if features:
            return f"resource claims are not simulated with {features[0]}"
        for name in (entry.claim for entry in pod.shape.resource_claims if entry.claim):
            claim = self._devices.claims.get(f"{pod.shape.namespace}/{name}")
            is_here = claim and any(each in own for each in _allocated([claim]))
            if claim and is_here and claim.reserved_for != (pod.uid,):
                return f"ResourceClaim {name} would stay allocated to this node for its other users"
        return self.why_unsimulated(pod)


def _node_terms(claim: ResourceClaim) -> tuple[NodeTerm, ...]:
    return (claim.allocation.node_terms or ()) if claim.allocation else ()


def _allocated(claims: Sequence[ResourceClaim]) -> list[DeviceId]:
    return [each for claim in claims if claim.allocation for each in claim.allocation.devices]


def _allocate(unallocated: dict[NodeInfo, list[Pod]], view: ClusterView) -> None:
    """Simulates an allocation for the bound pods whose real one has not been seen yet."""
    nodes = [node.obj for node in unallocated]
    others = [[p for p in node.pods if p.uid in node.held_devices] for node in unallocated]
    simulation = Simulation(nodes, others, view.storage, {}, devices=view.devices)
    for index, (node, pods) in enumerate(unallocated.items()):
        for pod in sorted(pods, key=lambda pod: pod.key):
            before = simulation.taken_devices(index)
            simulation.bind(pod, index)
            if held := simulation.taken_devices(index) - before:
                node.held_devices[pod.uid] = sorted(held)
