"""Worked examples of what planning relies on, beyond single verdicts."""

import numpy as np
import pytest
from msgspec.structs import replace

from nodetide.model.keys import HOSTNAME, ZONE
from nodetide.model.pods import HostPort, PodShape, PodTerm, Spread
from nodetide.model.resources import GIB, LARGEST
from nodetide.model.selectors import Taint
from nodetide.model.storage import Attachment, Claim, Storage, StorageClass, Volume
from nodetide.scheduling.simulation import NOWHERE
from tests.scheduling.clusters import app, node, pods, simulate

EBS = "ebs.csi.aws.com"


def near(name, key):
    return (PodTerm(key, app(name), ("default",)),)


def three_zones():
    return [node("a", "a"), node("b", "b"), node("c", "c")]


def codes(simulation, pod, index):
    return [refusal.code for refusal in simulation.refusals(pod, index)]


def with_claims(batch):
    return [replace(pod, claims=(pod.name,)) for pod in batch]


def waiting_claims(batch, provisioner=EBS, volumes=()):
    claims = {pod.key: Claim(storage_class="late", size=GIB) for pod in batch}
    return Storage(claims, dict(volumes), {"late": StorageClass(provisioner, True)})


def test_spreading_out_takes_the_emptiest_node_and_packing_the_first():
    nodes, bound = [node("busy"), node("idle")], [pods("old", 2, cpu=1000), []]
    batch = pods("web", 7, cpu=1000)
    assert simulate(nodes, bound).spread_out(batch) == [1, 1, 0, 1, 0, 1, NOWHERE]
    assert simulate(nodes, bound).pack(batch) == [0, 0, 1, 1, 1, 1, NOWHERE]


def test_only_the_nodes_asked_for_are_used():
    among = np.array([False, True, False])
    assert simulate(three_zones()).spread_out(pods("web", 2), among) == [1, 1]


def test_a_cluster_without_nodes_places_nothing_until_one_is_added():
    simulation = simulate([])
    batch = pods("web", 2, cpu=1, spread=(Spread(ZONE, 1, app("web")),))
    assert simulation.spread_out(batch) == simulation.pack(batch) == [NOWHERE] * 2
    assert simulation.spread_out([]) == simulation.batches([]) == []
    simulation.add_nodes(["new"], node("template").shape, [])
    assert simulation.spread_out(batch) == [0, 0]


def test_added_nodes_have_hostnames_of_their_own_and_their_residents():
    simulation = simulate([])
    simulation.add_nodes(["x", "y"], node("template").shape, [PodShape(requests={"cpu": 1500})])
    assert simulation.free_slots(pods("web", 1, cpu=1000)[0]).tolist() == [2, 2]
    loners = pods("db", 3, anti_affinity=near("db", HOSTNAME))
    assert simulation.pack(loners) == [0, 1, NOWHERE]


def test_a_closed_node_is_still_a_spread_domain_and_a_removed_one_is_not():
    batch = pods("web", 4, spread=(Spread(ZONE, 1, app("web")),))
    closed, removed = simulate(three_zones()), simulate(three_zones())
    closed.close(2)
    removed.remove(2)
    assert closed.spread_out(batch) == [0, 1, NOWHERE, NOWHERE]
    assert closed.blockers_of_spread(batch[2]) == ["c"]
    assert removed.spread_out(batch) == [0, 1, 0, 1]
    assert removed.blockers_of_spread(batch[0]) == []
    closed.reopen(2)
    assert closed.spread_out(batch[2:]) == [2, 0]


def test_a_spread_waits_for_its_least_number_of_domains():
    batch = pods("web", 5, spread=(Spread(ZONE, 1, app("web"), min_domains=4),))
    assert simulate(three_zones()).pack(batch) == [0, 1, 2, NOWHERE, NOWHERE]


def test_pods_drawn_to_their_own_kind_follow_the_first():
    nodes = [*three_zones(), node("a2", "a")]
    batch = pods("web", 3, cpu=3000, affinity=near("web", ZONE))
    assert simulate(nodes).spread_out(batch) == [0, 3, NOWHERE]


def test_a_pod_is_not_kept_by_its_own_anti_affinity_from_its_old_node():
    (pod,) = pods("db", 1, anti_affinity=near("db", ZONE))
    simulation = simulate([node("old"), node("new")], [[pod], []])
    assert codes(simulation, pod, 1) == ["existing-anti-affinity", "pod-anti-affinity"]
    simulation.remove(0)
    assert simulation.spread_out([pod]) == [1]


def test_batches_come_by_priority_and_then_by_age():
    old, urgent = pods("old", 2, cpu=1), pods("urgent", 1, cpu=2, priority=10)
    young = [replace(pod, created_at=99) for pod in pods("young", 1, cpu=3)]
    assert simulate([]).batches([*young, *reversed(old), *urgent]) == [urgent, old, young]


def test_labels_part_batches_only_when_some_pod_selects_on_them():
    pending = pods("web", 1) + pods("db", 1)
    assert len(simulate([node("a")]).batches(pending)) == 1
    wary = pods("wary", 1, anti_affinity=near("db", ZONE))
    assert len(simulate([node("a")], [wary]).batches(pending)) == 2


def test_pods_that_may_preempt_are_not_batched_with_those_that_may_not():
    assert len(simulate([]).batches(pods("web", 1) + pods("job", 1, preempts=False))) == 2


