import pytest

from nodetide.model import keys
from nodetide.model.plan import UpdateBuffer
from nodetide.sandbox import manifests
from nodetide.sandbox.gpu_driver import GpuDriver, claim_template, device_class, using
from nodetide.sandbox.instances import NodeProfile
from tests.support.buffers import (
    BUFFERS,
    CONTROLLER,
    INJECTION,
    conditions,
    of_template,
    of_workload,
)
from tests.support.embedded import (
    BIG,
    QUICK,
    evictions,
    launches,
    put_config_map,
    tainted_nodes,
    why_staying,
)
from tests.support.provisioning import ENABLE, request, template

READY = {"ReadyForProvisioning": "True AttributesSetSuccessfully"}
INJECTED = {"Provisioning": "True FakePodsInjected"}


@pytest.fixture
def fresh():
    return True


def conditions_of(world, name="spare"):
    return conditions(world.api.get("capacitybuffers", name))


def verdict(world, name="spare"):
    return next(each for each in world.plan.buffers if each.buffer == f"default/{name}")


def keep(world, replicas, cpu=BIG, **pod):
    world.apply(template("pod", cpu=cpu, **pod), of_template("spare", replicas=replicas))


def resize(world, replicas):
    world.api.patch("capacitybuffers", "spare", {"spec": {"replicas": replicas}})


def run(world, minutes):
    world.run(minutes, every=60)


def test_spare_capacity_is_added_kept_used_at_once_refilled_and_removed(cloud):
    world = cloud.world
    cloud.configure(*BUFFERS, *QUICK)
    group = cloud.add_group("main", (0, 0, 9))
    keep(world, 2)

    run(world, 9)
    assert (len(group.launched), verdict(world).ready, conditions_of(world)) == (
        2,
        2,
        READY | INJECTED,
    )
    assert "CapacityBuffer default/spare" in why_staying(world, world.node_names("main")[0])
    actions = [each for result in world.results for each in result.plan.actions]
    assert sum(isinstance(each, UpdateBuffer) for each in actions) == 1
    assert not any(each.plan.pods or each.plan.waits.pods for each in world.results)
    assert not any(each.subject.kind == "Pod" for each in world.cluster.events.values())

    world.deploy("web", cpu=BIG)
    assert not world.pending()
    run(world, 6)
    assert (len(group.launched), verdict(world).ready) == (3, 2)

    resize(world, 0)
    world.run(15, every=60, until=lambda: group.desired == 1)
    assert conditions_of(world)["Provisioning"] == "False BufferIsEmpty"


def test_a_percentage_follows_its_deployment_and_is_provisioned_beside_its_pods(world):
    world.configure(*BUFFERS)
    world.aws.add_group("main", (0, 0, 9))
    world.deploy("web", 2, kind="Deployment", cpu=BIG)
    world.apply(of_workload("spare", "web", percentage=50))

    world.invoke()
    assert world.sizes() == {"main": 3}
    world.scale("web", 5)
    run(world, 4)
    assert (launches(world), verdict(world).ready) == ({"main": 8}, 3)


def test_no_node_is_drained_whose_pod_the_scheduler_would_send_into_the_spare_capacity(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 3, 9))
    world.deploy("web", 2, cpu="1500m", on=world.node_names()[:2])
    keep(world, 1)

    run(world, 10)

    assert (launches(world), evictions(world), tainted_nodes(world)) == ({"main": 3}, [], [])


def test_spare_capacity_moves_to_other_nodes_so_that_one_can_be_removed(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 3, 9))
    world.deploy("web", cpu="2200m", on=world.node_names()[2:])
    keep(world, 2, cpu="500m")

    run(world, 10)

    assert (launches(world), world.sizes(), verdict(world).ready) == ({"main": 3}, {"main": 1}, 2)


