"""Scenarios and helpers that several test modules share."""

from collections import Counter

from msgspec.structs import replace

from nodetide.model.groups import Price
from nodetide.model.nodes import NodeCondition
from nodetide.model.pods import Owner
from tests.planning.builders import (
    DAY,
    Scenario,
    machine,
    shape,
    terminated,
)
from tests.planning.simulated_scenario import SimulatedScenario

CONSOLIDATE = "--replace-with-cheaper"
DEAD, GPU = ("Ready", "Unknown"), ("AcceleratedHardwareReady", "False")
DEADLOCK = ("KernelDeadlock", "True")
REPLACE_DRIFTED = "--replace-drifted"


def cluster(flags=CONSOLIDATE, *, quoted=True, **groups):
    """Each group is (CPUs, dollars an hour), with options for Scenario.group after them."""
    scenario = SimulatedScenario(flags)
    quotes = scenario.world_fields["quotes"] = {}
    for name, (cpu, price, *options) in groups.items():
        kind = replace(machine(cpu, 4 * cpu, price), instance_type=f"c{cpu}-{price}")
        scenario.group(name, kind, **dict(*options))
        if quoted:
            quotes[scenario.groups[name].price_key(kind)] = Price(price, "list")
    return scenario


def fill(scenario, group, nodes=1, pods=3, pod_shape=None, **fields):
    for number in range(nodes):
        scenario.node(f"{group}{number}", group)
        scenario.running(f"{group}{number}", pod_shape, pods, **fields)
    return scenario


def oversized(flags=CONSOLIDATE, **fields):
    return fill(cluster(flags, large=(16, 4.0), small=(4, 1.0)), "large", **fields)


def node_reasons(plan, node):
    return "; ".join(r.message for each in plan.nodes if each.node == node for r in each.reasons)


def until(scenario, done):
    for _ in range(120):
        if done(plan := scenario.advance()):
            return plan
    raise AssertionError("it did not happen in two hours")


def only_replica(scenario, node, cpu, kind="ReplicaSet"):
    name = f"app-{cpu}"
    scenario.controllers[name] = 1
    return scenario.running(node, shape(cpu, 4 * cpu), owner=Owner(kind, name, name))[0]


def labelled(scenario, key, **values):
    """Gives each group one instance type for each of its values."""
    for group, names in values.items():
        (kind,) = scenario.groups[group].machines
        shapes = [replace(kind.estimate, labels={key: name}) for name in names.split()]
        scenario.edit_group(group, machines=tuple(replace(kind, estimate=each) for each in shapes))
    return scenario


def priced(flags="", prepaid=None, **groups):
    """Each group is (CPUs, dollars an hour), with options for Scenario.group after them."""
    scenario, prices = SimulatedScenario(flags), {}
    for name, (cpu, price, *options) in groups.items():
        scenario.group(name, kind := machine(cpu, 4 * cpu, 99), **dict(*options))
        prices[scenario.groups[name].list_key(kind.instance_type)] = price
    keys = {
        scenario.groups[name].list_key(scenario.groups[name].machines[0].instance_type): count
        for name, count in (prepaid or {}).items()
    }
    scenario.world_fields = {"price_list": prices, "prepaid": keys}
    return scenario


def idle(flags="", pods=1):
    scenario = Scenario(f"--scale-down-unneeded-time=0s {flags}")
    scenario.group()
    scenario.node("n")
    scenario.node("spare", None)
    return scenario, scenario.running("n", number=pods)


def set_condition(scenario, name, condition, minutes=31):
    found = NodeCondition(*condition, since=scenario.now - minutes * 60)
    if found.type in ("Ready", "DiskPressure"):
        scenario.edit_node(name, ready=False, fault=found)
    else:
        scenario.edit_node(name, fatal=(found,))


class RolloutScenario(SimulatedScenario):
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
