import pytest
from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError

from nodetide.model.errors import Refused
from nodetide.sandbox.aws.moto_account import AwsError
from tests.clouds.aws.stubbed import CREATED, NT, member, new_session

REQUIREMENTS = {"VCpuCount": {"Min": 2, "Max": 16}, "MemoryMiB": {"Min": 4096}}


def types(group):
    return [machine.instance_type for machine in group.machines]


def listed(*names):
    return [{"InstanceType": name} for name in names]


def suspended(*names):
    return [{"ProcessName": name} for name in names]


def matching(aws, *names):
    reply = {"InstanceTypes": listed(*names)}
    aws.answers["GetInstanceTypesFromInstanceRequirements"] = lambda _: reply


def test_every_lifecycle_state_that_aws_has_is_classified(aws):
    states = new_session().get_service_model("autoscaling").shape_for("LifecycleState").enum
    aws.add_group(Instances=[member(f"i-{n}", state=state) for n, state in enumerate(states)])

    read = {states[int(each.id[2:])]: each.state for each in aws.group().size.instances}

    assert {state for state in states if state not in read} == {
        "Detaching",
        "Detached",
        *(state for state in states if state.startswith("Warmed:")),
    }
    assert read["InService"] == read["ReplacingRootVolume"] == "running"
    assert read["Pending"] == read["Pending:Wait"] == "pending"
    assert read["Standby"] == read["EnteringStandby"] == "standby"
    assert read["Terminating:Retained"] == read["Terminated"] == "terminating"


@pytest.mark.parametrize(
    ("version", "expected"),
    [("$Latest", "c5.large"), ("$Default", "m5.large"), ("2", "r5.large"), (None, "m5.large")],
)
def test_the_template_version_that_the_group_names_is_used(aws, version, expected):
    reference = aws.add_group("g", "m5.large")["LaunchTemplate"]
    aws.add_template("g", "r5.large")
    aws.add_template("g", "c5.large")
    del reference["Version"]
    reference.update({"Version": version} if version else {})

    assert types(aws.group()) == [expected]


def test_instances_of_an_earlier_template_are_outdated(aws):
    def launched(name, template, version):
        return member(name, LaunchTemplate={"LaunchTemplateId": template, "Version": version})

    aws.add_template("g")
    aws.add_group(
        Instances=[
            launched("i-1", "lt-g", "1"),
            launched("i-2", "lt-g", "2"),
            launched("i-3", "lt-other", "2"),
            member("i-4", LaunchConfigurationName="old"),
        ]
    )

    assert [each.outdated for each in aws.group().size.instances] == [True, False, True, True]


def test_a_launch_configuration_that_takes_anothers_name_is_noticed(aws):
    del aws.add_group(LaunchConfigurationName="c")["LaunchTemplate"]
    first = {"LaunchConfigurationName": "c", "ImageId": "ami-1", "CreatedTime": CREATED}
    aws.configurations["c"] = first | {"InstanceType": "m5.large"}
    cloud = aws.cloud()
    assert types(cloud.read_fleet().groups[0]) == ["m5.large"]

    aws.configurations["c"] = first | {"InstanceType": "c5.large"}
    aws.clock.sleep(60)

    assert types(cloud.read_fleet().groups[0]) == ["c5.large"]


def test_sizes_are_in_weights_and_a_dropped_type_keeps_its_last_one(aws):
    weights = {"c5.2xlarge": "1", "c5.4xlarge": "2"}
    aws.add_group(
        overrides=[{"InstanceType": name, "WeightedCapacity": weights[name]} for name in weights],
        Instances=[
            member("i-1", "c5.2xlarge"),
            member("i-2", "c5.4xlarge"),
            member("i-3", "c5.9xlarge", WeightedCapacity="4"),
            member("i-4", "c5.4xlarge", "Terminating:Wait"),
        ],
    )

    group = aws.group()

    assert [machine.weight for machine in group.machines] == [1, 2]
    assert group.size.delivered == aws.cloud().read_size("g").delivered == 7


