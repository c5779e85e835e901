"""The AWS cloud against the simulated account, in process and over HTTP."""

import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.aws.events import parse_event
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Hook, LaunchFailure
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.settings import parse_settings
from tests.clouds.aws.stubbed import StubbedAws, member, new_session
from tools.sandbox.aws_server import AwsServer

TERMINATE, LAUNCH = Hook("terminate", 300), Hook("launch", 600)
DENIED = AwsError("AccessDenied", "no", 403)


@pytest.fixture
def world():
    with EmbeddedWorld() as world:
        yield world


def connect(world, session=None):
    clients = Clients(world.clock, session or InProcessSession(world.aws), readers=1)
    return AwsCloud(parse_settings([DISCOVERY_FLAG]), world.clock, clients)


@pytest.fixture(params=["in process", "over HTTP"])
def cloud(request, world, monkeypatch):
    if request.param == "in process":
        yield connect(world)
    else:
        with AwsServer(world.aws) as server:
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
            yield connect(world, new_session())


def only(cloud):
    (group,) = cloud.read_fleet().groups
    return group


def notices(world):
    return [notice for event in world.aws.events.take() for notice in parse_event(event)]


def test_our_terminate_hook_holds_an_instance_until_we_complete_it(world, cloud):
    group = world.aws.add_group("g", (0, 1, 3))
    (instance,) = group.instances
    cloud.set_hooks("g", [TERMINATE])
    cloud.terminate("g", instance.id)
    for _ in range(3):
        world.clock.sleep(200)
        cloud.heartbeat("g", instance.id, "terminate")

    held = only(cloud)
    assert (held.size.instances[0].held_at, held.hooks) == ("terminate", (TERMINATE,))
    assert [(n.kind, n.instance, n.group) for n in notices(world)] == [
        ("terminate-hook", instance.id, "g")
    ]
    for late in (cloud.complete_hook, cloud.complete_hook, cloud.heartbeat):
        late("g", instance.id, "terminate")
    world.clock.sleep(60)
    assert [(w.result, w.ended_by) for w in group.hooks.ended] == [("CONTINUE", "completed")]
    assert group.instances == []


def test_anothers_hook_is_neither_listed_nor_completed_nor_removed(world, cloud):
    group = world.aws.add_group("g", (0, 1, 3))
    world.aws.add_hook(group, "backup")
    cloud.terminate("g", group.instances[0].id)
    cloud.complete_hook("g", group.instances[0].id, "terminate")
    cloud.set_hooks("g", [])

    assert (only(cloud).hooks, notices(world)) == ((), [])
    assert [wait.name for wait in group.hooks.waiting] == ["backup"]


def test_hooks_are_written_only_where_they_differ(world, cloud):
    group = world.aws.add_group("g")
    world.aws.add_hook(group, "nodetide-terminate", heartbeat=300, default="ABANDON")
    for _ in range(2):
        cloud.set_hooks("g", [TERMINATE, LAUNCH])

    assert len(world.faults.writes) == 2
    assert [hook["DefaultResult"] for hook in group.hooks.defined.values()] == ["CONTINUE"] * 2


def test_removing_the_launch_hook_spares_the_instances_that_wait_on_it(world, cloud):
    group = world.aws.add_group("g")
    cloud.set_hooks("g", [LAUNCH])
    cloud.grow("g", 1)
    world.clock.sleep(60)
    assert only(cloud).size.instances[0].held_at == "launch"
    cloud.set_hooks("g", [])
    world.clock.sleep(60)

    assert [each.state for each in group.launched] == ["InService"]
    assert group.hooks.defined == {}


def test_a_managed_node_group_gets_no_hook_and_keeps_its_instances(world, cloud):
    group = world.aws.add_node_group("web", (0, 1, 3))
    group.node_group_status = "UPDATING"
    with pytest.raises(Refused, match="EKS manages its hooks"):
        cloud.set_hooks(group.name, [TERMINATE])

    read = only(cloud)
    assert (read.takes_hooks, read.can_release, read.can_protect) == (False, False, True)
    assert (read.growth_hold, read.shrink_hold) == (None, "managed node group web is UPDATING")


