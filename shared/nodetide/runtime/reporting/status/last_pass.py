"""What a pass saw and did, for `nodetide status`. It is stored, so only add optional fields."""

from collections.abc import Iterator

from msgspec import Struct

from nodetide.model.controls import Pause, Wake
from nodetide.model.plan import RolloutSummary
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import State
from nodetide.model.text import count_of, shortened
from nodetide.planning import Decision
from nodetide.runtime.reporting.plan_logger import describe
from nodetide.runtime.results import PassResult
from nodetide.version import __version__

_MOST_LISTED = 20
OVERDUE_SECONDS = 180
"""Three scheduled invocations."""
_NOT_WAITING_FOR_A_NODE = (
    ReasonCode.PASSIVE,
    ReasonCode.EXPENDABLE,
    ReasonCode.DAEMON_POD,
    ReasonCode.OTHER_SCHEDULER,
)


class GroupStatus(Struct, frozen=True):
    name: str
    minimum: int
    target: int
    maximum: int
    ready: int
    starting: int
    unready: int
    leaving: int
    problem: str | None = None
    """Why it cannot scale up: a back-off, for one."""
    backoff_until: float | None = None
    display_name: str | None = None
    rollout: RolloutSummary | None = None

    @property
    def title(self) -> str:
        return self.display_name or self.name


class Wait(Struct, frozen=True):
    """A group's scale-up, a node's drain or a pod, and what it waits for."""

    name: str
    since: float
    message: str


class LastPass(Struct, frozen=True):
    at: float
    version: str
    mode: str
    message: str | None = None
    """Why the mode is not active."""
    overdue_after: float = OVERDUE_SECONDS
    """Without a newer pass for so many seconds, the function has stopped."""
    lease: str = ""
    asleep: bool = False
    why_awake: str | None = None
    pauses: tuple[Pause, ...] = ()
    wake: Wake | None = None
    """With `pauses`, what the pass saw of their ConfigMaps."""
    may_sleep: bool = False
    problems: tuple[str, ...] = ()
    """What the pass could not read or write, and the actions that failed."""
    warnings: tuple[str, ...] = ()
    usd_per_hour: float = 0.0
    cost_is_estimated: bool = False
    groups: tuple[GroupStatus, ...] = ()
    scale_ups: tuple[Wait, ...] = ()
    drain_count: int = 0
    drains: tuple[Wait, ...] = ()
    pending_pod_count: int = 0
    pending_pods: tuple[Wait, ...] = ()
    """Only the oldest are listed, here and in `drains`."""
    paused_pod_count: int = 0
    """The pods that get no node because of a pause."""


def last_pass(decision: Decision, pass_result: PassResult, state: State) -> LastPass:
    """Summarises a pass. `state` is as stored. A plan that was not applied is left out."""
    plan, mode, settings = pass_result.plan, pass_result.mode, decision.inventory.settings
    acts = mode.takes_lease
    drains = sorted(_drains(decision), key=lambda each: each.since) if acts else []
    scale_ups = sorted(_scale_ups(pass_result, state), key=lambda each: each.since) if acts else []
    pods = _pending_pods(decision)
    warnings = [each for each in plan.warnings if not (mode.degraded and mode.degraded in each)]
    return LastPass(
        plan.at,
        __version__,
        mode.kind,
        mode.message,
        overdue_after=OVERDUE_SECONDS + min(settings.scan_interval, settings.watch_seconds),
        lease=settings.leader_elect_resource_name,
        asleep=pass_result.health.asleep,
        why_awake=decision.idleness.why_awake if settings.sleep_after else None,
        pauses=mode.pauses,
        wake=mode.wake,
        may_sleep=bool(settings.sleep_after),
        problems=tuple(map(shortened, _problems(decision, pass_result)))[:_MOST_LISTED],
        warnings=tuple(map(shortened, warnings[:_MOST_LISTED])),
        usd_per_hour=plan.cost.after if acts else plan.cost.before,
        cost_is_estimated=plan.cost.estimated,
        groups=tuple(_groups(pass_result, state)),
        scale_ups=tuple(scale_ups),
        drain_count=len(drains),
        drains=tuple(drains[:_MOST_LISTED]),
        pending_pod_count=len(pods),
        pending_pods=tuple(pods[:_MOST_LISTED]),
        paused_pod_count=sum(each.reason.code == ReasonCode.PAUSED for each in plan.pods),
    )


def _problems(decision: Decision, pass_result: PassResult) -> Iterator[str]:
    yield from filter(None, (pass_result.mode.degraded, decision.inventory.why_unhealthy))
    if all(group.problem for group in pass_result.fleet.groups):
        yield "no group can be used" if pass_result.fleet.groups else "no group is managed"
    for result in pass_result.results:
        if result.status == "failed":
            yield f"failed to {describe(result.action)} ({result.detail})"


def _groups(pass_result: PassResult, state: State) -> Iterator[GroupStatus]:
    for group, summary in zip(pass_result.health.groups, pass_result.plan.groups, strict=True):
        stored, nodes = state.groups.get(group.id), group.nodes
        until = stored.backoff.until if stored and stored.backoff else 0
        problem = group.backoff or summary.hold
        ordered = stored.order.target if stored and stored.order else 0
        yield GroupStatus(
            group.id,
            summary.minimum,
            max(group.target, ordered) if pass_result.mode.takes_lease else group.target,
            group.maximum,
            nodes.ready,
            nodes.starting,
            nodes.unready,
            nodes.leaving,
            problem and shortened(problem),
            until if until > pass_result.plan.at else None,
            summary.display_name or None,
            summary.rollout,
        )


def _scale_ups(pass_result: PassResult, state: State) -> Iterator[Wait]:
    for group, summary in zip(pass_result.health.groups, pass_result.plan.groups, strict=True):
        if (stored := state.groups.get(group.id)) and (order := stored.order):
            nodes = group.nodes
            unregistered = nodes.unregistered + nodes.long_unregistered
            steps = {
                "the cloud to launch instances": summary.upcoming_nodes
                > unregistered + nodes.starting
                or not order.accepted,
                f"{count_of(unregistered, 'instance')} to join": unregistered,
                f"{count_of(nodes.starting, 'node')} to become Ready": nodes.starting,
            }
            awaited = ", and ".join(step for step, is_due in steps.items() if is_due)
            message = f"to {order.target}, waiting for {awaited or 'the cloud'}"
            yield Wait(summary.display_name or group.id, order.opened_at, message)


def _drains(decision: Decision) -> Iterator[Wait]:
    for node in decision.inventory.nodes:
        if node.disruption and node.status != "gone":
            reasons = [reason.message for reason in decision.verdict(node).reasons[:1]]
            why = node.drain.why if node.drain else None
            parts = dict.fromkeys((why, *reasons))
            message = "; ".join(filter(None, parts))
            yield Wait(node.name, node.disruption.started_at, shortened(message))


def _pending_pods(decision: Decision) -> list[Wait]:
    """Returns the pending pods: first those that a node would help, each part oldest first."""
    since = {pod.key: pod.created_at for pod in decision.inventory.unbound}
    verdicts = [each for each in decision.plan.pods if each.pod in since]
    verdicts.sort(key=lambda each: (each.reason.code in _NOT_WAITING_FOR_A_NODE, since[each.pod]))
    acts = decision.inventory.mode.takes_lease
    return [
        Wait(each.pod, since[each.pod], shortened(each.reason.message) if acts else "")
        for each in verdicts
    ]
