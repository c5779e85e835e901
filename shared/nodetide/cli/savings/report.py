"""Collects the figures of `nodetide savings` in a Report, which is also its JSON."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from nodetide.cli.common.blocker_costs import BlockedNodes, find_blocked
from nodetide.cli.common.whatif.questions import Question
from nodetide.cli.savings.cluster import pending_pods
from nodetide.cli.savings.namespaces import NamespaceCost, cost_by_namespace
from nodetide.cli.savings.options import Options, Trials
from nodetide.cli.savings.sampling import Scale, is_worth_sampling, sample, sample_size
from nodetide.cli.savings.settling import Settled, newly_pending, settle, spot_nodes
from nodetide.model.groups import PriceSource
from nodetide.model.reasons import Reason
from nodetide.model.text import count_of
from nodetide.planning import Capacity, Inventory, bill_of, build_inventory, price_of
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput
from nodetide.settings.published import published_arguments

SAMPLE_NODES, SAMPLE_PODS = 100, 4000


class Blocker(Struct, frozen=True):
    subject: str
    example: Reason
    nodes: int
    usd_per_hour: float
    usd_per_hour_alone: float
    """The part for nodes that have no other blocker."""


class NodePrice(Struct, frozen=True):
    group: str
    instance_type: str
    usd_per_hour: float
    source: PriceSource
    display_name: str = ""


class Report(Struct, frozen=True, kw_only=True):
    """Its JSON form is public, so only add fields, here and in its parts."""

    version: int = 1
    at: float
    cluster: str
    flags_in_force: list[str]
    what_if: Sequence[Question]
    usd_per_hour_now: float
    usd_per_hour_settled: float
    usd_per_hour_settled_without_what_if: float | None
    usd_per_hour_saved: float | None
    """None if pods are left pending, under a what-if question, or with `unknown_because`."""
    nodes_now: int
    nodes_settled: int
    pods_waiting_now: int
    pods_waiting_settled: int
    pods_left_waiting: int
    """Those of `pods_waiting_settled` that are not pending now."""
    options: Options
    blockers: list[Blocker]
    usd_per_hour_blocked: float
    """Each node counts once."""
    namespaces: list[NamespaceCost]
    usd_per_hour_idle: float
    estimated: bool
    prices: list[NodePrice]
    sampled_nodes: int | None
    settled_from_sample: bool
    finished: bool
    unknown_because: str | None
    """Why no saving can be worked out. The settled figures then count no removal."""
    notes: list[str]


def report_on(
    real: PassInput,
    supposed: PassInput | None = None,
    questions: Sequence[Question] = (),
    live: Autoscaler | None = None,
) -> Report:
    """Returns the report. `supposed` is the input as the what-if questions have changed it."""
    inventory = build_inventory(real.world, real.state, real.settings, real.at)
    bill, pending = bill_of(Capacity(inventory)), pending_pods(real.world.cluster.pods)
    now, forecast = round(bill.usd_per_hour, 6), _Forecast(supposed or real)
    whole, trials = forecast.whole, Trials(forecast.part, forecast.scale, real.world.fleet, live)
    why_unknown = _why_unknown(inventory)
    options = Options() if why_unknown or not whole.usd_per_hour else trials.options()
    blocked = BlockedNodes() if why_unknown else find_blocked(whole.decision)
    left_pending = newly_pending(whole.pending, pending) + forecast.left_pending
    namespaces = cost_by_namespace(inventory)
    saved = round(now - forecast.usd_per_hour, 6)
    is_finished = whole.is_finished and trials.is_finished
    return Report(
        at=real.at,
        cluster=real.settings.cluster_name,
        flags_in_force=published_arguments(real.settings),
        what_if=questions,
        usd_per_hour_now=now,
        usd_per_hour_settled=forecast.usd_per_hour,
        usd_per_hour_settled_without_what_if=_Forecast(real).usd_per_hour if questions else None,
        usd_per_hour_saved=None if left_pending or questions or why_unknown else saved,
        nodes_now=_instances(inventory),
        nodes_settled=forecast.nodes,
        pods_waiting_now=len(pending),
        pods_waiting_settled=len(whole.pending) + forecast.left_pending,
        pods_left_waiting=left_pending,
        options=options,
        blockers=[
            Blocker(
                each.subject,
                each.example,
                len(each.nodes),
                round(each.usd_per_hour, 6),
                round(each.usd_per_hour_alone, 6),
            )
            for each in blocked.blockers
        ],
        usd_per_hour_blocked=round(blocked.usd_per_hour, 6),
        namespaces=namespaces,
        usd_per_hour_idle=round(now - sum(each.usd_per_hour for each in namespaces), 6),
        estimated=bill.is_estimated or forecast.is_estimated,
        prices=list(_prices(whole.decision.inventory)),
        sampled_nodes=forecast.sampled_nodes,
        settled_from_sample=bool(forecast.sampled_nodes and real.settings.replace_with_cheaper),
        finished=is_finished,
        unknown_because=why_unknown,
        notes=[*_about_cluster(real, inventory), *forecast.notes(is_finished=is_finished)],
    )


class _Forecast:
    """The settled bill. In a large cluster, consolidation is simulated only on a sample."""

    def __init__(self, inputs: PassInput) -> None:
        world, self._settings = inputs.world, inputs.settings
        nodes, pods = len(world.cluster.nodes), len(world.cluster.pods)
        is_small = nodes <= SAMPLE_NODES and pods <= SAMPLE_PODS
        cheaper = self._settings.replace_with_cheaper
        first = replace(self._settings, replace_with_cheaper=cheaper and is_small)
        self.whole = self.part = settle(replace(inputs, settings=first))
        self.usd_per_hour, self.scale = self.whole.usd_per_hour, Scale(self.whole, self.whole)
        self.left_pending, self.sampled_nodes, self._sample_gains_spot = 0, None, False
        inventory = self.whole.decision.inventory
        settled = replace(self.whole.inputs, settings=self._settings)
        machines = list(filter(is_worth_sampling, inventory.nodes))
        size = sample_size(machines, SAMPLE_NODES, SAMPLE_PODS)
        self.nodes, self._spot_nodes = _instances(inventory), spot_nodes(world)
        if size < len(machines):
            self.sampled_nodes = size
            self._settle_sample(sample(settled, machines, size))
        elif first != self._settings:
            self.whole = self.part = settle(settled)
            self.usd_per_hour = self.whole.usd_per_hour
            self.nodes = _instances(self.whole.decision.inventory)

    @property
    def is_estimated(self) -> bool:
        return any(each.is_estimated for each in (self.whole, self.part))

    def _settle_sample(self, inputs: PassInput) -> None:
        # What plain scale-down finds in the sample alone is an effect of sampling, not a saving.
        plain = replace(inputs.settings, replace_with_cheaper=False)
        before = self.part = settle(replace(inputs, settings=plain))
        self.scale = Scale(self.whole, before)
        if inputs.settings.replace_with_cheaper:
            self.part = settle(replace(before.inputs, settings=inputs.settings))
            self._sample_gains_spot = spot_nodes(self.part.inputs.world) > spot_nodes(inputs.world)
            saved = self.scale.saving(before, self.part)
            self.usd_per_hour = round(self.usd_per_hour - saved, 6)
            self.left_pending = round(
                newly_pending(self.part.pending, before.pending) * self.scale.times
            )
            self.nodes = round(self.nodes * _size(self.part) / max(_size(before), 1))

    def notes(self, *, is_finished: bool) -> Iterator[str]:
        if self.sampled_nodes:
            also = "--replace-with-cheaper saves, and what " * self._settings.replace_with_cheaper
            yield (
                f"What {also}further flags and groups would save is extrapolated from a sample of "
                f"{self.sampled_nodes} nodes."
            )
        if self._sample_gains_spot or spot_nodes(self.whole.inputs.world) > self._spot_nodes:
            yield "The settled bill relies on more spot nodes, which the cloud can reclaim."
        if not is_finished:
            yield "A simulation was stopped at its limit, so more may be saved."


def _size(settled: Settled) -> int:
    return _instances(settled.decision.inventory)


def _instances(inventory: Inventory) -> int:
    return sum(each.counts for group in inventory.groups for each in group.size.instances)


def _prices(inventory: Inventory) -> Iterator[NodePrice]:
    for group in (each.cloud for each in inventory.groups):
        for machine in group.machines:
            price = price_of(group, machine, inventory.world)
            usd, name = price.usd_per_hour, group.display_name
            yield NodePrice(group.id, machine.instance_type, usd, price.source, name)


def _why_unknown(inventory: Inventory) -> str | None:
    if not inventory.groups:
        return "no node group was found. `nodetide doctor` says why, and --nodes names one"
    if unread := inventory.cluster.unread:
        return f"{', '.join(unread)} could not be read ({next(iter(unread.values()))})"
    return inventory.why_unhealthy


def _about_cluster(inputs: PassInput, inventory: Inventory) -> Iterator[str]:
    mode, world = inputs.mode, inputs.world
    if mode.kind == "paused" or mode.pauses:
        yield "nodetide is paused. The figures are for when it has resumed."
    elif mode.kind == "standby":
        yield (
            f"nodetide is on standby, as {mode.message}. The figures are for when it has taken "
            "over, and it does not use the other autoscaler's flags unless you give them."
        )
    if outside := sum(
        n.obj.is_virtual or not (n.group or n.status == "ignored") for n in inventory.nodes
    ):
        yield f"Not counted, being in no managed group: {count_of(outside, 'node')}."
    for group in world.fleet.groups:
        if group.problem:
            yield f"{group.title} is left as it is: {group.problem}."
        elif group.mixes_markets and group.size.instances:
            yield f"{group.title} mixes spot and on-demand, and is priced as {group.capacity_type}."
    yield from world.fleet.warnings
