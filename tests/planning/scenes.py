"""Scenes and helpers that several test modules share."""

from collections import Counter

from msgspec.structs import replace

from nodetide.model.groups import Price
from nodetide.model.nodes import NodeCondition
from nodetide.model.pods import Owner
from tests.planning.builders import (
    DAY,
    Scene,
    machine,
    shape,
    terminated,
)
from tests.planning.simulated_scene import SimulatedScene

CONSOLIDATE = "--replace-with-cheaper"
DEAD, GPU = ("Ready", "Unknown"), ("AcceleratedHardwareReady", "False")
DEADLOCK = ("KernelDeadlock", "True")
REPLACE_DRIFTED = "--replace-drifted"


def cluster(flags=CONSOLIDATE, *, quoted=True, **groups):
    """Each group is (CPUs, dollars an hour), with options for Scene.group after them."""
    scene = SimulatedScene(flags)
    quotes = scene.world_fields["quotes"] = {}
    for name, (cpu, price, *options) in groups.items():
        kind = replace(machine(cpu, 4 * cpu, price), instance_type=f"c{cpu}-{price}")
        scene.group(name, kind, **dict(*options))
        if quoted:
            quotes[scene.groups[name].price_key(kind)] = Price(price, "list")
    return scene


def fill(scene, group, nodes=1, pods=3, pod_shape=None, **fields):
    for number in range(nodes):
        scene.node(f"{group}{number}", group)
        scene.running(f"{group}{number}", pod_shape, pods, **fields)
    return scene


def oversized(flags=CONSOLIDATE, **fields):
    return fill(cluster(flags, large=(16, 4.0), small=(4, 1.0)), "large", **fields)


def node_reasons(plan, node):
    return "; ".join(r.message for each in plan.nodes if each.node == node for r in each.reasons)


def until(scene, done):
    for _ in range(120):
        if done(plan := scene.tick()):
            return plan
    raise AssertionError("it did not happen in two hours")


def only_replica(scene, node, cpu, kind="ReplicaSet"):
    name = f"app-{cpu}"
    scene.controllers[name] = 1
    return scene.running(node, shape(cpu, 4 * cpu), owner=Owner(kind, name, name))[0]


def labelled(scene, key, **values):
    """Gives each group one instance type for each of its values."""
    for group, names in values.items():
        (kind,) = scene.groups[group].machines
        shapes = [replace(kind.estimate, labels={key: name}) for name in names.split()]
        scene.edit_group(group, machines=tuple(replace(kind, estimate=each) for each in shapes))
    return scene


def priced(flags="", prepaid=None, **groups):
    """Each group is (CPUs, dollars an hour), with options for Scene.group after them."""
    scene, prices = SimulatedScene(flags), {}
    for name, (cpu, price, *options) in groups.items():
        scene.group(name, kind := machine(cpu, 4 * cpu, 99), **dict(*options))
        prices[scene.groups[name].list_key(kind.instance_type)] = price
    keys = {
        scene.groups[name].list_key(scene.groups[name].machines[0].instance_type): count
        for name, count in (prepaid or {}).items()
    }
    scene.world_fields = {"price_list": prices, "prepaid": keys}
    return scene


def idle(flags="", pods=1):
    scene = Scene(f"--scale-down-unneeded-time=0s {flags}")
    scene.group()
    scene.node("n")
    scene.node("spare", None)
    return scene, scene.running("n", number=pods)


def set_condition(scene, name, condition, minutes=31):
    found = NodeCondition(*condition, since=scene.now - minutes * 60)
    if found.type in ("Ready", "DiskPressure"):
        scene.edit_node(name, ready=False, fault=found)
    else:
        scene.edit_node(name, fatal=(found,))


class RolloutScene(SimulatedScene):
    """One group of full nodes, of which `old0` is the oldest. It launches in the emptiest zone."""

    def __init__(self, flags=REPLACE_DRIFTED, nodes=3, pods=3, zones="a", drifted=True, **group):
        super().__init__(flags)
        self.group(zones=zones, **group)
        self.launched = self.largest = 0
        for number in range(nodes):
            zone = zones[number % len(zones)]
            self.node(f"old{number}", zone=zone, age=(10 - number) * DAY)
            self.running(f"old{number}", number=pods)
        if drifted:
            self.change_image()

    def change_image(self):
        self.edit_instances(drift="its image is old")
        self.edit_group("main", launch_stamp=f"stamp {self.now}")

    def edit_instances(self, **fields):
        instances = self.groups["main"].size.instances
        self.resize("main", instances=tuple(replace(each, **fields) for each in instances))

    def old(self):
        return [name for name in self.nodes if name.startswith("old")]

    def roll(self):
        until(self, lambda _: not self.old())
        return [name for plan in self.plans for name in terminated(plan)]

    def _schedule(self):
        for pod in [each for each in self.pods.values() if each.shape.node_selector]:
            taken = {each.node_name for each in self.pods.values()}
            for name, node in self.nodes.items():
                suits = pod.shape.node_selector.items() <= node.shape.labels.items()
                if suits and not (pod.node_name or node.cordoned or name in taken):
                    self.edit_pod(pod.name, node_name=name, scheduling="", ready=True)
        super()._schedule()

    def _boot(self):
        group = self.groups["main"]
        self.largest = max(self.largest, group.size.target)
        for _ in range(0 if self.short else group.size.target - group.size.delivered):
            counts = Counter(each.zone for each in self.groups["main"].size.instances)
            # Of equal zones it takes the last, where the planner expects the first.
            zone = min((each.name for each in reversed(group.zones)), key=counts.__getitem__)
            self.launched += 1
            self.node(f"new{self.launched}", zone=zone, age=0)
