"""The Cloud protocol on AWS.

Every group is resized through its Auto Scaling group, even if EKS manages it. EKS's
UpdateNodegroupConfig cannot name the node to remove, overrides PodDisruptionBudgets after a time
limit, and is asynchronous. A node group's desiredSize follows its Auto Scaling group after a delay.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.clouds.aws.api.failures import Rejected, ignoring
from nodetide.clouds.aws.cluster_access import cluster_access
from nodetide.clouds.aws.groups.asg import CLUSTER_TAG, cluster_named_by, tags_of
from nodetide.clouds.aws.groups.discovery import describe_one, discover, opts_out
from nodetide.clouds.aws.groups.drift import Drift
from nodetide.clouds.aws.groups.eks import Eks
from nodetide.clouds.aws.groups.hooks import Hooks
from nodetide.clouds.aws.groups.instances import read_launch_times, read_terminated
from nodetide.clouds.aws.groups.members import read_unit_weights, size_of
from nodetide.clouds.aws.groups.protection import set_protection
from nodetide.clouds.aws.groups.reading import read_ahead, read_group, read_pause
from nodetide.clouds.aws.groups.status import with_status
from nodetide.clouds.aws.groups.zonal_shifts import ZonalShifts
from nodetide.clouds.aws.prices import Quotes
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.clouds.aws.templates.what_if import default_machine
from nodetide.clouds.drift import READING_SECONDS
from nodetide.clouds.protocol import ClusterAccess, Location
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.model.groups import Fleet, Group, Hook, Machine, Price, Size, Transition
from nodetide.model.parallel import parallel_map
from nodetide.model.scoring import DEFAULT_SCORING
from nodetide.settings import Settings


class AwsCloud:
    terminations_per_call = 100

    def __init__(self, settings: Settings, clock: Clock, clients: Clients | None = None) -> None:
        self._settings = settings
        self._static = {static.id: static for static in settings.nodes}
        self._clients = clients or Clients(clock)
        self._catalog = Catalog(self._clients, on_eks=bool(settings.cluster_name))
        self._eks = Eks(self._catalog.cache)
        self._drift = Drift(settings, self._catalog, self._eks)
        self._hooks = Hooks(self._clients)
        self._quotes = Quotes(self._clients)
        self._shifts = ZonalShifts(self._catalog, self._eks)
        self._scoring = DEFAULT_SCORING
        self._cluster_names: dict[str, str] = {}
        self._clusters: dict[str, ClusterAccess] = {}

    def begin(self, deadline: float) -> None:
        self._clients.begin(deadline)

    def location(self) -> Location:
        return Location(self._clients.region)

    def read_fleet(self) -> Fleet:
        self._catalog.cache.start_reading()
        described, warnings = discover(self._settings, self._clients)
        self._drift.forget_stale(described)
        read_ahead(described, self._catalog, self._clients.readers)
        shifted, shifts = self._read_cluster(described)
        parts = parallel_map(partial(self._read_part, shifted), described, self._clients.readers)
        # Last, so that its calls cannot use up the time or the rate that scaling needs.
        with self._clients.within(READING_SECONDS):
            groups, drift_warnings = self._drift.read(
                [each for p in parts for each in p.groups], described
            )
        warnings += (*shifts, *(each for part in parts for each in part.warnings), *drift_warnings)
        return Fleet(
            tuple(groups),
            tuple(dict.fromkeys(warnings)),
            next((part.paused for part in parts if part.paused), None),
            self._scoring,
        )

    def read_size(self, group_id: str) -> Size:
        self._catalog.cache.start_reading()
        asg = describe_one(self._clients, group_id)
        return self._bounded(group_id, size_of(asg, read_unit_weights(asg, self._catalog)))

    def cluster_of(self, group_id: str) -> str:
        return self._cluster_names.get(group_id, "")

    def describe_cluster(self, name: str) -> ClusterAccess:
        if name not in self._clusters:
            self._clusters[name] = cluster_access(name, self._clients)
        return self._clusters[name]

    def read_launch_times(self, group_id: str, instance_ids: Sequence[str]) -> dict[str, float]:
        return read_launch_times(self._clients, group_id, instance_ids)

    def read_terminated(self, instance_ids: Sequence[str]) -> set[str]:
        return read_terminated(self._clients, instance_ids)

    def estimate_type(self, instance_type: str, like: Group) -> Machine:
        for hardware in self._catalog.hardware([instance_type.lower()]).values():
            return default_machine(hardware, like)
        raise BadInput(f"{self._clients.region} has no instance type {instance_type}")

    def grow(self, group_id: str, target: int) -> None:
        self._resize("grow", group_id, target)

    def shrink(self, group_id: str, target: int, version: str) -> None:
        """AWS has no conditional resize, so `version` is unused: scale-in protection guards it."""
        self._resize("shrink", group_id, target)

    def terminate(self, group_id: str, *instance_ids: str, replace: bool = False) -> None:
        first, *others = instance_ids
        subject = f"{len(instance_ids)} instances" if others else first
        batch = {"AutoScalingGroupName": group_id, "InstanceIds": list(instance_ids)}
        self._clients.attempt(
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            f"terminate {subject} of group {group_id}",
            ShouldDecrementDesiredCapacity=not replace,
            **(batch if others else {"InstanceId": first}),
        )

    def protect(self, group_id: str, instance_ids: Sequence[str], on: bool) -> None:
        set_protection(self._clients, group_id, instance_ids, on)

    def release(self, group_id: str, instance_id: str) -> None:
        with ignoring("is not part of Auto Scaling group", "is not in InService or Standby"):
            self._clients.attempt(
                "autoscaling:DetachInstances",
                f"detach {instance_id} from group {group_id}",
                AutoScalingGroupName=group_id,
                InstanceIds=[instance_id],
                ShouldDecrementDesiredCapacity=False,
            )

    def terminate_released(self, instance_id: str) -> None:
        try:
            self._clients.attempt(
                "ec2:TerminateInstances", f"terminate {instance_id}", InstanceIds=[instance_id]
            )
        except Rejected as error:
            if error.code != "InvalidInstanceID.NotFound":
                raise

    def set_hooks(self, group_id: str, hooks: Sequence[Hook]) -> None:
        self._hooks.set(group_id, hooks)

    def heartbeat(self, group_id: str, instance_id: str, transition: Transition) -> None:
        self._hooks.heartbeat(group_id, instance_id, transition)

    def complete_hook(self, group_id: str, instance_id: str, transition: Transition) -> None:
        self._hooks.complete(group_id, instance_id, transition)

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float = 0.0
    ) -> dict[str, Price]:
        return self._quotes.quote(groups, known, wait)

    def _read_cluster(self, described: Sequence[Json]) -> tuple[set[str], list[str]]:
        """Updates the scoring strategy, and returns the cluster's shifted zones and warnings."""
        of_groups = filter(None, (tags_of(asg).get(CLUSTER_TAG) for asg in described))
        name = self._settings.cluster_name or next(of_groups, "")
        if not (name and described):
            return set(), []
        # The last scoring stays. The zonal shifts warn of the same failed call.
        with suppress(TryLater, Refused):
            self._scoring = self._eks.scoring(name)
        return self._shifts.of_cluster(name)

    def _read_part(self, shifted: set[str], asg: Json) -> Fleet:
        """Reads one group as a Fleet, which is empty if the group opts out."""
        group, faults = read_group(asg, self._catalog, self._eks, self._clients.region)
        # EKS tags the Auto Scaling group as enabled, whatever the node group's own tags say.
        if opts_out(self._eks.last_node_group_tags(asg), self._settings):
            return Fleet()
        self._cluster_names[group.id] = cluster_named_by(asg)
        group, shifts = self._shifts.apply(group, asg, shifted)
        group, status_warnings = with_status(
            group, asg, self._catalog.cache, self._settings.cluster_name
        )
        pauses, pause_warnings = read_pause(asg, group, self._eks)
        warnings = (
            *faults,
            *shifts,
            *status_warnings,
            *pause_warnings,
            *self._bounds_warnings(group),
        )
        group = replace(group, size=self._bounded(group.id, group.size))
        return Fleet((group,), warnings, group.id if pauses else None)

    def _resize(self, verb: str, group_id: str, target: int) -> None:
        self._clients.attempt(
            "autoscaling:SetDesiredCapacity",
            f"{verb} group {group_id} to {target}",
            AutoScalingGroupName=group_id,
            DesiredCapacity=target,
            HonorCooldown=False,
        )

    def _bounded(self, group_id: str, size: Size) -> Size:
        """Narrows the bounds to those of --nodes. AWS would refuse a size outside its own."""
        static = self._static.get(group_id)
        if static is None:
            return size
        minimum, maximum = (
            min(max(bound, size.minimum), size.maximum)
            for bound in (static.minimum, static.maximum)
        )
        return replace(size, minimum=minimum, maximum=maximum)

    def _bounds_warnings(self, group: Group) -> list[str]:
        static, own = self._static.get(group.id), group.size
        if static is None or (own.minimum <= static.minimum and static.maximum <= own.maximum):
            return []
        used = self._bounded(group.id, own)
        return [
            f"group {group.id}: --nodes asks for {static.minimum} to {static.maximum}, but the "
            f"Auto Scaling group allows {own.minimum} to {own.maximum}; "
            f"using {used.minimum} to {used.maximum}"
        ]
