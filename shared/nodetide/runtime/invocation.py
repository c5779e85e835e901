"""Runs one invocation: takes the Lease, then reconciles until its time is up."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, NodetideError, Refused, TryLater
from nodetide.model.plan import Evict, Grow, MarkNode, Plan, SteerPods, Terminate
from nodetide.model.reasons import ReasonCode
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView, World
from nodetide.planning import (
    Decision,
    cancel_own_drains,
    lift_holds,
    refused_steering,
    respond,
    steering_put_off,
)
from nodetide.runtime.actions.applier import Applier
from nodetide.runtime.lease import LeaseLock, LeaseLost
from nodetide.runtime.lifecycle import Responder
from nodetide.runtime.observer import PRICE_WAIT, Observer, unlisted
from nodetide.runtime.pass_timer import PassTimer
from nodetide.runtime.reporting.health import health_report
from nodetide.runtime.reporting.history import History
from nodetide.runtime.reporting.history_entries import entries_of_pass
from nodetide.runtime.reporting.metrics.prometheus_push import Pusher
from nodetide.runtime.reporting.plan_logger import PlanLogger
from nodetide.runtime.reporting.reporter import Reporter
from nodetide.runtime.reporting.status.installation import Publisher
from nodetide.runtime.results import ActionResult, PassInput, PassResult, Summary
from nodetide.runtime.state_store import StateStore, without_timers
from nodetide.settings import Settings

_TIME_FOR_A_PASS = 20.0
_TIME_FOR_AN_ACTION = WRITE_SECONDS + 2.0
_LONGEST_RETRY_PERIOD = 1.0
_TIME_FOR_SECOND_TRIES = 4.0
_WATCH_WHILE_STEERING = 55.0
"""Ticks are a minute apart, and a longer gap would let a hold outlast its time."""

log = logging.getLogger("nodetide")


class _NotOurTurn(LeaseLost):
    """Routine for an event, since the holder finds its work."""


def _removes_by_choice(decision: Decision) -> bool:
    steps = (each for each in decision.plan.actions if isinstance(each, Evict | Terminate))
    return any(not decision.inventory.by_name[each.node].forced for each in steps)


class Invocation:
    """One that is `for_event` does not wait for the Lease. It leaves once no node is doomed, as a
    paused one does.
    """

    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        observer: Observer,
        settings: Settings,
        clock: Clock,
        deadline: float,
        *,
        for_event: bool = False,
    ) -> None:
        self._cluster, self._cloud, self._observer = cluster, cloud, observer
        self._settings, self._clock = settings, clock
        self._lock = LeaseLock(cluster, settings, clock)
        self._journal = PlanLogger()
        self._responder = Responder(cluster, cloud, observer, settings, clock)
        self._reporter = Reporter(cluster, self._lock, settings, clock)
        self._history = History(cluster, settings)
        self._publisher = Publisher(cluster, cloud, settings, clock)
        self._pusher = Pusher(self._lock, settings, clock, deadline)
        now, last_start = clock.now(), deadline - _TIME_FOR_A_PASS
        watch_until = min(now + settings.watch_seconds, last_start)
        self._watch = PassTimer(cluster, self._lock, settings, clock, watch_until)
        self._watch.until_steering = min(now + _WATCH_WHILE_STEERING, last_start)
        watching = max(settings.watch_seconds, _WATCH_WHILE_STEERING * settings.steer_placement)
        longest_stay = watching + self._lock.duration + _TIME_FOR_A_PASS
        self._queue_until = min(now + longest_stay, last_start)
        self._act_until = deadline - _TIME_FOR_AN_ACTION
        self._for_event = for_event
        self._last: tuple[World, StateStore] | None = None

    def run(self, summary: Summary, on_pass: Callable[[PassResult], object]) -> None:
        failed = False
        try:
            while outcome := self._try_pass(summary):
                summary.add(outcome)
                on_pass(outcome)
                if self._for_event and summary.passes == 1 and outcome.has_unfinished_actions:
                    self._stay_for_second_tries()
                is_brief = self._for_event or outcome.mode.kind == "paused"
                is_over = is_brief and not self._has_urgent_work(outcome)
                if is_over or not self._lock.is_held or not self._watch.wait(outcome):
                    break
            self._keep_prices()
        except LeaseLost as error:
            log.log(
                logging.INFO if isinstance(error, _NotOurTurn) else logging.WARNING, "%s", error
            )
        except Exception as error:
            failed = True
            self._lift_holds(summary, only_ready=False)
            if not self._for_event:
                self._publisher.publish_failure(error)
            raise
        finally:
            kept_lease = self._lock.is_held
            self._release()
            if not self._for_event:
                self._pusher.push(failed=failed, kept_lease=kept_lease)
            self._history.write()

    def _stay_for_second_tries(self) -> None:
        """Controllers edit a Node just after it is cordoned, and a notice cannot await a tick."""
        until = self._clock.now() + _TIME_FOR_SECOND_TRIES
        self._watch.until = max(self._watch.until, min(until, self._act_until - _TIME_FOR_A_PASS))

    def _has_urgent_work(self, outcome: PassResult) -> bool:
        doomed = any(each.reasons[0].code == ReasonCode.DOOMED for each in outcome.plan.nodes)
        return outcome.has_unfinished_actions or (doomed and outcome.plan.next_pass_at is not None)

    def _try_pass(self, summary: Summary) -> PassResult | None:
        """A passing fault is retried while the watch lasts, and raised if no pass ever succeeds."""
        while True:
            try:
                return self._pass()
            except LeaseLost:
                raise
            except Refused:
                self._carry_on(summary)
                raise
            except (TryLater, Conflict) as error:
                if isinstance(error, TryLater):
                    self._carry_on(summary)
                pause = min(self._settings.scan_interval, self._lock.renew_every)
                if self._clock.now() + pause >= self._watch.end:
                    if not summary.passes:
                        raise
                    log.warning("%s; the next scheduled invocation will try again", error)
                    self._lift_holds(summary, only_ready=False)
                    return None
                log.warning("%s; trying again", error)
                self._clock.sleep(pause)

    def _carry_on(self, summary: Summary) -> None:
        self._lift_holds(summary, only_ready=True)
        self._responder.carry_on(summary)

    def _lift_holds(self, summary: Summary, *, only_ready: bool) -> None:
        """A Ready node cannot wait for a pass that succeeds, nor any node for the next tick."""
        with suppress(NodetideError):
            nodes = [n for n in self._cluster.watched_nodes() if n.ready_since or not only_ready]
            if not self._settings.dry_run and (
                lifts := lift_holds(nodes, "the reconcile loop failed")
            ):
                summary.count(self._responder.take(lifts, ClusterView(nodes)))

    def _pass(self) -> PassResult:
        reading, store = self._read_in_charge()
        if reading.mode.kind == "active" and self._watch.outlast_burst(reading.world.cluster.pods):
            reading, store = self._read_in_charge()
        self._settings = reading.settings
        reading, decision = self._decide(reading)
        if _removes_by_choice(decision) and self._cluster.distrust_watches():
            reading, store = self._read_in_charge()
            reading, decision = self._decide(reading)
        world = reading.world
        if reading.mode.takes_lease:
            reading, decision = self._check_steering(reading, decision)
            decision = self._record(reading, decision, store)
        plan, mode = decision.plan, decision.inventory.mode
        self._journal.plan(plan, mode)
        results: list[ActionResult] = []
        if mode.takes_lease:
            self._last = (world, store) if store.exists or mode.kind == "active" else None
            results = self._apply(plan, world.cluster, store)
            self._lock.back_up(store.backup(), at_once=False)
            if self._last or results:
                self._history.add(entries_of_pass(decision.inventory, results))
            if self._clock.now() <= self._act_until:
                self._history.write()
        elif mode.kind == "standby":
            results = self._stand_by(reading, store)
        after = store.state if mode.takes_lease else plan.state
        health = health_report(decision, reading.state, after)
        health = replace(health, args_fault=self._observer.args.in_force.fault)
        outcome = PassResult(plan, mode, tuple(results), health, reading.settings, world.fleet)
        self._pusher.add(outcome, store, may_write=self._clock.now() <= self._act_until)
        if self._last and self._lock.is_held and self._clock.now() <= self._act_until:
            self._reporter.report(world, outcome, store)
        if (self._lock.is_held or not mode.takes_lease) and self._clock.now() <= self._act_until:
            self._publisher.publish(decision, outcome, store, self._observer.args.in_force)
        return outcome

    def _decide(self, reading: PassInput) -> tuple[PassInput, Decision]:
        reading = replace(reading, at=self._clock.now())
        self._watch.note_nodes(reading.world.cluster.nodes)
        decision = reading.decision()
        self._allow_for(self._clock.now() - reading.at)
        return reading, decision

    def _check_steering(self, reading: PassInput, decision: Decision) -> tuple[PassInput, Decision]:
        """A tight packing is bought only once one of its pods has taken the toleration."""
        actions = decision.plan.actions
        steering = next((each for each in actions if isinstance(each, SteerPods)), None)
        if steering is None or not any(isinstance(each, Grow) for each in actions):
            return reading, decision
        self._lock.ensure()
        try:
            self._cluster.add_tolerations(steering.pods[-1:])
        except (Refused, TryLater) as error:
            note = refused_steering if isinstance(error, Refused) else steering_put_off
            state = note(reading.state, str(error), reading.at)
            return self._decide(replace(reading, state=state))
        return reading, decision

    def _record(self, reading: PassInput, decision: Decision, store: StateStore) -> Decision:
        """If the plan cannot be recorded, returns one that needs no record."""
        if reading.mode.kind == "paused" and not (store.exists or decision.plan.actions):
            return decision  # `nodetide uninstall` works during a pause.
        self._lock.ensure()
        store.save(decision.plan.state)
        if store.outage and not reading.mode.degraded:
            reading = replace(reading, mode=replace(reading.mode, degraded=store.outage))
            decision = reading.decision()
            store.save(decision.plan.state)
        self._observer.args.keep(store)
        self._lock.back_up(store.backup(), at_once=store.outage is not None)
        return decision

    def _allow_for(self, deciding: float) -> None:
        """Starts no pass that the platform would cut short."""
        self._watch.end_by(self._act_until - 2 * deciding)
        if deciding > self._lock.duration - self._lock.renew_every:
            log.warning(
                "deciding took %.0f s, and the Lease lasts %d s: give the function more memory, "
                "and so more CPU, or raise --leader-elect-lease-duration",
                deciding,
                self._lock.duration,
            )

    def _apply(self, plan: Plan, view: ClusterView, store: StateStore) -> list[ActionResult]:
        """Stops early enough to release the Lease."""
        applier = Applier(
            self._cluster, self._cloud, self._lock, store, view, self._settings, self._clock
        )
        results = []
        for batch in applier.apply(plan):
            for result in batch:
                self._journal.result(result)
            results += batch
            if self._clock.now() > self._act_until or not self._lock.is_held:
                break
        if left := plan.actions[len(results) :]:
            why = "time is up" if self._lock.is_held else "the Lease is lost"
            log.warning("%s, so the next loop takes over %s", why, count_of(len(left), "action"))
            results += [ActionResult(action, "skipped", why) for action in left]
        return results

    def _read_in_charge(self) -> tuple[PassInput, StateStore]:
        """If the mode takes the Lease, it is held, and nobody has acted since the read."""
        lock, listed = self._lock, False
        lock.renew_if_held()
        while True:
            lease = lock.held or lock.read()
            free = lock.is_free(lease)
            if self._for_event and not free:
                raise _NotOurTurn(f"{lease.holder} holds the Lease, and will handle the event")
            if free or self._settings.dry_run or lock.why_not_ours(lease):
                reading, store = self._observer.read(lock, lease)
                if not reading.mode.takes_lease or lock.is_held or (free and lock.take(lease)):
                    return reading, store
            elif not listed:
                # A cold start lists the cluster while it waits, and not once it is its turn.
                self._cluster.observe()
            listed = True
            self._wait_for_turn(lease)

    def _wait_for_turn(self, lease: Lease) -> None:
        if self._clock.now() >= self._queue_until:
            raise LeaseLost(f"{lease.holder or 'another invocation'} still holds the Lease")
        self._clock.sleep(min(self._settings.leader_elect_retry_period, _LONGEST_RETRY_PERIOD))

    def _stand_by(self, reading: PassInput, store: StateStore) -> list[ActionResult]:
        """Undoes our holds and drains, sees to our hooks, and leaves the Lease to the other."""
        world, mode = reading.world, reading.mode
        forced = respond(world, reading.state, (), self._settings, reading.at, mode).actions()
        taken_over = {each.node for each in forced if isinstance(each, MarkNode)}
        nodes = [node for node in world.cluster.nodes if node.name not in taken_over]
        why = str(mode.message)
        actions = [*lift_holds(nodes, why), *cancel_own_drains(nodes, why), *forced]
        results = self._responder.take(actions, world.cluster)
        if store.state.unneeded_since or store.state.idle:
            lease = self._lock.read()
            if self._lock.is_held or (self._lock.is_free(lease) and self._lock.take(lease)):
                self._lock.ensure()
                store.save(without_timers(store.state))
        self._lock.release()
        return results

    def _keep_prices(self) -> None:
        """Quotes arrive in the background, and a function is frozen as soon as it returns."""
        if not (self._last and self._lock.is_held) or self._clock.now() > self._act_until:
            return
        world, store = self._last
        groups = unlisted(world.fleet, world.price_list)
        quotes = self._cloud.quote(groups, store.state.prices, PRICE_WAIT)
        wanted = {group.price_key(each) for group in groups for each in group.machines}
        prices = store.state.prices | {key: quotes[key] for key in wanted & quotes.keys()}
        with suppress(NodetideError):
            self._lock.ensure()
            store.save(replace(store.state, prices=prices))

    def _release(self) -> None:
        try:
            self._lock.release()
        except NodetideError as error:
            log.warning("the Lease is left to expire: %s", error)
