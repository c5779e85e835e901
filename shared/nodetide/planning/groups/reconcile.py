"""Brings each group's stored state up to date with what the cloud and its nodes show."""

from nodetide.planning.builder import PlanBuilder
from nodetide.planning.groups.failed_launches import cancel_failed_launches
from nodetide.planning.groups.hooks import keep_hooks_set
from nodetide.planning.groups.learned_shapes import learn_daemon_sizes, learn_shapes
from nodetide.planning.groups.orders import review_orders
from nodetide.planning.groups.ownership import note_ownership, recall_ownership
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.schedule import next_edges


def reconcile_groups(inventory: Inventory, plan: PlanBuilder) -> None:
    daemon_sets = inventory.cluster.daemon_sets
    for edge in next_edges(inventory.settings, inventory.now):
        plan.pass_again_at(edge)
    recall_ownership(inventory)
    review_orders([group for group in inventory.groups if not group.cloud.problem])
    for group in inventory.groups:
        if group.cloud.problem:
            plan.warn(f"group {group.id} is left alone: {group.cloud.problem}")
            continue
        learn_shapes(group, inventory.cluster)
        may_choose = not (inventory.mode.forced_only or group.pause)
        cancel_failed_launches(group, plan, may_shrink=may_choose)
        if may_choose:
            keep_hooks_set(group, plan)
    note_ownership(inventory, plan)
    sizes = learn_daemon_sizes(daemon_sets, inventory.cluster.pods, inventory.state.daemon_sizes)
    inventory.remember(daemon_sizes=sizes)
