"""Every short cut gives what the plain way gives, on the differential test's kind of cluster."""

from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from nodetide.model.keys import HOSTNAME
from nodetide.model.nodes import Node
from nodetide.model.scoring import Scoring
from nodetide.scheduling.filters.node_selection import suits
from nodetide.scheduling.index import node_counts
from nodetide.scheduling.simulation import NOWHERE
from tests.scheduling.clusters import Cluster, feasible_names
from tests.scheduling.scenarios import scenario

pytestmark = pytest.mark.parametrize("seed", range(18))


def cluster_of(seed, pending=30):
    return Cluster(scenario(seed, pending=pending, nodes=(4, 9, 14, 20, 6)[seed % 5]))


def replicas(cluster, pod, count, random):
    """Copies of a pod that either share each of its claims, or have a like one of their own."""
    storage, namespace = cluster.storage, pod.shape.namespace
    own = {name for name in pod.claims if random.random() < 0.7}

    def claim_for(name, number):
        claim = storage.claims.get(f"{namespace}/{name}")
        if claim is None or name not in own:
            return name
        name = f"{name}-{pod.name}-{number}"
        if volume := storage.volumes.get(claim.volume_name):
            storage.volumes[name] = replace(volume, handle=name, claim_key=f"{namespace}/{name}")
            claim = replace(claim, volume_name=name)
        storage.claims[f"{namespace}/{name}"] = claim
        return name

    return [
        replace(
            pod,
            name=f"{pod.name}-{number}",
            claims=tuple(claim_for(name, number) for name in pod.claims),
        )
        for number in range(count)
    ]


def with_replicas(cluster, random):
    counts = (1, 2, 3, 7, 25)
    return [
        replica
        for pod in cluster.pending
        for replica in replicas(cluster, pod, random.choice(counts), random)
    ]


def load_after(cluster, pod, index):
    pods, allocatable = [*cluster.bound[index], pod], cluster.nodes[index].shape.allocatable
    return sum(
        sum(each.shape.requests.get(resource, 0) for each in pods) / allocatable[resource]
        for resource in ("cpu", "memory")
    )


def placements(cluster, pending):
    simulation = cluster.simulation()
    return {
        pod.name: index
        for batch in simulation.batches(pending)
        for pod, index in zip(batch, simulation.spread_out(batch), strict=True)
    }


@pytest.mark.parametrize(("method", "packs"), [("spread_out", 0), ("spread_out", 1), ("pack", 0)])
def test_placing_by_count_equals_placing_one_pod_at_a_time(seed, method, packs):
    random, cluster = Random(seed), cluster_of(seed)
    pending = with_replicas(cluster, random)
    fast, slow = cluster.simulation(), cluster.simulation()
    if packs:
        fast.scoring = Scoring("MostAllocated")
    placed = 0
    for batch in fast.batches(pending):
        among = np.array([random.random() < 0.9 for _ in cluster.nodes])
        expected = []
        for pod in batch:
            feasible = np.flatnonzero(slow.feasible(pod) & among).tolist()
            if method == "spread_out":
                feasible.sort(
                    key=lambda index, pod=pod: load_after(cluster, pod, index), reverse=packs
                )
            expected.append(feasible[0] if feasible else NOWHERE)
            if feasible:
                slow.bind(pod, feasible[0])
                cluster.bound[feasible[0]].append(pod)
        assert getattr(fast, method)(batch, among) == expected
        placed += sum(index != NOWHERE for index in expected)
        if random.random() < 0.7:
            for pod, index in zip(batch, expected, strict=True):
                if index != NOWHERE:
                    fast.unbind(pod, index)
                    slow.unbind(pod, index)
                    cluster.bound[index].remove(pod)
    assert placed


