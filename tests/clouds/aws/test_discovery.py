"""Finding and resizing groups in the simulated account, which is moto with real bounds."""

import math

import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.model.errors import Refused, TryLater
from nodetide.model.selectors import Taint
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.moto_account import throttling
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.settings import parse_settings

DESCRIBE = ("autoscaling", "DescribeAutoScalingGroups")


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def account(clock):
    account = SimulatedAws(clock)
    yield account
    account.close()


@pytest.fixture
def connect(account, clock):
    clients = Clients(clock, InProcessSession(account), readers=1)
    return lambda *flags: AwsCloud(parse_settings(flags or [DISCOVERY_FLAG]), clock, clients)


def ids(fleet):
    return [group.id for group in fleet.groups]


def test_a_group_needs_every_discovery_tag(account, connect):
    account.add_group("ours")
    account.add_group("theirs", discoverable=False, tags={"k8s.io/cluster-autoscaler/enabled": "1"})

    assert ids(connect().read_fleet()) == ["ours"]


@pytest.mark.parametrize("value", ["false", "False", " FALSE ", '"false"', "no", "off", "0"])
def test_default_discovery_leaves_a_group_that_is_not_enabled_alone(account, connect, value):
    tags = {"k8s.io/cluster-autoscaler/enabled": value}
    account.add_group("self-managed", tags=tags)
    account.add_node_group("managed", tags=tags)
    for name, other in (("bare", ""), ("owned", "owned"), ("true", "true")):
        account.add_group(name, tags={"k8s.io/cluster-autoscaler/enabled": other})

    assert ids(connect("--cluster-name=sandbox").read_fleet()) == ["bare", "owned", "true"]


def test_a_flag_still_finds_a_group_that_default_discovery_leaves_alone(account, connect):
    account.add_group("off", tags={"k8s.io/cluster-autoscaler/enabled": "false"})

    assert "is set to false" in connect("--cluster-name=sandbox").read_fleet().warnings[0]
    for flag in (DISCOVERY_FLAG, "--nodes=0:1:off"):
        assert ids(connect("--cluster-name=sandbox", flag).read_fleet()) == ["off"]


@pytest.mark.parametrize("wanted", ["team:name=web", "team:name", "team:name=web, tier"])
def test_tags_match_by_key_or_by_key_and_value(account, connect, wanted):
    account.add_group("web", tags={"team:name": "web", "tier": ""})
    account.add_group("other", tags={"name": "web"})

    assert ids(connect(f"--node-group-auto-discovery=asg:tag={wanted}").read_fleet()) == ["web"]


def test_tags_are_checked_again_whatever_the_filter_let_through(aws):
    aws.add_group("both", tags={"tier": "web"})
    aws.add_group("one")
    aws.add_group("wrong-value", tags={"tier": "db"})

    assert ids(aws.fleet("--node-group-auto-discovery=asg:tag=ours,tier=web")) == ["both"]


def test_a_warm_pass_makes_one_call_and_a_cold_one_lists_groups_once(account, connect):
    account.add_group("a")
    account.add_node_group("b")
    cloud = connect()
    cold = cloud.read_fleet()
    assert account.faults.calls[DESCRIBE] == 1
    account.faults.calls.clear()

    assert cloud.read_fleet() == cold
    assert account.faults.calls == {DESCRIBE: 1}


def test_named_groups_join_the_tagged_ones_once_each_in_order(account, connect):
    account.add_group("tagged")
    account.add_group("named", discoverable=False)

    fleet = connect(DISCOVERY_FLAG, "--nodes=1:5:named", "--nodes=0:2:tagged").read_fleet()

    bounds = [(each.id, each.size.minimum, each.size.maximum) for each in fleet.groups]
    assert bounds == [("named", 1, 5), ("tagged", 0, 2)]
    assert fleet.warnings == ()


def test_bounds_that_aws_would_refuse_are_narrowed_and_reported(account, connect):
    account.add_group("g", (1, 1, 4))
    cloud = connect("--nodes=0:9:g")

    fleet = cloud.read_fleet()

    assert fleet.groups[0].size == cloud.read_size("g")
    assert (fleet.groups[0].size.minimum, fleet.groups[0].size.maximum) == (1, 4)
    assert "asks for 0 to 9" in fleet.warnings[0]


def test_more_names_than_one_call_takes_are_split(aws):
    aws.fleet(*(f"--nodes=0:1:g{number}" for number in range(130)))

    sent = aws.sent("DescribeAutoScalingGroups")
    assert [len(each["AutoScalingGroupNames"]) for each in sent] == [100, 30]
    assert {each["MaxRecords"] for each in sent} == {100}


@pytest.mark.parametrize(
    ("flag", "warning"),
    [
        ("--node-group-auto-discovery=asg:tag=a,b=c", "in us-east-1 is tagged a and b=c"),
        ("--nodes=0:1:gone", "--nodes names gone, but us-east-1 has no such"),
        ("--dry-run", "no groups are managed"),
    ],
)
def test_finding_nothing_is_reported(account, connect, flag, warning):
    account.add_group("unrelated")

    fleet = connect(flag).read_fleet()

    assert fleet.groups == ()
    assert warning in fleet.warnings[0]


