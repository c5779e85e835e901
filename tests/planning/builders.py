"""Small builders of model values, and a Scenario that decides on them and applies the plan."""

from itertools import count

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import Fleet, Group, Instance, Machine, Size, Zone
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.plan import Discard, Evict, Grow, MarkNode, Release, Shrink, Terminate
from nodetide.model.pods import (
    DaemonSet,
    Owner,
    Pod,
    PodDisruptionBudget,
    PodShape,
    PodTerm,
    Spread,
)
from nodetide.model.resources import CPU, GIB, MEMORY, PODS
from nodetide.model.selectors import Requirement, Selector
from nodetide.model.state import State
from nodetide.model.world import ClusterView, World
from nodetide.planning.decide import decide
from nodetide.settings import parse_settings

START = 1_800_000_000.0
DAY = 86_400
GPU = "nvidia.com/gpu"
OWNER = Owner("ReplicaSet", "owner", "owner")


def amounts(cpu, memory, extra=None):
    """From cores and GiB."""
    given = {CPU: round(cpu * 1000), MEMORY: round(memory * GIB)} | (extra or {})
    return {name: amount for name, amount in given.items() if amount}


def machine(cpu=4, memory=16, price=1.0, *, labels=None, taints=(), extra=None, **fields):
    resources = amounts(cpu, memory, {PODS: 110} | (extra or {}))
    shape = NodeShape(labels or {}, taints, resources, resources)
    return Machine(f"c{cpu}m{memory}", shape, price, **fields)


def shape(cpu=1, memory=1, *, app="web", extra=None, **fields):
    return PodShape(labels={"app": app}, requests=amounts(cpu, memory, extra), **fields)


def selector(app="web"):
    return Selector((Requirement("app", "In", (app,)),))


def term(app="web", key=keys.HOSTNAME):
    return (PodTerm(key, selector(app), ("default",)),)


def spread(app="web", key=keys.ZONE):
    return (Spread(key, 1, selector(app)),)


def budget(allowed, app="web", *, name="budget", namespace="default", **fields):
    return PodDisruptionBudget(namespace, name, selector(app), allowed, **fields)


def daemon_set(pod_shape, name="agent", generation="1"):
    return DaemonSet(name, name, generation, pod_shape)


def grown(plan):
    """By group, how much the plan adds to its size."""
    return {a.group: a.target - a.current for a in plan.actions if isinstance(a, Grow)}


def marked(plan, purpose):
    return [a.node for a in plan.actions if isinstance(a, MarkNode) and a.purpose == purpose]


def evicted(plan):
    return {p.name: p.grace_seconds for a in plan.actions if isinstance(a, Evict) for p in a.pods}


def terminated(plan):
    return [a.node for a in plan.actions if isinstance(a, Terminate)]


def pod_codes(plan):
    return {verdict.reason.code for verdict in plan.pods}


def node_codes(plan, name):
    return [reason.code for each in plan.nodes if each.node == name for reason in each.reasons]


