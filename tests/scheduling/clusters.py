"""From API objects, or a few keywords, to a Simulation."""

from nodetide.cluster.cache.store import view_of
from nodetide.model.keys import HOSTNAME, ZONE
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import GIB
from nodetide.model.selectors import Requirement, Selector
from nodetide.model.storage import Storage
from nodetide.scheduling.simulation import Simulation


class Cluster:
    """Plain lists, to be changed by hand and simulated afresh."""

    def __init__(self, objects):
        view = view_of(objects)
        live = [pod for pod in view.pods if not pod.finished]
        self.nodes = list(view.nodes)
        self.bound = [[pod for pod in live if pod.node_name == node.name] for node in self.nodes]
        self.pending = [pod for pod in live if pod.node_name is None]
        self.storage = view.storage
        self.namespaces = view.namespaces
        self.devices = view.devices

    def simulation(self):
        return Simulation(
            self.nodes, self.bound, self.storage, self.namespaces, devices=self.devices
        )

    def verdicts(self):
        simulation = self.simulation()
        return {pod.name: feasible_names(simulation, pod) for pod in self.pending}


def feasible_names(simulation, pod):
    return {simulation.name(index) for index in simulation.feasible(pod).nonzero()[0]}


def node(name, zone="a", cpu=4000, **shape):
    allocatable = {"cpu": cpu, "memory": 16 * GIB, "pods": 110}
    labels = {HOSTNAME: name, ZONE: zone}
    return Node(name, NodeShape(**{"labels": labels, "allocatable": allocatable} | shape))


def pods(name, count, cpu=0, **shape):
    shared = PodShape(**{"labels": {"app": name}, "requests": {"cpu": cpu} if cpu else {}} | shape)
    return [Pod(f"{name}-{i}", f"{name}-{i}", shared, created_at=i) for i in range(count)]


def app(name):
    return Selector((Requirement("app", "In", (name,)),))


def simulate(nodes, bound=None, storage=None):
    return Simulation(nodes, bound or [[] for _ in nodes], storage or Storage(), {})