def test_another_clusters_managed_group_is_left_alone(account, connect):
    account.add_node_group("web")

    fleet = connect(DISCOVERY_FLAG, "--cluster-name=other").read_fleet()

    assert fleet.groups == ()
    assert "belongs to cluster sandbox, not other" in fleet.warnings[0]


@pytest.fixture
def three_pages(aws):
    first, last = aws.add_group("a"), aws.add_group("b")
    pages = {
        None: {"AutoScalingGroups": [first], "NextToken": "2"},
        "2": {"AutoScalingGroups": [], "NextToken": "3"},
        "3": {"AutoScalingGroups": [last]},
    }
    aws.answers["DescribeAutoScalingGroups"] = lambda sent: pages[sent.get("NextToken")]


def test_every_page_is_read_although_each_second_call_is_throttled(aws, three_pages):
    aws.fail("DescribeAutoScalingGroups", throttling(), lambda _: len(aws.calls) % 2)

    assert ids(aws.fleet()) == ["a", "b"]


def test_a_page_that_never_comes_fails_the_whole_list(aws, three_pages):
    aws.fail("DescribeAutoScalingGroups", throttling(), lambda sent: sent.get("NextToken") == "3")

    with pytest.raises(TryLater, match="Throttling"):
        aws.fleet()


def test_a_managed_group_is_read_from_eks_and_grown_through_its_asg(account, connect):
    taint = {"key": "gpu", "effect": "NO_SCHEDULE"}
    asg = account.add_node_group("web", labels={"app": "web"}, taints=[taint])
    cloud = connect()
    (group,) = cloud.read_fleet().groups

    cloud.grow(group.id, 3)

    assert group.machines[0].estimate.labels["app"] == "web"
    assert group.machines[0].estimate.taints == (Taint("gpu"),)
    assert asg.desired == cloud.read_size(group.id).target == 3
    (write,) = account.faults.writes
    assert (write.operation, write.params["HonorCooldown"]) == ("SetDesiredCapacity", False)


def test_terminating_removes_that_instance_and_lowers_the_size_by_its_weight(account, connect):
    weights = {"c5.2xlarge": 1, "c5.4xlarge": 2}
    account.add_group("g", (0, 3, 9), mixed=weights, first_types=list(weights))
    cloud = connect()
    small, large = cloud.read_size("g").instances

    cloud.terminate("g", large.id)

    size = cloud.read_size("g")
    assert size.target == size.delivered == 1
    assert [each.id for each in size.instances if each.counts] == [small.id]


def test_sizes_outside_the_bounds_are_refused_with_the_reason(account, connect):
    group = account.add_group("g", (1, 1, 2))
    cloud = connect()

    with pytest.raises(Refused, match=r"cannot grow group g to 3: .*above max"):
        cloud.grow("g", 3)
    with pytest.raises(Refused, match="min size"):
        cloud.terminate("g", group.instances[0].id)
    assert group.desired == 1


def test_a_template_of_an_unknown_type_spoils_only_its_own_group(account, connect):
    account.add_group("bad")
    account.add_group("good")
    account.call(
        "ec2",
        "CreateLaunchTemplateVersion",
        LaunchTemplateName="bad-nodes",
        LaunchTemplateData={"InstanceType": "z9.huge", "ImageId": "ami-0a1b2c3d4e5f69999"},
    )

    problems = [group.problem for group in connect().read_fleet().groups]

    assert problems == ["no instance type in this region matches z9.huge", None]


def test_a_vanished_group_has_no_size(connect):
    with pytest.raises(Refused, match="group gone: it does not exist"):
        connect().read_size("gone")


def test_retries_end_before_the_deadline(account, connect, clock):
    account.faults.before("*", throttling(), times=math.inf)
    cloud, started = connect(), clock.now()
    cloud.begin(started + 8.3)

    with pytest.raises(TryLater, match="Throttling"):
        cloud.read_fleet()
    assert account.faults.calls[DESCRIBE] == 2
    assert clock.now() - started <= 0.3


def test_no_write_starts_that_could_outlast_the_deadline(account, connect, clock):
    account.add_group("g")
    cloud = connect()
    cloud.begin(clock.now() + 7)

    with pytest.raises(TryLater, match="nearly out of time"):
        cloud.grow("g", 1)
    assert not account.faults.calls


def test_a_launch_configuration_gives_the_type_disk_and_market(account, connect):
    account.call(
        "autoscaling",
        "CreateLaunchConfiguration",
        LaunchConfigurationName="old",
        ImageId="ami-0a1b2c3d4e5f60001",
        InstanceType="c5.large",
        SpotPrice="0.1",
        UserData="bootstrap.sh prod --kubelet-extra-args '--max-pods=12'",
        BlockDeviceMappings=[{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 80}}],
    )
    account.call(
        "autoscaling",
        "CreateAutoScalingGroup",
        AutoScalingGroupName="g",
        LaunchConfigurationName="old",
        MinSize=0,
        MaxSize=1,
        AvailabilityZones=["us-east-1a"],
    )

    (group,) = connect("--nodes=0:1:g").read_fleet().groups

    (machine,) = group.machines
    assert (machine.instance_type, group.capacity_type) == ("c5.large", "spot")
    assert machine.estimate.capacity["ephemeral-storage"] == pytest.approx(80 * 2**30, rel=0.02)
    assert machine.estimate.allocatable["pods"] == 12
