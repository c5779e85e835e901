import math
from dataclasses import replace

import pytest

from nodetide.model import keys
from nodetide.model.selectors import NO_SCHEDULE, Taint
from nodetide.planning import maintenance_on
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.oci.instances import PREEMPTIBLE
from nodetide.sandbox.oci.oke_nodes import ON_VIRTUAL_NODES, TOLERATES_PREEMPTION
from nodetide.sandbox.oci.pools import (
    LIMIT_EXCEEDED,
    OUT_OF_CAPACITY,
    QUOTA_EXCEEDED,
    Delays,
    OciError,
)
from nodetide.sandbox.oci.replies import CLUSTER
from tests.support.embedded import (
    BIG,
    all_warnings,
    launches,
    occupy,
    set_priorities,
    tainted_nodes,
    terminated_ids,
)

STORAGE_TAG = "cluster-autoscaler/node-ephemeral-storage"
EMPTY_TAINT = "--register-with-taints=,dedicated=db:NoSchedule,:NoSchedule"


@pytest.fixture
def empty_world(fresh):
    return EmbeddedOciWorld(fresh=fresh)


@pytest.fixture(params=["nodepool", "instancepool"])
def kind(request):
    return request.param


def add_instance_that_never_joins(pool):
    sound, pool.blueprint = pool.blueprint, replace(pool.blueprint, node=NodeProfile(joins=False))
    pool.desired += 1
    pool.fill(age=60)
    pool.blueprint = sound
    return pool.instances[-1]


def failures(world):
    return [each for result in world.results for each in result.results if each.status == "failed"]


@pytest.mark.parametrize(
    ("tags", "wanted", "nodes"),
    [({}, "10Gi", 1), ({}, "200Gi", 0), ({STORAGE_TAG: "5Gi"}, "10Gi", 0)],
)
def test_an_empty_pools_disk_comes_from_its_tag_or_else_its_boot_volume(world, tags, wanted, nodes):
    """https://github.com/kubernetes/autoscaler/issues/9637"""
    world.configure("--expander=least-waste")
    world.oci.add_pool("build", (0, 0, 5), boot_volume_gb=100, tags=tags)
    world.deploy("app", cpu="1", limits={"ephemeral-storage": wanted})
    world.run(2, every=30)

    assert launches(world) == {"build": nodes}
    assert len(world.running("app")) == nodes


@pytest.mark.parametrize(
    ("error", "is_listed"),
    [
        pytest.param(OUT_OF_CAPACITY, True, id="out of capacity"),
        pytest.param(LIMIT_EXCEEDED, True, id="limit"),
        pytest.param(QUOTA_EXCEEDED, True, id="quota"),
        pytest.param(OUT_OF_CAPACITY, False, id="only a failed work request"),
    ],
)
def test_a_launch_with_no_instance_is_cancelled_and_another_pool_tried(world, error, is_listed):
    """https://github.com/kubernetes/autoscaler/issues/9671"""
    world.configure(
        "--expander=priority", "--scale-down-unneeded-time=1m", "--scale-down-delay-after-add=0s"
    )
    set_priorities(world, {50: [".*p1"], 10: [".*p2"]})
    failing = world.oci.add_pool("p1", (0, 0, 5))
    failing.launch_error, failing.lists_failed_nodes = error, is_listed
    world.oci.add_pool("p2", (0, 0, 5))
    (idle,) = world.oci.add_pool("idle", (0, 1, 5), ocpus=1).instances
    deletions = []
    world.faults.before("DeleteNode", lambda call: deletions.append(call.params["nodeId"]), times=9)
    world.deploy("app", cpu=BIG)
    world.run(1 / 3)
    assert world.sizes()["p2"] == 1

    world.run(3, every=20)
    assert world.sizes() == {"p1": 0, "p2": 1, "idle": 0}
    assert deletions == [idle.id]
    assert world.running("app")
    assert "backed off" in all_warnings(world)
    assert error["message"].rstrip(".") in all_warnings(world)