class Scenario:
    """A world to edit between passes. It has no scheduler and no controllers."""

    def __init__(self, flags=""):
        self.settings = parse_settings(flags)
        self.now, self.state = START, State()
        self.groups, self.nodes, self.pods = {}, {}, {}
        self.daemon_sets, self.budgets = [], []
        self.controllers = {OWNER.uid: 1}
        self.world_fields = {}
        self._numbers = count(1)

    def group(self, name="main", *machines, zones="a", minimum=0, maximum=100, **fields):
        """`zones` has a letter for each."""
        places = tuple(Zone(zone, {keys.ZONE: zone}) for zone in zones)
        size = Size(minimum, 0, maximum)
        fields = {"configuration": "first"} | fields
        self.groups[name] = Group(name, size, places, machines or (machine(),), **fields)

    def node(self, name, group="main", *, real=None, zone=None, age=DAY, **fields):
        """Adds an instance with its Node. `real` is the machine that it turns out to be."""
        kind = self.groups[group].machines[0] if group else machine()
        zone = zone or (self.groups[group].zones[0].name if group else "a")
        estimate = (real or kind).estimate
        labels = estimate.labels | {keys.ZONE: zone, keys.HOSTNAME: name}
        self.nodes[name] = Node(
            name,
            replace(estimate, labels=labels),
            provider_id=f"aws:///{zone}/i-{name}",
            created_at=self.now - age,
            **fields,
        )
        if group:
            self.instance(name, group, zone)

    def instance(self, name, group="main", zone="a"):
        """Fills an order if there is one, and else raises the group's size."""
        kind, size = self.groups[group].machines[0], self.groups[group].size
        instances = (*size.instances, Instance(f"i-{name}", zone, kind.instance_type, kind.weight))
        target = max(size.target, size.delivered + kind.weight)
        self.resize(group, instances=instances, target=target)

    def pending(self, number=1, pod_shape=None, **fields):
        fields = {"scheduling": "Unschedulable", "created_at": self.now - 1} | fields
        return self._add_pods(number, pod_shape, fields)

    def running(self, node, pod_shape=None, number=1, **fields):
        usual = {"phase": "Running", "ready": True, "created_at": self.now - DAY}
        return self._add_pods(number, pod_shape, usual | {"node_name": node} | fields)

    def resize(self, group, **fields):
        self.edit_group(group, size=replace(self.groups[group].size, **fields))

    def edit_group(self, name, **fields):
        self.groups[name] = replace(self.groups[name], **fields)

    def edit_node(self, name, taints=None, **fields):
        if taints is not None:
            fields["shape"] = replace(self.nodes[name].shape, taints=tuple(taints))
        self.nodes[name] = replace(self.nodes[name], **fields)

    def edit_pod(self, name, **fields):
        self.pods[name] = replace(self.pods[name], **fields)

    def world(self):
        nodes, pods = list(self.nodes.values()), list(self.pods.values())
        view = ClusterView(
            nodes, pods, self.daemon_sets, self.budgets, controllers=self.controllers
        )
        fleet = Fleet(tuple(self.groups[name] for name in sorted(self.groups)))
        return World(view, fleet, **self.world_fields)

    def plan(self):
        return decide(self.world(), self.state, self.settings, self.now)

    def step(self, after=0, *, cloud_obeys=True):
        """One pass, `after` seconds from now. Evictions are recorded, but no pod stops."""
        self.now += after
        plan = self.plan()
        self.state = plan.state
        for action in plan.actions:
            if isinstance(action, MarkNode | Evict | Terminate | Release):
                self._change(action.node, action.change)
            elif isinstance(action, Grow | Shrink) and cloud_obeys:
                self.resize(action.group, target=action.target)
            if isinstance(action, Terminate | Discard) and cloud_obeys:
                self._terminate(action)
        return plan

    def run(self, seconds):
        """A pass now, and one every minute. Returns the last plan."""
        plan = self.step()
        for elapsed in range(0, seconds, 60):
            plan = self.step(min(60, seconds - elapsed))
        return plan

    def _add_pods(self, number, pod_shape, fields):
        pod_shape = pod_shape or shape()
        names = [f"pod-{next(self._numbers):03}" for _ in range(number)]
        for name in names:
            self.pods[name] = Pod(name, name, pod_shape, **({"owner": OWNER} | fields))
        return names

    def _change(self, name, change):
        node = self.nodes[name]
        gone = {*change.remove_taints, *(taint.key for taint in change.add_taints)}
        annotations = node.annotations | change.annotations
        labels = {k: v for k, v in (node.shape.labels | change.labels).items() if v is not None}
        self.nodes[name] = replace(node, shape=replace(node.shape, labels=labels))
        self.edit_node(
            name,
            taints=[*(t for t in node.shape.taints if t.key not in gone), *change.add_taints],
            annotations={key: value for key, value in annotations.items() if value is not None},
            cordoned=node.cordoned if change.cordoned is None else change.cordoned,
        )

    def _terminate(self, action):
        size = self.groups[action.group].size
        (ending,) = (each for each in size.instances if each.id == action.instance)
        left = tuple(each for each in size.instances if each is not ending)
        target = size.target - (0 if action.replace else ending.weight)
        self.resize(action.group, instances=left, target=target)
        if isinstance(action, Terminate):
            del self.nodes[action.node]
            self.pods = {name: p for name, p in self.pods.items() if p.node_name != action.node}
