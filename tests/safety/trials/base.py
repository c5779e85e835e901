"""One seeded run of a cluster through random faults, after which it must converge.

The seed picks the flags, and at each of 120 steps the faults in `Trial._faults`: launches that
fail, nodes that join late or never, interruptions, reboots, stops, throttling, stale reads, lost
state, pauses, and an operator's taints, cordons and protections. invoker.py adds the faults of
processes, calls and events. Then the faults stop. Within a simulated hour every pod that can run
must run, and once the load has gone every group must return to its minimum, with nothing left over.

The other modules here each change the cluster and the flags, to try one feature. No trial has
standby, weighted groups or ProvisioningRequests; other tests cover those.
"""

import math
import random as jitter
from collections import Counter
from functools import partial
from random import Random

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.instances import NodeProfile
from nodetide.settings import to_arguments
from tests.safety.invariants import InvariantChecker
from tests.safety.invoker import LONG_STALL, Invoker
from tests.safety.protected import Protected
from tests.safety.turns import Turns
from tests.support.clouds import CLOUDS, HEALTHY
from tests.support.embedded import delete_config_map, put_config_map, scale_in

STEPS = 120

_PROVISION_SECONDS = 150
_FLAGS = (
    f"--max-node-provision-time={_PROVISION_SECONDS}s",
    "--initial-node-group-backoff-duration=1m",
    "--max-node-group-backoff-duration=2m",
    "--scale-down-unneeded-time=30s",
    "--scale-down-delay-after-add=30s",
    "--scale-down-delay-after-failure=30s",
    "--max-drain-parallelism=3",
    "--force-delete-unregistered-nodes",
    "--force-delete-failed-nodes",
)
_OPTIONAL_FLAGS = ("--watch-seconds=25", "--cordon-node-before-terminating=false")
_AWS_FLAGS = ("--terminate-hook", "--launch-hook", "--drain-on-rebalance")
_MOST_REPLICAS = {"big": 4, "web": 6, "db": 2, "pinned": 1}
_CLAIMS = {"resourceClaims": [{"name": "device", "resourceClaimName": "device"}]}
_OPERATORS_TAINT = "example.com/under-repair"
_CONVERGENCE_MINUTES = 60


