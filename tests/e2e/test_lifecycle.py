import time

from nodetide.model import keys
from nodetide.sandbox.objects import name_of
from tests.support.embedded import scale_in
from tests.support.live import deployment

FLAGS = ("--terminate-hook", "--node-delete-delay-after-taint=1s")
WATCHING = (*FLAGS, "--watch-seconds=600")


def guarded_pods_on_one_node(live, **options):
    """Their budget allows no eviction yet."""
    with live.world.aws.lock:
        group = live.world.aws.add_group("g", (0, 1, 5), **options)
    live.admin.apply([deployment("web", 2, cpu="1")])
    live.wait_for(lambda: len(live.running("web")) == 2)
    live.set_budget("web", unavailable=0)
    return group, group.instances[0]


def deliver_events(live):
    """As the queue would, and each of them twice."""
    events = live.world.aws.events
    with live.world.aws.lock:
        batch = events.sqs_batch(events.take() * 2)
    assert live.lifecycle(batch, *FLAGS, "--watch-seconds=0") == {"batchItemFailures": []}


def homes(live):
    return [pod["spec"]["nodeName"] for pod in live.running("web")]


def assert_draining_and_still_guarded(live, instance):
    (node,) = (each for each in live.nodes() if name_of(each) == instance.node_name)
    assert keys.FORCED_DRAIN in node["metadata"]["annotations"]
    assert node["spec"]["unschedulable"]
    assert homes(live) == [instance.node_name] * 2
    assert "a PodDisruptionBudget blocks 2 pods" in live.log


def move_one_at_a_time(live, instance):
    def have_moved():
        now = homes(live)
        assert now, "the budget allows only one pod to be away"
        return len(now) == 2 and instance.node_name not in now

    live.set_budget("web", unavailable=1)
    live.wait_for(have_moved)


def test_a_spot_notice_is_drained_within_a_real_budget_and_replaced_once(live):
    group, leaving = guarded_pods_on_one_node(live, spot=True)
    with live.world.aws.lock:
        live.world.aws.ec2.interrupt(leaving)
    deliver_events(live)
    assert_draining_and_still_guarded(live, leaving)
    assert group.detached == [leaving]

    with live.nodetide(*WATCHING):
        move_one_at_a_time(live, leaving)
        leaving.dies_at = time.time()  # Nothing is learnt from waiting out the two minutes.
        live.wait_for(lambda: len(live.nodes()) == 1)

    assert (group.desired, len(group.launched)) == (1, 2)


def test_a_terminate_hook_holds_its_instance_until_a_real_budget_lets_the_pods_go(live):
    group, leaving = guarded_pods_on_one_node(live)
    live.one_pass(*FLAGS)
    with live.world.aws.lock:
        scale_in(live.world, leaving)
    deliver_events(live)
    assert_draining_and_still_guarded(live, leaving)
    (wait,) = group.hooks.waiting
    assert wait.heartbeats == 1

    with live.nodetide(*WATCHING):
        move_one_at_a_time(live, leaving)
        live.wait_for(lambda: len(live.nodes()) == 1)

    assert (wait.ended_by, wait.result) == ("completed", "CONTINUE")
    assert (group.desired, len(group.launched)) == (1, 2)