def test_spare_capacity_spread_over_nodes_and_zones_is_added_once(world):
    world.configure(*BUFFERS, *QUICK)
    for zone in "ab":
        world.aws.add_group(zone, (0, 0, 9), zones=zone)
    apart = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    world.deploy(
        "web",
        2,
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        topologySpreadConstraints=[manifests.spread("web", keys.ZONE)],
    )
    world.apply(of_workload("spare", "web", "ReplicaSet", replicas=2))

    run(world, 12)

    assert (launches(world), world.sizes()) == ({"a": 2, "b": 2},) * 2
    world.scale("web", 4)
    assert not world.pending()


def test_a_drain_is_cancelled_before_spare_capacity_is_added(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 1, 9))
    world.run(5, until=lambda: tainted_nodes(world))
    keep(world, 1)

    run(world, 3)

    assert (launches(world), tainted_nodes(world), verdict(world).ready) == ({"main": 1}, [], 1)


@pytest.mark.parametrize(("replicas", "after"), [(1, {"expensive": 0, "cheap": 1}), (5, None)])
def test_consolidation_moves_the_spare_capacity_and_never_loses_it(world, replicas, after):
    world.configure(*BUFFERS, *QUICK, "--replace-with-cheaper", "--replace-min-node-age=0s")
    world.aws.add_group("expensive", (0, 1, 1), instance_type="m5.4xlarge")
    world.aws.add_group("cheap", (0, 0, 1), instance_type="m5.xlarge")
    keep(world, replicas)

    run(world, 14)

    assert world.sizes() == (after or {"expensive": 1, "cheap": 0})
    assert {each.plan.buffers[0].ready for each in world.results} == {replicas}
    assert launches(world).get("cheap", 0) == bool(after)


def test_old_nodes_are_replaced_though_they_have_the_spare_capacity(world):
    world.configure(*BUFFERS, "--max-node-age=2h")
    world.aws.add_group("main", (0, 2, 9))
    keep(world, 2)
    old = set(world.node_names())
    world.clock.sleep(3 * 3600)

    run(world, 25)

    assert old.isdisjoint(world.node_names())
    assert launches(world) == {"main": 4}
    assert {each.plan.buffers[0].ready for each in world.results} == {2}


def test_devices_are_kept_for_claims_and_a_missing_template_is_named(world):
    world.configure(*BUFFERS, *QUICK)
    node = NodeProfile(gpu_driver=GpuDriver(seconds=25, count=2))
    world.aws.add_group("gpu", (0, 1, 9), node=node)
    world.apply(device_class())
    world.deploy("train", 0, **using(template="one"))
    world.apply(of_workload("spare", "train", "ReplicaSet", replicas=3))
    world.invoke()
    assert verdict(world).reason.code == "failed" and "one" in verdict(world).reason.message

    world.apply(claim_template("one"))
    run(world, 8)
    assert (launches(world), world.sizes()) == ({"gpu": 2}, {"gpu": 2})
    world.scale("train", 3)
    assert not world.pending()
    run(world, 5)
    assert (launches(world), verdict(world).ready) == ({"gpu": 3}, 3)


def test_under_a_limit_spare_capacity_gives_way_to_a_pod_that_cannot_use_it(world):
    world.configure(*BUFFERS, *QUICK, "--max-nodes-total=2")
    world.aws.add_group("small", (0, 0, 9))
    world.aws.add_group("large", (0, 0, 9), instance_type="m5.4xlarge")
    keep(world, 50, nodeSelector={keys.INSTANCE_TYPE: "m5.xlarge"})
    run(world, 4)
    assert world.sizes() == {"small": 2, "large": 0}
    assert "--max-nodes-total" in verdict(world).reason.message

    world.deploy("big", cpu="10")
    run(world, 12)

    assert (world.sizes(), len(world.running("big"))) == ({"small": 1, "large": 1}, 1)


def test_spare_capacity_is_not_shared_with_a_provisioning_request(world):
    world.configure(*BUFFERS, ENABLE)
    world.aws.add_group("main", (0, 0, 9))
    keep(world, 1)
    world.apply(request("job", pod=2))

    run(world, 5)

    assert (launches(world), verdict(world).ready) == ({"main": 3}, 1)


