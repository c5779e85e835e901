"""Puts on random nodes what nodetide must never remove by choice: local data and protections."""

from functools import partial

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.memory.controllers import pod_of
from tests.support.embedded import EMPTY_DIR, HOST_PATH, annotate, local_volume

_SEEN_AFTER = 40
"""A read of the cloud may be this old, and nothing closes that gap."""


class Protected:
    """It knows what it has put where, and asks nothing of nodetide's own rules."""

    def __init__(self, cloud, random):
        self._cloud, self._world, self._random = cloud, cloud.world, random
        self._pods, self._nodes, self._undo = {}, {}, []
        self.ending = set()
        """The nodes whose instances the cloud has said that it will terminate."""

    def why_pod_stays(self, pod):
        return None if pod.node_name in self.ending else self._pods.get(pod.uid)

    def why_node_stays(self, name):
        why, since = self._nodes.get(name, (None, 0))
        return why if name not in self.ending and since <= self._world.clock.now() else None

    def add_to(self, instance, group):
        """Only on a node in service: a drain under way may be past its last check."""
        node = self._world.api.store.get("nodes", None, instance.node_name)
        if node and node.ready and not (node.cordoned or node.shape.taints):
            ways = [self._data, self._job, self._pinned_pod, self._volume, self._opt_out]
            ways += [self._stop, *([self._scale_in_protection] * (self._cloud.name == "aws"))]
            self._random.choice(ways)(instance, group, f"kept-{self._random.getrandbits(32):x}")

    def lift_all(self):
        self._pods.clear()
        self._nodes.clear()
        while self._undo:
            self._undo.pop()()

    def start_stopped(self, groups):
        for group in filter(self._cloud.keeps_stopped, groups):
            for instance in filter(self._cloud.is_stopped, group.members):
                self._cloud.start(instance)

    def _data(self, instance, group, name):
        volume = self._random.choice((HOST_PATH, EMPTY_DIR))
        self._start("replicasets", manifests.workload(name, **volume), instance, "local data")

    def _job(self, instance, group, name):
        job = manifests.job(name, spec={"backoffLimit": 0})
        self._start("jobs", job, instance, "a Job with no retry left")

    def _pinned_pod(self, instance, group, name):
        spellings = {keys.SAFE_TO_EVICT: "False"}, {keys.DO_NOT_DISRUPT: "true"}
        workload = manifests.workload(name, annotations=self._random.choice(spellings))
        self._start("replicasets", workload, instance, "a protection")

    def _start(self, kind, manifest, instance, why):
        api = self._world.api
        manifest["spec"]["template"]["spec"]["nodeSelector"] = self._cloud.in_zone(1)
        owner = api.create(kind, manifest)
        pod = api.create("pods", pod_of(owner, {"spec": {"nodeName": instance.node_name}}))
        self._pods[pod["metadata"]["uid"]] = why
        self._undo.append(
            lambda: api.remove(kind, api.get(kind, owner["metadata"]["name"], "default"))
        )

    def _volume(self, instance, group, name):
        api, (volume, claim) = self._world.api, local_volume(name, instance.node_name)
        api.create("persistentvolumeclaims", claim)
        stored = api.create("persistentvolumes", volume)
        self._keep(instance, "a local volume", lambda: api.remove("persistentvolumes", stored))

    def _opt_out(self, instance, group, name):
        def set_to(value):
            if self._world.api.get("nodes", instance.node_name):
                annotate(self._world, instance.node_name, {keys.SCALE_DOWN_DISABLED: value})

        set_to(self._random.choice(("true", "True", "yes")))
        self._keep(instance, "an opt-out", lambda: set_to(None))

    def _scale_in_protection(self, instance, group, name):
        if not instance.protected:
            instance.protected = True
            lift = partial(setattr, instance, "protected", False)
            self._keep(instance, "scale-in protection", lift, _SEEN_AFTER)

    def _stop(self, instance, group, name):
        def forget():
            """The cloud starts it again after a maintenance."""
            if self._nodes.get(instance.node_name, ("",))[0] == "its being stopped":
                del self._nodes[instance.node_name]

        if self._cloud.keeps_stopped(group) and instance.node_name not in self.ending:
            self._cloud.stop(instance)
            self._cloud.taken.add(instance.node_name)
            start = partial(self.start_stopped, [group])
            self._keep(instance, "its being stopped", start, 30 + _SEEN_AFTER)
            is_stopped = partial(self._cloud.is_stopped, instance)
            self._once(is_stopped, lambda: self._once(lambda: not is_stopped(), forget))

    def _once(self, is_so, then):
        self._world.faults.before("*", lambda _: then(), when=lambda _: is_so())

    def _keep(self, instance, why, undo, after=0):
        self._nodes.setdefault(instance.node_name, (why, self._world.clock.now() + after))
        self._undo.append(undo)
