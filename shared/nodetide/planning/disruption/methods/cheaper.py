"""Takes the one trade that a cluster may have a step further: propose, confirm, order, settle."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.plan import Grow
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord, Replacements
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.blockers import Blockers
from nodetide.planning.disruption.budget import Starter
from nodetide.planning.disruption.cheaper.constraints import Deal, Terms
from nodetide.planning.disruption.cheaper.history import ReplacementHistory
from nodetide.planning.disruption.cheaper.prices import most_paid_for
from nodetide.planning.disruption.replacement import Settlement, patience_of
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.groups.orders import place_order
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.schedule import holds_soon
from nodetide.planning.provisioning.priorities import read_priorities
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.trades.holdings import Appraiser, Holding
from nodetide.planning.trades.proposals import propose
from nodetide.planning.trades.wording import describe, describe_order
from nodetide.settings import Settings

SEARCH_EVERY = 300

_NEEDED = {ReasonCode.IN_USE, ReasonCode.NO_PLACE}
"""A node with any other reason is going already, or must stay."""

_ABOUT_TO_GO = {ReasonCode.UNNEEDED, ReasonCode.COOL_DOWN, ReasonCode.QUEUED}


def trader_for(
    memory: Replacements,
    census: Inventory,
    offers: Sequence[GroupTemplate],
    basket: ScaleUp,
    world: World,
    rules: Blockers,
    timers: Timers,
    settings: Settings,
    ledger: PlanBuilder,
) -> "Trader | None":
    if not settings.replace_with_cheaper:
        return None
    pace = ReplacementHistory(memory, census, settings, ledger)
    terms = Terms(census, offers, basket, pace, world, settings)
    return Trader(memory, terms, Appraiser(world, rules, timers, pace, settings, ledger))


def without_trade(memory: Replacements, settings: Settings) -> Replacements:
    """The rests and the hour's count of pods outlast a pass in which nothing may be traded."""
    if not settings.replace_with_cheaper:
        return Replacements()
    return replace(memory, trade=None, searched_at=None)


