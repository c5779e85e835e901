"""Gives tests the same groups and faults on either cloud."""

import math
from dataclasses import replace

from botocore.exceptions import ReadTimeoutError

from nodetide.model import keys
from nodetide.model.errors import TryLater
from nodetide.sandbox.aws.disruptions import REBOOT
from nodetide.sandbox.aws.moto_account import throttling
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.oci.pools import OUT_OF_CAPACITY, OciError

HEALTHY = NodeProfile()


class Cloud:
    """Every group's instances have four CPUs. Zones are numbered from 1."""

    def __init__(self, world):
        self.world = world
        self.managed = {}
        self._lagging_until = -math.inf
        self.taken = set()
        """The nodes whose instances the cloud reclaims, whatever nodetide does."""

    def add_group(self, name, size, *, zone=1, cheap=False, managed=True, node=HEALTHY):
        group = self._add_group(name, size, zone, cheap, managed, self.with_profile(node))
        if managed:
            self.managed[name] = group
        return group

    def with_profile(self, profile):
        """A test may replace this, to change every node's profile."""
        return profile

    def configure(self, *flags):
        """Once the groups are there."""
        self.world.configure(*self.flags, *flags)

    def lost_reply(self, call):
        return TryLater("no answer") if call.service == "kubernetes" else self._silence()

    def throttling(self, call):
        return TryLater("too many requests") if call.service == "kubernetes" else self._throttle()


class Aws(Cloud):
    name = "aws"
    flags = ()
    longest_lag = 25

    def __init__(self, fresh=False):
        super().__init__(EmbeddedWorld(fresh=fresh))

    def in_zone(self, zone):
        return {keys.ZONE: self.world.aws.region + _letter(zone)}

    def fail_launches(self, group, *, silently=False):
        group.launch_error = "" if silently else NO_CAPACITY

    def set_nodes(self, group, profile):
        group.node = self.with_profile(profile)

    def interrupt(self, instance, *, reclaim=True):
        self.world.aws.ec2.interrupt(instance, reclaim=reclaim)
        if reclaim:
            self.taken.add(instance.node_name)

    def schedule_reboot(self, instance, after):
        self.world.aws.ec2.schedule_maintenance(instance, after, REBOOT)

    def schedule_retirement(self, instance, after):
        self.world.aws.ec2.schedule_maintenance(instance, after)
        self.taken.add(instance.node_name)

    def keep_stopped(self, group):
        self.world.aws.call(
            "autoscaling",
            "SuspendProcesses",
            AutoScalingGroupName=group.name,
            ScalingProcesses=["HealthCheck", "ReplaceUnhealthy"],
        )

    def keeps_stopped(self, group):
        return "HealthCheck" in group.suspended

    def is_stopped(self, instance):
        return instance.ec2_state == "stopped"

    def stop(self, instance):
        self.world.aws.ec2.stop(instance)

    def start(self, instance):
        self.world.aws.ec2.start(instance)

    def delay_reads(self, seconds):
        if self.world.clock.now() >= self._lagging_until:
            self._lagging_until = self.world.clock.now() + seconds
            for group in self.managed.values():
                group.freeze_reads(seconds)

    def is_safe_to_lower(self, group, busy):
        return all(each.protected for each in group.members if each.node_name in busy)

    def leftovers(self, group):
        yield from (f"{each.instance_id} waits on {each.name}" for each in group.hooks.waiting)
        yield from (f"{each.id} is detached" for each in group.detached)
        yield from (f"{each.id} is protected" for each in group.instances if each.protected)

    def _add_group(self, name, size, zone, cheap, managed, node):
        return self.world.aws.add_group(
            name, size, zones=_letter(zone), spot=cheap, discoverable=managed, node=node
        )

    def _silence(self):
        return ReadTimeoutError(endpoint_url="autoscaling")

    def _throttle(self):
        return throttling()


class Oci(Cloud):
    """A cheap group is an instance pool, and any other a node pool. Two nodes are virtual."""

    name = "oci"

    def __init__(self, fresh=False):
        super().__init__(EmbeddedOciWorld(fresh=fresh))
        self.world.add_virtual_nodes(2)
        self._replies = {}
        self._serve, self.world.oci.api.serve = self.world.oci.api.serve, self._serve_with_lag

    @property
    def flags(self):
        return [f"--nodes={p.minimum}:{p.maximum}:{p.id}" for p in self.managed.values()]

    @property
    def longest_lag(self):
        """Where an arrival leaves the etag alone, only its work request guards a lower size."""
        return 25 if self.world.oci.quirks.arrivals_change_etag else 8

    def in_zone(self, zone):
        return {keys.ZONE: f"PHX-AD-{zone}"}

    def fail_launches(self, group, *, silently=False):
        group.launch_error = {} if silently else OUT_OF_CAPACITY

    def set_nodes(self, group, profile):
        group.blueprint = replace(group.blueprint, node=self.with_profile(profile))

    def interrupt(self, instance, *, reclaim=True):
        """OCI gives no false notice."""
        if instance.node_name not in self.taken:
            self.world.preempt(instance.id)
        self.taken.add(instance.node_name)

    def schedule_reboot(self, instance, after):
        self.world.oci.schedule_maintenance(instance, after, "REBOOT_MIGRATION")

    def schedule_retirement(self, instance, after):
        self.world.oci.schedule_maintenance(instance, after, "TERMINATE")
        self.taken.add(instance.node_name)

    def keep_stopped(self, group):
        """Every pool does."""

    def keeps_stopped(self, group):
        return True

    def is_stopped(self, instance):
        return instance.state == "STOPPED"

    def stop(self, instance):
        self.world.oci.stop(instance)

    def start(self, instance):
        self.world.oci.start(instance)

    def delay_reads(self, seconds):
        """For that long, a read is answered as it was the first time."""
        if self.world.clock.now() >= self._lagging_until:
            self._lagging_until, self._replies = self.world.clock.now() + seconds, {}

    def is_safe_to_lower(self, group, busy):
        return group.desired >= len(group.members)

    def leftovers(self, group):
        return (f"{each.job} is under way" for each in group.under_way)

    def _add_group(self, name, size, zone, cheap, managed, node):
        kind = "instancepool" if cheap else "nodepool"
        return self.world.oci.add_pool(
            name, size, kind=kind, domains=str(zone), preemptible=cheap, node=node
        )

    def _serve_with_lag(self, method, path, query, *rest):
        reply = self._serve(method, path, query, *rest)
        if method == "GET" and reply.status == 200 and self.world.clock.now() < self._lagging_until:
            return self._replies.setdefault((path, repr(query)), reply)
        return reply

    def _silence(self):
        return ConnectionResetError()

    def _throttle(self):
        return OciError(429, "TooManyRequests", "Too many requests for the tenancy.")


CLOUDS = {cloud.name: cloud for cloud in (Aws, Oci)}


def _letter(zone):
    return "abc"[zone - 1]
