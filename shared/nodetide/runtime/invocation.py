"""One stay: its turn at the Lease, and its passes."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, NodetideError, TryLater
from nodetide.model.plan import Action, Plan
from nodetide.model.reasons import ReasonCode
from nodetide.model.text import count_of
from nodetide.model.world import Picture, World
from nodetide.planning import cancel_own_drains, decide
from nodetide.runtime.applier import Applier
from nodetide.runtime.journal import Journal
from nodetide.runtime.lock import LeaseLost, Lock
from nodetide.runtime.observer import PRICE_WAIT, Observer, unlisted
from nodetide.runtime.outcome import Outcome, Result, Summary
from nodetide.runtime.reporting.reporter import Reporter
from nodetide.runtime.reporting.survey import take_survey
from nodetide.runtime.standby import (
    DRY_RUN,
    all_that_is_left,
    hook_warnings,
    is_pause,
    why_cloud_pauses,
    why_cluster_pauses,
    why_rival_runs,
)
from nodetide.runtime.state_store import StateStore, as_inherited, without_timers
from nodetide.runtime.steps import Steps
from nodetide.runtime.watch import Watch
from nodetide.settings import Settings

_TIME_FOR_A_PASS = 20.0
_TIME_FOR_AN_ACTION = WRITE_SECONDS + 2.0
_LONGEST_RETRY_PERIOD = 1.0
_TIME_FOR_SECOND_TRIES = 4.0

log = logging.getLogger("nodetide")


class _NotOurTurn(LeaseLost):
    """Routine for an event, since the holder finds its work."""


class Invocation:
    """One that is `for_event` neither waits for the Lease nor stays once no node is doomed."""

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
        self._lock = Lock(cluster, settings, clock)
        self._journal = Journal()
        self._reporter = Reporter(cluster, self._lock, settings, clock)
        now, last_start = clock.now(), deadline - _TIME_FOR_A_PASS
        watch_until = min(now + settings.watch_seconds, last_start)
        self._watch = Watch(cluster, self._lock, settings, clock, watch_until)
        longest_stay = settings.watch_seconds + self._lock.duration + _TIME_FOR_A_PASS
        self._queue_until = min(now + longest_stay, last_start)
        self._act_until = deadline - _TIME_FOR_AN_ACTION
        self._for_event = for_event
        self._last: tuple[World, StateStore] | None = None

    def run(self, summary: Summary, on_pass: Callable[[Outcome], object]) -> None:
        try:
            while outcome := self._try_pass(summary):
                summary.add(outcome)
                on_pass(outcome)
                if self._for_event and summary.passes == 1 and outcome.had_a_setback:
                    self._stay_for_second_tries()
                is_over = self._for_event and not self._has_urgent_work(outcome)
                if is_over or not self._lock.is_held or not self._watch.wait(outcome):
                    break
            self._keep_prices()
        except LeaseLost as error:
            log.log(
                logging.INFO if isinstance(error, _NotOurTurn) else logging.WARNING, "%s", error
            )
        finally:
            self._release()

    def _stay_for_second_tries(self) -> None:
        """Controllers edit a Node just after it is cordoned, and a notice cannot await a tick."""
        until = self._clock.now() + _TIME_FOR_SECOND_TRIES
        self._watch.until = max(self._watch.until, min(until, self._act_until - _TIME_FOR_A_PASS))

    def _has_urgent_work(self, outcome: Outcome) -> bool:
        doomed = any(each.reasons[0].code == ReasonCode.DOOMED for each in outcome.plan.nodes)
        return outcome.had_a_setback or (doomed and outcome.plan.next_pass_at is not None)

    def _try_pass(self, summary: Summary) -> Outcome | None:
        """A passing fault is retried while the watch lasts, and raised if no pass ever succeeds."""
        while True:
            try:
                return self._pass()
            except LeaseLost:
                raise
            except (TryLater, Conflict) as error:
                pause = min(self._settings.scan_interval, self._lock.renew_every)
                if self._clock.now() + pause >= self._watch.until:
                    if not summary.passes:
                        raise
                    log.warning("%s; the next tick will try again", error)
                    return None
                log.warning("%s; trying again", error)
                self._clock.sleep(pause)

    def _pass(self) -> Outcome:
        picture, standby = self._observe_in_charge()
        if not standby and self._watch.outlast_burst(picture.pods):
            picture, standby = self._observe_in_charge()
        results: list[Result] = []
        if standby and standby != DRY_RUN and not is_pause(standby):
            results = self._hand_over(picture, standby)
        store = StateStore(self._cluster, self._settings.namespace)
        self._renew()
        world = self._observer.world(picture, store)
        self._renew()
        standby = standby or why_cloud_pauses(world.fleet)
        self._watch.note_dooms(picture.nodes)
        state = store.state if standby else as_inherited(store.state, self._lock.transitions)
        plan = decide(world, state, self._settings, self._clock.now())
        self._allow_for(self._clock.now() - plan.at)
        self._journal.plan(plan, standby)
        if standby:
            self._lock.release()
            answers = all_that_is_left(world, standby, self._lock)
            self._journal.warn(hook_warnings(standby, answers, self._settings))
            results += self._take_without_lease(answers, picture)
        else:
            self._last = world, store
            results = self._apply(plan, picture, store)
        survey = take_survey(
            world, state, plan, plan.state if standby else store.state, self._settings
        )
        outcome = Outcome(plan, standby, tuple(results), survey)
        if self._lock.is_held and self._clock.now() <= self._act_until:
            self._reporter.report(world, outcome, store)
        return outcome

    def _allow_for(self, deciding: float) -> None:
        """Starts no pass that the platform would cut short."""
        self._watch.until = min(self._watch.until, self._act_until - 2 * deciding)
        if deciding > self._lock.duration - self._lock.renew_every:
            log.warning(
                "deciding took %.0f s, and the Lease lasts %d s: give the function more memory, "
                "and so more CPU, or raise --leader-elect-lease-duration",
                deciding,
                self._lock.duration,
            )

    def _take_without_lease(self, actions: Sequence[Action], picture: Picture) -> list[Result]:
        results = list(Steps(self._cluster, self._cloud, picture, self._clock).take_all(actions))
        for result in results:
            self._journal.result(result)
        return results

    def _renew(self) -> None:
        if self._lock.is_held:
            self._lock.ensure()

    def _apply(self, plan: Plan, picture: Picture, store: StateStore) -> list[Result]:
        """Stops early enough to release the Lease."""
        applier = Applier(
            self._cluster, self._cloud, self._lock, store, picture, self._settings, self._clock
        )
        results = []
        for result in applier.apply(plan):
            self._journal.result(result)
            results.append(result)
            if self._clock.now() > self._act_until or not self._lock.is_held:
                break
        if left := plan.actions[len(results) :]:
            why = "time is up" if self._lock.is_held else "the Lease is lost"
            log.warning("%s, so the next pass inherits %s", why, count_of(len(left), "action"))
            results += [Result(action, "skipped", why) for action in left]
        return results

    def _observe_in_charge(self) -> tuple[Picture, str | None]:
        """Returns a picture that no other holder has acted on since, or else why we stand by."""
        if self._settings.dry_run:
            return self._cluster.observe(), DRY_RUN
        if self._lock.is_held:
            self._lock.ensure()
            picture = self._cluster.observe()
            return picture, why_rival_runs(picture) or self._why_paused()
        listed = False
        while True:
            lease = self._lock.read()
            free, stranger = self._lock.is_free(lease), self._lock.why_not_ours(lease)
            if self._for_event and not free:
                raise _NotOurTurn(f"the pass is left to {lease.holder}, which holds the Lease")
            if free or stranger or not listed:
                # A cold start lists the cluster while it waits, and not while it holds the Lease.
                picture, listed = self._cluster.observe(), True
                if standby := why_rival_runs(picture) or stranger or self._why_paused():
                    return picture, standby
                if free and self._lock.take(lease):
                    return picture, None
            self._wait_for_turn(lease)

    def _why_paused(self) -> str | None:
        return why_cluster_pauses(self._cluster, self._settings)

    def _wait_for_turn(self, lease: Lease) -> None:
        if self._clock.now() >= self._queue_until:
            raise LeaseLost(f"{lease.holder or 'another invocation'} still holds the Lease")
        self._clock.sleep(min(self._settings.leader_elect_retry_period, _LONGEST_RETRY_PERIOD))

    def _hand_over(self, picture: Picture, why: str) -> list[Result]:
        results = self._take_without_lease(cancel_own_drains(picture.nodes, why), picture)
        store = StateStore(self._cluster, self._settings.namespace)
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