@pytest.mark.parametrize(
    ("family", "nodes", "arch"), [("A1", 4, "arm64"), ("E4", 2, "amd64"), ("A2", 2, "arm64")]
)
def test_an_ocpu_is_one_cpu_on_a1_and_two_on_the_others(world, family, nodes, arch):
    """https://github.com/kubernetes/autoscaler/issues/9428"""
    world.oci.add_pool("p", shape=f"VM.Standard.{family}.Flex", ocpus=5, memory_gb=32)
    world.deploy("app", 4, cpu="4", nodeSelector={keys.ARCH: arch})
    world.invoke()
    assert world.sizes() == {"p": nodes}

    world.run(2, every=30)
    assert len(world.running("app")) == 4
    assert launches(world) == {"p": nodes}


def test_a_shape_on_a_later_page_of_the_list_is_found(world, kind):
    world.oci.quirks.page_size = 3
    world.oci.add_pool("p", kind=kind, shape="VM.Standard2.4")
    world.deploy("app", cpu="7")
    world.run(2, every=30, until=lambda: world.running("app"))

    assert world.faults.calls["iaas", "ListShapes"] >= 3


def test_virtual_and_unknown_nodes_are_left_alone_and_virtual_ones_count_for_nothing(world, kind):
    world.configure(
        "--cores-total=0:12",
        "--max-nodes-total=3",
        "--scale-down-unneeded-time=1m",
        "--scale-down-unready-time=1m",
        "--scale-down-delay-after-add=0s",
        f"--nodes=0:9:{world.oci.add_pool('p', kind=kind).id}",
    )
    world.oci.add_pool("self-managed", (0, 1, 1), kind="instancepool", taints=[Taint("theirs")])
    for name in world.add_virtual_nodes(7)[2:]:
        unready = {"conditions": [{"type": "Ready", "status": "False"}]}
        world.api.patch("nodes", name, {"status": unready})
    world.deploy("webhook", **ON_VIRTUAL_NODES)
    world.clock.sleep(1200)
    others, webhook = world.api.list("nodes"), world.running("webhook")
    world.deploy("app", 2, cpu=BIG)
    world.run(2, every=30, until=lambda: len(world.running("app")) == 2)
    world.remove("app")
    world.run(6, every=30)

    assert world.sizes() == {"p": 0, "self-managed": 1}
    assert world.api.list("nodes") == others
    assert world.running("webhook") == webhook != []
    assert failures(world) == []
    assert [warning for each in world.results for warning in each.plan.warnings] == []


@pytest.mark.parametrize("is_forced", [True, False], ids=["forced", "not forced"])
def test_an_unregistered_instance_is_removed_from_a_pool_at_its_minimum_if_forced(
    world, kind, is_forced
):
    flag = "--force-delete-unregistered-nodes"
    world.configure("--max-node-provision-time=2m", *[flag] * is_forced)
    pool = world.oci.add_pool(
        "p", (2, 1, 5), kind=kind, metadata={"kubelet-extra-args": EMPTY_TAINT}
    )
    occupy(world, world.node_names())
    unregistered = add_instance_that_never_joins(pool)
    world.run(6, every=30)

    assert terminated_ids(world) == [unregistered.id] * is_forced
    assert (pool.desired, len(world.nodes())) == (2, 1 + is_forced)
    assert (flag in all_warnings(world)) != is_forced
    assert failures(world) == []


def test_a_failed_instance_is_removed_from_a_pool_at_its_minimum_at_once_if_forced(world):
    pool = world.oci.add_pool("p", (2, 1, 5))
    occupy(world, world.node_names())
    unregistered = add_instance_that_never_joins(pool)
    unregistered.state, unregistered.in_service_at = "PROVISIONING", math.inf
    unregistered.error = {"code": "InternalError", "message": "The node failed to start."}
    world.run(1, every=30)
    assert terminated_ids(world) == []
    assert "--force-delete-failed-nodes" in all_warnings(world)

    world.configure("--force-delete-failed-nodes")
    world.run(3, every=30)
    assert terminated_ids(world) == [unregistered.id]
    assert pool.desired == len(world.nodes()) == 2


