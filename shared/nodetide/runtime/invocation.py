"""Runs one invocation: takes the Lease, then reconciles until its time is up."""

import logging
from collections.abc import Callable

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, Refused, TryLater
from nodetide.model.reasons import ReasonCode
from nodetide.runtime.leadership import Leadership, LeaseBusy
from nodetide.runtime.lease import LeaseLock, LeaseLost
from nodetide.runtime.lifecycle import Responder
from nodetide.runtime.observer import Observer
from nodetide.runtime.pass_timer import PassTimer, longest_watch
from nodetide.runtime.reconcile import Reconciler
from nodetide.runtime.reporting.reporter import Reporter
from nodetide.runtime.results import PassResult, Summary
from nodetide.settings import Settings

_PASS_SECONDS = 20.0
"""No pass starts closer than this to the deadline."""
_ACTION_SECONDS = WRITE_SECONDS + 2.0
"""No write starts closer than this to the deadline, which leaves time to release the Lease."""
_EVENT_RETRY_SECONDS = 4.0
"""How long an event's invocation stays to retry the actions that did not succeed."""

log = logging.getLogger("nodetide")


class Invocation:
    """The loop of passes in one call of a function.

    A scheduled invocation waits for the Lease, and stays for --watch-seconds. One that is
    `for_event` does not wait. It returns once it has no urgent work, as does any during a pause.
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
        self._settings, self._clock, self._for_event = settings, clock, for_event
        last_pass_at, self._act_until = deadline - _PASS_SECONDS, deadline - _ACTION_SECONDS
        self._lock = lock = LeaseLock(cluster, settings, clock)
        self._timer = PassTimer(cluster, lock, settings, clock, last_pass_at)
        self._responder = Responder(cluster, cloud, observer, settings, clock)
        self._reporter = Reporter(cluster, cloud, lock, settings, clock, self._act_until, deadline)
        # The previous invocation can hold the Lease for at most this long.
        longest_wait = longest_watch(settings) + lock.duration + _PASS_SECONDS
        wait_until = None if for_event else min(clock.now() + longest_wait, last_pass_at)
        self._leadership = Leadership(
            cluster, observer, self._responder, lock, settings, clock, wait_until
        )
        self._reconciler = Reconciler(
            cluster,
            cloud,
            observer,
            self._leadership,
            self._timer,
            self._reporter,
            clock,
            self._act_until,
        )

    def run(self, summary: Summary, on_pass: Callable[[PassResult], object]) -> None:
        """Runs the passes, adds each to `summary`, and always releases the Lease."""
        failed = False
        try:
            while result := self._reconcile_with_retries(summary):
                summary.add(result)
                on_pass(result)
                if not self._wait_for_next_pass(result, is_first=summary.passes == 1):
                    break
            self._reconciler.save_prices()
        except LeaseBusy as error:
            log.info("%s", error)
        except LeaseLost as error:
            log.warning("%s", error)
        except Exception as error:
            failed = True
            self._responder.lift_holds(summary, only_ready=False)
            if not self._for_event:
                self._reporter.report_failure(error)
            raise
        finally:
            kept_lease = self._lock.is_held
            self._leadership.release()
            if not self._for_event:
                self._reporter.push_metrics(failed=failed, kept_lease=kept_lease)
            self._reporter.write_history()

    def _reconcile_with_retries(self, summary: Summary) -> PassResult | None:
        """Runs one pass, and retries transient errors while the watch lasts.

        When time runs out, it returns None if an earlier pass succeeded, and otherwise raises.
        """
        while True:
            try:
                return self._reconciler.reconcile()
            except LeaseLost:
                raise
            except Refused:
                self._responder.do_urgent_work(summary)
                raise
            except (TryLater, Conflict) as error:
                if isinstance(error, TryLater):
                    self._responder.do_urgent_work(summary)
                pause = min(self._settings.scan_interval, self._lock.renew_every)
                if self._clock.now() + pause >= self._timer.end:
                    if not summary.passes:
                        raise
                    log.warning("%s; the next scheduled invocation will try again", error)
                    self._responder.lift_holds(summary, only_ready=False)
                    return None
                log.warning("%s; trying again", error)
                self._clock.sleep(pause)

    def _wait_for_next_pass(self, result: PassResult, *, is_first: bool) -> bool:
        """Returns True when the next pass is due, and False if the invocation should end."""
        if self._for_event and is_first and result.has_unfinished_actions:
            # Controllers edit a Node just after it is cordoned, which makes our patch conflict.
            # A spot interruption cannot wait for the next scheduled invocation.
            retry_until = self._clock.now() + _EVENT_RETRY_SECONDS
            self._timer.extend_to(min(retry_until, self._act_until - _PASS_SECONDS))
        if (self._for_event or result.mode.kind == "paused") and not _has_urgent_work(result):
            return False
        return self._lock.is_held and self._timer.wait(result)


def _has_urgent_work(result: PassResult) -> bool:
    """Whether an action must be retried, or a forced drain has a further step to take."""
    plan = result.plan
    has_forced_drain = any(each.reasons[0].code == ReasonCode.DOOMED for each in plan.nodes)
    return result.has_unfinished_actions or (has_forced_drain and plan.next_pass_at is not None)