def test_hooks_are_read_even_when_the_template_cannot_be(world):
    group = world.aws.add_group("g", (0, 1, 3))
    cloud = connect(world)
    cloud.set_hooks("g", [TERMINATE])
    cloud.terminate("g", group.instances[0].id)
    world.faults.before("DescribeLaunchTemplateVersions", DENIED)

    read = only(cloud)
    assert read.problem
    assert read.hooks == (TERMINATE,)


def test_unreadable_hooks_are_a_problem_and_not_an_empty_list(world):
    group = world.aws.add_group("g", (0, 1, 3))
    world.aws.add_hook(group, "nodetide-terminate")
    group.terminate(group.instances[0], decrement=True)
    world.faults.before("DescribeLifecycleHooks", DENIED)

    assert "allow autoscaling:DescribeLifecycleHooks" in only(connect(world)).problem


def test_a_failed_launch_is_read_only_while_the_group_is_short(world, cloud):
    world.aws.add_group("g").launch_error = NO_CAPACITY
    cloud.grow("g", 1)
    world.clock.sleep(70)

    assert only(cloud).launch_failure == LaunchFailure(world.clock.now() - 5, NO_CAPACITY)
    assert {(n.kind, n.detail) for n in notices(world)} == {("launch-failed", NO_CAPACITY)}
    cloud.shrink("g", 0, "")
    assert only(cloud).launch_failure is None
    assert world.faults.calls["autoscaling", "DescribeScalingActivities"] == 1


@pytest.mark.parametrize("error", ["", "Request limit exceeded. Launching EC2 instance failed."])
def test_silence_and_throttling_are_not_failed_launches(world, error):
    world.aws.add_group("g").launch_error = error
    cloud = connect(world)
    cloud.grow("g", 1)
    world.clock.sleep(30)

    assert (only(cloud).launch_failure, notices(world)) == (None, [])


def test_unreadable_activities_draw_a_warning_and_stop_nothing(world):
    world.aws.add_group("g").set_desired(1)
    world.faults.before("DescribeScalingActivities", DENIED)
    fleet = connect(world).read_fleet()

    assert (fleet.groups[0].problem, fleet.groups[0].launch_failure) == (None, None)
    assert "allow autoscaling:DescribeScalingActivities" in fleet.warnings[0]


def test_an_instance_that_is_unhealthy_before_it_serves_has_failed():
    aws = StubbedAws()
    states = {"i-1": "Pending", "i-2": "InService"}
    aws.add_group(
        Instances=[member(i, state=s, HealthStatus="Unhealthy") for i, s in states.items()]
    )

    assert [bool(each.failure) for each in aws.group().size.instances] == [True, False]


def test_protection_makes_a_late_launch_the_victim_of_a_lowered_size(world, cloud):
    group = world.aws.add_group("g", (0, 60, 70))
    group.launch_error = NO_CAPACITY
    cloud.grow("g", 61)
    cloud.protect("g", [each.id for each in group.instances], True)
    late = group.launch_late()
    cloud.shrink("g", 60, "")
    world.clock.sleep(10)

    assert [each.instance_id for each in group.terminations] == [late.id]
    assert sum(each.protected for each in cloud.read_size("g").instances) == 60


def test_protection_is_lifted_although_some_instances_have_gone(world, cloud):
    group = world.aws.add_group("g", (0, 3, 3))
    ids = [each.id for each in group.instances]
    cloud.protect("g", ids, True)
    cloud.terminate("g", ids[0])
    world.clock.sleep(60)
    cloud.terminate("g", ids[1])
    cloud.protect("g", ids, False)

    assert [each.protected for each in group.members] == [False]


