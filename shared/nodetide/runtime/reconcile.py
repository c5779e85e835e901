"""One pass of the reconcile loop: observe, decide, record the intent, act and report."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError, Refused, TryLater
from nodetide.model.plan import Evict, Grow, Plan, SteerPods, Terminate
from nodetide.model.text import count_of
from nodetide.model.world import World
from nodetide.planning import Decision, refused_steering, steering_put_off
from nodetide.runtime.actions.applier import Applier
from nodetide.runtime.leadership import Leadership
from nodetide.runtime.observer import PRICE_WAIT, Observer, groups_to_quote
from nodetide.runtime.pass_timer import PassTimer
from nodetide.runtime.reporting.health import health_report
from nodetide.runtime.reporting.plan_logger import PlanLogger
from nodetide.runtime.reporting.reporter import Reporter
from nodetide.runtime.results import ActionResult, PassInput, PassResult
from nodetide.runtime.state_store import StateStore

log = logging.getLogger("nodetide")


class Reconciler:
    """Runs the passes of one invocation. It starts no action after the time `act_until`."""

    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        observer: Observer,
        leadership: Leadership,
        timer: PassTimer,
        reporter: Reporter,
        clock: Clock,
        act_until: float,
    ) -> None:
        self._cluster, self._cloud, self._observer = cluster, cloud, observer
        self._leadership, self._lock = leadership, leadership.lock
        self._timer, self._reporter = timer, reporter
        self._clock, self._act_until = clock, act_until
        self._logger = PlanLogger()
        self._to_price: tuple[World, StateStore] | None = None

    def reconcile(self) -> PassResult:
        observed, store, decision = self._observe_and_decide()
        if observed.mode.takes_lease:
            observed, decision = self._check_steering(observed, decision)
            decision = self._record(observed, decision, store)
        plan, mode, world = decision.plan, decision.inventory.mode, observed.world
        self._logger.plan(plan, mode)

        # During a pause, what `nodetide uninstall` has removed must not be created again.
        is_installed = mode.takes_lease and (store.exists or mode.kind == "active")
        results: list[ActionResult] = []
        if mode.takes_lease:
            self._to_price = (world, store) if is_installed else None
            results = self._apply(plan, observed, store)
            self._lock.back_up(store.backup(), at_once=False)
        elif mode.kind == "standby":
            results = self._leadership.hand_over(observed, store)

        args = self._observer.args.effective
        state_after = store.state if mode.takes_lease else plan.state
        health = health_report(decision, observed.state, state_after, args.fault)
        result = PassResult(plan, mode, tuple(results), health, observed.settings, world.fleet)
        self._reporter.report_pass(world, decision, result, store, args, is_installed=is_installed)
        return result

    def save_prices(self) -> None:
        """Waits for the prices that are being fetched, and stores them.

        They arrive in a background thread, which the platform freezes when the function returns.
        """
        if not (self._to_price and self._lock.is_held) or self._clock.now() > self._act_until:
            return
        world, store = self._to_price
        groups = groups_to_quote(world.fleet, world.price_list)
        quotes = self._cloud.quote(groups, store.state.prices, PRICE_WAIT)
        wanted = {group.price_key(each) for group in groups for each in group.machines}
        prices = store.state.prices | {key: quotes[key] for key in wanted & quotes.keys()}
        with suppress(NodetideError):
            self._lock.ensure()
            store.save(replace(store.state, prices=prices))

    def _observe_and_decide(self) -> tuple[PassInput, StateStore, Decision]:
        observe = self._leadership.observe_and_take_lease
        observed, store = observe()
        if observed.mode.kind == "active" and self._timer.await_burst(observed.world.cluster.pods):
            observed, store = observe()
        observed, decision = self._decide(observed)
        # A watch can stall unnoticed, so a voluntary removal needs a view that the API server has
        # confirmed. Confirming costs a call for each kind, so other passes do without it.
        if _has_voluntary_removal(decision) and self._cluster.close_watches():
            observed, store = observe()
            observed, decision = self._decide(observed)
        return observed, store, decision

    def _decide(self, observed: PassInput) -> tuple[PassInput, Decision]:
        """Decides as of now, and returns the input with that time."""
        observed = replace(observed, at=self._clock.now())
        self._timer.note_nodes(observed.world.cluster.nodes)
        decision = observed.decision()
        seconds = self._clock.now() - observed.at
        # The platform must not cut a later pass short, and a pass may decide twice.
        self._timer.end_by(self._act_until - 2 * seconds)
        if seconds > self._lock.duration - self._lock.renew_every:
            log.warning(
                "deciding took %.0f s, and the Lease lasts %d s: give the function more memory, "
                "and so more CPU, or raise --leader-elect-lease-duration",
                seconds,
                self._lock.duration,
            )
        return observed, decision

    def _check_steering(
        self, observed: PassInput, decision: Decision
    ) -> tuple[PassInput, Decision]:
        """Patches one pod before a scale-up that relies on steering. If that fails, replans."""
        actions = decision.plan.actions
        steering = next((each for each in actions if isinstance(each, SteerPods)), None)
        if steering is None or not any(isinstance(each, Grow) for each in actions):
            return observed, decision
        self._lock.ensure()
        try:
            self._cluster.add_tolerations(steering.pods[-1:])
        except (Refused, TryLater) as error:
            with_failure = refused_steering if isinstance(error, Refused) else steering_put_off
            state = with_failure(observed.state, str(error), observed.at)
            return self._decide(replace(observed, state=state))
        return observed, decision

    def _record(self, observed: PassInput, decision: Decision, store: StateStore) -> Decision:
        """Stores the plan's state before any action. If that fails, replans in degraded mode."""
        if observed.mode.kind == "paused" and not (store.exists or decision.plan.actions):
            return decision  # `nodetide uninstall` may have deleted the state.
        self._lock.ensure()
        store.save(decision.plan.state)
        if store.outage and not observed.mode.degraded:
            degraded = replace(observed.mode, degraded=store.outage)
            decision = replace(observed, mode=degraded).decision()
            store.save(decision.plan.state)
        self._observer.args.save_last_good(store)
        self._lock.back_up(store.backup(), at_once=store.outage is not None)
        return decision

    def _apply(self, plan: Plan, observed: PassInput, store: StateStore) -> list[ActionResult]:
        """Applies the actions in order. Skips the rest once time is up or the Lease is lost."""
        view, settings = observed.world.cluster, observed.settings
        applier = Applier(
            self._cluster, self._cloud, self._lock, store, view, settings, self._clock
        )
        results = []
        for batch in applier.apply(plan):
            for result in batch:
                self._logger.result(result)
            results += batch
            if self._clock.now() > self._act_until or not self._lock.is_held:
                break
        if left := plan.actions[len(results) :]:
            why = "time is up" if self._lock.is_held else "the Lease is lost"
            log.warning("%s, so the next loop takes over %s", why, count_of(len(left), "action"))
            results += [ActionResult(action, "skipped", why) for action in left]
        return results


def _has_voluntary_removal(decision: Decision) -> bool:
    removals = (each for each in decision.plan.actions if isinstance(each, Evict | Terminate))
    return any(not decision.inventory.by_name[each.node].forced for each in removals)
