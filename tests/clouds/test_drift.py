"""What both clouds tell of drift, age and terminated instances."""

import math
from contextlib import ExitStack

import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.oci.cloud import OciCloud
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.moto_account import AwsError, throttling
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.oci.in_process import InProcessClients
from nodetide.sandbox.oci.pools import OciError
from nodetide.sandbox.oci.simulated import DISCOVERY_FLAGS, SimulatedOci
from nodetide.settings import parse_settings

ON_AWS = ["latest", "pinned", "mixed", "managed"]
ON_OCI = ["nodepool", "instancepool"]
DENIED = AwsError("AccessDenied", "no")


class Scenario:
    """One group of two instances, and a cloud that stays warm between reads."""

    def __init__(self, kind, flags=("--replace-drifted",), size=2, **options):
        self.clock = clock = SimulatedClock(lambda: self.account.step())
        self.on_aws, size = kind in ON_AWS, (0, size, 50)
        if self.on_aws:
            self.account = aws = SimulatedAws(clock)
            options |= {"template_version": "$Latest" if kind == "latest" else "1"}
            options |= {"mixed": {"m5.xlarge": None, "m5a.xlarge": None}} if kind == "mixed" else {}
            add = aws.add_node_group if kind == "managed" else aws.add_group
            self.group = add("web", size, **options)
            clients = Clients(clock, InProcessSession(aws), readers=1)
            self.cloud = AwsCloud(parse_settings([DISCOVERY_FLAG, *flags]), clock, clients)
        else:
            self.account = oci = SimulatedOci(clock)
            self.group = oci.add_pool("web", size, kind=kind, **options)
            settings = parse_settings([*DISCOVERY_FLAGS, *flags])
            self.cloud = OciCloud(settings, clock, InProcessClients(oci, clock))
        self.faults, self.calls = self.account.faults, []
        self.faults.before("*", lambda call: self.calls.append(call.operation), times=math.inf)

    def read(self, after=0):
        self.clock.sleep(after)
        self.calls.clear()
        self.fleet = self.cloud.read_fleet()
        assert not any(each.problem for each in self.fleet.groups)
        return self.fleet.groups[-1]

    def verdicts(self, after=0):
        """Oldest first: D for drifted, ? for unknown, and a dot for current."""
        found = [each for each in self.read(after).size.instances if each.counts]
        self.said = " ".join(each.drift or each.drift_unknown or "" for each in found)
        return "".join("D" if e.drift else "?" if e.drift_unknown else "." for e in found)

    def launch(self):
        self.group.desired += 1
        self.group.fill(0)


@pytest.fixture
def scenario():
    def make(*args, **options):
        made = Scenario(*args, **options)
        if made.on_aws:
            stack.callback(made.account.close)
        return made

    with ExitStack() as stack:
        yield make


@pytest.mark.parametrize("kind", ON_AWS + ON_OCI)
@pytest.mark.parametrize("change", ["image", "type"])
def test_old_instances_drift_and_one_just_launched_does_not(scenario, kind, change):
    at = scenario(kind)
    at.launch()
    assert at.verdicts() == "..."
    before = at.read().launch_stamp

    if change == "image":
        at.account.new_image(at.group)
    else:
        at.account.new_type(at.group, "c5.xlarge" if at.on_aws else "VM.Standard.E5.Flex")
    at.launch()

    assert at.verdicts() == "DDD."
    after = at.read().launch_stamp
    at.launch()
    assert (at.verdicts(), at.read().launch_stamp) == ("DDD..", after)
    assert before not in ("", after)


@pytest.mark.parametrize("kind", ["latest", "managed", *ON_OCI])
def test_the_flag_costs_a_settled_group_no_call_once_warm(scenario, kind):
    plain, asked = scenario(kind, flags=()), scenario(kind)
    for at in (plain, asked):
        at.read()
        at.read(after=60)
    assert asked.calls == plain.calls

    plain.account.new_image(plain.group)
    assert plain.verdicts(after=60) == ".."
    assert not {"DescribeInstanceRefreshes", "DescribeInstances", "GetInstance"} & set(plain.calls)


@pytest.mark.parametrize("kind", ["latest", "managed", *ON_OCI])
@pytest.mark.parametrize(("text", "age"), [(" 720h ", 2_592_000), ("0", 0), ("soon", None)])
def test_a_tag_sets_a_maximum_age(scenario, kind, text, age):
    at = scenario(kind, flags=(), tags={"nodetide/max-node-age": text})

    assert at.read().options.max_node_age == age
    assert ("max-node-age is skipped" in str(at.fleet.warnings)) == (age is None)
    assert ("DescribeInstanceRefreshes" in at.calls) == bool(age and at.on_aws)


