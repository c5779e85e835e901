"""Serves each source of demand: pending pods, ProvisioningRequests, minimums, then buffers."""

from itertools import chain

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.groups.orders import review_unconfirmed_orders
from nodetide.planning.inventory.pods import is_passive
from nodetide.planning.provisioning.demand import batch_of
from nodetide.planning.provisioning.estimation.unsuitable_nodes import (
    review_misses,
    review_starting_nodes,
)
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.buffers.serving import Buffers
from nodetide.planning.provisioning.sources.minimums import provision_minimums
from nodetide.planning.provisioning.sources.paused import batches_of, keep_only_displaced
from nodetide.planning.provisioning.sources.pending_pods import PodQueue
from nodetide.planning.provisioning.sources.requests.serving import Requests
from nodetide.planning.provisioning.steering.holds import steer


def count_ordered_nodes(capacity: Capacity, queue: PodQueue, buffers: Buffers) -> None:
    """Adds the ordered nodes to the simulation, after dropping orders that nothing needs."""
    inventory = capacity.inventory
    keep_only_displaced(queue, inventory)
    wanted = chain((batch_of(pods, inventory) for pods in queue.batches), buffers.batches)
    review_unconfirmed_orders(inventory, ((each.digest, len(each.pods)) for each in wanted))
    capacity.add_ordered_nodes()


def provision(
    capacity: Capacity, queue: PodQueue, buffers: Buffers, plan: PlanBuilder
) -> Provisioner:
    """Plans the pass's scale-ups. Returns the provisioner, which replacements use later."""
    inventory, requests = capacity.inventory, Requests(capacity, queue, plan)
    provisioner = Provisioner(capacity, plan)
    if why := inventory.why_unhealthy:
        plan.warn(why)
        queue.drop(lambda pod: True, ReasonCode.CLUSTER_UNHEALTHY, why)
        queue.refusals.provision(None, plan)
        requests.halt(why)
        buffers.halt(Reason(ReasonCode.CLUSTER_UNHEALTHY, why))
    else:
        is_paused = inventory.mode.kind == "paused"
        if not is_paused:
            _let_minimums_serve_passive_pods(capacity, queue, provisioner, plan)
        batches = requests.confine(batches_of(queue, inventory, provisioner))
        wanted = [*requests.hold_booked_capacity(), *batches, *buffers.lacking()]
        for template in capacity.templates:
            review_misses(template.group, wanted, capacity)
            review_starting_nodes(template, wanted, capacity)
        provisioner.provision_pending(batches)
        queue.refusals.provision(None if is_paused else provisioner, plan)
        before = provisioner.scale_up.nodes.total()
        requests.serve(provisioner, batches)
        has_served_request = provisioner.scale_up.nodes.total() > before
        if not is_paused:
            provision_minimums(capacity, provisioner, plan)
        buffers.serve(provisioner, batches, after_request=has_served_request)
        provisioner.order()
    steer(inventory, provisioner.reservations, plan)
    for pod in requests.finish():
        queue.pending[pod.uid] = pod
        queue.ignored -= 1
    return provisioner


def _let_minimums_serve_passive_pods(
    capacity: Capacity, queue: PodQueue, provisioner: Provisioner, plan: PlanBuilder
) -> None:
    """Serves minimums first when --schedule wakes a cluster, as passive pods usually fit those."""
    settings, pods = capacity.inventory.settings, chain.from_iterable(queue.batches)
    if settings.sleep_after and queue.batches and all(is_passive(pod, settings) for pod in pods):
        provision_minimums(capacity, provisioner, plan)
        if provisioner.scale_up.nodes.total():
            why = (
                "nodes are being added for a minimum size, and more follow if it does not fit them"
            )
            queue.drop(lambda pod: True, ReasonCode.NEXT_ROUND, why)