def test_an_override_may_bring_its_own_template(aws):
    arm = aws.add_template("arm", None, UserData="")
    overrides = [*listed("m5.large"), {"InstanceType": "m6g.large"}]
    overrides[1]["LaunchTemplateSpecification"] = arm
    aws.add_group(overrides=overrides, data={"CpuOptions": {"CoreCount": 1, "ThreadsPerCore": 1}})

    nodes = [machine.estimate for machine in aws.group().machines]

    assert [node.labels["kubernetes.io/arch"] for node in nodes] == ["amd64", "arm64"]
    assert [node.capacity["cpu"] for node in nodes] == [1000, 2000]


@pytest.mark.parametrize(
    ("distribution", "market", "first"),
    [
        ({}, "on-demand", "m5.2xlarge"),
        ({"OnDemandAllocationStrategy": "lowest-price"}, "on-demand", "m5.large"),
        ({"OnDemandPercentageAboveBaseCapacity": 0}, "spot", "m5.large"),
        ({"OnDemandPercentageAboveBaseCapacity": 50}, "on-demand", "m5.2xlarge"),
        (
            {"OnDemandPercentageAboveBaseCapacity": 0, "OnDemandBaseCapacity": 10},
            "on-demand",
            "m5.2xlarge",
        ),
    ],
)
def test_the_distribution_sets_the_market_and_the_likeliest_type(aws, distribution, market, first):
    asg = aws.add_group(overrides=listed("m5.2xlarge", "m5.large"))
    asg["MixedInstancesPolicy"]["InstancesDistribution"] = distribution

    group = aws.group()

    assert (group.capacity_type, types(group)[0]) == (market, first)


@pytest.mark.parametrize("place", ["override", "template"])
def test_requirements_are_sent_whole_with_the_images_architecture(aws, place):
    requirements = REQUIREMENTS | {"AllowedInstanceTypes": ["m6g.*"]}
    stated = {"InstanceRequirements": requirements}
    aws.images["ami-1"]["Architecture"] = "arm64"
    aws.add_group(
        "g", None, **({"data": stated} if place == "template" else {"overrides": [stated]})
    )
    matching(aws, "m6g.large")

    assert types(aws.group()) == ["m6g.large"]
    (sent,) = aws.sent("GetInstanceTypesFromInstanceRequirements")
    assert (sent["InstanceRequirements"], sent["ArchitectureTypes"]) == (requirements, ["arm64"])


@pytest.mark.parametrize("service", ["autoscaling", "ec2"])
def test_ec2_accepts_every_requirement_that_a_group_can_state(service):
    session = new_session()
    stated = session.get_service_model(service).shape_for("InstanceRequirements")
    accepted = session.get_service_model("ec2").shape_for("InstanceRequirementsRequest")

    assert stated.members.keys() <= accepted.members.keys()


def test_of_many_matches_the_smallest_and_the_running_are_kept(aws):
    aws.add_group(
        overrides=[{"InstanceRequirements": REQUIREMENTS}], Instances=[member("i-1", "m5.4xlarge")]
    )
    matching(aws, "m5.2xlarge", "m5.4xlarge", "r5.large", "c5.xlarge", "r5.4xlarge")

    assert sorted(types(aws.group())) == ["c5.xlarge", "m5.4xlarge", "r5.large"]


@pytest.mark.parametrize(("unit", "weight"), [("vcpu", 4), ("memory-mib", 16384), ("units", 1)])
def test_a_group_may_be_sized_in_vcpus_or_memory(aws, unit, weight):
    aws.add_group(
        overrides=[{"InstanceRequirements": REQUIREMENTS}],
        DesiredCapacityType=unit,
        Instances=[member("i-1")],
    )
    matching(aws, "m5.xlarge")

    assert aws.group().machines[0].weight == aws.cloud().read_size("g").delivered == weight