@pytest.mark.parametrize("flag", ["unregistered", "failed"])
def test_a_node_that_stops_answering_is_removed_from_a_pool_at_its_minimum_if_forced(
    world, kind, flag
):
    world.configure(f"--force-delete-{flag}-nodes", "--scale-down-unready-time=2m")
    pool = world.oci.add_pool("p", (2, 2, 5), kind=kind)
    busy, hung = pool.instances
    occupy(world, [busy.node_name])
    hung.hung = True
    world.run(20, every=60)

    assert terminated_ids(world) == [hung.id]
    assert pool.desired == sum(node.ready for node in world.nodes()) == 2


@pytest.mark.parametrize("source", ["metadata", "user_data"])
def test_an_empty_taint_blocks_nothing_and_the_valid_one_beside_it_is_kept(world, kind, source):
    written = {
        "metadata": {"kubelet-extra-args": EMPTY_TAINT},
        "user_data": f'#!/bin/bash\nbash /var/run/oke-init.sh --kubelet-extra-args "{EMPTY_TAINT}"',
    }
    node = NodeProfile(taints=[Taint("dedicated", "db", NO_SCHEDULE)])
    world.oci.add_pool("p", kind=kind, node=node, **{source: written[source]})
    world.deploy("web", cpu=BIG)
    world.deploy("db", cpu=BIG, tolerations=[{"key": "dedicated", "operator": "Exists"}])
    world.run(2, every=30)

    assert launches(world) == {"p": 1}
    assert world.running() == world.pods("db")


def test_a_preempted_instance_is_drained_at_once_and_replaced_once(world, kind):
    pool = world.oci.add_pool("p", (0, 2, 5), kind=kind, preemptible=True)
    world.deploy("busy", 2, cpu=BIG, tolerations=[TOLERATES_PREEMPTION])
    world.clock.sleep(30)
    world.hears_events = True
    world.preempt(pool.instances[0].id)
    world.run(6, every=20)

    assert launches(world) == {"p": 3}
    assert pool.desired == len(world.running("busy")) == 2


def test_similar_pools_balance_over_availability_and_fault_domains(world):
    world.configure("--balance-similar-node-groups")
    world.oci.add_pool("a", (0, 1, 9), domains="1", fault_domains="1")
    world.oci.add_pool("b", (0, 1, 9), domains="1", fault_domains="2")
    world.oci.add_pool("c", (0, 0, 9), domains="2", fault_domains="3")
    occupy(world, world.node_names())
    world.deploy("app", 4, cpu=BIG)
    world.invoke()

    assert world.sizes() == {"a": 2, "b": 2, "c": 2}


def test_a_scale_up_is_not_repeated_elsewhere_while_its_pool_is_throttled(world):
    pools = [world.oci.add_pool(name) for name in ("p1", "p2")]
    world.deploy("app", 5, cpu=BIG)
    world.invoke()
    (ordered,) = (pool for pool in pools if pool.desired)
    world.faults.before(
        "GetNodePool",
        OciError(429, "TooManyRequests"),
        times=math.inf,
        when=lambda call: ordered.id in str(call.params),
    )
    world.run(2, every=20)

    assert "is left alone" in all_warnings(world)
    assert sum(launches(world).values()) == len(world.running("app")) == 5