def test_a_node_that_cannot_hold_the_spare_capacity_is_not_added_again(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 0, 9), node=NodeProfile(allocatable={"cpu": "2"}))
    keep(world, 1)

    run(world, 12)

    assert (launches(world), verdict(world).reason.code) == ({"main": 1}, "no-capacity")


def test_a_cluster_sleeps_in_spite_of_a_buffer_which_is_refilled_on_waking(world):
    world.configure(*BUFFERS, *QUICK, "--sleep-after=5m")
    world.aws.add_group("main", (0, 0, 9))
    world.deploy("web", 0, cpu=BIG)
    keep(world, 1)
    world.invoke()
    assert (world.sizes(), conditions_of(world)["Provisioning"]) == (
        {"main": 0},
        "False ClusterAsleep",
    )

    world.scale("web", 1)
    world.invoke()
    assert (world.sizes(), conditions_of(world)) == ({"main": 2}, READY | INJECTED)
    run(world, 3)
    world.scale("web", 0)
    run(world, 4)
    assert verdict(world).ready == 1

    run(world, 10)
    assert (world.sizes(), launches(world)) == ({"main": 0}, {"main": 2})


def test_a_bad_buffer_gets_its_error_and_harms_no_other(world):
    world.configure(*BUFFERS)
    world.aws.add_group("main", (0, 0, 9))
    foreign = of_template("foreign", replicas=3, provisioningStrategy="example.com/standby")
    world.apply(of_template("bad", "gone", replicas=3), foreign)
    keep(world, 1)

    world.invoke()

    assert (world.sizes(), conditions_of(world, "foreign")) == ({"main": 1}, {})
    assert conditions_of(world, "bad") == {
        "ReadyForProvisioning": "False error",
        "Provisioning": "False NotReadyForProvisioning",
    }


def test_each_flag_does_its_own_part(world):
    world.aws.add_group("main", (0, 0, 9))
    keep(world, 2)

    for flags, size, status in (
        ((), 0, {}),
        ((INJECTION,), 0, {"Provisioning": "False NotReadyForProvisioning"}),
        ((CONTROLLER,), 0, READY | {"Provisioning": "False NotReadyForProvisioning"}),
        ((INJECTION,), 2, READY | INJECTED),
    ):
        world.configure(*flags)
        world.invoke()
        assert (world.sizes(), conditions_of(world)) == ({"main": size}, status)


@pytest.mark.parametrize("cause", ["dry run", "standby", "pause", "unreadable"])
def test_nothing_is_written_added_or_removed(world, cause):
    world.configure(*BUFFERS, *QUICK, *["--dry-run"] * (cause == "dry run"))
    world.aws.add_group("main", (0, 1, 9))
    keep(world, 2)
    if cause == "standby":
        image = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.0"
        world.deploy("cluster-autoscaler", namespace="kube-system", image=image)
    elif cause == "pause":
        put_config_map(world, keys.PAUSE_CONFIG_MAP)
    elif cause == "unreadable":
        world.cluster.unreadable.add("podtemplates")

    run(world, 4)

    assert (world.sizes(), conditions_of(world), tainted_nodes(world)) == ({"main": 1}, {}, [])


@pytest.mark.parametrize("limit", ["--gpu-total=nvidia.com/gpu:0:0", "--max-usd-per-hour=0.9"])
def test_spare_capacity_is_not_released_where_that_would_get_no_pod_a_node(world, limit):
    world.configure(*BUFFERS, *QUICK, limit)
    world.aws.add_group("main", (0, 1, 9))
    world.aws.add_group("large", (0, 0, 9), instance_type="g5.4xlarge")
    world.deploy("big", cpu="10")
    keep(world, 2)

    run(world, 6)

    assert (launches(world).get("main"), verdict(world).ready, tainted_nodes(world)) == (2, 2, [])


