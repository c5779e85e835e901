"""Turns the basket into stored orders and the actions that announce them."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.plan import Grow
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.groups.orders import is_unconfirmed, place_order
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings


def raise_to_minimums(
    offers: Sequence[GroupTemplate], basket: ScaleUp, settings: Settings, ledger: PlanBuilder
) -> None:
    for offer in offers:
        own = offer.roster.group.size.minimum if settings.enforce_node_group_min_size else 0
        scheduled = offer.roster.scheduled.minimum
        lacking = max(own, scheduled) - basket.size(offer)
        basket.add(offer, max(0, min(-(-lacking // offer.weight), basket.room(offer))))
        if basket.size(offer) < scheduled:
            ledger.warnings.append(
                f"group {offer.id} stays below the {scheduled} that --schedule asks for: "
                f"{basket.why_no_room(offer)}"
            )


def place_orders(offers: Sequence[GroupTemplate], basket: ScaleUp, ledger: PlanBuilder) -> None:
    for offer in offers:
        roster, size = offer.roster, offer.roster.group.size
        if basket.nodes[offer]:
            bought_for, trial_for = basket.bought_for[offer], basket.trial_for[offer]
            place_order(roster, basket.size(offer), bought_for, trial_for, ledger.now)
            reason = _reason(offer, basket)
        elif (order := roster.memory.order) and is_unconfirmed(roster) and roster.resends_order:
            roster.memory = replace(roster.memory, order=replace(order, resent_at=ledger.now))
            reason = "the cloud has not taken up an earlier order"
        else:
            continue
        ledger.actions.append(
            Grow(offer.id, max(size.target - roster.echoes, 0), roster.target, reason)
        )


def _reason(offer: GroupTemplate, basket: ScaleUp) -> str:
    nodes = count_of(basket.nodes[offer], f"{offer.machine.instance_type} node")
    if requests := basket.requests[offer]:
        whom = f"request {min(requests)}" if len(requests) == 1 else f"{len(requests)} requests"
        pods = basket.bought_for[offer].total() - requests.total()
        return f"{nodes} for {whom}" + (f" and {count_of(pods, 'waiting pod')}" if pods else "")
    if pods := basket.bought_for[offer].total():
        return f"{nodes} for {count_of(pods, 'waiting pod')}"
    if basket.trial_for[offer]:
        return f"{nodes} on trial, for pods that are not sure to fit"
    if (scheduled := offer.roster.scheduled).minimum >= offer.roster.group.size.minimum:
        size, until = scheduled.minimum, scheduled.minimum_until
        return f"{nodes}, as --schedule asks for {size} until {until}"
    return f"{nodes} to reach the minimum of {offer.roster.group.size.minimum}"