class Twin:
    """A simulation, and plain lists that undergo the same changes."""

    def __init__(self, simulation, nodes, bound, removed=()):
        self.simulation = simulation
        self.nodes = list(nodes)
        self.bound = [list(pods) for pods in bound]
        self.removed = set(removed)

    def fork(self):
        return Twin(self.simulation.fork(), self.nodes, self.bound, self.removed)

    def change(self, random, movable, name):
        index = random.randrange(len(self.nodes))
        match random.choice(("bind", "bind", "unbind", "unbind", "remove", "add")):
            case "bind":
                pod = random.choice(movable)
                self.simulation.bind(pod, index)
                self.bound[index].append(pod)
            case "unbind" if self.bound[index]:
                pod = self.bound[index].pop(random.randrange(len(self.bound[index])))
                self.simulation.unbind(pod, index)
            case "remove":
                (self.simulation.restore if index in self.removed else self.simulation.remove)(
                    index
                )
                self.removed ^= {index}
            case "add":
                residents = random.sample([pod for pod in movable if not pod.claims], 2)
                self.add([f"{name}-a", f"{name}-b"], self.nodes[index].shape, residents)

    def add(self, names, shape, residents):
        added = self.simulation.add_nodes(names, shape, [pod.shape for pod in residents])
        assert list(added) == [len(self.nodes), len(self.nodes) + 1]
        for name in names:
            self.nodes.append(Node(name, replace(shape, labels=shape.labels | {HOSTNAME: name})))
            self.bound.append([replace(pod, deleted_at=None) for pod in residents])

    def assert_equals_a_fresh_one(self, cluster):
        kept = [index for index in range(len(self.nodes)) if index not in self.removed]
        cluster.nodes = [self.nodes[index] for index in kept]
        cluster.bound = [self.bound[index] for index in kept]
        fresh = cluster.simulation()
        for pod in cluster.pending:
            assert feasible_names(self.simulation, pod) == feasible_names(fresh, pod)
            assert self.simulation.free_slots(pod)[kept].tolist() == fresh.free_slots(pod).tolist()


@pytest.mark.parametrize("nodes_per_listed_pod", [0, 2, 32], ids=["lists", "both", "arrays"])
def test_changing_and_forking_equals_building_afresh(seed, nodes_per_listed_pod, monkeypatch):
    monkeypatch.setattr(node_counts, "_NODES_PER_LISTED_POD", nodes_per_listed_pod)
    random, cluster = Random(seed), cluster_of(seed)
    # Binding gives an unbound claim a volume, which a fresh simulation could not know of.
    claims = cluster.storage.claims
    settled = {key.partition("/")[2] for key in claims if claims[key].bound}
    everyone = [*cluster.pending, *(pod for pods in cluster.bound for pod in pods)]
    movable = [pod for pod in everyone if settled.issuperset(pod.claims)]
    twins = [Twin(cluster.simulation(), cluster.nodes, cluster.bound)]
    for step in range(60):
        random.choice(twins).change(random, movable, f"new-{step}")
        if random.random() < 0.08:
            twins.append(random.choice(twins).fork())
        if random.random() < 0.1:
            random.choice(twins).assert_equals_a_fresh_one(cluster)
    for twin in twins:
        twin.assert_equals_a_fresh_one(cluster)


def test_placing_and_unbinding_leaves_no_trace(seed):
    cluster = cluster_of(seed)
    pending = with_replicas(cluster, Random(seed))
    simulation = cluster.simulation()
    placed = [
        pair
        for batch in simulation.batches(pending)
        for pair in zip(batch, simulation.spread_out(batch), strict=True)
    ]
    for pod, index in placed:
        if index != NOWHERE:
            simulation.unbind(pod, index)
    after = {pod.name: feasible_names(simulation, pod) for pod in cluster.pending}
    assert after == cluster.verdicts()


def test_placement_depends_on_neither_shared_shapes_nor_the_order_of_pods(seed):
    random, cluster = Random(seed), cluster_of(seed)
    pending = with_replicas(cluster, random)
    expected = placements(cluster, pending)

    def scrambled(pods):
        copies = [replace(pod, shape=replace(pod.shape)) for pod in pods]
        return random.sample(copies, len(copies))

    cluster.bound = [scrambled(pods) for pods in cluster.bound]
    assert placements(cluster, scrambled(pending)) == expected


def test_verdicts_do_not_depend_on_the_order_of_objects(seed):
    random, objects = Random(seed), scenario(seed, pending=30)
    shuffled = {kind: random.sample(each, len(each)) for kind, each in objects.items()}
    assert Cluster(shuffled).verdicts() == Cluster(objects).verdicts()


def test_a_node_has_reasons_exactly_when_it_refuses(seed):
    cluster = cluster_of(seed, pending=15)
    simulation = cluster.simulation()
    for pod in cluster.pending:
        feasible, slots = simulation.feasible(pod), simulation.free_slots(pod)
        for index, node in enumerate(cluster.nodes):
            refusals = simulation.refusals(pod, index)
            assert feasible[index] == (not refusals)
            assert slots[index] or not feasible[index]
            codes = {refusal.code for refusal in refusals}
            unsuited = codes & {"taint", "node-selector", "node-affinity"}
            assert suits(pod.shape, node.shape, node.name) == (not unsuited)