class Trader:
    def __init__(self, memory: Replacements, terms: Terms, appraiser: Appraiser) -> None:
        self._terms, self._appraiser, self._hosts = terms, appraiser, terms.census.hosts
        self._ledger, self._settings = appraiser.ledger, terms.settings
        self._trade, self._searched_at = memory.trade, memory.searched_at
        self._settlement: Settlement | None = None
        self.leaving: list[NodeInfo] = []
        """The nodes that new pods should avoid."""

    def review(self, stage: Capacity) -> Capacity:
        """Before unneeded nodes are sought. Returns the stage without the trade's own nodes."""
        if not self._trade or self._trade.ordered_at is None:
            return stage
        self._settlement = settlement = Settlement(self._trade, stage, self._terms, self._appraiser)
        self._trade, self._searched_at, self.leaving = settlement.trade, None, settlement.leaving
        return stage.without([*settlement.leaving, *settlement.arrived])

    def memory(self) -> Replacements:
        return self._terms.pace.stored_in(Replacements(self._trade, self._searched_at))

    def start_drains(self, starter: Starter) -> None:
        if self._settlement:
            self._settlement.start_drains(starter)

    def look_ahead(self, stage: Capacity, unneeded: Sequence[NodeInfo]) -> None:
        """Once every node has its verdict."""
        needed = [h for h in self._hosts if h.roster and self._codes(h) <= _NEEDED]
        holdings = {host.name: self._appraise(host) for host in needed}
        free = {name: each for name, each in holdings.items() if not each.kept_by}
        why = "another trade is under way" if self._trade else "another trade has just ended"
        if not self._settlement and free:
            why = self._seek(free, stage.without(unneeded), unneeded)
        elif not self._settlement:
            self._trade = None
        traded = self._trade.nodes if self._trade else ()
        for name, each in holdings.items():
            if name not in traded:
                message = f"it is not traded: {each.kept_by or why or self._why_best(each)}"
                self._ledger.add_reason(each.host, Reason(ReasonCode.NO_TRADE, message))

    def _appraise(self, host: NodeInfo) -> Holding:
        """A window that opened midway would keep both the old nodes and the new."""
        holding = self._appraiser.appraise(host)
        if holding.kept_by or not host.roster or host.roster.group.id not in self._soon_held:
            return holding
        return Holding(host, holding.work, holding.price, "the calendar is about to keep it")

    @cached_property
    def _soon_held(self) -> set[str]:
        return {
            each.group.id
            for each in self._terms.census.rosters
            if holds_soon(
                self._settings, each.group.id, each.target, self._ledger.now, patience_of(each)
            )
        }

    def _seek(self, free: dict[str, Holding], stage: Capacity, unneeded: Sequence[NodeInfo]) -> str:
        """Returns what holds for all the nodes that are left out, if anything does."""
        now, terms = self._ledger.now, self._terms
        priorities = read_priorities(terms.world, self._settings, self._ledger)
        why = self._why_not_now(unneeded)
        if "priority" in self._settings.expander and not priorities:
            why = "the priority expander's ConfigMap cannot be used"
        if why:
            self._trade = None
            return why
        deal = self._confirmed(free, stage)
        if deal is None:
            self._trade = None
            if self._searched_at is not None and 0 <= now - self._searched_at < SEARCH_EVERY:
                return ""
            self._searched_at = now
            if not (deal := propose(list(free.values()), stage, terms, priorities, now)):
                return ""
        self._trade = ReplacementRecord(
            tuple(each.host.name for each in deal.leaving),
            dict(sorted((offer.id, count) for offer, count in deal.bought.items())),
            round(terms.saving(deal), 6),
            self._trade.step_at if self._trade else now,
        )
        self._order_when_due(self._trade, deal)
        return "another trade goes first"

    def _why_not_now(self, unneeded: Sequence[NodeInfo]) -> str | None:
        if any(offer.roster.memory.order for offer in self._terms.offers):
            return "nodes are on their way"
        if any(self._codes(host) <= _ABOUT_TO_GO and _has_work(host) for host in unneeded):
            return "unneeded nodes go first"
        if any(
            ReasonCode.DRAINING in self._codes(host) and _has_work(host) for host in self._hosts
        ):
            return "a drain is under way"
        return None

    def _confirmed(self, free: dict[str, Holding], stage: Capacity) -> Deal | None:
        """The proposal of an earlier pass, if it still holds."""
        trade, offers = self._trade, {offer.id: offer for offer in self._terms.offers}
        if not (trade and trade.nodes and free.keys() >= set(trade.nodes)):
            return None
        if not offers.keys() >= trade.bought.keys():
            return None
        bought = Counter({offers[group]: count for group, count in trade.bought.items()})
        deal = Deal([free[name] for name in trade.nodes], bought)
        return deal if self._terms.allows(deal) and self._terms.is_sound(deal, stage) else None

    def _order_when_due(self, trade: ReplacementRecord, deal: Deal) -> None:
        ledger, hosts = self._ledger, [each.host for each in deal.leaving]
        wait = max(host.roster.settings.scale_down_unneeded_time for host in hosts if host.roster)
        due_at = max(trade.step_at + wait, self._appraiser.timers.cool_down()[0])
        what = describe(trade)
        reason = Reason(ReasonCode.TRADABLE, f"if the load holds steady, it goes in {what}")
        if ledger.now >= due_at:
            basket = self._terms.fill_basket(deal)
            assert basket
            for offer in deal.bought:
                current, target = offer.roster.group.size.target, basket.size(offer)
                place_order(offer.roster, target, {}, set(), ledger.now)
                ledger.actions.append(Grow(offer.id, current, target, describe_order(trade, offer)))
            self._trade = replace(trade, step_at=ledger.now, ordered_at=ledger.now)
            self.leaving, reason = hosts, Reason(ReasonCode.TRADED, f"it goes in {what}")
        ledger.pass_again_at(max(due_at, ledger.now + (0 if deal.bought else 0.1)))
        for host in hosts:
            ledger.add_reason(host, reason, removal_at=due_at if due_at > ledger.now else None)

    def _why_best(self, holding: Holding) -> str:
        terms = self._terms
        if not terms.pace.allows(1, len(holding.work)):
            return "its pods would exceed this hour's --replace-max-disruption"
        saving = f"{self._settings.replace_min_saving:g}%"
        found = f"the last search found no set of nodes that is surely {saving} cheaper"
        for offer in terms.offers:
            if (why := terms.why_closed(offer)) and most_paid_for(
                offer, terms.world
            ) < holding.price:
                return f"{found} ({offer.id} cannot grow: {why})"
        return found

    def _codes(self, host: NodeInfo) -> set[str]:
        return {reason.code for reason in self._ledger.nodes[host.name].reasons}


def _has_work(host: NodeInfo) -> bool:
    return any(not (pod.is_daemon or pod.is_mirror or pod.deleted_at) for pod in host.pods)