def test_anti_affinity_follows_a_few_replicas_across_many_nodes():
    nodes = [node(f"node-{number}") for number in range(200)]
    first, second, third = pods("web", 3, anti_affinity=near("web", HOSTNAME))
    simulation = simulate(nodes, [[first], [second], *([] for _ in range(198))])
    fork = simulation.fork()
    fork.unbind(first, 0)
    fork.bind(first, 150)
    assert np.flatnonzero(~fork.feasible(third)).tolist() == [1, 150]
    assert np.flatnonzero(~simulation.feasible(third)).tolist() == [0, 1]
    assert codes(fork, third, 150) == ["existing-anti-affinity", "pod-anti-affinity"]


def test_refusals_name_every_cause_with_the_nodes_own_first():
    tainted = node("a", taints=(Taint("gpu", "true"),))
    simulation = simulate([tainted], [pods("db", 1, cpu=3500, host_ports=(HostPort(80),))])
    (pod,) = pods(
        "web",
        1,
        cpu=1000,
        node_selector={ZONE: "b"},
        host_ports=(HostPort(80),),
        anti_affinity=near("db", HOSTNAME),
    )
    assert [refusal.message for refusal in simulation.refusals(pod, 0)] == [
        "host port 80/TCP is in use",
        "lacks label topology.kubernetes.io/zone=b (has a)",
        "needs 1 cpu, has 500m free",
        "taint gpu=true:NoSchedule is not tolerated",
        "kubernetes.io/hostname=a already has a pod matching app=db",
    ]


def test_amounts_that_round_alike_are_shown_exactly():
    (pod,) = pods("web", 1, requests={"memory": 16 * GIB + 1})
    (refusal,) = simulate([node("a")]).refusals(pod, 0)
    assert refusal.message == "needs 17179869185 memory, has 17179869184 free"


def test_the_largest_requests_overflow_nothing():
    giants = pods("giant", 3, requests={"memory": LARGEST})
    simulation = simulate([node("a"), node("b")], [giants, []])
    assert simulation.spread_out(giants) == [NOWHERE] * 3
    assert simulation.spread_out(pods("web", 2, requests={"memory": 1})) == [1, 1]


def test_replicas_with_a_claim_each_fill_the_attach_limit():
    batch = with_claims(pods("db", 4))
    simulation = simulate([node("a", volume_limits={EBS: 3})], storage=waiting_claims(batch))
    assert simulation.batches(batch) == [batch]
    assert simulation.free_slots(batch[0]).tolist() == [3]
    assert simulation.pack(batch) == [0, 0, 0, NOWHERE]
    assert codes(simulation, batch[3], 0) == ["volume-limit"]


def test_pods_that_share_an_unbound_claim_follow_it_to_one_node():
    batch = [replace(pod, claims=("db-0",)) for pod in pods("db", 3, cpu=2000)]
    simulation = simulate(three_zones(), storage=waiting_claims(batch))
    assert simulation.spread_out(batch) == [0, 0, NOWHERE]


def test_a_spare_volume_is_given_once_and_comes_back_with_its_pod():
    batch = with_claims(pods("db", 2))
    spare = {"disk": Volume(storage_class="late", size=GIB, available=True)}
    storage = waiting_claims(batch, "kubernetes.io/no-provisioner", spare)
    simulation = simulate([node("a")], storage=storage)
    assert simulation.pack(batch) == [0, NOWHERE]
    assert codes(simulation, batch[1], 0) == ["no-volume"]
    simulation.unbind(batch[0], 0)
    assert simulation.pack(batch[1:]) == [0]


def test_a_claim_listed_twice_needs_two_spare_volumes():
    pod = replace(pods("db", 1)[0], claims=("db-0", "db-0"))
    spare = Volume(storage_class="late", size=GIB, available=True)
    for names, expected in (("x", NOWHERE), ("xy", 0)):
        storage = waiting_claims([pod], "kubernetes.io/no-provisioner", dict.fromkeys(names, spare))
        assert simulate([node("a")], storage=storage).pack([pod]) == [expected]


@pytest.mark.parametrize(("in_tree", "expected"), [(False, NOWHERE), (True, 0)])
def test_an_attachment_without_a_pod_counts_only_for_a_csi_volume(in_tree, expected):
    batch = with_claims(pods("db", 1))
    storage = waiting_claims(batch, volumes={"left": Volume(driver=EBS, in_tree=in_tree)})
    storage = replace(storage, attachments=(Attachment("a", EBS, "left"),))
    assert simulate([node("a", volume_limits={EBS: 1})], storage=storage).pack(batch) == [expected]


def test_every_node_needs_its_list_of_pods():
    with pytest.raises(ValueError, match="3 nodes need as many lists of pods, not 1"):
        simulate(three_zones(), [[]])


@pytest.mark.parametrize(
    ("key", "keeping", "fits"),
    [
        (ZONE, "none", True),
        (ZONE, "wide", False),
        (HOSTNAME, "wide", True),
        (HOSTNAME, "all", False),
    ],
)
def test_a_drained_node_can_stay_an_empty_domain(key, keeping, fits):
    *running, moved = pods("web", 4, spread=(Spread(key, 1, app("web")),))
    simulation = simulate(three_zones(), [[each] for each in running])

    simulation.remove(0, keeping)

    assert simulation.fork().feasible(moved).any() == fits