def test_a_type_that_the_region_lacks_is_reported_and_the_rest_are_used(aws):
    aws.add_group(overrides=listed("z9.huge", "m5.large"))

    fleet = aws.fleet()

    assert types(fleet.groups[0]) == ["m5.large"]
    assert fleet.warnings == ("group g: us-east-1 has no instance type z9.huge",)


def test_each_zone_has_its_name_and_id_labels_and_a_local_zone_keeps_its_region(aws):
    aws.add_group(AvailabilityZones=["us-east-1b", "us-east-1-bos-1a"])

    local, usual = aws.group().zones

    assert usual.labels == {
        "topology.kubernetes.io/zone": "us-east-1b",
        "failure-domain.beta.kubernetes.io/zone": "us-east-1b",
        "topology.ebs.csi.aws.com/zone": "us-east-1b",
        "topology.k8s.aws/zone-id": "use1-az1",
    }
    assert local.labels["topology.k8s.aws/zone-id"] == "use1-bos1"
    assert aws.node().labels["topology.kubernetes.io/region"] == "us-east-1"


@pytest.mark.parametrize(
    ("zones", "processes", "rebalances"),
    [("ab", [], True), ("a", [], False), ("ab", ["AZRebalance"], False)],
)
def test_only_a_group_over_several_zones_rebalances(aws, zones, processes, rebalances):
    aws.add_group(
        AvailabilityZones=[f"us-east-1{zone}" for zone in zones],
        SuspendedProcesses=suspended(*processes),
    )

    assert aws.group().rebalances_zones == rebalances


@pytest.mark.parametrize(
    ("fields", "status", "growth", "shrinking"),
    [
        ({}, "ACTIVE", None, None),
        ({}, "DEGRADED", None, None),
        ({}, "UPDATING", None, "managed node group g is UPDATING"),
        ({}, "DELETING", *["managed node group g is DELETING"] * 2),
        (
            {"Status": "Delete in progress"},
            "ACTIVE",
            *["the Auto Scaling group is being deleted"] * 2,
        ),
        (
            {"SuspendedProcesses": suspended("Launch")},
            "ACTIVE",
            "its Launch process is suspended",
            None,
        ),
        (
            {"SuspendedProcesses": suspended("Terminate")},
            "ACTIVE",
            None,
            "its Terminate process is suspended",
        ),
        (
            {"SuspendedProcesses": suspended("AddToLoadBalancer"), "LoadBalancerNames": ["lb"]},
            "ACTIVE",
            None,
            None,
        ),
    ],
)
def test_a_group_is_held_only_in_the_direction_that_it_cannot_go(
    aws, fields, status, growth, shrinking
):
    aws.add_node_group(eks={"status": status}, **fields)

    group = aws.group()

    assert (group.growth_hold, group.shrink_hold) == (growth, shrinking)


def tag(aws, key, value):
    aws.groups["g"]["Tags"].append({"Key": key, "Value": value})


