"""Serves the demands in order: waiting pods, ProvisioningRequests, then minimums."""

from nodetide.model.reasons import ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.groups.orders import judge_unconfirmed_orders
from nodetide.planning.provisioning.demand import Demand, batch_of
from nodetide.planning.provisioning.misses import review_misses, review_starting_nodes
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.minimums import provision_minimums
from nodetide.planning.provisioning.sources.paused import keep_only_displaced
from nodetide.planning.provisioning.sources.pods import Queue
from nodetide.planning.provisioning.sources.requests import Requests


def await_orders(capacity: Capacity, queue: Queue) -> None:
    """Counts on the nodes that are ordered, as far as their purpose still stands."""
    inventory = capacity.inventory
    keep_only_displaced(queue, inventory)
    storage = inventory.cluster.storage
    judge_unconfirmed_orders(
        inventory, ((batch_of(p, storage).digest, len(p)) for p in queue.batches)
    )
    capacity.add_ordered_nodes()


def provision(capacity: Capacity, queue: Queue, plan: PlanBuilder) -> Provisioner:
    inventory, requests = capacity.inventory, Requests(capacity, queue, plan)
    provisioner = Provisioner(capacity, plan)
    if why := inventory.why_unhealthy:
        plan.warn(why)
        queue.drop(lambda pod: True, ReasonCode.CLUSTER_UNHEALTHY, why)
        queue.refusals.provision(None, plan)
        requests.halt(why)
    else:
        is_paused = inventory.mode.kind == "paused"
        batches = [batch_of(pods, inventory.cluster.storage) for pods in queue.batches]
        wanted = [*requests.hold_promised_room(), *batches]
        for template in capacity.templates:
            review_misses(template.group, wanted, capacity)
            review_starting_nodes(template, wanted, capacity)
        provisioner.provision(Demand(batches))
        queue.refusals.provision(None if is_paused else provisioner, plan)
        requests.serve(provisioner, batches)
        if not is_paused:
            provision_minimums(capacity, provisioner, plan)
        provisioner.order()
    for pod in requests.finish():
        queue.waiting[pod.uid] = pod
        queue.ignored -= 1
    return provisioner
