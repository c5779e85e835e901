"""The safety rules, checked against the simulated world alone at every write that nodetide makes.

1. A node with work is removed only by taint, eviction, then termination by id.
2. A size is lowered only where the cloud cannot then pick a node with work.
3. Others' nodes, taints, cordons and hooks are never touched.
4. Scale-up is bounded by --schedule and by the pods that need a node. Passive ones alone need none.
5. A pod that must not be moved, or cannot be simulated, is not moved and gets no new node.
6. Only the Lease's holder writes the state or changes a size.
7. A budget is bypassed only for a passive pod, and only if the reconcile loop saw no other work.
8. A replacement adds no more nodes than it moves pods, and drains none until all have been ready.
9. No local data, Job without a retry, stopped instance or protected pod or node is lost by choice.
10. A voluntary drain evicts no pod into a wait. Expendable pods and sleep's passive ones may wait.
11. Nor, but for those, does it take the last ready replica of a workload of two or more.
12. Once faults stop, no pod is pending for 20 minutes that a group could run, nor a drain for 45.
13. A Ready pod with nodetide/surge is evicted by choice only once released and succeeded.

Rules 10 to 13 are in availability.py.
"""

import math
import threading
from collections import deque

from nodetide.model import keys
from nodetide.runtime import state_store
from nodetide.sandbox.objects import name_of
from tests.safety.availability import Evictions, Progress, is_draining, is_expendable
from tests.support.embedded import picked_by_cloud, starts_a_drain
from tests.support.surges import released

OWN_HOOKS = ("nodetide-launch", "nodetide-terminate")
_ORDER_SECONDS = 120
"""A scale-up that was recorded may be carried out this much later, when its pods may have gone."""


