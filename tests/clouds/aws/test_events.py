import copy
import json

import pytest

from nodetide.clouds.aws.events import parse_event
from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice
from tools.paths import ROOT

AT = 1_768_469_400.0
ID = "i-0a1b2c3d4e5f67890"
NO_CAPACITY = "There is no m5.xlarge capacity in us-east-1a. Launching EC2 instance failed."
RETIREMENT = "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED"
ARN = (
    f"arn:aws:health:us-east-1::event/EC2/{RETIREMENT}/"
    f"{RETIREMENT}_5ddabd4a-afb8-4e51-9d2c-88628adfa84b"
)
SAMPLES = {
    "terminate-hook": Notice("terminate-hook", AT, ID, "workers"),
    "launch-hook": Notice("launch-hook", AT, ID, "workers"),
    "launch-failed": Notice("launch-failed", AT, "", "workers", detail=NO_CAPACITY),
    "spot-interruption": Notice("interruption", AT, ID, deadline=AT + 120, detail="terminate"),
    "rebalance-recommendation": Notice("rebalance", AT, ID),
    "instance-stopping": Notice("stopping", AT, ID, detail="stopping"),
    "scheduled-maintenance": Notice(
        "maintenance", AT, ID, deadline=AT + 14 * 86400 - 1800, detail=RETIREMENT, event=ARN
    ),
}


def sample(name, changes=()):
    event = json.loads((ROOT / "events" / f"{name}.json").read_text())
    if changes:
        event["detail"].update(changes)
    return event


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_gives_its_notice(name):
    assert parse_event(sample(name)) == [SAMPLES[name]]


def test_the_sqs_sample_wraps_the_spot_sample():
    (record,) = sample("sqs-spot-interruption")["Records"]

    assert json.loads(record["body"]) == sample("spot-interruption")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("schedule", {}),
        ("terminate-hook", {"LifecycleHookName": "Terminate-LC-Hook"}),
        ("launch-hook", {"LifecycleHookName": "nodetide-launch-2"}),
        ("launch-failed", {"Destination": "WarmPool"}),
        ("launch-failed", {"StatusMessage": "Request limit exceeded."}),
        ("instance-stopping", {"state": "running"}),
        ("scheduled-maintenance", {"service": "RDS"}),
        ("scheduled-maintenance", {"eventTypeCategory": "issue"}),
        ("scheduled-maintenance", {"affectedEntities": [{"entityValue": "h-0123456789abcdef0"}]}),
    ],
)
def test_what_is_not_our_concern_gives_no_notice(name, changes):
    assert parse_event(sample(name, changes)) == []


def test_a_familiar_kind_from_another_source_is_foreign():
    assert parse_event(sample("spot-interruption") | {"source": "my.app"}) == []


def test_a_hook_message_without_an_envelope_is_read_and_its_test_message_ignored():
    head = {"Service": "AWS Auto Scaling", "Time": "2026-01-15T09:30:00.000Z"}

    assert parse_event(head | sample("launch-hook")["detail"]) == [SAMPLES["launch-hook"]]
    assert parse_event(head | {"Event": "autoscaling:TEST_NOTIFICATION"}) == []


def test_maintenance_gives_one_notice_for_each_instance():
    entities = [{"entityValue": each} for each in (ID, "i-12345678", ID)]
    notices = parse_event(sample("scheduled-maintenance", {"affectedEntities": entities}))

    assert [notice.instance for notice in notices] == [ID, "i-12345678"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("spot-interruption", {"instance-action": "hibernate"}),
        ("instance-stopping", {"state": "terminated"}),
    ],
)
def test_no_time_is_left_where_aws_gives_no_warning(name, changes):
    assert parse_event(sample(name, changes))[0].deadline == AT


@pytest.mark.parametrize(
    "time", ["2026-01-15T09:30:00", "2026-01-15T11:30:00+02:00", "Thu, 15 Jan 2026 09:30:00 GMT"]
)
def test_a_time_means_the_same_however_it_is_spelt(time):
    assert parse_event(sample("spot-interruption") | {"time": time})[0].at == AT


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ([], "the event must be a JSON object, not []"),
        ({}, "the event has no detail-type"),
        (sample("launch-hook") | {"detail": "{}"}, "the event's detail must be a JSON object"),
        (sample("launch-hook") | {"time": "15/01/2026"}, "the event's time must be a time such"),
        (sample("launch-hook") | {"time": "2026-01-15"}, "the event's time must be a time such"),
        (sample("launch-hook", {"EC2InstanceId": None}), "the event has no detail.EC2InstanceId"),
        (sample("spot-interruption", {"instance-id": "web\n1"}), "must be an instance id"),
        (sample("instance-stopping", {"state": "asleep"}), "detail.state must be one of"),
        (sample("launch-hook") | {"source": "AWS.AutoScaling"}, 'be spelt "aws.autoscaling"'),
        (sample("scheduled-maintenance", {"service": "ec2"}), 'service must be spelt "EC2"'),
        (sample("launch-hook", {"AutoScalingGroupName": "workers "}), "without spaces around"),
    ],
)
def test_a_malformed_event_is_refused_in_one_line_that_names_the_field(event, message):
    with pytest.raises(BadInput) as refusal:
        parse_event(event)

    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", SAMPLES)
def test_no_wrong_value_in_any_field_crashes_or_changes_the_instance(name):
    original = sample(name)
    places = [(False, key) for key in original] + [(True, key) for key in original["detail"]]
    for in_detail, key in places:
        for wrong in (None, "", "?", 7, True, [], [None], {}, {"a": 1}):
            event = copy.deepcopy(original)
            (event["detail"] if in_detail else event)[key] = wrong
            try:
                notices = parse_event(event)
            except BadInput:
                continue
            assert [each.instance for each in notices] in ([], [SAMPLES[name].instance])


@pytest.mark.parametrize(
    ("changes", "event"),
    [
        ({"statusCode": "closed"}, ARN),
        ({"affectedEntities": [{"entityValue": ID, "status": "RESOLVED"}]}, ARN),
        ({"eventTypeCode": "AWS_EC2_MAINTENANCE_CANCELLED"}, ""),
    ],
)
def test_maintenance_that_is_over_is_called_off(changes, event):
    sent = sample("scheduled-maintenance", changes)
    code = sent["detail"]["eventTypeCode"]

    assert parse_event(sent) == [Notice("maintenance-off", AT, ID, detail=code, event=event)]
