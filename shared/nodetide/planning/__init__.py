"""What to do: a pure function of the world, the stored state, the settings and the time.

The other layers import only what `__all__` names.
"""

from nodetide.planning.aftermath import (
    busy_growth,
    hooks_set,
    lifted_protection,
    refused_growth,
    refused_termination,
)
from nodetide.planning.census import (
    TERMINATION_ECHO_SECONDS,
    Census,
    Host,
    Roster,
    expected_shape,
    id_end,
    take_census,
)
from nodetide.planning.decide import decide
from nodetide.planning.health import why_cluster_halts, why_group_cannot_grow
from nodetide.planning.learning import daemon_pods
from nodetide.planning.ledger import Ledger
from nodetide.planning.lifecycle.dooms import doom_of
from nodetide.planning.lifecycle.evacuation import is_waited_for
from nodetide.planning.lifecycle.hooks import is_held_by_us
from nodetide.planning.lifecycle.ownership import recall_ownership
from nodetide.planning.lifecycle.response import of_concern, respond, with_remembered_instances
from nodetide.planning.lifecycle.windows import schedule_of
from nodetide.planning.limits import Limits
from nodetide.planning.marks import own_drain, recorded_drain, undo_drain
from nodetide.planning.offers import make_offer
from nodetide.planning.protections import must_complete, why_it_must_complete
from nodetide.planning.readiness import lacks_accelerators
from nodetide.planning.requests.processor import NO_CRD, NO_CRD_FIX
from nodetide.planning.scale_down.drainability import Drainability, is_work
from nodetide.planning.scale_down.floors import Floors
from nodetide.planning.scale_down.moves import Moves
from nodetide.planning.scale_down.reviews import cancel_own_drains
from nodetide.planning.scale_down.timers import Timers
from nodetide.planning.scale_down.unneeded import price_of_host, set_aside, why_in_use
from nodetide.planning.scale_down.utilization import utilization
from nodetide.planning.scale_down.zones import ZoneBalance
from nodetide.planning.scale_up.basket import Basket
from nodetide.planning.scale_up.demand import demand_of
from nodetide.planning.scale_up.fits import Fits
from nodetide.planning.scale_up.priorities import parse_priorities, priority_of
from nodetide.planning.stage import Stage, set_stage
from nodetide.planning.trades.trader import SEARCH_EVERY
from nodetide.planning.unmatched import unmatched_settings

__all__ = [
    "NO_CRD",
    "NO_CRD_FIX",
    "SEARCH_EVERY",
    "TERMINATION_ECHO_SECONDS",
    "Basket",
    "Census",
    "Drainability",
    "Fits",
    "Floors",
    "Host",
    "Ledger",
    "Limits",
    "Moves",
    "Roster",
    "Stage",
    "Timers",
    "ZoneBalance",
    "busy_growth",
    "cancel_own_drains",
    "daemon_pods",
    "decide",
    "demand_of",
    "doom_of",
    "expected_shape",
    "hooks_set",
    "id_end",
    "is_held_by_us",
    "is_waited_for",
    "is_work",
    "lacks_accelerators",
    "lifted_protection",
    "make_offer",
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
    "schedule_of",
    "set_aside",
    "set_stage",
    "take_census",
    "undo_drain",
    "unmatched_settings",
    "utilization",
    "why_cluster_halts",
    "why_group_cannot_grow",
    "why_in_use",
    "why_it_must_complete",
    "with_remembered_instances",
]
