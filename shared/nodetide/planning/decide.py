"""The decision: a pure function of the world, the stored state, the settings and the time."""

from collections import Counter
from collections.abc import Sequence

from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.plan import Action, DeleteRequest, Grow, MarkNode, Plan, Release, UpdateRequest
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import Displaced, State
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, build_capacity
from nodetide.planning.capacity.limits import Limits
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.capacity.templates import GroupTemplate, template_of
from nodetide.planning.capacity.unreadable import count_awaited, remember_awaited, stage_awaited
from nodetide.planning.disruption.blockers import Blockers
from nodetide.planning.disruption.budget import Starter, update_soft_taints
from nodetide.planning.disruption.drain import Drains
from nodetide.planning.disruption.methods.cheaper import Trader, trader_for, without_trade
from nodetide.planning.disruption.methods.interruption import (
    doom_held_nodes,
    doom_unresponsive_nodes,
    start_of_wave,
)
from nodetide.planning.disruption.methods.maintenance import Maintenance, unmark_returned_nodes
from nodetide.planning.disruption.methods.sleep import Bedtime
from nodetide.planning.disruption.methods.underutilized import (
    find_candidates,
    select_unneeded,
    set_aside,
)
from nodetide.planning.disruption.replacement import patience_of
from nodetide.planning.disruption.review import Review
from nodetide.planning.disruption.termination import Endings
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.forgetting import forget_shapes
from nodetide.planning.groups.failed_launches import cancel_unmet
from nodetide.planning.groups.hooks import due_answers, keep_hooks_set
from nodetide.planning.groups.orders import is_unconfirmed, judge_unconfirmed_orders, review_orders
from nodetide.planning.groups.ownership import note_ownership, recall_ownership
from nodetide.planning.groups.shapes import daemon_pods, learn_daemon_sizes, learn_shapes
from nodetide.planning.groups.unregistered import discard_strays, doom_late_joiners
from nodetide.planning.inventory.build import Inventory, NodeInfo, build_inventory
from nodetide.planning.inventory.future_times import without_future_times
from nodetide.planning.inventory.health import why_cluster_halts
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.schedule import next_edges
from nodetide.planning.lifecycle.reprieves import unmark_woken_nodes
from nodetide.planning.provisioning.demand import batch_of
from nodetide.planning.provisioning.misses import review_misses, review_starting_nodes
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.requests.consumers import explain_consumers
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.sources.minimums import place_orders, raise_to_minimums
from nodetide.planning.provisioning.sources.paused import only_displaced, without_unknown_volumes
from nodetide.planning.provisioning.sources.pods import sort_queue
from nodetide.planning.provisioning.sources.requests import RequestProcessor
from nodetide.planning.sleep.last_step import LastStep
from nodetide.planning.summary import summarise
from nodetide.planning.unmatched import unmatched_settings
from nodetide.planning.waits import longest_waits
from nodetide.settings import Settings


