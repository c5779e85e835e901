"""Scale-down and sleep lose no data and no work, and honour a protection however it is spelt."""

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from tests.support.embedded import (
    EMPTY_DIR,
    HOST_PATH,
    QUICK,
    all_warnings,
    annotate,
    codes,
    evictions,
    local_volume,
    occupy,
    terminated_ids,
    why_staying,
)

SLEEP = "--sleep-after=1m"


@pytest.fixture
def spare(cloud):
    """An empty node, whose pods would fit on the busy one beside it."""
    cloud.add_group("g", (0, 2, 3))
    cloud.configure(*QUICK)
    spare, busy = cloud.world.node_names("g")
    occupy(cloud.world, [busy])
    return spare


def stays(cloud, node, minutes=4):
    cloud.world.run(minutes, every=30)
    return node in cloud.world.node_names()


def job_on(world, node, name="batch", pods=1, annotations=None, **spec):
    others = [each for each in world.node_names() if each != node]
    for each in others:
        world.api.patch("nodes", each, {"spec": {"unschedulable": True}})
    world.apply(manifests.job(name, pods, spec=spec, annotations=annotations))
    for each in others:
        world.api.patch("nodes", each, {"spec": {"unschedulable": None}})


@pytest.mark.parametrize(
    "placement",
    [
        {},
        {
            "key": "topology.topolvm.io/node",
            "source": {"csi": {"driver": "t", "volumeHandle": "1"}},
        },
    ],
)
def test_a_bound_local_volume_keeps_its_empty_node_until_it_is_deleted(cloud, spare, placement):
    world = cloud.world
    world.apply(*local_volume("data-db-0", spare, **placement))

    assert stays(cloud, spare)
    assert "PersistentVolumeClaim default/data-db-0" in why_staying(world, spare)

    world.api.remove("persistentvolumes", world.api.get("persistentvolumes", "pv-data-db-0"))
    assert not stays(cloud, spare)


def test_a_bound_local_volume_blocks_removal_for_sleep(cloud, spare):
    cloud.world.apply(*local_volume("data-db-0", spare))
    cloud.world.remove("busy")
    cloud.configure(SLEEP)

    cloud.world.run(6, every=30)

    assert cloud.world.node_names("g") == [spare]


def test_a_zonal_volume_blocks_no_removal(cloud, spare):
    cloud.world.apply(*manifests.bound_volume("data", cloud.in_zone(1)[keys.ZONE]))

    assert not stays(cloud, spare)


def test_local_volumes_block_no_removal_where_the_flag_says_so(cloud, spare):
    cloud.world.apply(*local_volume("data-db-0", spare))
    cloud.configure(*QUICK, "--skip-nodes-with-local-storage=false")

    assert not stays(cloud, spare)


@pytest.mark.parametrize(
    ("kind", "volume", "is_kept"),
    [
        ("StatefulSet", HOST_PATH, True),
        ("StatefulSet", EMPTY_DIR, True),
        ("ReplicaSet", HOST_PATH, True),
        ("ReplicaSet", EMPTY_DIR, False),
    ],
)
@pytest.mark.parametrize("way", ["scale-down", "sleep"])
def test_an_old_system_pod_loses_only_a_deployments_scratch(
    cloud, spare, kind, volume, is_kept, way
):
    world = cloud.world
    world.deploy("add-on", on=[spare], kind=kind, namespace="kube-system", **volume)
    if way == "sleep":
        world.remove("busy")
        cloud.configure(SLEEP)
    world.clock.sleep(3700)

    assert stays(cloud, spare, 6) == is_kept
    if is_kept:
        assert codes(world, spare)[0] == "local-storage"
        assert keys.SAFE_LOCAL_VOLUMES in why_staying(world, spare)


def test_an_expendable_pods_host_path_blocks_removal(cloud, spare):
    cloud.world.deploy("cache", on=[spare], priority=-100, **HOST_PATH)

    assert stays(cloud, spare)


def test_sleep_deletes_no_pod_that_would_not_come_back(cloud, spare):
    world = cloud.world
    template = manifests.workload("tool", annotations={keys.PASSIVE: "true"})["spec"]["template"]
    template["spec"]["nodeName"], template["metadata"]["name"] = spare, "tool"
    world.apply({"kind": "Pod", **template})
    world.remove("busy")
    cloud.configure(SLEEP)

    assert stays(cloud, spare, 6)
    assert codes(world, spare)[0] == "no-controller"


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


