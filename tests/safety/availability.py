"""The safety rules on what drains cost a workload, and on progress."""

import threading

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.sandbox.memory.scheduler import simulate
from nodetide.scheduling.simulation import NOWHERE

_LONGEST_WAIT_MINUTES = 20
_LONGEST_DRAIN_MINUTES = 45


def is_draining(node):
    return any(
        taint.key in (keys.DELETION_TAINT, keys.FORCED_DRAIN_TAINT) for taint in node.shape.taints
    )


def is_expendable(pod, settings):
    return pod.shape.priority < settings.expendable_pods_priority_cutoff


class Evictions:
    """Rules 10, 11 and 13. nodetide is not blamed for what changed after it read the cluster."""

    def __init__(self, world, require):
        self._world, self._require = world, require
        self._pass = threading.local()
        self.checked = 0

    def note_observation(self):
        self._pass.view, self._pass.evicted = self._world.api.store.view(), []

    def check(self, pod):
        """Call it just after a voluntary eviction, with the pod as it was before."""
        if pod.wants_surge:
            self._check_successor(pod)
        # The replacement of a released pod was made when it was released.
        if pod.owner and pod.owner.kind in ("ReplicaSet", "StatefulSet") and not pod.released:
            self.checked += 1
            self._pass.evicted.append(pod)
            self._check_placement(pod)
            self._check_replicas(pod)

    def _check_successor(self, pod):
        def is_unserved(view):
            own = [p for p in view.pods if p.owner == pod.owner and p.ready and not p.deleted_at]
            return [each.uid for each in own if each.uid != pod.uid] == []

        saw_it_ready = any(each.uid == pod.uid and each.ready for each in self._pass.view.pods)
        was_last = all(map(is_unserved, (self._pass.view, self._world.api.store.view())))
        is_early = saw_it_ready and (was_last or not pod.released)
        self._require(not is_early, f"13: {pod.key} was evicted before it had a successor")

    def _check_placement(self, pod):
        if self._would_place(self._pass.view, self._pass.evicted, pod):
            return
        world, broken = self._world, f"10: {pod.key} was evicted from {pod.node_name} into a wait"
        if pod.owner.kind == "StatefulSet":  # Its replacement comes only once it has gone.
            self._require(self._would_place(world.api.store.view(), [pod], pod), broken)
            return
        earlier = {each.uid for each in world.pods()}

        def check_replacement():
            world.settle()
            waiting = (each for each in world.pending() if each.owner == pod.owner)
            self._require(all(each.uid in earlier for each in waiting), broken)

        world.clock.after(0, check_replacement)

    def _would_place(self, view, evicted, pod):
        """Whether the scheduler would place this pod's replacement, among those of `evicted`."""
        gone, closed = {each.uid for each in evicted}, {each.node_name for each in evicted}
        settings = self._world.settings
        staying = [p for p in view.pods if p.uid not in gone and not is_expendable(p, settings)]
        simulation, _ = simulate(replace(view, pods=tuple(staying)))
        for index, node in enumerate(view.nodes):
            if node.name in closed:
                simulation.close(index)
        return all(
            index != NOWHERE or each.owner != pod.owner
            for batch in simulation.batches([replace(each, node_name=None) for each in evicted])
            for each, index in zip(batch, simulation.spread_out(batch), strict=True)
        )

    def _check_replicas(self, pod):
        gone = {each.uid for each in self._pass.evicted}

        def takes_the_last(view):
            others = (p for p in view.pods if p.owner == pod.owner and p.uid not in gone)
            is_served = any(each.ready and each.deleted_at is None for each in others)
            return view.controllers.get(pod.owner.uid, 0) >= 2 and not is_served

        views = self._pass.view, self._world.api.store.view()
        was_last = pod.ready and all(map(takes_the_last, views))
        self._require(not was_last, f"11: {pod.key} was its workload's last ready replica")


class Progress:
    """Rule 12, for when the faults have stopped."""

    def __init__(self, cloud, require):
        self._cloud, self._world, self._require = cloud, cloud.world, require
        self._shapes, self._since = {}, {}

    def note_nodes(self):
        """A group's next node is taken to be like its last."""
        for name, group in self._cloud.managed.items():
            for instance in group.members[-1:]:
                node = self._world.api.store.get("nodes", None, instance.node_name)
                if node and node.ready and not (node.shape.taints or node.cordoned):
                    self._shapes[name] = node.shape

    def check(self, waiting):
        """Call it often, with the pending pods that need a node."""
        now, view = self._world.clock.now(), self._world.api.store.view()
        draining = [node.name for node in view.nodes if is_draining(node)]
        watched = [*draining, *(pod.uid for pod in waiting)]
        self._since = {key: self._since.get(key, now) for key in watched}
        for name in draining:
            is_overdue = now - self._since[name] > _LONGEST_DRAIN_MINUTES * 60
            self._require(not is_overdue, f"12: the drain of {name} does not end")
        for pod in waiting:
            if now - self._since[pod.uid] > _LONGEST_WAIT_MINUTES * 60:
                able = [name for name in self._shapes if self._could_serve(name, pod, view)]
                self._require(not able, f"12: {pod.key} still waits, though {able} could serve it")

    def _could_serve(self, name, pod, view):
        group, (simulation, _) = self._cloud.managed[name], simulate(view)
        daemons = [each.shape for each in view.daemon_sets]
        (index,) = simulation.add_nodes(["next"], self._shapes[name], daemons)
        return group.desired < group.maximum and simulation.feasible(pod)[index]