CHANGES = {
    "template": (True, lambda aws: aws.add_template("g")),
    "taint": (True, lambda aws: aws.node_groups["g"].update(taints=[])),
    "label": (True, lambda aws: aws.node_groups["g"].update(labels={"a": "b"})),
    "release": (True, lambda aws: aws.node_groups["g"].update(releaseVersion="1.35.0")),
    "resource tag": (True, lambda aws: tag(aws, NT + "resources/pods", "9")),
    "size": (False, lambda aws: aws.groups["g"].update(MaxSize=3, Instances=[member("i-1")])),
    "status": (False, lambda aws: aws.node_groups["g"].update(status="UPDATING")),
    "other tag": (False, lambda aws: tag(aws, "owner", "web")),
    "option": (False, lambda aws: tag(aws, NT + "autoscaling-options/scaledownunneededtime", "1m")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_configuration_changes_only_with_what_shapes_new_nodes(aws, name):
    shapes_nodes, change = CHANGES[name]
    aws.add_node_group(eks={"taints": [{"key": "parked", "effect": "NO_SCHEDULE"}]})
    cloud = aws.cloud()
    (before,) = cloud.read_fleet().groups

    change(aws)
    aws.clock.sleep(60)

    (after,) = cloud.read_fleet().groups
    assert (after.configuration != before.configuration) == shapes_nodes
    assert after == aws.group()


def lose_network_facts(aws):
    aws.types["c5.large"] = {k: v for k, v in aws.types["c5.large"].items() if k != "NetworkInfo"}


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda aws: aws.templates.pop("lt-bad"), "lt-bad does not exist"),
        (lambda aws: aws.groups["bad"].pop("LaunchTemplate"), "neither a launch template"),
        (lambda aws: aws.add_template("bad", None), "names no instance type"),
        (lambda aws: aws.add_template("bad", "z9.huge"), "no instance type in this region"),
        (lambda aws: aws.node_groups.pop("bad"), "ResourceNotFoundException"),
        (lambda aws: aws.node_groups["bad"].pop("status"), "not as expected: KeyError('status')"),
        (
            lambda aws: aws.node_groups["bad"].update(taints=[{"key": "a", "effect": "NEW"}]),
            "taint of its managed node group is invalid",
        ),
        (
            lambda aws: aws.fail("DescribeNodegroup", AwsError("AccessDeniedException", "no", 403)),
            "allow eks:DescribeNodegroup in IAM",
        ),
        (
            lambda aws: aws.fail("DescribeNodegroup", AwsError("ServerException", "oops", 500)),
            "ServerException",
        ),
        (lose_network_facts, "EC2 gives no 'NetworkInfo' for c5.large"),
    ],
)
def test_an_unreadable_group_keeps_its_members_and_leaves_the_others_alone(aws, damage, problem):
    aws.add_node_group("bad", "c5.large", Instances=[member("i-1", "c5.large")])
    aws.add_group("good")
    damage(aws)

    bad, good = aws.fleet().groups

    assert problem in bad.problem
    assert [each.id for each in bad.size.instances] == ["i-1"]
    assert (good.problem, types(good)) == (None, ["m5.xlarge"])


def test_a_size_whose_weights_cannot_be_read_is_refused(aws):
    aws.add_group(DesiredCapacityType="vcpu", Instances=[member("i-1", "c5.large")])
    lose_network_facts(aws)

    with pytest.raises(Refused, match="NetworkInfo"):
        aws.cloud().read_size("g")


@pytest.mark.parametrize("silence", [ConnectTimeoutError, ReadTimeoutError])
def test_a_silent_service_is_waited_for_by_one_group_and_tried_again_next_pass(aws, silence):
    for name in "abc":
        aws.add_node_group(name)
    aws.add_group("plain")
    outage = [True]
    aws.fail("DescribeNodegroup", silence(endpoint_url="eks"), lambda _: outage)
    cloud = aws.cloud()

    assert [bool(each.problem) for each in cloud.read_fleet().groups] == [True, True, True, False]
    assert aws.counts()["DescribeNodegroup"] == 2
    outage.clear()
    assert not any(each.problem for each in cloud.read_fleet().groups)


@pytest.mark.parametrize(
    ("base", "share", "mixes"),
    [(0, 0, False), (0, 100, False), (3, 100, False), (10, 0, False), (3, 0, True), (0, 49, True)],
)
def test_a_group_that_can_launch_in_both_markets_is_marked(aws, base, share, mixes):
    asg = aws.add_group(overrides=listed("m5.large"))
    asg["MixedInstancesPolicy"]["InstancesDistribution"] = {
        "OnDemandBaseCapacity": base,
        "OnDemandPercentageAboveBaseCapacity": share,
    }

    assert aws.group().mixes_markets is mixes
