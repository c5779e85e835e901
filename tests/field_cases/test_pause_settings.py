"""Pauses that have an end, a reason, or a single group."""

from math import inf

import pytest

from nodetide.model import keys
from nodetide.model.controls import format_time
from nodetide.model.errors import TryLater
from tests.support.embedded import (
    BIG,
    QUICK,
    all_warnings,
    codes,
    delete_config_map,
    evictions,
    forced_drains,
    is_untouched,
    launches,
    occupy,
    put_config_map,
    start_a_drain,
    why_pending,
)

ONLY_LARGE = {"nodeSelector": {keys.INSTANCE_TYPE: "m5.2xlarge"}}


def pause(world, **data):
    put_config_map(world, keys.PAUSE_CONFIG_MAP, **data)


def after(world, seconds):
    return format_time(world.clock.now() + seconds)


def test_a_pause_ends_by_itself(world):
    world.aws.add_group("g")
    pause(world, until=after(world, 120), reason="an upgrade")
    world.deploy("app")

    world.run(1.5, every=30)
    assert launches(world) == {"g": 0}
    assert "an upgrade" in why_pending(world)

    world.run(5, every=30, until=lambda: world.running("app"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"group": "other", "until": "tomorrow"}, "until is 'tomorrow'"),
        ({"until": "2001-01-01T00:00:00"}, "not a time such as"),
        ({"until": "0001-01-01T00:00:00+09:00"}, "not a time such as"),
        ({"grup": "other"}, "the key 'grup'"),
        ({"group": " "}, "its group is empty"),
        ({f"{n}.group": "other" for n in range(51)}, "over 50 pauses"),
    ],
)
def test_a_pause_that_cannot_be_read_pauses_everything(world, data, cause):
    world.aws.add_group("g")
    pause(world, **data)
    world.deploy("app")

    world.invoke()

    assert launches(world) == {"g": 0}
    assert cause in why_pending(world)


def test_a_paused_group_keeps_its_size_while_the_others_go_on(world):
    (idle,) = world.aws.add_group("held", (0, 1, 9)).instances
    world.aws.add_group("large", instance_type="m5.2xlarge")
    world.aws.add_group("spare", (0, 1, 9))
    window = "--schedule=start=0_0_1_1_*,end=59_23_31_12_*,zone=UTC,min=large:2"
    world.configure(*QUICK, window)
    pause(world, **{"a.group": "held", "b.group": "large\n", "b.reason": "a bad image"})

    world.run(5, every=30, until=lambda: not world.sizes()["spare"])
    world.run(2, every=30)
    assert codes(world, idle.node_name) == ["paused"]
    world.deploy("any", 3, cpu=BIG)
    world.deploy("picky", **ONLY_LARGE)
    world.run(5, every=30, until=lambda: len(world.running("any")) == 3)

    assert world.sizes() == {"held": 1, "large": 0, "spare": 2}
    (verdict,) = (each for each in world.plan.pods if "picky" in each.pod)
    assert verdict.reason.code == "paused"
    assert verdict.reason.message == "it fits large, which is paused: a bad image"

    delete_config_map(world, keys.PAUSE_CONFIG_MAP)
    world.run(5, every=30, until=lambda: world.running("picky"))


def test_pausing_a_group_undoes_its_drains(world):
    spare = start_a_drain(world)

    pause(world, group="g")
    world.run(3, every=30)

    assert is_untouched(world, spare.node_name)
    assert evictions(world) == []


def test_pausing_a_group_undoes_an_early_replacement(world):
    (at_risk,) = world.aws.add_group("g", (0, 1, 9), spot=True).instances
    world.configure("--drain-on-rebalance")
    occupy(world, [at_risk.node_name])
    world.aws.ec2.recommend_rebalance(at_risk)
    world.deliver()
    assert forced_drains(world)

    pause(world, group="g")
    world.run(4, every=30)

    assert is_untouched(world, at_risk.node_name)
    assert evictions(world) == []


def test_a_paused_group_is_drained_for_a_spot_notice_and_grows_only_for_those_pods(cloud):
    world = cloud.world
    (instance,) = cloud.add_group("g", (0, 1, 5), cheap=True).members
    cloud.configure()
    occupy(world, [instance.node_name])
    world.invoke()
    pause(world, group=world.plan.groups[0].group)
    world.deploy("other", 2, cpu=BIG, priority=-1)
    world.hears_events = True

    cloud.interrupt(instance)
    world.run(8, every=20)

    assert (world.kubelets.lost, len(world.running("busy"))) == ([], 1)
    assert [each.reason.code for each in world.plan.pods] == ["paused", "paused"]


def test_displaced_pods_go_to_a_more_expensive_group_before_a_paused_one(world):
    (warned,) = world.aws.add_group(
        "expensive", (0, 1, 3), instance_type="m5.4xlarge", spot=True
    ).instances
    world.aws.add_group("cheap", spot=True)
    occupy(world, [warned.node_name])
    pause(world, group="cheap")
    world.hears_events = True

    world.aws.ec2.interrupt(warned)
    world.run(6, every=30)

    assert (len(world.running("busy")), launches(world)["cheap"]) == (1, 0)


def test_a_pause_of_an_unknown_group_is_reported(world):
    world.aws.add_group("g")
    pause(world, group="typo")

    world.invoke()

    assert "nodetide-pause names typo, which is not a managed group" in all_warnings(world)


def test_a_groups_pause_holds_while_config_maps_cannot_be_read(world):
    world.aws.add_group("g")
    world.aws.add_group("expensive", instance_type="m5.4xlarge")
    pause(world, group="g")
    world.invoke()
    world.restart()

    world.faults.before("read_config_map", TryLater("overloaded"), times=inf)
    world.deploy("app")
    world.invoke()

    assert world.sizes() == {"g": 0, "expensive": 1}