@pytest.mark.parametrize("kind", ["latest", *ON_OCI])
def test_only_an_instance_that_is_terminated_is_confirmed(scenario, kind):
    at = scenario(kind)
    ids = [each.id for each in at.group.members]
    at.cloud.terminate(at.read().id, ids[0])
    assert at.cloud.read_terminated(ids) == set()

    for _ in range(20):
        at.clock.sleep(10)
    assert at.cloud.read_terminated(ids) == {ids[0]}


def test_a_version_that_the_group_does_not_use_is_no_drift(scenario):
    at = scenario("managed")
    at.account.new_version(at.group, use=False, EbsOptimized=True)
    assert at.verdicts() == ".."

    at.group.node_group_status, at.group.node_group_repairs = "UPDATING", True
    at.account.new_version(at.group, EbsOptimized=True)
    assert (at.read().updating, at.read().repaired_by_cloud) == ("EKS is updating it", True)


@pytest.mark.parametrize("key", ["ImageId", "LaunchTemplateSpecification"])
def test_an_override_is_compared_only_with_instances_of_its_type(scenario, key):
    at = scenario("mixed", first_types=["m5.xlarge", "m5a.xlarge"])
    policy = at.group.configuration["MixedInstancesPolicy"]["LaunchTemplate"]
    own = "ami-0c0ffee" if key == "ImageId" else at.account.new_version(at.group, use=False)
    overrides = [{"InstanceType": "m5.xlarge", key: own}, {"InstanceType": "m5a.xlarge"}]
    edited = {"LaunchTemplate": policy | {"Overrides": overrides}}
    at.group.launches_from = {"MixedInstancesPolicy": edited}
    at.launch()

    assert at.verdicts() == "D.."


def test_a_launch_configuration_is_known_by_name_or_else_by_image(scenario):
    at = scenario("pinned")
    old, nameless = at.group.members
    for name, image in (("one", old.image_id), ("two", "ami-0c0ffee")):
        fields = {"LaunchConfigurationName": name, "ImageId": image, "InstanceType": "m5.xlarge"}
        at.account.call("autoscaling", "CreateLaunchConfiguration", **fields)
    old.source, nameless.source = {"LaunchConfigurationName": "one"}, {}
    at.group.launches_from = {"LaunchTemplate": {}, "LaunchConfigurationName": "one"}
    assert at.verdicts() == ".?"

    at.group.launches_from["LaunchConfigurationName"] = "two"
    at.launch()
    assert at.verdicts() == "DD."


def test_a_member_that_shows_an_alias_for_its_version_is_unknown(scenario):
    at = scenario("latest")
    at.group.members[0].source["LaunchTemplate"]["Version"] = "$Latest"
    at.account.new_version(at.group, EbsOptimized=True)

    assert at.verdicts() == "?D"


def with_parameter(scenario, size=2):
    at = scenario("pinned", size=0)
    at.account.new_image(at.group, parameter="/ami")
    for _ in range(size):
        at.launch()
    return at


def test_an_image_behind_a_parameter_drifts_with_no_new_version(scenario):
    at = with_parameter(scenario)
    assert at.verdicts() == ".."
    before = at.read().launch_stamp

    image = at.account.new_image(at.group, parameter="/ami")
    at.launch()

    assert (at.verdicts(), image in at.said) == ("DD.", True)
    assert at.read().launch_stamp != before
    assert at.calls == ["DescribeAutoScalingGroups"]


@pytest.mark.parametrize(
    "operation",
    ["DescribeInstances", "DescribeLaunchTemplateVersions", "DescribeInstanceRefreshes"],
)
def test_what_aws_refuses_is_unknown_and_said(scenario, operation):
    at = with_parameter(scenario)
    at.account.new_image(at.group, parameter="/ami")

    def is_for_drift(call):
        return "ResolveAlias" in call.params or "Versions" not in call.params

    at.faults.before(operation, DENIED, times=99, when=is_for_drift)

    assert at.verdicts() == "??"
    assert operation in "".join(at.fleet.warnings)


def test_throttled_reads_of_drift_leave_the_pass_its_time(scenario):
    at = scenario("latest", flags=["--max-node-age=1h"])
    for number in range(12):
        at.account.add_group(f"g{number}", (0, 1, 1))
    at.faults.before("DescribeInstanceRefreshes", throttling(), times=999)
    started = at.clock.now()

    assert "may be in progress" in at.read().updating
    assert at.clock.now() - started <= 15