def test_a_stale_read_leaves_no_protection_behind(world):
    group = world.aws.add_group("g", (0, 2, 3))
    cloud = connect(world)
    ids = [each.id for each in group.instances]
    group.freeze_reads(60)
    cloud.protect("g", ids, True)
    cloud.protect("g", [*ids, "i-12345678"], False)

    assert [each.protected for each in group.instances] == [False, False]


def test_protecting_a_pending_instance_must_be_tried_later(world, cloud):
    group = world.aws.add_group("g", (0, 1, 3))
    pending = group.launch_late()
    with pytest.raises(TryLater, match=f"{pending.id} is not yet in service"):
        cloud.protect("g", [each.id for each in group.instances], True)


@pytest.mark.parametrize("capacity_rebalance", [False, True])
def test_a_released_spot_instance_is_replaced_once_and_early(world, cloud, capacity_rebalance):
    group = world.aws.add_group("g", (1, 1, 1), spot=True)
    group.capacity_rebalance = capacity_rebalance
    (interrupted,) = group.instances
    world.aws.ec2.interrupt(interrupted)
    world.clock.sleep(5)
    for _ in range(2):
        cloud.release("g", interrupted.id)
    world.clock.sleep(60)
    assert len(world.nodes()) == 2
    world.clock.sleep(600)

    assert (group.desired, len(group.launched), len(world.nodes())) == (1, 2, 1)


def test_a_falsely_interrupted_instance_is_terminated_outside_its_group(world, cloud):
    group = world.aws.add_group("g", (0, 1, 2))
    (spared,) = group.instances
    cloud.release("g", spared.id)
    world.clock.sleep(600)
    for _ in range(2):
        cloud.terminate_released(spared.id)
        world.clock.sleep(600)

    assert (group.desired, world.aws.instances()) == (1, group.launched[1:])


def test_a_group_releases_only_instances_that_the_role_could_end(world, cloud):
    world.aws.add_group("g", (0, 1, 1))
    assert cloud.read_fleet().groups[0].can_release

    tag = {"ResourceId": "g", "ResourceType": "auto-scaling-group", "Value": "owned"}
    kept_back = tag | {"Key": "kubernetes.io/cluster/sandbox", "PropagateAtLaunch": False}
    world.aws.call("autoscaling", "CreateOrUpdateTags", Tags=[kept_back])
    assert not cloud.read_fleet().groups[0].can_release


def test_replacing_an_instance_works_at_the_minimum(world, cloud):
    group = world.aws.add_group("g", (1, 1, 1))
    cloud.terminate("g", group.instances[0].id, replace=True)
    world.clock.sleep(60)

    assert (group.desired, group.instances) == (1, group.launched[1:])


def test_warm_instances_are_listed_over_pages_until_they_join_the_group(world, cloud):
    group = world.aws.add_group("g", (0, 0, 55))
    world.aws.call("autoscaling", "PutWarmPool", AutoScalingGroupName="g")
    world.clock.sleep(5)
    warm = only(cloud).warm_instances
    cloud.grow("g", 1)
    world.clock.sleep(5)

    assert len(warm) == 55
    assert set(warm) - set(only(cloud).warm_instances) == {group.instances[0].id}


@pytest.mark.parametrize(
    ("value", "paused", "warnings"), [("True", "g", 0), ("false", None, 0), ("yes", "g", 1)]
)
def test_any_pause_tag_but_false_pauses(value, paused, warnings):
    aws = StubbedAws()
    aws.add_group("a")
    aws.add_group(tags={"nodetide/paused": value})
    fleet = aws.fleet()

    assert (fleet.paused, len(fleet.warnings)) == (paused, warnings)


