"""From EventBridge to the lifecycle function, with moto's matcher standing in for EventBridge's."""

import json

import pytest
from moto.events.models import EventPattern

from nodetide.clouds.aws import events
from nodetide.clouds.aws.groups import hooks
from tests.delivery.stack import render
from tools.paths import ROOT

STACK = render()
PATTERN = STACK["LifecycleRule"]["EventPattern"]
FILES = {each.stem: json.loads(each.read_text()) for each in (ROOT / "events").glob("*.json")}
SAMPLES = {
    name: event for name, event in FILES.items() if "detail-type" in event and name != "schedule"
}
SPOT_NOTICE_SECONDS = 120


def is_routed(event):
    branches = (EventPattern.load(json.dumps(each)) for each in PATTERN["$or"])
    return any(branch.matches_event(event) for branch in branches)


def changed(sample, **detail):
    return SAMPLES[sample] | {"detail": SAMPLES[sample]["detail"] | detail}


def test_the_rule_the_parser_and_the_samples_cover_the_same_kinds():
    routed = {
        (source, kind)
        for branch in PATTERN["$or"]
        for source in branch["source"]
        for kind in branch["detail-type"]
    }

    assert list(PATTERN) == ["$or"]
    assert routed == set(events._PARSERS)
    assert routed == {(each["source"], each["detail-type"]) for each in SAMPLES.values()}


@pytest.mark.parametrize("sample", sorted(SAMPLES))
def test_every_sample_reaches_the_queue(sample):
    assert is_routed(SAMPLES[sample])


@pytest.mark.parametrize("transition", hooks.NAMES)
def test_our_hooks_reach_the_queue_under_the_names_that_the_source_gives_them(transition):
    assert is_routed(changed(f"{transition}-hook", LifecycleHookName=hooks.NAMES[transition]))


@pytest.mark.parametrize(
    "state", ["pending", "running", "stopping", "stopped", "shutting-down", "terminated"]
)
def test_a_change_of_state_is_routed_if_the_function_has_a_use_for_it(state):
    event = changed("instance-stopping", state=state)

    assert is_routed(event) == bool(events.parse_event(event))


@pytest.mark.parametrize(
    "event",
    [
        FILES["schedule"],
        changed("terminate-hook", LifecycleHookName="Terminate-LC-Hook"),
        changed("launch-hook", LifecycleHookName="Launch-LC-Hook"),
        changed("scheduled-maintenance", service="RDS"),
        changed("scheduled-maintenance", eventTypeCategory="issue"),
        SAMPLES["launch-failed"] | {"detail-type": "EC2 Instance Launch Successful"},
        SAMPLES["spot-interruption"] | {"source": "my.application"},
        SAMPLES["spot-interruption"] | {"detail-type": "EBS Volume Notification"},
    ],
)
def test_foreign_events_never_start_the_function(event):
    assert not is_routed(event)


def test_a_spot_notice_is_not_held_back_and_is_retried_before_the_instance_is_reclaimed():
    function, queue = STACK["LifecycleFunction"], STACK["LifecycleQueue"]

    assert function["Events"]["Queue"]["Properties"]["MaximumBatchingWindowInSeconds"] == 0
    assert function["Timeout"] <= queue["VisibilityTimeout"] <= SPOT_NOTICE_SECONDS / 2


def test_a_message_that_keeps_failing_goes_alone_to_the_queue_that_has_the_alarm():
    source = STACK["LifecycleFunction"]["Events"]["Queue"]["Properties"]
    redrive = STACK["LifecycleQueue"]["RedrivePolicy"]

    assert source["Queue"] == STACK["LifecycleRule"]["Targets"][0]["Arn"] == "<LifecycleQueue.Arn>"
    assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert redrive["deadLetterTargetArn"] == "<DeadLetterQueue.Arn>"
    assert STACK["DeadLetterAlarm"]["Dimensions"][0]["Value"] == "<DeadLetterQueue.QueueName>"


@pytest.mark.parametrize("queue", ["LifecycleQueue", "DeadLetterQueue"])
def test_only_the_stacks_own_rule_is_let_in_to_a_queue(queue):
    policy = STACK[f"{queue}Policy"]
    (statement,) = policy["PolicyDocument"]["Statement"]

    assert policy["Queues"] == [f"<{queue}>"]
    assert statement["Condition"] == {"ArnEquals": {"aws:SourceArn": "<LifecycleRule.Arn>"}}