def test_at_a_groups_maximum_spare_capacity_gives_way_to_a_pod_that_needs_a_whole_node(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 2, 2))
    world.deploy("web", 2, cpu="1500m", on=world.node_names())
    keep(world, 2, cpu="1500m")
    world.deploy("big", cpu=BIG)

    run(world, 10)

    assert (launches(world), len(world.running("big"))) == ({"main": 2}, 1)


@pytest.mark.parametrize("limit", ["--cores-total=0:16", "--max-usd-per-hour=0.8"])
def test_spare_capacity_that_gives_way_node_by_node_is_not_added_again_meanwhile(world, limit):
    world.configure(*BUFFERS, *QUICK, limit, "--max-scale-down-parallelism=1")
    world.aws.add_group("small", (0, 4, 9))
    world.aws.add_group("large", (0, 0, 9), instance_type="m5.4xlarge")
    keep(world, 4, nodeSelector={keys.INSTANCE_TYPE: "m5.xlarge"})
    world.deploy("big", cpu="10")

    run(world, 12)

    assert (launches(world), len(world.running("big"))) == ({"small": 4, "large": 1}, 1)


def test_spare_capacity_is_added_where_the_volume_that_a_workload_shares_is(world):
    world.configure(*BUFFERS)
    for zone, kind in (("a", "m5.xlarge"), ("b", "m5.2xlarge")):
        world.aws.add_group(zone, (0, 0, 9), zones=zone, instance_type=kind)
    world.apply(*manifests.bound_volume("data", "us-east-1b"))
    data = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    world.deploy("web", 0, cpu=BIG, volumes=[data])
    world.apply(of_workload("spare", "web", "ReplicaSet", replicas=1))

    run(world, 4)

    assert (launches(world), verdict(world).ready) == ({"a": 0, "b": 1}, 1)


def test_nodes_with_devices_stay_while_the_claims_of_a_buffer_cannot_be_read(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("gpu", (0, 1, 9), node=NodeProfile(gpu_driver=GpuDriver(count=1)))
    world.aws.add_group("main", (0, 0, 9))
    world.apply(device_class(), claim_template("one"))
    keep(world, 1, cpu="1", **using(template="one"))
    run(world, 2)
    world.api.store.set_devices_unread("cannot list resourceslices")

    run(world, 6)

    assert (world.sizes()["gpu"], verdict(world).reason.code) == (1, "degraded")
    assert conditions_of(world) == READY | INJECTED


def test_a_buffer_that_fits_anywhere_leaves_its_nodes_to_one_that_does_not(world):
    world.configure(*BUFFERS)
    world.aws.add_group("special", (0, 1, 1))
    world.aws.add_group("main", (0, 0, 9), instance_type="r5.xlarge")
    keep(world, 1)
    pinned = template("pinned", cpu="2", nodeSelector={keys.INSTANCE_TYPE: "m5.xlarge"})
    world.apply(pinned, of_template("pinned", "pinned", replicas=1))

    run(world, 3)

    assert [each.ready for each in world.plan.buffers] == [1, 1]


def test_expendable_pods_leave_no_capacity_to_a_buffer_that_never_preempts(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("main", (0, 1, 9))
    world.deploy("filler", cpu=BIG, priority=-50)
    keep(world, 1, preemptionPolicy="Never")

    run(world, 2)
    assert (launches(world), verdict(world).ready) == ({"main": 2}, 1)
    run(world, 6)
    assert (launches(world), world.sizes()) == ({"main": 2},) * 2


def test_nodes_whose_devices_serve_a_buffer_s_extended_resource_stay_while_unread(world):
    world.configure(*BUFFERS, *QUICK)
    world.aws.add_group("gpu", (0, 1, 9), node=NodeProfile(gpu_driver=GpuDriver(count=1)))
    world.apply(device_class(extendedResourceName="nvidia.com/gpu"))
    keep(world, 1, cpu="1", limits={"nvidia.com/gpu": "1"})
    run(world, 2)
    assert verdict(world).ready == 1
    world.api.store.set_devices_unread("cannot list resourceslices")

    run(world, 6)

    assert world.sizes() == {"gpu": 1}