@pytest.mark.parametrize(
    ("job", "is_kept"),
    [
        ({"backoffLimit": 0}, True),
        ({"backoffLimit": 1, "pods": 2}, True),
        ({"backoffLimit": 1}, False),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE]}}, False),
        ({"backoffLimit": 0, "annotations": {keys.SAFE_TO_EVICT: "true"}}, False),
    ],
)
def test_a_job_that_would_not_survive_the_drain_finishes_first(cloud, spare, job, is_kept):
    job_on(cloud.world, spare, **job)

    assert stays(cloud, spare) == is_kept
    if is_kept:
        assert "an eviction would fail Job batch" in why_staying(cloud.world, spare)
        assert evictions(cloud.world) == []


def test_drains_in_parallel_do_not_share_a_jobs_last_retry(cloud):
    world = cloud.world
    cloud.add_group("g", (0, 3, 3))
    cloud.configure(*QUICK, "--max-drain-parallelism=2")
    occupy(world, world.node_names("g")[:1])
    world.apply(manifests.job("batch", 2, spec={"backoffLimit": 1}))
    assert len({pod.node_name for pod in world.running("batch")}) == 2

    world.run(8, every=30)

    assert (len(evictions(world)), len(world.running("batch"))) == (1, 2)


@pytest.mark.parametrize(
    "annotations",
    [
        {keys.SAFE_TO_EVICT: "False"},
        {keys.SAFE_TO_EVICT: "no"},
        {keys.CA_PREFIX + "Safe_To_Evict": "false"},
        {keys.DO_NOT_DISRUPT: "true"},
        {keys.DO_NOT_DISRUPT: "30m"},
        {keys.DO_NOT_EVICT: "TRUE", keys.SAFE_TO_EVICT: "true"},
    ],
)
def test_a_pods_protection_counts_however_it_is_spelt(cloud, spare, annotations):
    cloud.world.deploy("app", on=[spare], annotations=annotations)

    assert stays(cloud, spare, 3)
    assert codes(cloud.world, spare) == ["not-safe-to-evict"]
    is_unreadable = bool({"no", "30m"} & set(annotations.values()))
    assert ("not true or false" in all_warnings(cloud.world)) == is_unreadable


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        ("annotations", keys.SCALE_DOWN_DISABLED, "True"),
        ("annotations", keys.SCALE_DOWN_DISABLED, ""),
        ("labels", keys.SCALE_DOWN_DISABLED, "true"),
        ("annotations", keys.DO_NOT_DISRUPT, "true"),
        ("annotations", keys.DO_NOT_CONSOLIDATE, "true"),
    ],
)
def test_a_nodes_protection_counts_however_it_is_spelt(cloud, spare, place, key, value):
    cloud.world.api.patch("nodes", spare, {"metadata": {place: {key: value}}})

    assert stays(cloud, spare, 3)
    assert why_staying(cloud.world, spare) == f"it has {key}={value}"


def test_a_protection_that_is_turned_off_blocks_nothing(cloud, spare):
    annotate(cloud.world, spare, {keys.SCALE_DOWN_DISABLED: "False"})
    off = {keys.DO_NOT_DISRUPT: "false", keys.SAFE_TO_EVICT: "True"}
    cloud.world.deploy("app", on=[spare], annotations=off, **HOST_PATH)

    assert not stays(cloud, spare)


def test_a_persons_scale_in_protection_blocks_removal_until_it_is_lifted(world):
    kept, other = world.aws.add_group("g", (0, 2, 3)).instances
    world.aws.protect(kept)
    world.configure(*QUICK)

    world.run(4)
    assert terminated_ids(world) == [other.id]
    assert "protected from scale-in" in why_staying(world, kept.node_name)

    world.aws.protect(kept, on=False)
    world.run(4, until=lambda: world.sizes() == {"g": 0})


def test_a_group_that_protects_all_new_instances_still_shrinks(world):
    world.aws.add_group("g", (0, 2, 3), protects_new_instances=True)
    world.configure(*QUICK)

    world.run(4, until=lambda: world.sizes() == {"g": 0})


def test_a_retired_group_that_protects_its_instances_loses_the_idle_ones(world):
    """https://github.com/kubernetes/autoscaler/issues/5728"""
    busy, *idle = world.aws.add_group("g", (0, 3, 3), protects_new_instances=True).instances
    occupy(world, [busy.node_name])
    sizes = {"MinSize": 0, "DesiredCapacity": 0, "MaxSize": 0}
    world.aws.call("autoscaling", "UpdateAutoScalingGroup", AutoScalingGroupName="g", **sizes)
    world.configure(*QUICK)

    world.run(4, every=30)

    assert set(terminated_ids(world)) == {each.id for each in idle}
