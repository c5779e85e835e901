"""Decides what to buy for the pods that fit no real node, and says why for each of them."""

from collections import Counter
from collections.abc import Sequence

from nodetide.model.reasons import ReasonCode
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import NodeGroup
from nodetide.planning.provisioning import deferrals, priorities
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimator import Estimate, Estimator
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.placement import Placement
from nodetide.planning.provisioning.revision import revise
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.trials import order_trials
from nodetide.settings import Settings


class Provisioner:
    def __init__(
        self,
        stage: Capacity,
        rosters: Sequence[NodeGroup],
        offers: Sequence[GroupTemplate],
        basket: ScaleUp,
        world: World,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._stage, self._offers, self._basket = stage, offers, basket
        self._world, self._settings, self._ledger = world, settings, ledger
        self._rosters, self._fits = rosters, Fits(offers, world.cluster)
        self._drafter = Estimator(
            stage.simulation,
            stage.upcoming,
            offers,
            basket,
            self._fits,
            settings,
            priorities.read_priorities(world, settings, ledger),
            ledger.now,
            [roster for roster in rosters if roster.group.problem],
        )
        self._upcoming = {i: group for group, indices in stage.upcoming.items() for i in indices}

    def serve(self, demands: Sequence[PodBatch]) -> None:
        """Fills the basket, which is empty. `demands` are in the scheduler's order."""
        booting = deferrals.review_deferrals(
            self._offers, self._drafter.unreadable, self._stage.upcoming, self._ledger.now
        )
        covered, demands = deferrals.split_by_cover(demands, booting)
        if covered:
            demands += self._wait_for_nodes(covered, booting[-1].at)
        roomy = [offer for offer in self._offers if self._basket.room(offer)]
        draft = self._drafter.by_expanders(demands, self._settings.expander)
        unseated = draft.seating.unseated()
        for demand in unseated:
            self._explain_unseated(demand, draft.seating)

        # At a limit, the draft stands: it has given what there was to the highest priority.
        served = [demand for demand in demands if draft.seating.seats[demand]]
        if set(served).isdisjoint(unseated) and not any(
            self._fits.per_node(demand, offer) for demand in unseated for offer in roomy
        ):
            hurry = len(booting) >= deferrals.MOST_AT_ONCE or self._have_been_passed_over(served)
            draft, is_short = revise(self._drafter, draft, served, hurry=hurry)
            self._explain_next_round(served, draft.seating)
        else:
            is_short = False
        self._explain_seated(served, draft)
        self._order_trials([each for each in unseated if not self._suits_a_group(each)], draft)
        if is_short:
            deferrals.record_deferral(demands, self._basket, self._ledger.now)

    def _wait_for_nodes(self, covered: Sequence[PodBatch], bought_at: float) -> list[PodBatch]:
        """Seats these pods before all others. Returns those that no group's node would help."""
        hopeless = [demand for demand in covered if not self._suits_a_group(demand)]
        covered = [demand for demand in covered if demand not in hopeless]
        later = deferrals.nodes_ordered_since(bought_at, self._offers, self._stage.upcoming)
        draft = self._drafter.seat_first(covered, later)
        self._explain_seated(covered, draft)
        self._explain_next_round(covered, draft.seating)
        return hopeless

    def _suits_a_group(self, demand: PodBatch) -> bool:
        return any(self._fits.share_of_zones(demand, offer) for offer in self._offers)

    def _have_been_passed_over(self, demands: Sequence[PodBatch]) -> bool:
        """Whether a pod has already seen a node join, so that this is its second round."""
        hosts = (host for host in self._stage.hosts if host.roster and host.status == "ready")
        joined_at = max((host.node.created_at for host in hosts), default=0.0)
        return any(demand.pod.created_at < joined_at for demand in demands)

    def _order_trials(self, misfits: Sequence[PodBatch], draft: Estimate) -> None:
        trials = order_trials(
            misfits,
            self._offers,
            self._stage.upcoming,
            self._basket,
            self._world.cluster,
            draft.seating.simulation,
        )
        for demand, offer in trials.items():
            message = f"it fits no group for sure; a trial node of {offer.id} will show if it does"
            seated = len(draft.seating.seats.get(demand, ()))
            self._ledger.explain_pods(
                demand.pods[seated:], ReasonCode.TRIAL, message, bought_from=offer.id
            )

    def _explain_seated(self, demands: Sequence[PodBatch], draft: Estimate) -> None:
        upcoming, bought = self._upcoming, draft.bought
        for demand in demands:
            by_reason: dict[tuple[ReasonCode, str], list[int]] = {}
            for number, index in enumerate(draft.seating.seats[demand]):
                if index in bought:
                    reason = ReasonCode.SCALE_UP, f"a node of {bought[index].id} is bought for it"
                elif index in upcoming:
                    reason = (
                        ReasonCode.NODE_ON_ITS_WAY,
                        f"a node of {upcoming[index]} is on its way",
                    )
                else:
                    name = draft.seating.simulation.name(index)
                    message = f"it will fit {name} once the new nodes have their pods"
                    reason = ReasonCode.NODE_ON_ITS_WAY, message
                by_reason.setdefault(reason, []).append(number)
            for (code, message), numbers in by_reason.items():
                offer = bought.get(draft.seating.seats[demand][numbers[0]])
                pods = (demand.pods[each] for each in numbers)
                self._ledger.explain_pods(
                    pods, code, message, bought_from=offer.id if offer else None
                )
            if demand.shape.spread:
                self._warn_of_thin_spread(demand, draft)

    def _explain_next_round(self, demands: Sequence[PodBatch], seating: Placement) -> None:
        message = "if the new nodes have no room for it once they have joined, more are bought"
        for demand in demands:
            self._ledger.explain_pods(seating.left(demand), ReasonCode.NEXT_ROUND, message)

    def _warn_of_thin_spread(self, demand: PodBatch, draft: Estimate) -> None:
        bought = draft.bought
        held = Counter(index for index in draft.seating.seats[demand] if index in bought)
        roomy = [i for i, n in held.items() if 2 * n <= self._fits.per_node(demand, bought[i])]
        if len(roomy) > 1 and len(roomy) == len(held) and (blockers := self._blockers(demand)):
            self._ledger.warnings.append(
                f"pods such as {demand.pod.key} need {len(held)} new nodes, as {blockers}"
            )

    def _blockers(self, demand: PodBatch) -> str:
        names = self._stage.simulation.blockers_of_spread(demand.pod) if demand.shape.spread else []
        return f"{', '.join(names)} holds down the minimum of the topology spread" if names else ""

    def _explain_unseated(self, demand: PodBatch, seating: Placement) -> None:
        groups = {each.group.id: each.group.problem or "it has no zone" for each in self._rosters}
        held = []
        for offer in self._offers:
            misfit, no_room = self._fits.why_not(demand, offer), self._basket.why_no_room(offer)
            groups[offer.id] = misfit or no_room or "the next pass will consider it"
            if misfit is None:
                held.append(f"{offer.id}: {groups[offer.id]}")
        if held:
            code, message = (
                ReasonCode.CANNOT_GROW,
                f"no group that fits it can grow ({_first_of(held)})",
            )
        elif groups:
            causes = [f"{group}: {cause}" for group, cause in groups.items()]
            code, message = (
                ReasonCode.NO_GROUP_FITS,
                f"no group's new node can run it ({_first_of(causes)})",
            )
        else:
            code, message = ReasonCode.NO_GROUP_FITS, "no node group is managed"
        if blockers := self._blockers(demand):
            message += f"; {blockers}"
        self._ledger.explain_pods(seating.left(demand), code, message, groups)


def _first_of(causes: list[str]) -> str:
    return causes[0] + (f"; and {len(causes) - 1} more" if len(causes) > 1 else "")