def decide(world: World, state: State, settings: Settings, now: float, mode: Mode = ACTIVE) -> Plan:
    """The same inputs give the same plan, in whatever order their lists come."""
    ledger = PlanBuilder(now, warnings=[*settings.warnings, *world.fleet.warnings])
    ledger.warnings += unmatched_settings(world, settings)
    state = without_future_times(state, now)
    census = build_inventory(world, state, settings, now, mode)
    _tend_groups(census, settings, ledger)
    sizes = learn_daemon_sizes(world.cluster.daemon_sets, census.hosts, state.daemon_sizes)
    daemons = daemon_pods(world.cluster.daemon_sets, sizes)
    offers = [offer for each in census.rosters if (offer := template_of(each, daemons, world, now))]

    stage = build_capacity(census, offers, world.cluster, settings)
    waiting = _settle_on_real_nodes(census, stage, settings, ledger)
    vigil = Idleness(world.cluster, census, state.idle, settings, ledger)
    waiting = vigil.without_sleepers(waiting)
    waiting = without_unknown_volumes(waiting, world.cluster, ledger)
    displaced: dict[str, Displaced] = {}
    if mode.kind == "paused":
        waiting, displaced = only_displaced(waiting, census, world.cluster, state.displaced, ledger)
    if mode.degraded:
        ledger.warnings.append(f"only growth and forced drains go on: {mode.degraded}")
    _judge_orders(census, waiting, world, state, now)
    # Only now, since a zone that has no Node yet is no part of a spread for the scheduler.
    stage.add_ordered_nodes(offers, now)
    stage_awaited(census.rosters, daemons, stage, now)
    halt = why_cluster_halts(census, settings)
    rules = Blockers(world.cluster, settings, ledger)
    timers = Timers(state, census.rosters, settings, now)
    last_step = LastStep(vigil.why_awake, census, stage, rules, settings, now)
    review = Review(stage, rules, timers, last_step, settings, ledger)
    frozen = mode.kind == "paused" or bool(world.cluster.unread)
    draining = review.run(census, waiting, halt, frozen=frozen)
    requests = RequestProcessor(census, stage, draining, world, state, settings, ledger)
    if halt:
        requests.halt(halt)
        _halt(census, waiting, halt, ledger)
        timers.run_for([])
    else:
        basket = _scale_up(census, stage, offers, waiting, requests, world, settings, ledger)
        draining = review.yield_to_bookings(draining)
    explain_consumers(census.unbound, requests.hold, ledger)
    # The cloud takes its machines whatever the cluster's health.
    Endings(census, settings, ledger).advance()
    if not mode.forced_only:
        discard_strays(census, ledger)
    trading = state.trading
    if not (halt or frozen):
        draining = Drains(census, last_step, settings, ledger).advance(draining)
    if mode.forced_only:
        _keep_all_nodes(census, timers, settings, ledger)
    elif not halt:
        bedtime = Bedtime(census, vigil, last_step, timers, settings, ledger)
        bedtime.start(draining, stage)
        trader = trader_for(trading, census, offers, basket, world, rules, timers, settings, ledger)
        if not vigil.why_awake:
            # Its purchase would serve only passive pods, and put off their sleep.
            trader = None
        _scale_down(census, stage, draining, rules, timers, trader, world, settings, ledger)
        trading = trader.memory() if trader else without_trade(trading, settings)
        bedtime.explain()

    for offer in offers:
        remember_awaited(offer, now)
    groups, cost = summarise(census.rosters, offers, stage.upcoming, ledger.actions, world, now)
    priced = {group.price_key(each) for group in world.fleet.groups for each in group.machines}
    remembered = State(
        groups={roster.group.id: roster.memory for roster in census.rosters},
        lease_transitions=state.lease_transitions,
        daemon_sizes=sizes,
        requests=requests.orders(),
        trading=trading,
        idle=state.idle if mode.forced_only else vigil.idle,
        displaced=displaced,
        rebalanced_at=start_of_wave(census, state, now),
        prices={key: price for key, price in world.quotes.items() if key in priced},
    )
    return Plan(
        at=now,
        actions=tuple(sorted(ledger.actions, key=_urgency)),
        pods=tuple(ledger.pods[key] for key in sorted(ledger.pods)),
        nodes=tuple(ledger.nodes[host.name] for host in census.hosts),
        requests=tuple(ledger.requests[key] for key in sorted(ledger.requests)),
        groups=groups,
        cost=cost,
        warnings=tuple(dict.fromkeys(ledger.warnings)),
        next_pass_at=ledger.next_pass_at,
        state=timers.stored_in(remembered, vouch=not mode.forced_only),
        waits=longest_waits(census, vigil, ledger),
    )


def _tend_groups(census: Inventory, settings: Settings, ledger: PlanBuilder) -> None:
    for edge in next_edges(settings, ledger.now):
        ledger.pass_again_at(edge)
    unmark_woken_nodes(census, ledger)
    unmark_returned_nodes(census, ledger)
    doom_held_nodes(census, ledger)
    doom_late_joiners(census, ledger)
    recall_ownership(census, ledger.now)
    review_orders([each for each in census.rosters if not each.group.problem], ledger.now)
    for roster in census.rosters:
        ledger.actions += due_answers(roster, settings, ledger)
        if roster.group.problem:
            ledger.warnings.append(f"group {roster.group.id} is left alone: {roster.group.problem}")
        else:
            learn_shapes(roster, ledger.now)
            forget_shapes(roster, ledger.now)
            cancel_unmet(roster, ledger, may_shrink=not census.mode.forced_only)
            if not census.mode.forced_only:
                keep_hooks_set(roster, settings, ledger)
    note_ownership(census, ledger)
    if not census.mode.forced_only:
        doom_unresponsive_nodes(census, settings, ledger)
    Maintenance(census, settings, ledger).advance()


def _settle_on_real_nodes(
    census: Inventory, stage: Capacity, settings: Settings, ledger: PlanBuilder
) -> list[list[Pod]]:
    """Returns, in batches, the pods that fit nowhere and may be bought for."""
    queue = sort_queue(census, settings, ledger)
    for pod, host in queue.nominated:
        stage.simulation.bind(pod, host.index)
        host.expected.append(pod)
    bystanders = {pod.uid for pod in queue.bystanders}
    waiting = []
    for batch in stage.simulation.batches(queue.waiting + queue.bystanders):
        homes = stage.settle(batch)
        for pod, home in zip(batch, homes, strict=False):
            if pod.uid not in bystanders:
                ledger.explain_pods([pod], ReasonCode.FITS, f"it fits on {home.name}")
        waiting.append([pod for pod in batch[len(homes) :] if pod.uid not in bystanders])
    return waiting