class Trial:
    def __init__(self, cloud, seed):
        self.counts = Counter()
        """How often each thing happened."""
        self._random = random = Random(seed)
        jitter.seed(seed)
        self._cloud = CLOUDS[cloud]()
        self._world = world = self._cloud.world
        self._set_up()
        offered = (*_OPTIONAL_FLAGS, *(_AWS_FLAGS if cloud == "aws" else ()))
        chosen = [flag for flag in offered if random.random() < 0.5]
        world.configure(*_FLAGS, *self._cloud.flags, *chosen)

        if random.random() < 0.3:
            self._cloud.keep_stopped(self._general[1])
        self._protected = Protected(self._cloud, random)
        self._turns = Turns(world, random)
        self._checker = InvariantChecker(self._cloud, self._protected)
        self._invoker = Invoker(self._cloud, self._turns, random, self.counts, self._count)
        world.faults.before("*", self._before_call, times=math.inf)
        self._checker.watch()
        world.faults.after("*", self._invoker.after_call, times=math.inf)

    def run(self):
        with self._world:
            try:
                for _ in range(STEPS):
                    self._step()
                self._converge()
            finally:
                self._turns.close()
        return self.counts

    def _add_flags(self, *flags):
        self._world.configure(*to_arguments(self._world.settings), *flags)

    def _set_up(self):
        cloud, world, random = self._cloud, self._world, self._random
        if cloud.name == "oci":
            world.oci.quirks.arrivals_change_etag = random.random() < 0.5
            world.oci.quirks.deletions_overlap = random.random() < 0.5
        self._general = [
            cloud.add_group("cheap", (0, 1, 5), cheap=True),
            cloud.add_group("steady", (1, 2, 10)),
        ]
        cloud.add_group("foreign", (0, 1, 3), managed=False)
        # Its nodes turn out smaller than they look, and the next suits only a missing claim.
        cloud.add_group("small", (0, 0, 9), zone=2, node=NodeProfile(allocatable={"cpu": "2"}))
        cloud.add_group("devices", (0, 0, 9), zone=3)
        if cloud.name == "aws" and random.random() < 0.5:
            world.aws.add_hook(self._general[0], "someone-elses", heartbeat=60)

        general = {"nodeSelector": cloud.in_zone(1)}
        world.deploy("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
        world.deploy("claimant", on=world.node_names("steady")[:1], **_CLAIMS, **general)
        world.deploy("big", 1, cpu="3", **general)
        world.deploy("web", 3, cpu="700m", **general)
        world.deploy("db", kind="StatefulSet", terminationGracePeriodSeconds=70, **general)
        world.deploy("pinned", 0, annotations={keys.SAFE_TO_EVICT: "false"}, **general)
        world.apply(manifests.budget("web", maxUnavailable=1))
        if random.random() < 0.3:
            world.deploy("misfit", cpu="3", nodeSelector=cloud.in_zone(2))
            world.deploy("unknown", nodeSelector=cloud.in_zone(3), **_CLAIMS)

    # The faults

    def _faults(self):
        """Each fault, with its chance at every step."""
        return {
            self._change_load: 0.3,
            self._fail_launches: 0.05,
            self._break_nodes: 0.03,
            self._restore_launches: 0.12,
            self._interrupt: 0.06,
            self._delay_reads: 0.15,
            self._throttle: 0.04,
            self._lose_state: 0.03,
            self._taint_or_cordon: 0.04,
            self._protect: 0.08,
            self._lift_protections: 0.03,
            self._schedule_a_reboot: 0.03,
            self._pause: 0.02,
            self._break_a_dependency: 0.03,
            **({self._disturb_aws: 0.06} if self._cloud.name == "aws" else {}),
        }

    def _step(self):
        random = self._random
        for fault, chance in self._faults().items():
            if random.random() < chance:
                self.counts[fault.__name__.strip("_").replace("_", " ")] += 1
                # In the middle of an invocation, as often as not.
                self._world.clock.after(random.choice((0, random.uniform(0, 10))), fault)
        self._invoke(
            invocations=random.choice((1, 1, 1, 2)), seconds=random.choice((2, 10, 10, 20, 30))
        )

    def _invoke(self, invocations, seconds):
        self._invoker.invoke(invocations)
        self._turns.sleep(seconds)
        self._checker.check()
        self.counts["voluntary evictions"] = self._checker.evictions.checked
        self._check_scale_ups()
        self._world.faults.writes.clear()

    def _change_load(self):
        app = self._random.choice(list(_MOST_REPLICAS))
        self._world.scale(app, self._random.randint(0, _MOST_REPLICAS[app]))

    def _fail_launches(self):
        group = self._random.choice(self._general)
        self._cloud.fail_launches(group, silently=self._random.random() < 0.3)
        self._checker.unreliable_until[group.name] = math.inf

    def _break_nodes(self):
        """They never join, or only at about the time when they time out."""
        group = self._random.choice(self._general)
        late = NodeProfile(join_seconds=_PROVISION_SECONDS + self._random.uniform(-20, 30))
        self._cloud.set_nodes(group, self._random.choice((NodeProfile(joins=False), late)))
        self._checker.unreliable_until[group.name] = math.inf

    def _restore_launches(self):
        unreliable_until = self._checker.unreliable_until
        for group in self._general:
            group.launch_error = None
            self._cloud.set_nodes(group, HEALTHY)
            if all(each.node == self._cloud.with_profile(HEALTHY) for each in group.members):
                recovered = self._world.clock.now() + 2 * _PROVISION_SECONDS
                unreliable_until[group.name] = min(unreliable_until[group.name], recovered)

    def _interrupt(self):
        if instance := self._some_instance():
            self._protected.ending.add(instance.node_name)
            self._cloud.interrupt(instance, reclaim=self._random.random() < 0.85)

    def _disturb_aws(self):
        instance, aws = self._some_instance(), self._world.aws
        if instance is None:
            return
        group, what = aws.groups[instance.group], self._random.randrange(3)
        if what == 0:
            aws.ec2.recommend_rebalance(instance)
        elif what == 1:
            after = self._random.choice((600, 86_400))
            self._cloud.schedule_retirement(instance, after)
            if after == 600 and not self._cloud.keeps_stopped(group):
                self._protected.ending.add(instance.node_name)
        elif "nodetide-terminate" in group.hooks.defined and group.desired > group.minimum:
            self._protected.ending.add(instance.node_name)
            scale_in(self._world, instance)

    def _protect(self):
        if instance := self._some_instance():
            (group,) = (each for each in self._general if instance in each.members)
            self._protected.add_to(instance, group)

    def _lift_protections(self):
        self._protected.lift_all()

    def _schedule_a_reboot(self):
        if instance := self._some_instance():
            self._cloud.schedule_reboot(instance, self._random.choice((120, 600, 86_400)))

    def _pause(self):
        world = self._world
        put_config_map(world, keys.PAUSE_CONFIG_MAP)
        resume = partial(delete_config_map, world, keys.PAUSE_CONFIG_MAP)
        world.clock.after(self._random.uniform(10, 150), resume)

    def _break_a_dependency(self):
        """One list, or the writing of the state, fails for a while."""
        cluster, seconds = self._world.cluster, self._random.uniform(10, 150)
        if kind := self._random.choice(("jobs", "persistentvolumes", "csinodes", None, None)):
            cluster.unreadable = {kind}
            self._world.clock.after(seconds, lambda: setattr(cluster, "unreadable", set()))
        else:
            self._invoker.state_unwritable_until = self._world.clock.now() + seconds
            self._excuse_repeated_scale_ups(seconds + 60)

    def _delay_reads(self):
        self._cloud.delay_reads(self._random.uniform(1, self._cloud.longest_lag))

    def _throttle(self):
        self._invoker.throttled_until = self._world.clock.now() + self._random.uniform(5, 60)

    def _lose_state(self):
        self._checker.note_state_loss()
        delete_config_map(self._world, "nodetide-state")
        self._excuse_repeated_scale_ups(60)

    def _excuse_repeated_scale_ups(self, seconds):
        """Only the state knew of the scale-ups that a stale read does not show yet."""
        until, unreliable_until = self._world.clock.now() + seconds, self._checker.unreliable_until
        unreliable_until.update({name: max(at, until) for name, at in unreliable_until.items()})

    def _taint_or_cordon(self):
        """An operator taints or cordons a node, and removes the last such taint or cordon."""
        api, checker, instance = self._world.api, self._checker, self._some_instance()
        for name in [*checker.operators_taints, *checker.operators_cordons]:
            if node := api.get("nodes", name):
                kept = [
                    each
                    for each in node["spec"].get("taints", ())
                    if each["key"] != _OPERATORS_TAINT
                ]
                uncordon = {"unschedulable": None} if name in checker.operators_cordons else {}
                api.patch("nodes", name, {"spec": {"taints": kept, **uncordon}})
        checker.operators_taints, checker.operators_cordons = {}, set()
        node = instance and api.get("nodes", name := instance.node_name)
        if not node:
            return
        if node["spec"].get("unschedulable") or self._random.random() < 0.5:
            taint = {"key": _OPERATORS_TAINT, "effect": "NoSchedule"}
            api.patch("nodes", name, {"spec": {"taints": [*node["spec"].get("taints", ()), taint]}})
            checker.operators_taints[name] = _OPERATORS_TAINT
        else:
            api.patch("nodes", name, {"spec": {"unschedulable": True}})
            checker.operators_cordons.add(name)

    def _some_instance(self):
        """Never a new one: nodetide would learn its taints as part of the group's node template."""
        settled = self._world.clock.now() - 180
        members = (each for group in self._general for each in group.members)
        running = [each for each in members if each.powered and each.in_service_at < settled]
        return self._random.choice(running) if running else None

    def _count(self, result):
        self.counts["passes"] += 1
        done = (type(action).__name__ for action, status, *_ in result.results if status == "done")
        self.counts.update(done)

    def _before_call(self, call):
        self._checker.note_attempt(call)
        self._invoker.before_call(call)

    # Checking

    def _check_scale_ups(self):
        groups = self._cloud.managed
        assert groups["devices"].launched == [], "rule 5: a node was added for a missing claim"
        trials = len(groups["small"].launched)
        assert trials <= 1 + self.counts["lose state"], (
            f"rule 4: {trials} nodes for a pod that fits none"
        )

    def _stop_faults(self):
        self._turns.sleep(LONG_STALL)
        self._invoker.faults_stopped = True
        self._protected.lift_all()
        self._restore_launches()

    def _converge(self):
        world = self._world
        self._stop_faults()
        # With no node of ours at all, nodetide rightly trusts no instance to be stray.
        world.scale("big", _MOST_REPLICAS["big"])
        self._await_convergence(
            lambda: [
                f"{pod.key} is not running" for pod in self._pods_that_can_run() if not pod.ready
            ]
        )
        self._stop_workloads()
        self._await_convergence(
            lambda: [
                f"{name} is still at {group.desired}"
                for name, group in self._cloud.managed.items()
                if group.desired > group.minimum
            ]
        )

    def _stop_workloads(self):
        for app in (*_MOST_REPLICAS, "claimant"):
            self._world.scale(app, 0)

    def _pods_that_can_run(self):
        return [pod for app in _MOST_REPLICAS for pod in self._world.pods(app)]

    def _await_convergence(self, unfinished):
        end = self._world.clock.now() + _CONVERGENCE_MINUTES * 60
        while left := [*unfinished(), *self._checker.leftovers()]:
            assert self._world.clock.now() < end, f"no convergence: {left}"
            self._protected.start_stopped(self._general)
            self._invoke(invocations=1, seconds=30)
            self._checker.check_progress()
