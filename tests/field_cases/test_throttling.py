"""https://github.com/kubernetes/autoscaler/issues/3877"""

import math
from contextlib import suppress

import pytest

from nodetide.model.errors import TryLater
from nodetide.sandbox.aws.moto_account import throttling
from tests.support.embedded import BIG, all_warnings, launches, occupy, resizes

DESCRIBE = "DescribeAutoScalingGroups"
ENABLED = "k8s.io/cluster-autoscaler/enabled"


def add_copies(world, of, count, tags):
    """Far quicker than as many launch templates."""
    template = of.configuration["LaunchTemplate"]
    for number in range(count):
        world.aws.call(
            "autoscaling",
            "CreateAutoScalingGroup",
            AutoScalingGroupName=f"copy-{number:03d}",
            MinSize=0,
            MaxSize=0,
            AvailabilityZones=["us-east-1a"],
            LaunchTemplate={"LaunchTemplateId": template["LaunchTemplateId"], "Version": "1"},
            Tags=[{"Key": key, "Value": value} for key, value in tags(number).items()],
        )


def test_an_idle_pass_in_a_crowded_account_lists_the_groups_once(world):
    ours = [world.aws.add_group(name, (1, 1, 5)) for name in "abcd"]
    world.aws.add_group("unmanaged", (5, 5, 5), discoverable=False)
    occupy(world, world.node_names())
    add_copies(
        world, ours[0], 396, lambda n: {ENABLED: "true", f"k8s.io/cluster-autoscaler/c{n % 99}": ""}
    )
    world.invoke()
    calls = []
    world.faults.before("*", calls.append, times=math.inf)
    for _ in range(3):
        world.invoke()

    to_auto_scaling = [call for call in calls if call.service == "autoscaling"]
    assert [call.operation for call in to_auto_scaling] == [DESCRIBE] * 3
    assert all(call.params["Filters"] for call in to_auto_scaling)
    assert [group.group for group in world.plan.groups] == list("abcd")
    # A cold process also reads our four groups' launch templates, and nothing of the others'.
    assert len([call for call in calls if call.service == "ec2"]) <= (3 * 7 if world.fresh else 0)


def test_throttling_is_retried_with_jitter_and_never_taken_for_lack_of_capacity(world):
    world.aws.add_group("cheap")
    world.aws.add_group("expensive", instance_type="m5.2xlarge")
    world.invoke()
    times = []
    world.faults.before(DESCRIBE, lambda call: times.append(call.at), times=math.inf)
    world.aws.throttle(every=2)
    world.faults.before("SetDesiredCapacity", throttling(), times=3)
    world.deploy("app", cpu=BIG)
    world.run(1)
    world.faults.clear()
    world.run(2, until=lambda: world.running("app"))

    assert launches(world) == {"cheap": 1, "expensive": 0}
    assert "backed off" not in all_warnings(world)
    assert len({round(at % 10, 4) for at in times}) > 5


@pytest.mark.parametrize("throttled", [1, math.inf], ids=["once", "for good"])
def test_a_throttled_second_page_never_passes_for_the_end_of_the_list(world, throttled):
    last = world.aws.add_group("last")
    tags = {tag["Key"]: tag["Value"] for tag in last.configuration["Tags"]}
    add_copies(world, last, 100, lambda _: tags)
    world.deploy("app", cpu=BIG)
    world.faults.before(
        DESCRIBE, throttling(), times=throttled, when=lambda call: "NextToken" in call.params
    )
    with suppress(TryLater):
        world.invoke()

    complete = throttled == 1
    assert [len(each.plan.groups) for each in world.results] == ([101] if complete else [])
    assert resizes(world) == ([("last", 1)] if complete else [])


def test_a_scale_up_is_not_repeated_elsewhere_while_its_node_group_is_throttled(world):
    groups = {name: world.aws.add_node_group(name) for name in "ab"}
    world.deploy("app", 5, cpu=BIG)
    world.invoke()
    (ordered,) = (name for name, group in groups.items() if group.desired)
    world.faults.before(
        "DescribeNodegroup",
        throttling(),
        times=math.inf,
        when=lambda call: call.params["nodegroupName"] == ordered,
    )
    world.configure()  # A new process, which has no earlier answer to fall back on.
    world.run(2, every=30)

    assert "is left alone" in all_warnings(world)
    assert sum(launches(world).values()) == len(world.running("app")) == 5