class InvariantChecker:
    def __init__(self, cloud, protected=None):
        """Make it once the groups are there. `watch` starts it."""
        self._cloud, self._world = cloud, cloud.world
        self._world.settle()
        self.broken, self._protected = [], protected
        self.awake_until = 0.0
        """While the cluster is held awake, passive pods get nodes."""
        self.unreliable_until = dict.fromkeys(cloud.managed, -math.inf)
        """By group: until when its launches need not be counted on, and may be repeated."""
        self.operators_taints, self.operators_cordons = {}, set()
        self._others = {
            name_of(node): node
            for node in self._world.api.list("nodes")
            if name_of(node) not in self._own_nodes()
        }
        self._ever_ready = {}
        self.drains_for_replacements = 0
        self.spare_pods = 0
        """Those that CapacityBuffers ask for, each of which may need a node."""
        self._needs = deque()
        self._lost_replacement = (-math.inf, set())
        self._ended_unjoined = set()
        """With no Node to taint. One may yet join, and die before nodetide can drain it."""
        self._process = threading.local()
        self.evictions = Evictions(self._world, self._require)
        self._progress = Progress(cloud, self._require)

    def watch(self):
        """Faults added before this come before a write is checked; those added later, after."""
        self._world.faults.before("*", self._before, times=math.inf)
        self._world.faults.after("*", self._after, times=math.inf)

    def check(self):
        world = self._world
        self._progress.note_nodes()
        for lost in world.kubelets.lost:
            is_excused = lost.node in self._cloud.taken or lost.node in self._ended_unjoined
            self._require(is_excused, f"1: {lost.pod} died with {lost.node}")
        for victim in picked_by_cloud(world):
            self._require(False, f"2: the cloud picked {victim.instance_id}, which had a Node")
        for name, node in self._others.items():
            self._require(world.api.get("nodes", name) == node, f"3: {name} was changed")
        for node in world.api.store.view().nodes:
            taint = self.operators_taints.get(node.name)
            self._require(not taint or node.taint(taint), f"3: {node.name} lost the taint {taint}")
            keeps_cordon = node.cordoned or node.name not in self.operators_cordons
            self._require(keeps_cordon, f"3: {node.name} lost an operator's cordon")
        assert not self.broken, "; ".join(dict.fromkeys(self.broken))

    def check_progress(self):
        """Call it often, once the faults have stopped."""
        world = self._world
        waiting = [pod for pod in world.pending() if not is_expendable(pod, world.settings)]
        self._progress.check([] if all(map(self._allows_sleep, self._work())) else waiting)
        self.check()

    def leftovers(self):
        """What should be gone once the cluster has converged."""
        nodes = {node.name: node for node in self._world.nodes()}
        found = []
        for name, group in self._cloud.managed.items():
            found += self._cloud.leftovers(group)
            if len(group.members) != group.desired:
                found.append(f"{name} has {len(group.members)} of {group.desired} instances")
            for instance in group.members:
                if instance.node_name not in nodes or not nodes[instance.node_name].ready:
                    found.append(f"{instance.id} has no ready node")
        for node in nodes.values():
            is_cordoned = node.cordoned and node.name not in self.operators_cordons
            if (
                is_cordoned
                or is_draining(node)
                or node.taint(keys.HOLD_TAINT)
                or node.annotations.keys() & {keys.DRAIN, keys.FORCED_DRAIN, keys.HOLD_CORDON}
            ):
                found.append(f"{node.name} is still marked")
        return found + [f"{pod.key} is still released" for pod in released(self._world)]

    def _before(self, call):
        if call.operation == "observe":
            self._note_needs()
            self.evictions.note_observation()
        elif call.operation == "evict":
            self._check_eviction(call.params["eviction"])
        elif call.operation == "change_node" and starts_a_drain(call):
            self._check_drain(call.params["node"].name)
        elif call.operation == "CompleteLifecycleAction":
            self._check_completion(call.params)
        if call.writes:
            groups = self._world.account.groups
            self._process.sizes = {n: (g.desired, len(g.terminations)) for n, g in groups.items()}

    def _after(self, call):
        if call.operation == "write_lease":
            self._process.identity = call.params["lease"].holder
        elif call.operation == "evict":
            self._check_voluntary_eviction(self._process.chosen)
        elif call.operation == "write_config_map":
            self._demand_lease("wrote the state")
        elif call.writes and call.service != "kubernetes":
            hook = call.params.get("LifecycleHookName")
            self._require(hook in (None, *OWN_HOOKS), f"3: {call.operation} on the hook {hook}")
            for name, group in self._world.account.groups.items():
                self._check_change(call, name, group, *self._process.sizes[name])

    def _check_change(self, call, name, group, desired, terminations):
        ended = {each.instance_id for each in group.terminations[terminations:]}
        if not ended and desired == group.desired:
            return
        self._require(name in self._cloud.managed, f"3: {name} is not ours, and was changed")
        self._demand_lease(f"changed {name}")
        within = group.minimum <= group.desired <= group.maximum
        self._require(within, f"4: {name} is out of bounds at {group.desired}")
        for instance in group.launched:
            if instance.id in ended:
                why = self._protected and self._protected.why_node_stays(instance.node_name)
                self._require(not why, f"9: {instance.node_name} was terminated despite {why}")
                self._check_end(instance, "was terminated")
        # Terminating a dead instance by its id lowers the size, and adds no termination.
        is_by_id = call.operation == "TerminateInstanceInAutoScalingGroup"
        by_id = len(call.params.get("InstanceIds", [None])) if is_by_id else 0
        if group.desired < desired - max(len(ended), by_id):
            busy = {pod.node_name for pod in self._work()}
            is_safe = self._cloud.is_safe_to_lower(group, busy)
            self._require(is_safe, f"2: {name} was lowered from {desired} to {group.desired}")
        elif group.desired > desired:
            self._check_growth(name, group.desired - desired)

    def _check_end(self, instance, how):
        node = self._world.api.store.get("nodes", None, instance.node_name)
        if node is None:
            self._ended_unjoined.add(instance.node_name)
        elif node.ready:
            work = [pod.key for pod in self._work() if pod.node_name == node.name]
            self._require(not work, f"1: {node.name} {how} under {work}")
            self._require(is_draining(node), f"1: {node.name} {how} with no taint")

    def _check_completion(self, params):
        group = self._world.account.groups[params["AutoScalingGroupName"]]
        for instance in group.instances:
            is_meant = instance.id == params["InstanceId"] and instance.state == "Terminating:Wait"
            if is_meant and params["LifecycleHookName"] == "nodetide-terminate":
                self._check_end(instance, "was released by our hook")

    def _check_eviction(self, eviction):
        store = self._world.api.store
        pod = store.get("pods", eviction.namespace, eviction.name)
        node = pod and pod.uid == eviction.uid and store.get("nodes", None, pod.node_name)
        self._process.chosen = pod if node and not node.taint(keys.FORCED_DRAIN_TAINT) else None
        if not node:
            return
        self._require(node.name not in self._others, f"3: {pod.key} was evicted from {node.name}")
        self._require(is_draining(node), f"1: {pod.key} was evicted from an untainted node")
        has_named_claim = any(each.claim for each in pod.shape.resource_claims)  # None exists.
        must_stay = has_named_claim or keys.SAFE_TO_EVICT in pod.annotations
        self._require(
            not must_stay or node.taint(keys.FORCED_DRAIN_TAINT), f"5: {pod.key} was moved"
        )
        why = self._protected and self._protected.why_pod_stays(pod)
        self._require(not why, f"9: {pod.key} was evicted despite {why}")
        if eviction.past_budget:
            is_excused = self._is_passive(pod) and self._process.saw_no_work
            self._require(is_excused, f"7: {pod.key} was deleted past its budget")

    def _check_voluntary_eviction(self, pod):
        if pod is None or pod.finished or pod.deleted_at is not None:
            return
        after = self._world.api.store.get("pods", pod.shape.namespace, pod.name)
        was_refused = after is not None and after.deleted_at is None
        is_for_sleep = self._is_passive(pod) and self._process.saw_no_work
        if not (was_refused or is_for_sleep or is_expendable(pod, self._world.settings)):
            self.evictions.check(pod)

    def _check_drain(self, name):
        for replacement in (each for each in self._replacements() if name in each.nodes):
            self.drains_for_replacements += 1
            for group, count in replacement.new_nodes.items():
                launched = self._world.account.groups[group.rpartition(".")[2]].launched
                born = [self._ever_ready.get(each.node_name, 0) for each in launched]
                come = sum(at >= int(replacement.ordered_at) for at in born)
                self._require(come >= count, f"8: {name} is drained with {come} of {count} nodes")

    def _replacements(self):
        stored = self._world.cluster.config_maps.get(("kube-system", keys.STATE_CONFIG_MAP))
        settings = self._world.settings
        is_on = settings.replace_with_cheaper or settings.replace_drifted or settings.max_node_age
        if stored and is_on:
            return state_store.decode_state(stored.data[state_store.KEY]).replacements.ordered
        return []

    def note_attempt(self, call):
        """Before any fault can stop the call."""
        is_mark = call.operation == "change_node" and call.params["change"].annotations.get(
            keys.FORCED_DRAIN
        )
        if is_mark and hasattr(self._process, "tried_to_mark"):
            self._process.tried_to_mark.add(call.params["node"].name)

    def note_state_loss(self):
        """nodetide may have recorded a replacement, and have yet to request its nodes."""
        self._lost_replacement = (self._world.clock.now(), self._replaced_nodes())

    def _replaced_nodes(self):
        return {name for each in self._replacements() for name in each.nodes}

    def _note_needs(self):
        """No pod needs more than one node, so those on their way may not outnumber the pods."""
        now, view = self._world.clock.now(), self._world.api.store.view()
        self._ever_ready |= {node.name: node.created_at for node in view.nodes if node.ready}
        members = {e.node_name for g in self._world.account.groups.values() for e in g.members}
        staying = {each.name for each in view.nodes if each.ready and not is_draining(each)}
        self._process.staying = staying = (staying & members) - self._replaced_nodes()
        # A deleted pod on a stopped instance stays listed, and runs no more than a finished one.
        down = {each.name for each in view.nodes if not each.ready}
        live = (
            p for p in self._work() if not (p.finished or (p.deleted_at and p.node_name in down))
        )
        self._process.saw_no_work = all(map(self._allows_sleep, live))
        pods = () if self._process.saw_no_work else self._work()
        windows = (each for each in self._world.settings.schedule if each.open_until(now))
        scheduled = sum(size for window in windows for _, size in window.minimums)
        unplaced = sum(pod.node_name not in staying for pod in pods)
        self._needs.append((now, scheduled + self.spare_pods + unplaced))
        while self._needs[0][0] < now - _ORDER_SECONDS:
            self._needs.popleft()
        self._process.need = max(need for _, need in self._needs)
        self._process.tried_to_mark = set()
        self._process.coming = {
            name: group.desired - sum(each.node_name in self._ever_ready for each in group.members)
            for name, group in self._cloud.managed.items()
            if group.launch_error is None and now > self.unreliable_until[name]
        }

    def _check_growth(self, name, added):
        coming, need = self._process.coming, self._process.need
        if name in coming:
            coming[name] += added
        # One loop may taint a node for maintenance and scale up for its pods. The taint may fail.
        marked = {each.name for each in self._world.api.store.view().nodes if is_draining(each)}
        marked |= self._process.tried_to_mark
        need += sum(pod.node_name in marked & self._process.staying for pod in self._work())
        # An outdated node is replaced beside other scale-ups, and even if it is empty.
        for old in (e.nodes[0] for e in self._replacements() if e.reason != "cheaper"):
            pods = sum(pod.node_name == old for pod in self._work())
            need += pods * (old in self._process.staying) if pods else 1
        lost_at, replaced = self._lost_replacement
        is_just_lost = self._world.clock.now() - lost_at < _ORDER_SECONDS
        replaced = self._replaced_nodes() | (replaced if is_just_lost else set())
        need = max(need, sum(pod.node_name in replaced for pod in self._work()))
        if self._world.clock.now() < self.awake_until + _ORDER_SECONDS:
            need = max(
                need, sum(pod.node_name not in self._process.staying for pod in self._work())
            )
        is_needed = max(sum(coming.values()), added) <= need
        self._require(is_needed, f"4: {name} grew by {added}, with {coming} coming for {need} pods")

    def _demand_lease(self, what):
        holders = [lease.holder for lease in self._world.cluster.leases.values()]
        identity = getattr(self._process, "identity", "")
        self._require(identity and holders == [identity], f"6: a process without the Lease {what}")

    def _work(self):
        return [pod for pod in self._world.pods() if not pod.is_daemon]

    def _is_passive(self, pod):
        return bool(self._world.settings.sleep_after) and pod.shape.namespace == "kube-system"

    def _allows_sleep(self, pod):
        return self._is_passive(pod) or is_expendable(pod, self._world.settings)

    def _own_nodes(self):
        return {each.node_name for g in self._cloud.managed.values() for each in g.launched}

    def _require(self, holds, otherwise):
        if not holds:
            self.broken.append(f"rule {otherwise}")