def _judge_orders(
    census: Inventory, waiting: Sequence[list[Pod]], world: World, state: State, now: float
) -> None:
    if not any(map(is_unconfirmed, census.rosters)):
        return
    wanted: Counter[str] = Counter()
    for pods in filter(None, waiting):
        wanted[batch_of(pods, world.cluster.storage).digest] += len(pods)
    promised: set[str] = set()
    if census.mode.kind != "paused":
        for order in filter(None, (state.requests.get(r.uid) for r in world.cluster.requests)):
            wanted += sum(map(Counter, order.pods.values()), Counter())
        trade = state.trading.trade
        promised = {
            each.group.id
            for each in census.rosters
            if each.group.size.target < each.minimum
            or (trade and each.group.id in trade.bought and now - trade.step_at < patience_of(each))
        }
    judge_unconfirmed_orders(census.rosters, wanted, promised, now)


def _keep_all_nodes(
    census: Inventory, timers: Timers, settings: Settings, ledger: PlanBuilder
) -> None:
    mode = census.mode
    code = ReasonCode.PAUSED if mode.kind == "paused" else ReasonCode.DEGRADED
    why = mode.message if mode.kind == "paused" else mode.degraded
    hold = Reason(code, f"no node is removed by choice ({why})")
    for host in (each for each in census.hosts if each.name not in ledger.nodes):
        ledger.explain_node(host, next(set_aside(host, timers, settings), hold))


def _halt(census: Inventory, waiting: Sequence[list[Pod]], why: str, ledger: PlanBuilder) -> None:
    ledger.warnings.append(why)
    ledger.explain_pods(
        (pod for pods in waiting for pod in pods), ReasonCode.CLUSTER_UNHEALTHY, why
    )
    for host in census.hosts:
        ledger.explain_node(host, Reason(ReasonCode.CLUSTER_UNHEALTHY, why))


def _scale_up(
    census: Inventory,
    stage: Capacity,
    offers: list[GroupTemplate],
    waiting: Sequence[list[Pod]],
    requests: RequestProcessor,
    world: World,
    settings: Settings,
    ledger: PlanBuilder,
) -> ScaleUp:
    demands = [batch_of(pods, world.cluster.storage) for pods in waiting if pods]
    wanted = [*requests.hold_promised_room(), *demands]
    limits = Limits(
        settings,
        census.gpu_models,
        (host.node.shape for host in census.hosts if host.counts_toward_limits),
    )
    count_awaited(census.rosters, limits, ledger.now)
    for offer in offers:
        roster = offer.roster
        limits.add(offer.largest, len(roster.unregistered) + offer.launches_owed)
        expecting = offer.id in stage.upcoming
        review_misses(roster, wanted, world.cluster, ledger.now, expecting=expecting)
        review_starting_nodes(offer, wanted, world.cluster)
    basket = ScaleUp(offers, limits, settings, ledger.now)
    if demands:
        Provisioner(stage, census.rosters, offers, basket, world, settings, ledger).serve(demands)
    requests.serve(offers, basket, demands)
    if census.mode.kind != "paused":
        raise_to_minimums(offers, basket, settings, ledger)
    place_orders(offers, basket, ledger)
    return basket


def _scale_down(
    census: Inventory,
    stage: Capacity,
    draining: list[NodeInfo],
    rules: Blockers,
    timers: Timers,
    trader: Trader | None,
    world: World,
    settings: Settings,
    ledger: PlanBuilder,
) -> None:
    spare = trader.review(stage) if trader else stage
    candidates = find_candidates(census, rules, timers, settings, ledger)
    floors = Minimums(census, settings, draining)
    unneeded = select_unneeded(candidates, spare, floors, timers.since, world, settings, ledger)
    hosts = [each.host for each in unneeded]
    timers.run_for(hosts)
    if unneeded or (trader and trader.leaving):
        starter = Starter(census, draining, stage, rules.budgets, settings, ledger)
        if trader:
            trader.start_drains(starter)
        starter.start(unneeded, timers)
    if trader:
        trader.look_ahead(stage, hosts)
        hosts = [*hosts, *trader.leaving]
    update_soft_taints(census, hosts, settings, ledger)


def _urgency(action: Action) -> int:
    """What brings capacity comes first. The rest keeps its order, as one step may need another."""
    if isinstance(action, UpdateRequest | DeleteRequest):
        # There may be more of these than an invocation has time for.
        return 2 if isinstance(action, UpdateRequest) else 3
    dooms = isinstance(action, MarkNode) and action.purpose == "doom"
    return not (dooms or isinstance(action, Grow | Release))
