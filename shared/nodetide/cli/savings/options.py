"""Works out what further flags and groups would save, starting from the settled cluster."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nodetide.cli.common.blockers import blocking_pods, node_blockers
from nodetide.cli.savings.cluster import SimulatedCluster
from nodetide.cli.savings.new_groups import Candidates, with_group
from nodetide.cli.savings.sampling import Scale
from nodetide.cli.savings.settling import MOST_SEARCHED, Settled, newly_pending, settle, spot_nodes
from nodetide.model.controls import Wake
from nodetide.model.errors import BadInput
from nodetide.model.groups import Fleet
from nodetide.model.mode import Mode
from nodetide.planning import LONG_RUNNING, is_passive
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput
from nodetide.settings import Settings

_THRESHOLD, _MIN_SAVING = 0.8, 5.0
_MOST_GROUPS = 3
_LEAST_GAIN = 0.01
"""The share of the bill that a new group must save to be worth keeping."""


class Option(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    flags: tuple[str, ...]
    what: str
    usd_per_hour_saved: float | None
    """None if it would leave pods pending."""
    pods_left_waiting: int = 0
    finished: bool = True
    """False if its simulation reached a limit, so that it may save more."""
    estimated: bool = False


class Options(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    flags: tuple[Option, ...] = ()
    """Each by itself."""
    flags_together: Option | None = None
    groups: tuple[Option, ...] = ()
    """Each on top of `flags_together` and the groups before it."""
    at_times: tuple[Option, ...] = ()
    """These lower the bill only when `what` says."""


class _Flag(NamedTuple):
    words: tuple[str, ...]
    what: str
    changes: dict[str, Any]


class Trials:
    """Simulates each option from `base`. All of them share one limit on searches."""

    def __init__(self, base: Settled, scale: Scale, real: Fleet, live: Autoscaler | None) -> None:
        self._base, self._scale, self._live = base, scale, live
        self._minimums = {group.id: group.size.minimum for group in real.groups}
        self.is_finished, self._searches_left = base.is_finished, MOST_SEARCHED - base.searched

    def options(self) -> Options:
        base, flags = self._base, list(_flags(self._base.inputs.settings))
        runs = [self._settle(_with(base.inputs, **flag.changes)) for flag in flags]
        alone = [self._option(f.words, f.what, base, r) for f, r in zip(flags, runs, strict=True)]
        safe = [
            (f, r) for f, r in zip(flags, runs, strict=True) if not self._leaves_pending(r, base)
        ]
        best, together = base, None
        if safe:
            changes = {name: value for flag, _ in safe for name, value in flag.changes.items()}
            first = min((run for _, run in safe), key=lambda run: run.usd_per_hour)
            best = self._settle(_with(first.inputs, **changes)) if safe[1:] else first
            words = tuple(word for flag, _ in safe for word in flag.words)
            together = self._option(words, "", base, best)
            best = base if self._leaves_pending(best, base) else best
        at_times = (*self._cheapest_mix(), *self._sleep())
        return Options(tuple(alone), together, tuple(self._groups(best)), at_times)

    def _settle(self, inputs: PassInput) -> Settled:
        settled = settle(inputs, most_searched=self._searches_left)
        self._searches_left -= settled.searched
        self.is_finished &= settled.is_finished
        return settled

    def _leaves_pending(self, after: Settled, before: Settled) -> int:
        return newly_pending(after.pending, before.pending)

    def _option(self, flags: tuple[str, ...], what: str, before: Settled, after: Settled) -> Option:
        if left_pending := self._leaves_pending(after, before):
            return Option(flags, what, None, round(left_pending * self._scale.times))
        if spot_nodes(after.inputs.world) > spot_nodes(before.inputs.world):
            what = "; ".join(filter(None, (what, "it uses more spot nodes")))
        is_estimated = before.is_estimated or after.is_estimated
        return Option(
            flags, what, self._scale.saving(before, after), 0, after.is_finished, is_estimated
        )

    def _groups(self, before: Settled) -> Iterator[Option]:
        """Tries new groups. Only consolidation moves running pods to one, so it must be on."""
        if not before.inputs.settings.replace_with_cheaper:
            return
        candidates = Candidates(before, self._minimums)
        for _ in range(_MOST_GROUPS):
            if not (candidate := candidates.take_best(before)):
                return
            try:
                inputs, name = with_group(before.inputs, candidate, self._live)
            except BadInput:
                continue  # The region does not have that type.
            after = self._settle(inputs)
            nodes = next(g.current for g in after.decision.plan.groups if g.group == name)
            is_worth_it = after.usd_per_hour < before.usd_per_hour * (1 - _LEAST_GAIN)
            if nodes and is_worth_it and not self._leaves_pending(after, before):
                flag = f"--add-group={name}={candidate.instance_type},like={candidate.like.id}"
                flag += ",min=0" if self._minimums[candidate.like.id] else ""
                what = f"{candidate.instance_type}, otherwise like {candidate.like.title}"
                yield self._option((flag,), what, before, after)
                before = after

    def _cheapest_mix(self) -> Iterator[Option]:
        """Tries the default expander. It only affects scale-up, so the nodes are removed first."""
        cheapest = Settings().expander
        if self._base.inputs.settings.expander != cheapest:
            emptied = _with(_emptied(self._base), replace_with_cheaper=False)
            before, after = self._settle(emptied), self._settle(_with(emptied, expander=cheapest))
            what = "once every node has been replaced, by the cheapest mix of the groups"
            yield self._option((f"--expander={','.join(cheapest)}",), what, before, after)

    def _sleep(self) -> Iterator[Option]:
        """Tries sleep, if all work is finite. One pass cannot tell how often the cluster idles."""
        inputs = self._base.inputs
        view, settings = inputs.world.cluster, inputs.settings
        work = [pod for pod in view.pods if not is_passive(pod, settings)]
        if settings.sleep_after or any(p.owner and p.owner.kind in LONG_RUNNING for p in work):
            return
        pods = [pod for pod in view.pods if is_passive(pod, settings)]
        idle = replace(inputs, world=replace(inputs.world, cluster=replace(view, pods=pods)))
        before = self._settle(idle)
        at_once = Mode(wake=Wake(sleep_at=before.inputs.at))
        after = settle(_with(before.inputs, sleep_after=1800.0), at_once)
        what = "while no work runs and all nodes stop, unless a webhook forbids it"
        yield Option(("--sleep-after=30m",), what, self._scale.saving(before, after))


def _flags(settings: Settings) -> Iterator[_Flag]:
    """Yields the flags to try. None overrides a protection or a PodDisruptionBudget."""
    if not settings.scale_down_enabled:
        yield _Flag(
            ("--scale-down-enabled",), "remove unneeded nodes", {"scale_down_enabled": True}
        )
    if not settings.replace_with_cheaper:
        what = "replace nodes by a cheaper set from the same groups"
        yield _Flag(("--replace-with-cheaper",), what, {"replace_with_cheaper": True})
    elif settings.replace_min_saving > _MIN_SAVING:
        word, what = f"--replace-min-saving={_MIN_SAVING:g}", "replace nodes for a smaller gain too"
        yield _Flag((word,), what, {"replace_min_saving": _MIN_SAVING})
    if settings.scale_down_utilization_threshold < _THRESHOLD:
        word = f"--scale-down-utilization-threshold={_THRESHOLD}"
        what = "also remove fuller nodes whose pods fit on the others"
        yield _Flag((word,), what, {"scale_down_utilization_threshold": _THRESHOLD})


def _with(inputs: PassInput, **changes: Any) -> PassInput:
    return replace(inputs, settings=replace(inputs.settings, **changes))


def _emptied(settled: Settled) -> PassInput:
    """Returns the input without the nodes that have no blocker. Their pods are pending."""
    decision, inputs = settled.decision, settled.inputs
    cluster = SimulatedCluster(inputs.world, inputs.settings)
    nodes = (node for node in decision.inventory.nodes if not any(node_blockers(decision, node)))
    cluster.remove([node for node in nodes if not blocking_pods(decision, node)])
    return replace(_with(inputs, one_boot_round=True), world=cluster.world())
