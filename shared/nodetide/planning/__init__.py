"""Decides what to do, as a pure function of the world, the stored state, settings and time.

Start at `decide.py`. The other layers import only what `__all__` names.
"""

from nodetide.planning.capacity.bill import Bill, bill_without, price_of, rate_of_node
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate, price_of_node
from nodetide.planning.capacity.zone_balance import ZoneBalance
from nodetide.planning.decide import Decision, decide, evaluate
from nodetide.planning.disruption.checks.rescheduling import Rescheduling
from nodetide.planning.disruption.checks.timers import refused_termination, unneeded_time
from nodetide.planning.disruption.drain.cancellation import cancel_own_drains
from nodetide.planning.disruption.drain.evictions import (
    evictions_of,
    largest_first,
    next_in_turn,
    why_grace_is_cut,
)
from nodetide.planning.disruption.drain.surge import Surges
from nodetide.planning.disruption.drain.termination import awaiting_confirmation
from nodetide.planning.disruption.methods.consolidation import SEARCH_EVERY
from nodetide.planning.groups.action_results import (
    busy_growth,
    hooks_set,
    lifted_protection,
    refused_growth,
)
from nodetide.planning.groups.hooks import is_held_by_us
from nodetide.planning.groups.learned_shapes import learn_shapes
from nodetide.planning.groups.ownership import recall_ownership
from nodetide.planning.inventory.build import Inventory, build_inventory
from nodetide.planning.inventory.drain_records import (
    REMOVAL_REASONS,
    changed,
    forced_record_on,
    own_drain,
    recorded_drain,
    undo_drain,
)
from nodetide.planning.inventory.health import why_group_is_unhealthy
from nodetide.planning.inventory.maintenance import maintenance_on
from nodetide.planning.inventory.node_groups import NodeGroup, id_end
from nodetide.planning.inventory.nodes import TERMINATION_LAG_SECONDS, NodeInfo
from nodetide.planning.inventory.pod_disruption_budgets import PodDisruptionBudgets
from nodetide.planning.inventory.pods import (
    LONG_RUNNING,
    is_expendable,
    is_on_every_node,
    is_passive,
    is_waited_for,
    is_work,
)
from nodetide.planning.inventory.protections import must_complete, why_it_must_complete
from nodetide.planning.inventory.readiness import lacks_accelerators, lasting_taints
from nodetide.planning.inventory.steering_holds import is_held, lift_holds, lifting
from nodetide.planning.inventory.unready import why_unready
from nodetide.planning.inventory.utilization import utilization
from nodetide.planning.inventory.volume_zones import zonal_volumes
from nodetide.planning.inventory.webhooks import sleeping_webhooks
from nodetide.planning.provisioning.demand import batch_of
from nodetide.planning.provisioning.expanders.priorities import parse_priorities, priority_of
from nodetide.planning.provisioning.sources.buffers.serving import NO_BUFFER_CRD, NO_BUFFER_CRD_FIX
from nodetide.planning.provisioning.sources.requests.serving import NO_CRD, NO_CRD_FIX
from nodetide.planning.provisioning.steering.holds import refused_steering, steering_put_off
from nodetide.planning.respond import of_concern, respond, with_remembered_instances
from nodetide.planning.summary import bill_of
from nodetide.planning.warnings import unmatched_settings

__all__ = [
    "LONG_RUNNING",
    "NO_BUFFER_CRD",
    "NO_BUFFER_CRD_FIX",
    "NO_CRD",
    "NO_CRD_FIX",
    "REMOVAL_REASONS",
    "SEARCH_EVERY",
    "TERMINATION_LAG_SECONDS",
    "Bill",
    "Capacity",
    "Decision",
    "GroupTemplate",
    "Inventory",
    "NodeGroup",
    "NodeInfo",
    "PodDisruptionBudgets",
    "Rescheduling",
    "Surges",
    "ZoneBalance",
    "awaiting_confirmation",
    "batch_of",
    "bill_of",
    "bill_without",
    "build_inventory",
    "busy_growth",
    "cancel_own_drains",
    "changed",
    "decide",
    "evaluate",
    "evictions_of",
    "forced_record_on",
    "hooks_set",
    "id_end",
    "is_expendable",
    "is_held",
    "is_held_by_us",
    "is_on_every_node",
    "is_passive",
    "is_waited_for",
    "is_work",
    "lacks_accelerators",
    "largest_first",
    "lasting_taints",
    "learn_shapes",
    "lift_holds",
    "lifted_protection",
    "lifting",
    "maintenance_on",
    "must_complete",
    "next_in_turn",
    "of_concern",
    "own_drain",
    "parse_priorities",
    "price_of",
    "price_of_node",
    "priority_of",
    "rate_of_node",
    "recall_ownership",
    "recorded_drain",
    "refused_growth",
    "refused_steering",
    "refused_termination",
    "respond",
    "sleeping_webhooks",
    "steering_put_off",
    "undo_drain",
    "unmatched_settings",
    "unneeded_time",
    "utilization",
    "why_grace_is_cut",
    "why_group_is_unhealthy",
    "why_it_must_complete",
    "why_unready",
    "with_remembered_instances",
    "zonal_volumes",
]