def test_a_node_groups_pause_outlasts_a_failed_read():
    aws = StubbedAws()
    aws.add_node_group(eks={"tags": {"nodetide/paused": "true"}})
    cloud = aws.cloud()
    assert cloud.read_fleet().paused == "g"
    aws.clock.sleep(60)
    aws.fail("DescribeNodegroup", DENIED)

    assert cloud.read_fleet().paused == "g"


def test_an_idle_fleet_costs_one_call_to_auto_scaling_cold_or_warm(world):
    for name in "abcd":
        world.aws.add_hook(world.aws.add_group(name, (0, 1, 3)), "nodetide-terminate")
    cloud = connect(world)
    cloud.read_fleet()
    cold = world.faults.calls.copy()
    cloud.read_fleet()

    assert {operation: count for (_, operation), count in cold.items()} == {
        "DescribeAutoScalingGroups": 1,
        "DescribeLaunchTemplateVersions": 4,
        "DescribeImages": 1,
        "DescribeInstanceTypes": 1,
    }
    assert world.faults.calls - cold == {("autoscaling", "DescribeAutoScalingGroups"): 1}


def test_a_fleet_is_read_whole_when_every_second_call_is_throttled(world, cloud):
    world.aws.add_group("g", (0, 1, 3)).set_desired(2)
    world.aws.throttle(every=2)

    read = only(cloud)
    assert (read.problem, read.launch_failure, read.size.target) == (None, None, 2)


@pytest.mark.parametrize("process", ["HealthCheck", "ReplaceUnhealthy", "Terminate"])
def test_a_stopped_instance_shows_until_it_is_started_again(world, cloud, process):
    first, _ = world.aws.add_group("g", (0, 2, 3), suspended=[process]).instances

    def seen():
        return [(each.state, each.stopped) for each in only(cloud).size.instances]

    world.aws.ec2.stop(first)
    stopping = seen()
    world.clock.sleep(600)
    assert only(cloud).keeps_stopped
    assert stopping == seen() == [("running", True), ("running", False)]
    world.aws.ec2.start(first)
    assert seen() == [("running", False)] * 2


def test_a_group_that_replaces_stopped_instances_is_not_polled_for_them(world, aws_calls):
    world.aws.add_group("g", (0, 1, 3), suspended=["AZRebalance"])

    assert not only(connect(world)).keeps_stopped
    assert "ec2:DescribeInstances" not in aws_calls.take()


def test_a_group_whose_stopped_instances_are_unknown_grows_and_does_not_shrink(world):
    world.aws.add_group("g", (0, 1, 3), suspended=["HealthCheck"])
    world.faults.before("DescribeInstances", DENIED)

    group = only(connect(world))

    assert (group.problem, group.growth_hold) == (None, None)
    assert "allow ec2:DescribeInstances" in group.shrink_hold


def test_an_unreadable_group_still_tells_what_it_keeps_and_protects(world):
    options = {"suspended": ["HealthCheck"], "protects_new_instances": True}
    world.aws.add_group("g", (0, 1, 3), tags={"a": "b"}, **options)
    world.faults.before("DescribeLaunchTemplateVersions", DENIED)

    group = only(connect(world))

    assert group.problem and group.keeps_stopped and group.protects_new_instances
    assert group.tag_keys[:2] == ("a", "k8s.io/cluster-autoscaler/enabled")


def test_a_persons_protection_shows_on_that_instance_alone(world):
    world.aws.protect(world.aws.add_group("g", (0, 2, 3)).instances[0])

    group = only(connect(world))

    assert [each.protected for each in group.size.instances] == [True, False]
    assert not group.protects_new_instances


@pytest.mark.parametrize(
    ("name", "model"),
    [("g5.xlarge", "A10G"), ("g4dn.xlarge", "T4"), ("p4d.24xlarge", "A100"), ("m5.large", "")],
)
def test_an_instance_type_names_its_gpu_model(world, name, model):
    world.aws.add_group("g", instance_type=name)

    assert [each.gpu_model for each in only(connect(world)).machines] == [model]