def test_a_refresh_with_a_desired_configuration_makes_nothing_drift(scenario):
    at = scenario("pinned")
    at.read()
    at.group.refresh({"LaunchTemplate": at.account.new_version(at.group, use=False)})
    seen = ""
    while at.group.refreshes[0]["Status"] == "InProgress":
        seen += at.verdicts(after=10)

    assert ("?" in seen, "D" in seen, at.verdicts()) == (True, False, "..")


@pytest.mark.parametrize(
    "status", ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress", "Failed"]
)
def test_a_refresh_that_is_not_over_marks_its_group(scenario, status):
    at = scenario("latest")
    at.account.new_image(at.group)
    at.group.refreshes += [{"Status": status}, {"Status": "Successful"}]

    assert at.read().updating == (
        None if status == "Failed" else f"an instance refresh is {status}"
    )


@pytest.mark.parametrize("reuses", [False, True])
def test_nothing_drifts_while_the_warm_pool_would_bring_the_same(scenario, reuses):
    at = scenario("latest")
    pool = {"MaxGroupPreparedCapacity": 3, "InstanceReusePolicy": {"ReuseOnScaleIn": reuses}}
    at.account.call("autoscaling", "PutWarmPool", AutoScalingGroupName="web", **pool)
    at.clock.sleep(10)
    at.account.new_image(at.group)
    assert (at.verdicts(), "warm pool" in at.said) == ("??", True)

    at.group.warm.clear()
    assert at.verdicts(after=60) == ("??" if reuses else "DD")


@pytest.mark.parametrize("suspended", [(), ("ReplaceUnhealthy",)])
def test_auto_scaling_replaces_an_unhealthy_instance_unless_suspended(scenario, suspended):
    at = scenario("latest", flags=(), suspended=suspended)
    at.group.members[0].healthy = False
    (group,) = at.cloud.read_fleet().groups

    assert [bool(each.being_replaced) for each in group.size.instances] == [not suspended, False]


@pytest.mark.parametrize(
    ("change", "alone", "words"),
    [
        ({"ocpus": 4}, "DD", "OCPU count is 2"),
        ({"memory_gb": 32}, "DD", "memory in GB is 16"),
        ({"kubernetes_version": "v1.35.0"}, "DD", "Kubernetes version is v1.34.1"),
        ({"metadata": {"user_data": "IyEvYmluL3No"}}, "DD", "user_data"),
        ({"metadata": {"kubelet-extra-args": "--v=2"}}, "??", "kubelet-extra-args"),
        ({"labels": {"team": "a"}}, "??", "label team"),
    ],
)
def test_a_node_pools_settings_drift_once_they_surely_reach_its_nodes(
    scenario, change, alone, words
):
    at = scenario("nodepool")
    at.account.reconfigure(at.group, **change)
    assert at.verdicts() == alone

    at.launch()
    assert (at.verdicts(), words in at.said) == ("DD.", True)


def test_changes_that_do_not_reach_a_pools_nodes_are_no_drift(scenario):
    at = scenario("nodepool")
    at.group.tags["team"] = "a"
    at.group.extra = {"name": "renamed", "kubernetesVersion": "v1.34"}
    at.launch()

    assert at.verdicts() == "..."


def test_an_instance_pool_that_changes_while_it_is_read_shows_no_drift(scenario):
    at = scenario("instancepool")

    def change(call):
        at.account.new_image(at.group)
        at.launch()

    at.faults.before("ListInstancePoolInstances", change)

    assert (at.verdicts(), at.verdicts()) == ("..?", "DD.")


def test_cycling_marks_its_pool_until_it_is_over(scenario):
    at = scenario("nodepool")
    at.account.new_image(at.group)
    at.group.refresh()
    assert at.read().updating == "OKE is cycling its nodes"

    for _ in range(12):
        at.clock.sleep(10)
    assert (at.verdicts(), at.read().updating) == ("..", None)


def test_many_nodes_are_listed_once_and_a_refusal_is_said(scenario):
    at = scenario("nodepool", size=40)
    at.faults.before("ListInstances", OciError(404, "NotAuthorizedOrNotFound"))
    assert at.verdicts() == "?" * 40
    assert "instance-family" in "".join(at.fleet.warnings)

    assert at.verdicts() == "." * 40
    assert (at.calls.count("ListInstances"), at.calls.count("GetInstance")) == (1, 0)
