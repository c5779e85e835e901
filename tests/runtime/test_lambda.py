import json
from functools import cache
from types import SimpleNamespace

import pytest

from nodetide.cluster.client.failures import Untrusted
from nodetide.model.errors import BadInput, Refused
from nodetide.runtime import bootstrap
from nodetide.runtime.entrypoints import common
from nodetide.runtime.entrypoints.aws_lambda import lifecycle, reconcile
from nodetide.sandbox.aws.moto_account import throttling
from tests.runtime.records import GROW, SIBLING, keep_holding
from tests.support.embedded import BIG
from tools.paths import ROOT

SCHEDULE = json.loads((ROOT / "events/schedule.json").read_text())


def call(world, event=SCHEDULE, seconds=150, handler=reconcile):
    context = SimpleNamespace(
        aws_request_id="request-1", get_remaining_time_in_millis=lambda: seconds * 1000
    )
    return handler(event, context, world.new_autoscaler(world.settings))


def printed(capsys):
    """The log records and the metric records."""
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    return [r for r in records if "_aws" not in r], [r for r in records if "_aws" in r]


@pytest.mark.parametrize("event", [SCHEDULE, {}])
def test_a_scheduled_invocation_makes_a_pass_and_returns_the_summary(world, tmp_path, event):
    (prices := tmp_path / "prices.csv").write_text("instance_type,usd_per_hour\nm5.xlarge,0.25\n")
    world.configure(f"--prices={prices}")
    world.deploy("app", 2, cpu=BIG)
    result = call(world, event)

    assert result == {
        "passes": 1,
        "standby": None,
        "actions": 1,
        "failed_actions": 0,
        "waiting_pods": 2,
        "nodes": 0,
        "usd_per_hour": 0.5,
        "paused": False,
        "longest_pod_wait": 0,
        "longest_drain": 0,
        "longest_hook": 0,
        "degraded": None,
        "usable_groups": 1,
        "group_problems": {},
        "warnings": [],
    }


@pytest.mark.parametrize(
    "event",
    [None, [], "tick", 0, {"Records": []}, {"detail-type": "x\n" * 500}, {"detail-type": 1}],
)
def test_a_malformed_event_gets_one_short_line_and_changes_nothing(world, capsys, event):
    with pytest.raises(BadInput, match=r"\A.{20,160}\Z") as error:
        call(world, event)

    (record,), metrics = printed(capsys)
    assert (record["level"], record["message"]) == ("ERROR", str(error.value))
    assert (metrics, world.faults.calls) == ([], {})


def test_an_action_is_logged_with_its_fields(world, capsys):
    world.deploy("app", 2, cpu=BIG)
    call(world)

    (record,) = (each for each in printed(capsys)[0] if "action" in each)
    expected = {"action": "grow", "group": "g", "current": 0, "target": 2, "status": "done"}
    assert record.items() >= (expected | {"request_id": "request-1", "level": "INFO"}).items()


def test_a_reason_is_logged_once_however_many_pods_and_passes_share_it(world, capsys):
    world.configure("--watch-seconds=25")
    world.deploy("huge", 20, cpu="500")

    assert call(world)["passes"] == 3
    assert [each["count"] for each in printed(capsys)[0] if each.get("kind") == "pod"] == [20]


def test_the_metrics_are_those_that_the_alarms_watch(world, capsys):
    world.configure("--cluster-name=sandbox")
    world.deploy("app", cpu=BIG)
    world.faults.before(GROW, throttling())
    call(world)

    logs, (metrics,) = printed(capsys)
    (declared,) = metrics["_aws"]["CloudWatchMetrics"]
    values = {each["Name"]: metrics[each["Name"]] for each in declared["Metrics"]}
    ones = ["Invocations", "FailedActions", "WaitingPods", "FailedScaleUps"]
    ones += ["SafeToAutoscale", "NodeGroups"]
    zeros = ["Standby", "Paused", "LongestPodWait", "LongestDrain", "LongestHook", "ReadyNodes"]
    assert values == {name: [1] for name in ones} | {name: [0] for name in zeros}
    assert declared["Namespace"] == "nodetide"
    assert {key: metrics[key] for key in declared["Dimensions"][0]} == {
        "service": "nodetide",
        "cluster": "sandbox",
    }
    assert [each["status"] for each in logs if each["level"] == "ERROR"] == ["failed"]


def test_an_invocation_without_a_pass_does_not_break_the_silence(world, capsys):
    keep_holding(world, SIBLING)

    assert call(world)["passes"] == 0
    assert printed(capsys)[1] == []


def test_a_refusal_is_logged_and_fails_the_invocation(world, capsys):
    world.faults.before("observe", Refused("cannot list pods"))

    with pytest.raises(Refused):
        call(world)
    assert printed(capsys)[0][-1]["message"] == "cannot list pods"


def test_a_new_certificate_authority_is_read_by_the_next_invocation(world, monkeypatch):
    made = []
    monkeypatch.setattr(
        bootstrap, "connect", lambda _: made.append(1) or world.new_autoscaler(world.settings)
    )
    monkeypatch.setattr(common, "_warm_autoscaler", cache(common._warm_autoscaler.__wrapped__))
    context = SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: 150_000)
    reconcile(SCHEDULE, context)
    world.faults.before("observe", Untrusted("not trusted"))
    with pytest.raises(Untrusted):
        reconcile(SCHEDULE, context)
    reconcile(SCHEDULE, context)

    assert len(made) == 2


def test_it_returns_before_the_functions_timeout(world):
    world.configure("--watch-seconds=600")
    start = world.clock.now()
    call(world, seconds=60)

    assert 30 < world.clock.now() - start < 60


@pytest.fixture
def notice(world):
    """A spot notice for a node of a managed group."""
    world.aws.ec2.interrupt(world.aws.add_group("spot", (0, 1, 1)).instances[0])
    world.settle()
    return world.aws.events.take()[-1]


def failures(batch, result):
    ids = [record["messageId"] for record in batch["Records"]]
    return sorted(ids.index(each["itemIdentifier"]) for each in result["batchItemFailures"])


def test_a_malformed_message_fails_alone_and_is_logged(world, notice, capsys):
    batch = world.aws.events.sqs_batch(["{", notice, notice | {"detail": {}}, notice])

    assert failures(batch, call(world, batch, handler=lifecycle)) == [0, 2]
    assert len(world.aws.groups["spot"].detached) == 1
    errors = [each["message"] for each in printed(capsys)[0] if each["level"] == "ERROR"]
    assert ["not JSON" in errors[0], "detail.instance-id" in errors[1]] == [True, True]


def test_when_the_cluster_refuses_only_events_of_our_kinds_come_again(world, notice):
    batch = world.aws.events.sqs_batch([SCHEDULE, notice])
    for read in ("observe", "current_nodes"):
        world.faults.before(read, Refused("forbidden"))

    assert failures(batch, call(world, batch, handler=lifecycle)) == [1]


def test_a_bare_event_gives_a_summary(world, notice):
    assert call(world, notice, handler=lifecycle)["passes"] == 1


@pytest.mark.parametrize("event", [None, {}, {"Records": 7}, {"Records": [{"body": "{}"}]}])
def test_what_is_neither_an_event_nor_a_batch_is_refused_before_any_call(world, event):
    with pytest.raises(BadInput):
        call(world, event, handler=lifecycle)
    assert not world.faults.calls