def test_another_clusters_pool_that_a_rule_matches_keeps_its_instances(world):
    """With the cluster named, a pool that names none is taken for that cluster's."""
    named = f"--cluster-name={CLUSTER}"
    world.configure(named, "--max-node-provision-time=2m", "--force-delete-unregistered-nodes")
    world.oci.add_pool("ours", (0, 1, 5))
    occupy(world, world.node_names())
    world.oci.add_pool("theirs", (1, 3, 9), kind="instancepool", node=NodeProfile(joins=False))
    world.run(5, every=60)

    assert terminated_ids(world) == []
    assert "may be another cluster's" in all_warnings(world)


def test_a_pools_only_instance_is_replaced_at_the_minimum_if_forced(world, kind):
    world.configure("--max-node-provision-time=2m", "--force-delete-unregistered-nodes")
    world.oci.add_pool("sound", (1, 1, 1))
    pool = world.oci.add_pool("p", (1, 0, 5), kind=kind)
    unregistered = add_instance_that_never_joins(pool)
    world.run(6, every=60)

    assert terminated_ids(world) == [unregistered.id]
    assert (pool.desired, len(world.nodes())) == (1, 2)


def test_an_instance_that_joins_just_before_it_is_discarded_stays(world):
    world.configure("--max-node-provision-time=2m")
    world.oci.add_pool("sound", (0, 1, 1))
    occupy(world, world.node_names())
    pool = world.oci.add_pool("slow", node=NodeProfile(join_seconds=300, not_ready_seconds=0))
    world.deploy("app", cpu=BIG)
    world.run(1, every=30)
    world.clock.sleep(pool.instances[0].in_service_at + 298 - world.clock.now())
    world.faults.before("GetNodePool", lambda _: world.clock.sleep(3))
    world.invoke()

    (result,) = world.results[-1].results
    assert (result.status, "has just joined" in result.detail) == ("skipped", True)
    assert terminated_ids(world) == []


@pytest.mark.parametrize(("job", "minutes"), [("cycle", 2), ("repair", 5)])
def test_pods_do_not_wait_long_for_a_pool_that_other_work_holds(world, job, minutes):
    world.configure("--expander=priority")
    set_priorities(world, {50: [".*p1"], 10: [".*p2"]})
    held = world.oci.add_pool("p1", (0, 1, 5))
    world.oci.add_pool("p2")
    occupy(world, world.node_names())
    held._open(job).accepted_at += 600
    world.deploy("app", cpu=BIG)
    world.run(minutes, every=60)
    assert world.running("app")

    world.run(12, every=120)
    assert launches(world) == {"p1": 1, "p2": 1}


def test_a_pool_that_deletes_slowly_has_few_nodes_cordoned_and_none_for_long(world):
    world.configure("--scale-down-unneeded-time=1m")
    pool = world.oci.add_pool("p", (0, 6, 20))
    pool.delays = Delays(terminating=240)
    for _ in range(28):
        world.run(1, every=60)
        assert len(tainted_nodes(world)) <= 3

    assert pool.desired == 0
    assert max(each.plan.waits.drain for each in world.results) <= 2 * 300


def test_an_empty_preemptible_pool_grows_only_for_pods_that_tolerate_it(world, kind):
    metadata = {"oke-is-preemptible": "true"} if kind == "instancepool" else {}
    world.oci.add_pool("cheap", kind=kind, preemptible=True, metadata=metadata)
    world.oci.add_pool("steady")
    world.deploy("web", cpu=BIG)
    world.run(2, every=30)
    assert launches(world) == {"cheap": 0, "steady": 1}

    selector = {PREEMPTIBLE: "true"}
    world.deploy("batch", cpu=BIG, nodeSelector=selector, tolerations=[TOLERATES_PREEMPTION])
    world.run(2, every=30)
    assert launches(world) == {"cheap": 1, "steady": 1}
    assert len(world.running()) == 2


def test_a_conflict_that_no_work_explains_fails_and_another_pool_is_tried(world, kind):
    world.configure("--expander=priority")
    set_priorities(world, {50: [".*p1"], 10: [".*p2"]})
    world.oci.add_pool("p1", kind=kind).refusal = OciError(409, "Conflict", "It is locked.")
    world.oci.add_pool("p2")
    world.deploy("app", cpu=BIG)
    world.run(2, every=30)

    assert ["Conflict: It is locked" in each.detail for each in failures(world)] == [True]
    assert world.running("app")


