"""What to do: a pure function of the world, the stored state, the settings and the time.

The other layers import only what `__all__` names.
"""

from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, build_capacity
from nodetide.planning.capacity.limits import Limits
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.capacity.templates import template_of
from nodetide.planning.capacity.zones import ZoneBalance
from nodetide.planning.decide import decide
from nodetide.planning.disruption.blockers import Blockers, is_work
from nodetide.planning.disruption.methods.cheaper import SEARCH_EVERY
from nodetide.planning.disruption.methods.underutilized import price_of_host, set_aside, why_in_use
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.disruption.review import cancel_own_drains
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.groups.hooks import is_held_by_us
from nodetide.planning.groups.ownership import recall_ownership
from nodetide.planning.groups.results import (
    busy_growth,
    hooks_set,
    lifted_protection,
    refused_growth,
    refused_termination,
)
from nodetide.planning.groups.shapes import daemon_pods
from nodetide.planning.inventory.annotations import own_drain, recorded_drain, undo_drain
from nodetide.planning.inventory.build import (
    TERMINATION_ECHO_SECONDS,
    Inventory,
    NodeGroup,
    NodeInfo,
    build_inventory,
    expected_shape,
    id_end,
)
from nodetide.planning.inventory.health import why_cluster_halts, why_group_cannot_grow
from nodetide.planning.inventory.maintenance import maintenance_on
from nodetide.planning.inventory.protections import must_complete, why_it_must_complete
from nodetide.planning.inventory.readiness import lacks_accelerators
from nodetide.planning.inventory.utilization import utilization
from nodetide.planning.lifecycle.dooms import forced_record_on
from nodetide.planning.lifecycle.evacuation import is_waited_for
from nodetide.planning.provisioning.demand import batch_of
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.priorities import parse_priorities, priority_of
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.sources.requests import NO_CRD, NO_CRD_FIX
from nodetide.planning.respond import of_concern, respond, with_remembered_instances
from nodetide.planning.unmatched import unmatched_settings

__all__ = [
    "NO_CRD",
    "NO_CRD_FIX",
    "SEARCH_EVERY",
    "TERMINATION_ECHO_SECONDS",
    "Blockers",
    "Capacity",
    "Fits",
    "Inventory",
    "Limits",
    "Minimums",
    "NodeGroup",
    "NodeInfo",
    "PlanBuilder",
    "Rescheduling",
    "ScaleUp",
    "Timers",
    "ZoneBalance",
    "batch_of",
    "build_capacity",
    "build_inventory",
    "busy_growth",
    "cancel_own_drains",
    "daemon_pods",
    "decide",
    "expected_shape",
    "forced_record_on",
    "hooks_set",
    "id_end",
    "is_held_by_us",
    "is_waited_for",
    "is_work",
    "lacks_accelerators",
    "lifted_protection",
    "maintenance_on",
    "must_complete",
    "of_concern",
    "own_drain",
    "parse_priorities",
    "price_of_host",
    "priority_of",
    "recall_ownership",
    "recorded_drain",
    "refused_growth",
    "refused_termination",
    "respond",
    "set_aside",
    "template_of",
    "undo_drain",
    "unmatched_settings",
    "utilization",
    "why_cluster_halts",
    "why_group_cannot_grow",
    "why_in_use",
    "why_it_must_complete",
    "with_remembered_instances",
]
