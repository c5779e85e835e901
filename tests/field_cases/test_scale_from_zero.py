import pytest

from nodetide.sandbox.aws.simulated import CLUSTER
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import BIG, TEMPLATE, launches, why_pending

RUNNER = NodeProfile(labels={"app": "runner"})
DISK = "ephemeral-storage"


def test_a_label_learned_from_a_node_outlives_the_node_and_a_restart(world):
    """https://github.com/kubernetes/autoscaler/issues/4893"""
    world.aws.add_group("ci", (0, 1, 5), node=RUNNER)
    world.run(15, until=lambda: not world.nodes())
    assert world.sizes() == {"ci": 0}

    world.restart()
    world.deploy("job", cpu="1", nodeSelector={"app": "runner"})
    world.run(3)

    assert world.sizes() == {"ci": 1}
    assert world.running("job")


def test_a_misspelt_label_tag_is_named_along_with_the_missing_label(world):
    world.aws.add_group("ci", (0, 0, 5), node=RUNNER, tags={f"{TEMPLATE}app": "runner"})
    world.deploy("job", cpu="1", nodeSelector={"app": "runner"})
    world.run(3)

    assert launches(world) == {"ci": 0}
    assert "app=runner" in why_pending(world)
    assert f"{TEMPLATE}app" in why_pending(world)


@pytest.mark.parametrize(
    ("tag", "wanted", "nodes"),
    [
        pytest.param(None, "10Gi", 1, id="well within the root volume"),
        pytest.param(None, "100Gi", 0, id="the whole root volume is never allocatable"),
        pytest.param(None, "200Gi", 0, id="more than the root volume"),
        pytest.param("5Gi", "10Gi", 0, id="a smaller tag wins"),
        pytest.param("400Gi", "200Gi", 1, id="a larger tag wins"),
    ],
)
def test_an_empty_groups_disk_comes_from_its_tag_or_else_its_root_volume(world, tag, wanted, nodes):
    """https://github.com/kubernetes/autoscaler/issues/1650"""
    world.configure("--expander=least-waste")
    world.aws.add_group(
        "build",
        (0, 0, 5),
        root_volume_gib=100,
        tags={f"{TEMPLATE}resources/{DISK}": tag} if tag else {},
        node=NodeProfile(allocatable={DISK: tag} if tag else {}),
    )
    world.deploy("job", cpu="1", limits={DISK: wanted})
    world.run(3)

    assert launches(world) == {"build": nodes}
    assert len(world.running("job")) == nodes
    assert nodes or DISK in why_pending(world)


@pytest.mark.parametrize("learned", ["before the taint", "with the taint"])
def test_a_taint_taken_off_a_managed_group_is_forgotten(world, learned):
    """https://github.com/kubernetes/autoscaler/issues/6452"""
    parked = {"key": "parked", "value": "true", "effect": "NO_SCHEDULE"}

    def update_group(**taints):
        world.aws.call(
            "eks", "UpdateNodegroupConfig", clusterName=CLUSTER, nodegroupName="web", taints=taints
        )

    if learned == "with the taint":
        world.aws.add_node_group("web", (0, 1, 3), taints=[parked])
    else:
        world.aws.add_node_group("web", (0, 1, 3))
        world.invoke()
        update_group(addOrUpdateTaints=[parked])
        taints = [{**parked, "effect": "NoSchedule"}]
        world.api.patch("nodes", world.node_names()[0], {"spec": {"taints": taints}})
    world.deploy("app", cpu="1")
    world.run(15, until=lambda: not world.nodes())
    world.invoke()
    assert world.sizes() == {"web": 0}

    update_group(removeTaints=[parked])
    world.run(3)

    assert world.sizes() == {"web": 1}
    assert world.running("app")


@pytest.mark.parametrize(
    ("taint", "repels"),
    [
        ({"value": "batch", "effect": "NO_SCHEDULE"}, True),
        ({"value": "batch", "effect": "NO_EXECUTE"}, True),
        ({"value": "batch", "effect": "PREFER_NO_SCHEDULE"}, False),
        ({"effect": "NO_SCHEDULE"}, True),
    ],
    ids=["NO_SCHEDULE", "NO_EXECUTE", "PREFER_NO_SCHEDULE", "no value"],
)
def test_a_managed_groups_taint_is_understood_as_eks_spells_it(world, taint, repels):
    """https://github.com/kubernetes/autoscaler/issues/6481"""
    world.aws.add_node_group("test1", (0, 0, 1))
    world.aws.add_node_group("test2", (0, 0, 1), taints=[{"key": "dedicated", **taint}])
    world.deploy("app", 2, cpu=BIG)
    world.run(3)

    assert launches(world) == {"test1": 1, "test2": 0 if repels else 1}
    assert len(world.pending()) == (1 if repels else 0)
    assert ("dedicated" in why_pending(world)) == repels


def test_a_taint_tag_with_no_value_keeps_pods_from_the_group(world):
    world.aws.add_node_group("test1", (0, 0, 1))
    tags = {f"{TEMPLATE}taint/dedicated": ":NoSchedule"}
    world.aws.add_node_group("test2", (0, 0, 1), asg_tags=tags)
    world.deploy("app", 2, cpu=BIG)
    world.run(3)

    assert launches(world) == {"test1": 1, "test2": 0}
    assert len(world.pending()) == 1
    assert "dedicated" in why_pending(world)
