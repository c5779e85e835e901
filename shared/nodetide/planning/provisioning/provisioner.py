"""Adds nodes for every kind of demand, within every limit. No other code grows a group."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from nodetide.model.plan import Grow
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import Deferral
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.platforms import restricted
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.provisioning.demand import Demand, PodBatch
from nodetide.planning.provisioning.estimation import second_wave
from nodetide.planning.provisioning.estimation.burst_estimate import revise
from nodetide.planning.provisioning.estimation.estimator import Estimate, Estimator
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.estimation.trial_nodes import is_coming, order_trials
from nodetide.planning.provisioning.expanders.priorities import Priorities, read_priorities
from nodetide.planning.provisioning.gangs.domain_choice import DomainChoice
from nodetide.planning.provisioning.pod_reasons import PodReasons
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.sources.lost_nodes import LostNodes
from nodetide.planning.provisioning.steering.reservations import Reservations
from nodetide.planning.provisioning.steering.tight_estimate import is_burst, tighten
from nodetide.scheduling.simulation import Simulation


class Provisioner:
    """Turns demands into one `ScaleUp`, and orders it."""

    def __init__(self, capacity: Capacity, plan: PlanBuilder) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        self.scale_up = ScaleUp(capacity)
        """The nodes that are to be added, and are not ordered yet."""
        self.at_first = self.scale_up.on_top()
        """The limits as they were before the pass added anything."""
        self.added_for: set[str] = set()
        """The uids of the pods that this pass adds a node for."""
        self.unplaceable: set[str] = set()
        """The uids of the pods that no node can be added for."""
        self.served_once: set[str] = set()
        """The uids of displaced pods that have had their one scale-up beyond the cost limit."""
        self._reasons: defaultdict[GroupTemplate, list[str]] = defaultdict(list)
        self._ordered: set[NodeGroup] = set()

    @cached_property
    def fits(self) -> TemplateFit:
        return TemplateFit(self._capacity)

    @cached_property
    def reservations(self) -> Reservations:
        return Reservations(self._capacity, self._plan)

    @cached_property
    def priorities(self) -> Priorities:
        return read_priorities(self._inventory.world, self._inventory.settings, self._plan)

    def provision(self, demand: Demand) -> None:
        """Adds nodes for the demand to `scale_up`. Pending pods must be served before others."""
        if demand.pods:
            batches = self.on_own_platforms(demand.pods)
            self._provision_pods(
                batches, self._capacity.for_scale_up([each.pods for each in batches])
            )
        for template, count in demand.nodes.items():
            scale_up = self.scale_up
            if demand.saves:
                scale_up = scale_up.for_saving()
            elif demand.replaces:
                scale_up = scale_up.replacing(demand.replaces, template)
            if count := min(count, scale_up.headroom(template)):
                self.scale_up.add(template, count)
                self._reasons[template].append(demand.reason)

    def domain_choice(self, *, with_upcoming: bool) -> DomainChoice:
        estimator = partial(self._estimator, with_upcoming=with_upcoming)
        return DomainChoice(self._capacity, self.fits, self._plan, estimator)

    def provision_request(self, key: str, estimate: Estimate) -> None:
        """Adds a ProvisioningRequest's nodes, which were estimated on top of `scale_up`."""
        for template, count in estimate.nodes.items():
            self.scale_up.add(template, count)
            self.scale_up.added_for[template] += estimate.added_for[template]
            self._reasons[template].append(f"for request {key}")

    def provision_buffers(
        self, batches: Sequence[PodBatch], simulation: Simulation, coming: Mapping[str, list[int]]
    ) -> Estimate:
        """Adds nodes for CapacityBuffers. `simulation` and `coming` include `scale_up`'s nodes."""
        estimator = self._estimator(simulation, self.scale_up.on_top(), with_upcoming=False)
        estimator.upcoming = coming
        estimate = estimator.by_expanders(batches, self._inventory.settings.expander)
        self.scale_up.merge(estimator.scale_up)
        for batch, indices in estimate.placement.indices.items():
            for template in dict.fromkeys(filter(None, map(estimate.new_nodes.get, indices))):
                self._reasons[template].append(f"for CapacityBuffer {batch.pod.key}")
        for template in estimate.nodes:
            self._reasons[template] = self._reasons[template] or ["for CapacityBuffers"]
        return estimate

    def provision_pending(self, batches: Sequence[PodBatch]) -> None:
        """Adds nodes for pending pods.

        Those of lost nodes come first, and may pass a cost limit.
        """
        if not self._inventory.settings.max_usd_per_hour:
            self._inventory.remember(lost={})
            self.provision(Demand(batches))
            return
        batches, first = self.on_own_platforms(batches), self.scale_up
        lost = LostNodes(self._capacity, self.fits, batches)
        self.served_once = lost.served_once(first.cost)
        if not batches:
            return
        simulation = self._capacity.for_scale_up([each.pods for each in batches])
        if owed := lost.owed():
            estimator = self._estimator(simulation, first, with_upcoming=True)
            with first.despite_pauses(), first.despite_cost():
                choice = self.domain_choice(with_upcoming=True)
                owed, _ = choice.confine_pending(owed, simulation, first)
                estimate = estimator.by_expanders(owed, self._inventory.settings.expander)
            self._pod_reasons.placed(owed, estimate, next_wave=False)
            self._note_scale_up(estimate, " of lost nodes, which --max-usd-per-hour does not limit")
            batches, simulation = lost.note_served(estimate), estimate.placement.simulation
        self.scale_up = first.on_top()
        self._provision_pods(batches, simulation)
        first.merge(self.scale_up)
        self.scale_up = first

    def order(self) -> None:
        """Records `scale_up` in each group's state, and plans the resizes."""
        scale_up, self.scale_up = self.scale_up, self.scale_up.on_top()
        prepaid = scale_up.prepaid_nodes()
        for template in self._capacity.templates:
            group, order = template.group, template.group.state.order
            is_resent = group.has_unconfirmed_order and group.resends_order
            if count := scale_up.nodes[template]:
                target = scale_up.size(template)
                group.place_order(
                    target, scale_up.added_for[template], scale_up.trial_for[template]
                )
                nodes = count_of(count, f"{template.machine.instance_type} node")
                reason = f"{nodes} {_summary(self._reasons.pop(template))}"
                if free := prepaid[template]:
                    saved = free * template.rate.usd_per_hour
                    reason += f"; {free} prepaid, which saves ${saved:,.3f} an hour"
            elif order and is_resent and group not in self._ordered:
                group.remember(order=replace(order, resent_at=group.now))
                reason = "the cloud has not accepted an earlier scale-up"
            else:
                continue
            self._ordered.add(group)
            current = max(group.size.target - group.just_terminated, 0)
            self._plan.add(Grow(group.id, current, group.target, reason))

    def on_own_platforms(self, batches: Sequence[PodBatch]) -> list[PodBatch]:
        """Keeps pods to the platform that they are known to run on, if a group of it suits them."""
        parts = []
        for batch in batches:
            for labels, pods in self._capacity.platforms.split(batch.pods):
                part = batch if pods is batch.pods else dataclasses.replace(batch, pods=pods)
                own = dataclasses.replace(batch, pods=restricted(pods, labels)) if labels else part
                parts.append(own if own is part or self._could_ever_run(own) else part)
        return parts

    def _could_ever_run(self, batch: PodBatch) -> bool:
        """Whether any group suits the pods, or an unreadable one might."""
        return bool(self.fits.suited(batch)) or any(g.cloud.problem for g in self._inventory.groups)

    def _estimator(
        self, simulation: Simulation, scale_up: ScaleUp, *, with_upcoming: bool
    ) -> Estimator:
        inventory, capacity = self._inventory, self._capacity
        return Estimator(
            simulation,
            capacity.upcoming if with_upcoming else {},
            capacity.templates,
            scale_up,
            self.fits,
            inventory.settings,
            self.priorities,
            inventory.now,
            [group for group in inventory.groups if group.cloud.problem],
        )

    def _provision_pods(self, batches: Sequence[PodBatch], simulation: Simulation) -> None:
        """Estimates the nodes that the pods need, improves the estimate, and explains each pod."""
        capacity, scale_up, fits, now = (
            self._capacity,
            self.scale_up,
            self.fits,
            self._inventory.now,
        )
        simulation, batches = self.reservations.place(simulation, batches)
        batches = self._confine_gangs(batches, simulation)
        estimator = self._estimator(simulation, scale_up, with_upcoming=True)
        deferrals = second_wave.review_deferrals(
            capacity.templates, estimator.unreadable, capacity.upcoming, now
        )
        batches = self._without_deferred(batches, deferrals, estimator)

        growable = set(filter(scale_up.headroom, capacity.templates))
        with scale_up.despite_pauses():
            estimate = estimator.by_expanders(batches, self._inventory.settings.expander)
            unplaced = estimate.placement.unplaced()
            self._pod_reasons.unplaced(unplaced, estimate.placement)
        misfits = self._note_unplaced(estimate.placement)
        served = [batch for batch in batches if estimate.placement.indices[batch]]
        # At a limit the estimate stands: it has given what there was to the highest priority.
        is_limited = any(
            estimate.placement.indices[b] or fits.fits_any(b, growable) for b in unplaced
        )

        is_steered, remark = self._steers(estimate, served, has_deferrals=bool(deferrals))
        may_defer, is_short, saving = len(deferrals) < second_wave.MOST_AT_ONCE, False, 0.0
        if is_steered and not is_limited:
            estimate, saving = tighten(estimator, estimate, served)
            is_short = is_burst(estimate) and may_defer
        elif not (is_limited or any(each.overrides_pause for each in served)):
            is_late = not may_defer or self._is_second_wave(served)
            estimate, is_short = revise(estimator, estimate, served, prefers_one_wave=is_late)
        self.reservations.record(estimate, is_steered=is_steered)
        self._pod_reasons.placed(served, estimate, next_wave=not is_limited)
        self._note_scale_up(estimate, _of_steering(saving) if is_steered else remark)
        self._add_trial_nodes(misfits, estimate.placement)
        if is_short:
            second_wave.record_deferral(batches, scale_up, now, is_steered=is_steered)

    @property
    def _pod_reasons(self) -> PodReasons:
        return PodReasons(self._capacity, self.fits, self.scale_up, self._plan)

    def _without_deferred(
        self, batches: Sequence[PodBatch], deferrals: Sequence[Deferral], estimator: Estimator
    ) -> list[PodBatch]:
        """Places the pods that wait for a first wave's nodes, and returns the others."""
        capacity, fits = self._capacity, self.fits
        covered, others = second_wave.split_by_cover(
            batches, deferrals, self.reservations.outranked
        )
        others += [batch for batch in covered if not fits.suited(batch)]
        if covered := [batch for batch in covered if fits.suited(batch)]:
            since = deferrals[-1].at
            later = second_wave.nodes_ordered_since(since, capacity.templates, capacity.upcoming)
            first = estimator.place_first(covered, later)
            self.reservations.record(first, is_steered=False)
            self._pod_reasons.placed(covered, first, next_wave=True)
        return others

    def _note_unplaced(self, placement: Placement) -> list[PodBatch]:
        """Records the pods that get no node. Returns the batches that fit no node template."""
        misfits = []
        for batch in placement.unplaced():
            self.unplaceable.update(pod.uid for pod in placement.left(batch))
            self.scale_up.waited_for.update(self.fits.suited(batch))
            if paused := self.fits.paused(batch):
                self._pod_reasons.paused(batch, paused[0], placement)
            elif not (batch.domain or self.fits.fits_any(batch, self._capacity.templates)):
                misfits.append(batch)
        return misfits

    def _add_trial_nodes(self, misfits: Sequence[PodBatch], placement: Placement) -> None:
        capacity, scale_up = self._capacity, self.scale_up
        for batch, template in order_trials(
            misfits, capacity, scale_up, placement.simulation
        ).items():
            if not is_coming(template, capacity, scale_up):
                self._pod_reasons.held_trial(batch, template, placement)
                continue
            self._pod_reasons.trial(batch, template, placement)
            self.unplaceable.difference_update(pod.uid for pod in batch.pods)
            if scale_up.nodes[template] and not self._reasons[template]:
                self._reasons[template].append("as a trial, for pods that may not fit")

    def _steers(
        self, estimate: Estimate, served: Sequence[PodBatch], *, has_deferrals: bool
    ) -> tuple[bool, str]:
        """Returns whether to steer this scale-up, with a remark if a burst is not steered."""
        reservations = self.reservations
        if reservations.why_off or not estimate.nodes:
            return False, ""
        # Steered pods would take any new node that is not held, so every new node beside them is.
        if not (reservations.by_index or is_burst(estimate)):
            return False, ""
        why = reservations.why_not_steered(served)
        if not (why or reservations.by_index):
            if has_deferrals:
                why = "the nodes of an earlier burst are still starting"
            # What left these pods pending may do so again, so their second wave has slack.
            elif self._is_second_wave([each for each in served if each.pod.steered_to]):
                why = "steering has already left some of them pending"
        return not why, f" (not steered: {why})" if why else ""

    def _confine_gangs(self, batches: Sequence[PodBatch], simulation: Simulation) -> list[PodBatch]:
        choice = self.domain_choice(with_upcoming=True)
        served, refused = choice.confine_pending(batches, simulation, self.scale_up)
        for batch, each in refused.items():
            why = f"no node is added for it, as {each.why}"
            self._plan.explain_pods(batch.pods, ReasonCode.CANNOT_GROW, why, each.groups)
            self.unplaceable.update(pod.uid for pod in batch.pods)
            self.scale_up.waited_for.update(self.fits.suited(batch))
        return served

    def _note_scale_up(self, estimate: Estimate, remark: str = "") -> None:
        # Not by `estimate.added_for`, where a pod counts once for each time that it was placed.
        counts: Counter[GroupTemplate] = Counter()
        for batch, indices in estimate.placement.indices.items():
            for pod, index in zip(batch.pods, indices, strict=False):
                if template := estimate.new_nodes.get(index):
                    self.added_for.add(pod.uid)
                    counts[template] += 1
        for template in estimate.nodes:
            count = counts[template]
            pods = count_of(count, "pending pod") if count else "pending pods"
            self._reasons[template].append(f"for {pods}{remark}")

    def _is_second_wave(self, batches: Sequence[PodBatch]) -> bool:
        """Whether a node has joined since a pod was created, so that this is its second wave."""
        nodes = (node for node in self._inventory.nodes if node.group and node.status == "ready")
        joined_at = max((node.obj.created_at for node in nodes), default=0.0)
        return any(batch.pod.created_at < joined_at for batch in batches)


def _of_steering(saving: float) -> str:
    saved = (
        f": in all, ${saving:,.2f} an hour less than a simple packing" if saving >= 0.005 else ""
    )
    return f" (steered{saved})"


def _summary(reasons: Sequence[str]) -> str:
    more = [f"for {len(reasons) - 2} more"] if len(reasons) > 2 else []
    return " and ".join([*reasons[:2], *more])
