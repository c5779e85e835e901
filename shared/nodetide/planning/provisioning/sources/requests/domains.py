"""Keeps a request's nodes in one group or topology domain, and reports which."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.requests import ProvisioningRequest, request_consumed_by
from nodetide.model.selectors import Labels
from nodetide.model.state import RequestOrder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.platforms import restricted
from nodetide.planning.provisioning.demand import PodBatch, domain_keys_of
from nodetide.planning.provisioning.gangs.gang import Gang, domains_of, find_gangs
from nodetide.scheduling.simulation import Simulation

_MOST_DETAILS = 60
"""The CRD allows 64."""


def why_invalid(request: ProvisioningRequest, capacity: Capacity) -> str | None:
    for name, value in sorted(request.parameters.items()):
        if fault := _fault(name, value, capacity):
            return f"parameter {name}: {json.dumps(value)} {fault}"
    return None


def gang_of(
    request: ProvisioningRequest,
    batches: Sequence[PodBatch],
    order: RequestOrder | None,
    capacity: Capacity,
) -> Gang | None:
    """Returns the gang that its parameters and its pods' affinity make of it, if any.

    The gang keeps the domain that is in the request's status, or that nodes were added in.
    """
    members = {batch: _asked(request) for batch in batches if _asked(request)}
    drawn = next(find_gangs(batches, capacity.simulation), Gang({}))
    members |= {batch: [*own, *_asked(request)] for batch, own in drawn.members.items()}
    if not members:
        return None
    if _are_outside(batches, _reported_domain(request), capacity.simulation):
        return drawn if drawn.members else None
    gang = Gang(members, drawn.affinity)
    if reported := {key: request.details[key] for key in gang.keys if key in request.details}:
        return replace(gang, among=[reported])
    ordered = [each for each in capacity.templates if order and each.id in order.pods]
    domains = domains_of((each.node.shape.labels for each in ordered), gang.keys)
    return replace(gang, among=[d for d in domains if any(each.promises(d) for each in ordered)])


def promised(
    request: ProvisioningRequest, batches: Sequence[PodBatch], simulation: Simulation
) -> Labels:
    """Returns the domain to which a provisioned request's parameters keep these pods."""
    reported = _reported_domain(request)
    return {} if _are_outside(batches, reported, simulation) else reported


def details_of(
    domain: Labels, nodes: Iterable[int], simulation: Simulation, capacity: Capacity
) -> Labels:
    """Returns the labels for the request's provisioningClassDetails.

    No Node is labelled with its group's id, so the labels that its nodes share are added.
    """
    own = [each for each in capacity.templates if each.id == domain.get(keys.NODE_GROUP)]
    if not own:
        return domain
    labels = [node.shape.labels for node in own[0].by_zone.values()]
    labels += map(simulation.labels, nodes)
    shared = set(labels[0].items()).intersection(*(each.items() for each in labels))
    return dict(sorted(shared)[:_MOST_DETAILS]) | domain


def confine_consumers(
    batches: Iterable[PodBatch], requests: Mapping[str, ProvisioningRequest], simulation: Simulation
) -> Iterator[PodBatch]:
    """Keeps a request's pods to its domain, even once its booking has ended."""
    places = {key for key, each in requests.items() if _reported_domain(each)}
    for batch in batches:
        parts: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in batch.pods if places else ():
            key = request_consumed_by(pod) or ""
            parts[key if key in places else ""].append(pod)
        if not any(parts):
            yield batch
            continue
        for key, pods in parts.items():
            own = batch.shape.node_selector
            place = promised(requests[key], [batch], simulation) if key else {}
            domain = {name: own.get(name, value) for name, value in place.items()}
            yield replace(batch, pods=restricted(pods, domain))


def _reported_domain(request: ProvisioningRequest) -> Labels:
    return {key: request.details[key] for key in _asked(request) if key in request.details}


def _are_outside(batches: Sequence[PodBatch], domain: Labels, simulation: Simulation) -> bool:
    """Whether the gang's scheduled pods are all outside the domain.

    Without a selector the scheduler may put the first elsewhere, and affinity takes the rest.
    """
    rules = (b.shape.affinity for b in batches if domain and domain_keys_of(b.shape.affinity))
    hosts = [labels for each in rules for labels in Gang({}, each).hosts(simulation)]
    return bool(hosts) and not any(domain.items() <= each.items() for each in hosts)


def _asked(request: ProvisioningRequest) -> list[str]:
    key = request.parameters.get(keys.TOPOLOGY_KEY, "").strip()
    return [key] * bool(key) + [keys.NODE_GROUP] * request.wants_one_group


def _fault(name: str, value: str, capacity: Capacity) -> str | None:
    if name == keys.SAME_GROUP:
        return None if value.strip().lower() in ("true", "false") else 'is not "true" or "false"'
    if name != keys.TOPOLOGY_KEY:
        return f"is unknown; nodetide has {keys.SAME_GROUP} and {keys.TOPOLOGY_KEY}"
    if (key := value.strip()) == keys.HOSTNAME:
        return "names single nodes, and not a domain that groups launch in"
    inventory = capacity.inventory
    shapes = [node.shape for each in capacity.templates for node in each.by_zone.values()]
    shapes += [node.obj.shape for node in inventory.nodes]
    is_unknown = key and any(group.cloud.problem for group in inventory.groups)
    if is_unknown or any(key in each.labels for each in shapes):
        return None
    return "is not a label of any node, nor of any group's new nodes"
