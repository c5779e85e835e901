"""A plan, with the cluster laid out again as the planner saw it."""

from functools import cached_property

from nodetide.model.reasons import ReasonCode
from nodetide.planning import (
    Blockers,
    Capacity,
    NodeInfo,
    PlanBuilder,
    Timers,
    build_capacity,
    build_inventory,
    daemon_pods,
    template_of,
)
from nodetide.runtime.outcome import Reading


class Inquiry:
    """It starts from the plan's next state, so it knows all that the pass has learned."""

    def __init__(self, reading: Reading) -> None:
        self.world, self.settings, self.now = reading.world, reading.settings, reading.at
        self.mode = reading.mode
        self.plan = reading.plan()
        self.verdicts = {verdict.node: verdict for verdict in self.plan.nodes}
        picture, state = self.world.cluster, self.plan.state
        self.census = build_inventory(self.world, state, self.settings, self.now)
        self.rules = Blockers(picture, self.settings, PlanBuilder(self.now))
        self.timers = Timers(state, self.census.rosters, self.settings, self.now)
        daemons = daemon_pods(picture.daemon_sets, state.daemon_sizes)
        offers = (template_of(each, daemons, self.world, self.now) for each in self.census.rosters)
        self.offers = [offer for offer in offers if offer]

    @cached_property
    def stage(self) -> Capacity:
        return build_capacity(self.census, self.offers, self.world.cluster, self.settings)

    def is_unneeded(self, host: NodeInfo) -> bool:
        return host.name in self.plan.state.unneeded_since

    def is_leaving(self, host: NodeInfo) -> bool:
        return self._has_reason(
            host, ReasonCode.DRAINING, ReasonCode.DOOMED, ReasonCode.TERMINATING, ReasonCode.TRADED
        )

    def is_booked(self, host: NodeInfo) -> bool:
        return self._has_reason(host, ReasonCode.BOOKED)

    def _has_reason(self, host: NodeInfo, *codes: str) -> bool:
        return any(reason.code in codes for reason in self.verdicts[host.name].reasons)
