"""Simulates an Auto Scaling group over time: launches, scale-in, rebalancing and its warm pool."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from nodetide.model.clock import Clock
from nodetide.sandbox.aws.activity_log import ActivityLog
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.instances import STOPS, SimulatedInstance
from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.aws.lifecycle_hooks import LAUNCHING, TERMINATING, LifecycleHooks
from nodetide.sandbox.aws.moto_account import MotoAccount, invalid
from nodetide.sandbox.instances import NodeProfile, Termination
from nodetide.sandbox.objects import Json

NO_CAPACITY = (
    "We currently do not have sufficient capacity in the Availability Zone you requested. "
    "Launching EC2 instance failed."
)
_RETRY_SECONDS = 60
_NEXT_ZONE_SECONDS = 30
_ROOT_VOLUME_SECONDS = 90
_WARM_WAIT = "Warmed:Pending:Wait"


@dataclass(frozen=True)
class Delays:
    reaction: float = 5
    """From a change of desired capacity until instances are launched or picked for termination."""
    pending: float = 15
    terminating: float = 30
    """How long a terminated instance stays listed."""
    health_check: float = 60
    """From EC2 stopping or terminating an instance until its group notices."""


class ScalingGroup:
    """Its sizes and instances. Tests control it by setting the public attributes."""

    def __init__(
        self,
        name: str,
        moto: MotoAccount,
        launcher: Launcher,
        events: EventQueue,
        clock: Clock,
        delays: Delays,
    ) -> None:
        self.name = name
        self.minimum = self.desired = self.maximum = 0
        self.instances: list[SimulatedInstance] = []
        """Oldest first."""
        self.detached: list[SimulatedInstance] = []
        self.warm: list[SimulatedInstance] = []
        self.hooks = LifecycleHooks(name, events, clock)
        self._log = ActivityLog(name, events, clock)
        self.activities = self._log.entries
        self.terminations: list[Termination] = []
        self.launched: list[SimulatedInstance] = []

        self.delays = delays
        self.node = NodeProfile()
        self.launch_error: str | None = None
        """Launches fail with this message in a scaling activity, or silently if it is empty."""
        self.launches_left = 0
        """How many more succeed before `launch_error` applies."""
        self.zone_errors: dict[str, str] = {}
        """Launches in these zones fail with that message."""
        self.shifted_zone: str | None = None
        """Nothing is launched there, and zones are not evened out meanwhile."""
        self.policies: Json = {}
        """Parts of its description that moto does not keep."""
        self.launches_from: Json = {}
        """Its LaunchTemplate or MixedInstancesPolicy, in place of the one that it began with."""
        self.next_zones: list[str] = []
        """Where the next launches land, in place of the zone with the fewest instances."""
        self.next_types: list[str] = []
        self.next_nodes: list[NodeProfile] = []
        self.capacity_rebalance = False
        self.warm_pool: Json | None = None
        """As PutWarmPool sets it."""
        self.refreshes: list[Json] = []
        """Newest first. Any status but InProgress keeps a refresh from going on."""
        self.node_group_repairs = False
        self.node_group_status = "ACTIVE"
        """What EKS says, if this is a managed node group's."""

        self._moto = moto
        self._launcher = launcher
        self._clock = clock
        self._events = events
        self._acts_at = 0.0
        self._overshot_to = 0
        """AWS keeps what a heavy launch brings beyond the desired capacity, until that falls."""
        self._outdated: list[SimulatedInstance] = []
        self._failed_zones: set[str] = set()
        self._noted: set[str] = set()
        self._stale: Json = {}
        self._stale_until = -math.inf

    @property
    def configuration(self) -> Json:
        reply = self._moto.call(
            "autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=[self.name]
        )
        described: Json = reply["AutoScalingGroups"][0] | self.launches_from
        return described

    @property
    def members(self) -> list[SimulatedInstance]:
        return [instance for instance in self.instances if instance.counts]

    @property
    def delivered(self) -> int:
        return sum(instance.units for instance in self.members)

    @property
    def machines(self) -> list[SimulatedInstance]:
        """All that it has launched and that still exist, in the group or not."""
        return [*self.instances, *self.detached, *self.warm]

    @property
    def suspended(self) -> set[str]:
        return {each["ProcessName"] for each in self.configuration.get("SuspendedProcesses", ())}

    def zone_counts(self) -> dict[str, int]:
        units: Counter[str] = Counter()
        for instance in self.members:
            units[instance.zone] += instance.units
        return {zone: units[zone] for zone in self.configuration["AvailabilityZones"]}

    def describe(self) -> Json:
        if self._clock.now() < self._stale_until:
            return self._stale
        warm = {"WarmPoolConfiguration": self.warm_pool, "WarmPoolSize": len(self.warm)}
        configuration, zone_ids = self.configuration, self._launcher.zone_ids()
        return {
            **configuration,
            "MinSize": self.minimum,
            "DesiredCapacity": self.desired,
            "MaxSize": self.maximum,
            "AvailabilityZoneIds": [zone_ids[zone] for zone in configuration["AvailabilityZones"]],
            "Instances": [instance.describe() for instance in self.instances],
            "CapacityRebalance": self.capacity_rebalance,
            **self.policies,
            **(warm if self.warm_pool else {}),
        }

    def freeze_reads(self, seconds: float) -> None:
        """For that long it is described as it is now, while writes still take effect."""
        self._stale, self._stale_until = self.describe(), self._clock.now() + seconds

    def set_desired(self, desired: int) -> None:
        if desired > self.maximum:
            raise invalid(
                f"New SetDesiredCapacity value {desired} is above max value {self.maximum} "
                "for the AutoScalingGroup."
            )
        if desired < self.minimum:
            raise invalid(
                f"New SetDesiredCapacity value {desired} is below min value {self.minimum} "
                "for the AutoScalingGroup."
            )
        self.resize(self.minimum, desired, self.maximum)

    def resize(self, minimum: int, desired: int, maximum: int) -> None:
        if not minimum <= desired <= maximum:
            raise invalid(
                f"Desired capacity:{desired} must be between the specified min size:{minimum} "
                f"and max size:{maximum}"
            )
        if desired != self.desired:
            self._acts_at = self._clock.now() + self.delays.reaction
        if desired < self.desired:
            self._overshot_to = 0
        self.minimum, self.desired, self.maximum = minimum, desired, maximum

    def terminate(self, instance: SimulatedInstance, *, decrement: bool) -> Json:
        if decrement:
            if self.desired - instance.units < self.minimum:
                raise invalid(
                    f"Currently, desiredSize equals minSize ({self.minimum}). Terminating instance "
                    "without replacement will violate group's min size constraint. Either set "
                    "shouldDecrementDesiredCapacity flag to false or lower group's min size."
                )
            self.desired -= instance.units
            self._overshot_to = 0
        self._acts_at = self._clock.now() + self.delays.reaction
        return self._end(instance, "requested")

    def detach(self, instances: list[SimulatedInstance], *, decrement: bool) -> list[Json]:
        if decrement:
            units = sum(each.units for each in instances)
            self.resize(self.minimum, self.desired - units, self.maximum)
        for instance in instances:
            instance.state, instance.protected = "Detached", False
            self.instances.remove(instance)
            self.detached.append(instance)
        self._acts_at = self._clock.now() + self.delays.reaction
        return [self._log.record(f"Detaching EC2 instance: {each.id}") for each in instances]

    def end_detached(self, instance: SimulatedInstance) -> None:
        if self._clock.now() < instance.dies_at:
            instance.dies_at, instance.dies_of = self._clock.now(), "requested"

    def fill(self, age: float) -> None:
        """Delivers the desired capacity at once, as if it had been launched `age` seconds ago."""
        while self.delivered < self.desired:
            self._launch(self._clock.now() - age).state = "InService"
            self._overshot_to = self.delivered

    def launch_late(self) -> SimulatedInstance:
        """A launch that was under way succeeds just now, whatever `launch_error` says."""
        return self._launch(self._clock.now() + self.delays.pending)

    def refresh(self, desired: Json | None = None) -> None:
        """An instance refresh: ends each present member once the group is whole and in service.

        Launches follow the `desired` configuration at once, and the group only on success.
        """
        self._outdated = self.members
        self.refreshes.insert(0, {"Status": "InProgress", "DesiredConfiguration": desired or {}})

    def replace_root_volume(self, instance: SimulatedInstance) -> None:
        """One step of an instance refresh with that strategy. Both hooks see it, and it stays."""
        instance.state = "ReplacingRootVolume:Wait"
        self.hooks.hold(instance.id, TERMINATING)

    # What happens as time passes

    def step(self) -> None:
        now = self._clock.now()
        self.hooks.step()
        if self.capacity_rebalance and self.hooks.has(TERMINATING):
            for instance in (each for each in self.members if each.interrupted):
                self._end(instance, "capacity-rebalance")
        for instance in self.machines:
            if now >= instance.dies_at:
                self._lose(instance, now)
        for instance in self.warm:
            if instance.state == _WARM_WAIT and self.hooks.verdict(instance.id):
                self._settle_in_pool(instance)
        if now >= self._acts_at:
            self._converge(now)
        for instance in list(self.instances):
            if instance.state != "InService" or not instance.healthy:
                self._advance(instance, now)

    def _lose(self, instance: SimulatedInstance, now: float) -> None:
        if not instance.dead and instance.ended_at is None:
            is_gone = instance.dies_of not in STOPS
            if is_gone or not self.suspended & {"HealthCheck", "ReplaceUnhealthy", "Terminate"}:
                self._note_termination(instance, instance.dies_of)
            for state in ("shutting-down", "terminated") if is_gone else ("stopped",):
                self._events.emit_state(instance.id, state)
        instance.dead = True
        if instance not in self.instances:
            if now >= instance.dies_at + self.delays.terminating:
                (self.warm if instance in self.warm else self.detached).remove(instance)
                instance.state = "Terminated"
        elif now >= instance.dies_at + self.delays.health_check:
            instance.healthy &= "HealthCheck" in self.suspended

    def _advance(self, instance: SimulatedInstance, now: float) -> None:
        verdict = self.hooks.verdict(instance.id)
        replaces = not self.suspended & {"ReplaceUnhealthy", "Terminate"}
        if instance.counts and not instance.healthy and replaces:
            self._discard(instance, "unhealthy", "Instance became unhealthy.")
        elif instance.state == "Pending" and now >= instance.in_service_at:
            self._boot(instance)
        elif instance.state == "Pending:Wait" and verdict == "ABANDON":
            self._discard(instance, "abandoned", "The launch's lifecycle action was abandoned.")
        elif instance.state == "Pending:Wait" and verdict:
            self._enter_service(instance)
        elif instance.state == "ReplacingRootVolume:Wait" and verdict:
            instance.state = "ReplacingRootVolume:Proceed"
            instance.restarting_until = now + _ROOT_VOLUME_SECONDS + instance.node.join_seconds
        elif instance.state == "ReplacingRootVolume:Proceed":
            if now >= instance.restarting_until - instance.node.join_seconds:
                self._boot(instance)
        elif instance.state == "Terminating:Wait" and verdict:
            self._shut_down(instance)
        elif instance.ended_at is not None and now >= instance.ended_at + self.delays.terminating:
            instance.state = "Terminated"
            self.instances.remove(instance)
            if not instance.dead:
                self._events.emit_state(instance.id, "terminated")
            self._log.announce("Terminate Successful", instance.id)

    def _boot(self, instance: SimulatedInstance) -> None:
        if self.hooks.hold(instance.id, LAUNCHING, "WarmPool" if instance.was_warm else "EC2"):
            instance.state = "Pending:Wait"
        else:
            self._enter_service(instance)

    def _enter_service(self, instance: SimulatedInstance) -> None:
        instance.state = "InService"
        self._log.announce("Launch Successful", instance.id)

    def _discard(self, instance: SimulatedInstance, cause: str, message: str) -> None:
        if instance.state != "InService":
            self._log.fail_launch(message, instance.id)
        self._end(instance, cause)

    # Matching the desired capacity

    def _converge(self, now: float) -> None:
        if not (self.instances or self.desired or self.warm_pool):
            return
        suspended = self.suspended
        leaving = [each for each in self.members if each.at_risk and self.capacity_rebalance]
        # Capacity Rebalancing launches first, and may pass the maximum by a tenth to do so.
        ceiling = self.maximum + max(self.desired // 10, 1)
        wanted = min(self.desired + sum(each.units for each in leaving), ceiling)
        if self.delivered < wanted and "Launch" not in suspended:
            self._scale_out(wanted, now)
        if self.warm_pool and "Launch" not in suspended and self.delivered <= self.desired:
            self._warm_up(self.warm_pool, now)
        if self.delivered < self.desired or "Terminate" in suspended:
            return
        if leaving:
            self._end_replaced(leaving)
            return
        self._scale_in()
        if self._refresh and not suspended & {"InstanceRefresh", "Launch"}:
            self._refresh_next()
        if not (suspended & {"AZRebalance", "Launch"} or self.shifted_zone):
            self._rebalance(now)

    def _scale_out(self, wanted: int, now: float) -> None:
        while self.delivered < wanted:
            if ready := [each for each in self.warm if each.state != _WARM_WAIT]:
                self._leave_pool(ready[0], now)
            elif self.zone_errors and (zone := self._next_zone()) in self.zone_errors:
                self._fail_in(zone, now)
                return
            elif self.launch_error is None:
                self._launch(now + self.delays.pending)
            elif self.launches_left:
                self.launches_left -= 1
                self._launch(now + self.delays.pending)
            else:
                if self.launch_error:
                    self._log.fail_launch(self.launch_error)
                    self._acts_at = now + _RETRY_SECONDS
                return
        self._overshot_to = self.delivered if self.delivered > wanted else 0

    def _next_zone(self) -> str:
        counts = self.zone_counts()
        failed = self._failed_zones & self.zone_errors.keys()
        return min(counts, key=lambda n: (n == self.shifted_zone, n in failed, counts[n]))

    def _fail_in(self, zone: str, now: float) -> None:
        """By default the next launch is tried in another zone."""
        self._log.fail_launch(self.zone_errors[zone], zone=zone)
        distribution = self.policies.get("AvailabilityZoneDistribution", {})
        if distribution.get("CapacityDistributionStrategy") != "balanced-only":
            self._failed_zones.add(zone)
        self._acts_at = now + _NEXT_ZONE_SECONDS

    # The warm pool

    def _warm_up(self, pool: Json, now: float) -> None:
        prepared = pool.get("MaxGroupPreparedCapacity", -1)
        size = max(pool["MinSize"], (self.maximum if prepared < 0 else prepared) - self.desired)
        while len(self.warm) < size and self.launch_error is None:
            instance = self._new_instance(now)
            self._log.record(f"Launching a new EC2 instance into warm pool: {instance.id}")
            self.warm.append(instance)
            self._enter_pool(instance, LAUNCHING)
        self.warm[size:] = [each for each in self.warm[size:] if each.state == _WARM_WAIT]

    def _enter_pool(self, instance: SimulatedInstance, transition: str) -> None:
        if self.hooks.hold(instance.id, transition, to="WarmPool"):
            instance.state = _WARM_WAIT
        else:
            self._settle_in_pool(instance)

    def _settle_in_pool(self, instance: SimulatedInstance) -> None:
        assert self.warm_pool
        instance.state = f"Warmed:{self.warm_pool['PoolState']}"

    def _leave_pool(self, instance: SimulatedInstance, now: float) -> None:
        was_running, instance.was_warm = instance.powered, True
        self.warm.remove(instance)
        self.instances.append(instance)
        self._log.record(f"Launching a new EC2 instance from warm pool: {instance.id}")
        if was_running:
            self._boot(instance)
        else:
            instance.state, instance.in_service_at = "Pending", now + self.delays.pending
            instance.launched_at = now

    # Auto Scaling's own reasons to terminate an instance

    def _end_replaced(self, leaving: list[SimulatedInstance]) -> None:
        for instance in leaving:
            others = [e for e in self.members if e is not instance and e.state == "InService"]
            if sum(each.units for each in others) >= self.desired:
                self._end(instance, "capacity-rebalance")

    @property
    def _refresh(self) -> Json:
        return next((each for each in self.refreshes if each["Status"] == "InProgress"), {})

    def _refresh_next(self) -> None:
        self._outdated = [each for each in self._outdated if each.counts]
        if any(each.state != "InService" for each in self.instances):
            return
        if self._outdated:
            self._end(self._outdated.pop(0), "refresh")
        else:
            self.launches_from |= self._refresh["DesiredConfiguration"]
            ended_at = datetime.fromtimestamp(self._clock.now(), UTC)
            self._refresh.update(Status="Successful", EndTime=ended_at)

    def _scale_in(self) -> None:
        """Oldest first within the fullest zone, and never to below the desired capacity."""
        if self.delivered <= self._overshot_to:
            return
        while (excess := self.delivered - self.desired) > 0:
            spare = [each for each in self.members if not each.protected and each.units <= excess]
            if not spare:
                return
            counts = self.zone_counts()
            self._end(max(spare, key=lambda each: counts.get(each.zone, 0)), "scale-in")

    def _rebalance(self, now: float) -> None:
        if self.delivered < 2:
            return
        counts = self.zone_counts()
        fullest = max(counts, key=counts.__getitem__)
        gap = counts[fullest] - min(counts.values())
        if gap < 2 or self.launch_error is not None or self.zone_errors:
            return
        members = self.members
        movable = [e for e in members if e.zone == fullest and e.units < gap and not e.protected]
        if movable and all(each.state == "InService" for each in members):
            self._launch(now + self.delays.pending)
            self._end(movable[0], "rebalance")

    # Launching and terminating one instance

    def _launch(self, in_service_at: float) -> SimulatedInstance:
        instance = self._new_instance(in_service_at)
        self.instances.append(instance)
        self._log.record(f"Launching a new EC2 instance: {instance.id}")
        return instance

    def _new_instance(self, in_service_at: float) -> SimulatedInstance:
        zone = self.next_zones.pop(0) if self.next_zones else self._next_zone()
        type_name = self.next_types.pop(0) if self.next_types else None
        node = self.next_nodes.pop(0) if self.next_nodes else self.node
        configuration = self.configuration | self._refresh.get("DesiredConfiguration", {})
        instance = self._launcher.launch(configuration, zone, type_name, node, in_service_at)
        instance.protected = configuration.get("NewInstancesProtectedFromScaleIn", False)
        instance.launched_at = min(in_service_at, self._clock.now())
        self.launched.append(instance)
        return instance

    def _end(self, instance: SimulatedInstance, cause: str) -> Json:
        reuses = (self.warm_pool or {}).get("InstanceReusePolicy", {}).get("ReuseOnScaleIn")
        if reuses and cause in ("scale-in", "requested") and self.delivered > self.desired:
            self.instances.remove(instance)
            self.warm.insert(0, instance)
            self._enter_pool(instance, TERMINATING)
            return self._log.record(f"Moving EC2 instance to warm pool: {instance.id}")
        self._note_termination(instance, cause)
        if self.hooks.hold(instance.id, TERMINATING):
            instance.state = "Terminating:Wait"
        else:
            self._shut_down(instance)
        return self._log.record(f"Terminating EC2 instance: {instance.id}")

    def _shut_down(self, instance: SimulatedInstance) -> None:
        instance.state, instance.ended_at = "Terminating", self._clock.now()
        if not instance.dead:
            self._events.emit_state(instance.id, "shutting-down")

    def _note_termination(self, instance: SimulatedInstance, cause: str) -> None:
        if instance.id not in self._noted:
            self._noted.add(instance.id)
            self.terminations.append(Termination(self._clock.now(), self.name, instance.id, cause))
