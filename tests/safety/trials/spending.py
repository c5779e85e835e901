"""A trial under --max-usd-per-hour, in which more pods are pending than the limit allows.

No resize leaves the bill above the limit, but for one node for each node that the cloud reclaims:
all have the same size. A launch that failed does not use that up. Without its state, nodetide may
for a minute not know of a scale-up that the cloud does not show yet.
"""

import math

from nodetide.model import keys
from nodetide.settings import to_arguments
from tests.safety.trials.base import Trial
from tests.support.embedded import put_config_map

LIMIT, ON_DEMAND, SPOT, PREPAID = 12, 3, 1, 2
_TYPES = {"aws": "m5.xlarge", "oci": "VM.Standard.E4.Flex.2o.16g"}


class SpendingTrial(Trial):
    def __init__(self, cloud, seed):
        super().__init__(cloud, seed)
        world, kind = self._world, _TYPES[cloud]
        rows = f"{kind},{ON_DEMAND},,{PREPAID}\n{kind},{SPOT},spot,"
        put_config_map(
            world, "prices", csv=f"instance_type,usd_per_hour,capacity_type,prepaid\n{rows}"
        )
        self._unlimited = [*to_arguments(world.settings), "--prices=configmap:prices"]
        world.configure(*self._unlimited, f"--max-usd-per-hour={LIMIT}")
        self._lost, self._above, self._sizes, self._excused_until = set(), [], {}, -math.inf
        world.faults.before("*", self._note, when=lambda call: call.writes, times=math.inf)
        world.faults.after("*", self._check, when=lambda call: call.writes, times=math.inf)

    def _set_up(self):
        super()._set_up()
        self._world.deploy("backlog", 12, cpu="3", nodeSelector=self._cloud.in_zone(1))

    def _excuse_repeated_scale_ups(self, seconds):
        super()._excuse_repeated_scale_ups(seconds)
        self._excused_until = max(self._excused_until, self._world.clock.now() + seconds)

    def _note(self, call):
        self._sizes[id(call)] = {name: each.desired for name, each in self._cloud.managed.items()}

    def _check(self, call):
        sizes, groups, now = self._sizes.pop(id(call)), self._cloud.managed, self._world.clock.now()
        nodes = self._world.api.store.view().nodes
        self._lost |= self._cloud.taken | {
            n.name for n in nodes if keys.FORCED_DRAIN in n.annotations
        }
        on_demand = sum(each.desired for name, each in groups.items() if name != "cheap")
        excess = max(on_demand, PREPAID) * ON_DEMAND + groups["cheap"].desired * SPOT - LIMIT
        for name, group in groups.items():
            if (added := group.desired - sizes[name]) <= 0 or self._invoker.faults_stopped:
                continue
            is_free = name != "cheap" and on_demand <= PREPAID
            if excess <= 0 or is_free or now < self._excused_until:
                self.counts["scale-ups within the limit"] += excess <= 0
                continue
            self.counts["scale-ups above the limit"] += 1
            above = min(added, math.ceil(excess / (SPOT if name == "cheap" else ON_DEMAND)))
            unreliable_until = self._checker.unreliable_until
            self._above = [(g, at) for g, at in self._above if unreliable_until[g] < at]
            self._above += [(name, now)] * above
            if len(self._above) > len(self._lost):
                self._checker.broken.append(f"{name} grew to ${excess} above the limit")

    def _stop_faults(self):
        super()._stop_faults()
        self._world.scale("backlog", 0)
        self._world.configure(*self._unlimited)
        self._invoker.discard_warm_processes()