@pytest.mark.parametrize(("alternatives", "nodes"), [(["REBOOT_MIGRATE", "TERMINATE"], 2), ([], 1)])
def test_a_repair_with_no_action_has_its_node_replaced_first(world, alternatives, nodes):
    (instance,) = world.oci.add_pool("p", (0, 1, 5)).instances
    occupy(world, world.node_names())
    world.hears_events = True
    world.oci.schedule_maintenance(instance, 1800, "None", alternatives=alternatives)
    world.run(6, every=60)

    assert launches(world) == {"p": nodes}
    assert terminated_ids(world) == [instance.id] * (nodes - 1)
    assert world.running("busy")


def test_the_end_of_a_maintenance_clears_the_nodes_note(world):
    (instance,) = world.oci.add_pool("p", (1, 1, 1)).instances
    world.deploy("busy", annotations={keys.SAFE_TO_EVICT: "false"})
    world.hears_events = True
    world.oci.schedule_maintenance(instance, 120, "None", lasts=120, alternatives=["TERMINATE"])

    def window_after(minutes):
        world.run(minutes, every=60)
        return maintenance_on(world.nodes()[0]).next_window(world.clock.now())

    assert window_after(1)
    assert window_after(5) is None
    assert (terminated_ids(world), tainted_nodes(world)) == ([], [])


@pytest.mark.parametrize(
    ("allocatable", "pod", "replicas", "nodes"),
    [
        pytest.param({"pods": "5"}, {"cpu": "10m"}, 15, 3, id="fewer pod slots"),
        pytest.param({"pods": "200"}, {"cpu": "1m", "memory": "1Mi"}, 390, 2, id="more pod slots"),
        pytest.param({"cpu": "2"}, {"cpu": "1"}, 6, 3, id="more reserved"),
        pytest.param({"cpu": "4"}, {"cpu": "1"}, 16, 4, id="nothing reserved"),
        pytest.param({"a.io/fpga": "2"}, {"limits": {"a.io/fpga": "1"}}, 6, 3, id="extended"),
    ],
)
def test_what_a_pools_real_node_shows_outranks_the_estimate(
    world, kind, allocatable, pod, replicas, nodes
):
    world.oci.add_pool("p", (0, 1, 9), kind=kind, node=NodeProfile(allocatable=allocatable))
    world.deploy("app", replicas, **pod)
    world.run(1 / 3)

    assert world.sizes() == {"p": nodes}


def test_a_preemptible_pool_whose_taint_is_removed_grows_for_any_pod(world):
    world.oci.add_pool("p", (0, 1, 9), preemptible=True)
    world.api.patch("nodes", world.node_names()[0], {"spec": {"taints": []}})
    world.deploy("app", 2, cpu=BIG)
    world.run(1 / 3)

    assert world.sizes() == {"p": 2}


def test_nodes_of_an_instance_pool_with_two_sizes_of_one_shape_still_show_their_devices(world):
    node = NodeProfile(allocatable={"a.io/fpga": "2"})
    pool = world.oci.add_pool("p", (0, 1, 9), kind="instancepool", node=node)
    sizes = [
        {"shape": "VM.Standard.E4.Flex", "shapeConfigDetails": {"ocpus": n, "memoryInGBs": 16}}
        for n in (2, 4)
    ]
    statement = {
        "selector": {"availabilityDomain": pool.domains[0]},
        "overrideOptions": [{"override": each} for each in sizes],
    }
    pool.extra = {"overridePolicy": {"overrideStatements": [statement]}}
    world.deploy("app", 4, limits={"a.io/fpga": "1"})
    world.run(2, every=30)

    assert len(world.running("app")) == 4
