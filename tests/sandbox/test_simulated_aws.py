"""The simulated AWS must be as strict as the real one, or the safety tests would show little."""

import boto3
import pytest
from botocore.exceptions import ClientError, ParamValidationError

from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.moto_account import throttling
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.support.embedded import occupy
from tools.sandbox.aws_server import AwsServer


@pytest.fixture(params=["in process", "over HTTP"])
def autoscaling(request, world):
    if request.param == "in process":
        yield InProcessSession(world.aws).create_client("autoscaling")
    else:
        with AwsServer(world.aws) as server:
            yield boto3.client("autoscaling", endpoint_url=server.url)


def resize(client, desired):
    client.set_desired_capacity(AutoScalingGroupName="g", DesiredCapacity=desired)


def terminate(client, instance):
    client.terminate_instance_in_auto_scaling_group(
        InstanceId=instance.id, ShouldDecrementDesiredCapacity=True
    )


def states(client):
    (group,) = client.describe_auto_scaling_groups()["AutoScalingGroups"]
    return [instance["LifecycleState"] for instance in group["Instances"]]


def test_an_instance_is_launched_late_and_stays_listed_after_its_end(world, autoscaling):
    group = world.aws.add_group("g")
    resize(autoscaling, 1)
    seen = [states(autoscaling)]
    for seconds in (5, 15):
        world.clock.sleep(seconds)
        seen.append(states(autoscaling))
    terminate(autoscaling, group.instances[0])
    for seconds in (29, 1):
        world.clock.sleep(seconds)
        seen.append(states(autoscaling))

    assert seen == [[], ["Pending"], ["InService"], ["Terminating"], []]
    assert group.desired == 0


def test_sizes_outside_the_bounds_are_refused(world, autoscaling):
    group = world.aws.add_group("g", (1, 1, 2))
    with pytest.raises(ClientError, match=r"ValidationError.*above max"):
        resize(autoscaling, 3)
    with pytest.raises(ClientError, match=r"ValidationError.*below min"):
        resize(autoscaling, 0)
    with pytest.raises(ClientError, match=r"ValidationError.*min size"):
        terminate(autoscaling, group.instances[0])

    assert (group.desired, states(autoscaling)) == (1, ["InService"])
    assert world.faults.writes == []


def test_a_malformed_call_is_refused_by_aws_own_model(autoscaling):
    with pytest.raises(ParamValidationError):
        resize(autoscaling, "one")


def test_lowering_the_size_kills_the_oldest_unprotected_instance_and_its_pods(world, autoscaling):
    protected, victim, _ = world.aws.add_group("g", (0, 3, 3)).instances
    occupy(world, world.node_names())
    autoscaling.set_instance_protection(
        AutoScalingGroupName="g", InstanceIds=[protected.id], ProtectedFromScaleIn=True
    )
    resize(autoscaling, 2)
    world.clock.sleep(60)

    assert [(t.instance_id, t.cause) for t in world.aws.terminations] == [(victim.id, "scale-in")]
    assert [lost.node for lost in world.kubelets.lost] == [victim.node_name]


@pytest.mark.parametrize(("suspended", "counts"), [((), [2, 2]), (["AZRebalance"], [3, 1])])
def test_uneven_zones_are_rebalanced_unless_that_is_suspended(world, suspended, counts):
    group = world.aws.add_group("g", (0, 4, 9), zones="ab", first_zones="aaab", suspended=suspended)
    world.clock.sleep(120)

    assert list(group.zone_counts().values()) == counts


def test_weights_count_toward_the_size_and_may_overshoot_it(world, autoscaling):
    group = world.aws.add_group("g", mixed={"c5.4xlarge": 2, "c5.2xlarge": 1})
    resize(autoscaling, 3)
    world.clock.sleep(120)

    assert [instance.weight for instance in group.instances] == [2, 2]


def test_a_failed_launch_shows_only_as_an_activity(world, autoscaling):
    world.aws.add_group("g").launch_error = NO_CAPACITY
    resize(autoscaling, 1)
    world.clock.sleep(30)

    (activity,) = autoscaling.describe_scaling_activities(AutoScalingGroupName="g")["Activities"]
    assert (activity["StatusCode"], activity["StatusMessage"]) == ("Failed", NO_CAPACITY)
    assert states(autoscaling) == []


def test_groups_are_filtered_by_tag_and_paged(world, autoscaling):
    for name in "abcde":
        world.aws.add_group(name, tags={"team": "theirs" if name == "c" else "ours"})
    pages = autoscaling.get_paginator("describe_auto_scaling_groups").paginate(
        Filters=[{"Name": "tag:team", "Values": ["ours"]}], PaginationConfig={"PageSize": 3}
    )

    names = [[each["AutoScalingGroupName"] for each in page["AutoScalingGroups"]] for page in pages]
    assert names == [["a", "b", "d"], ["e"]]


@pytest.mark.parametrize(("side", "desired"), [("before", 0), ("after", 1)])
def test_a_fault_stops_a_call_or_loses_only_its_reply(world, side, desired):
    group = world.aws.add_group("g")
    getattr(world.faults, side)("SetDesiredCapacity", throttling())
    with pytest.raises(ClientError, match="Throttling"):
        resize(InProcessSession(world.aws).create_client("autoscaling"), 1)

    assert group.desired == len(world.faults.writes) == desired


def test_two_worlds_share_nothing(world):
    world.aws.add_group("g", (0, 1, 1))
    with EmbeddedWorld() as other:
        other.aws.add_group("g", (0, 2, 2), instance_type="c5.large")
        types = {each.instance_type["InstanceType"] for each in other.aws.instances()}

        assert types == {"c5.large"}
        assert (len(world.nodes()), len(other.nodes())) == (1, 2)
