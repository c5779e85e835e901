"""Collects the figures of `nodetide savings` in a Report, which is also its JSON."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nodetide.cli.common.blocker_costs import BlockedNodes, find_blocked
from nodetide.cli.common.whatif.questions import Question
from nodetide.cli.savings.cluster import pending_pods
from nodetide.cli.savings.forecast import Forecast, count_instances
from nodetide.cli.savings.namespaces import NamespaceCost, cost_by_namespace
from nodetide.cli.savings.options import Options, Trials
from nodetide.cli.savings.settling import newly_pending
from nodetide.model.groups import PriceSource
from nodetide.model.reasons import Reason
from nodetide.model.text import count_of
from nodetide.planning import Capacity, Inventory, bill_of, price_of
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassInput
from nodetide.settings.published import published_arguments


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
    inventory = real.inventory()
    bill, pending = bill_of(Capacity(inventory)), pending_pods(real.world.cluster.pods)
    now, forecast = round(bill.usd_per_hour, 6), Forecast(supposed or real)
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
        usd_per_hour_settled_without_what_if=Forecast(real).usd_per_hour if questions else None,
        usd_per_hour_saved=None if left_pending or questions or why_unknown else saved,
        nodes_now=count_instances(inventory),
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
