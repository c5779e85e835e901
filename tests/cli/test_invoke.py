import json

import pytest

from tools.paths import ROOT

EVENT = ROOT / "events" / "schedule.json"


def test_the_result_is_alone_on_standard_output_and_the_logs_are_json(nodetide, world):
    result = nodetide("invoke", "reconcile", EVENT, "--watch-seconds=0")

    summary = json.loads(result.out)
    assert (result.status, summary["passes"], summary["actions"]) == (0, 1, 1)
    assert "grow" in [json.loads(line).get("action") for line in result.err.splitlines()]
    assert world.sizes() == {"workers": 3}


def test_the_demo_world_needs_no_cluster_and_obeys_flags(nodetide):
    acting = json.loads(nodetide("invoke", "reconcile", EVENT, "--demo").out)
    dry = json.loads(nodetide("invoke", "--demo", "reconcile", EVENT, "--dry-run").out)

    assert acting["actions"] > 0
    assert (dry["actions"], dry["standby"]) == (0, "--dry-run is set")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_event_saved_on_windows_is_read(nodetide, world, tmp_path, encoding):
    path = tmp_path / "event.json"
    path.write_text(EVENT.read_text(), encoding, newline="\r\n")

    assert nodetide("invoke", "reconcile", path, "--watch-seconds=0").status == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b'{"source": ', "line 1 column 12"),
        (b"\x80{}", "is not JSON"),
        (b"[" * 100_000, "limit of 100 levels"),
        (b"[]", "must be a JSON object"),
        (b"null", "must be a JSON object"),
        (b'{"Records": []}', "no detail-type"),
        (b'{"detail-type": "Other"}', "'Other'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_event_gets_one_line_before_anything_connects(
    nodetide, tmp_path, content, cause
):
    path = tmp_path / "event.json"
    path.write_bytes(content)

    error = nodetide("invoke", "reconcile", path).error()

    assert error.startswith(str(path))
    assert cause in error


@pytest.mark.parametrize(
    ("name", "flag", "done"),
    [
        ("spot-interruption", "--v=0", "the cloud is reclaiming it"),
        ("sqs-spot-interruption", "--v=0", "the cloud is reclaiming it"),
        ("terminate-hook", "--v=0", "extend the terminate hook"),
        ("launch-hook", "--v=0", "extend the launch hook"),
        ("launch-failed", "--v=0", "scale up spare"),
        ("rebalance-recommendation", "--drain-on-rebalance", "scale up workers"),
        ("oci-preemption", "--cloud-provider=oci", "evicting 1 pod"),
    ],
)
def test_a_sample_event_happens_in_the_demo_world_and_is_answered(nodetide, name, flag, done):
    result = nodetide("invoke", "lifecycle", EVENT.with_name(f"{name}.json"), "--demo", flag)

    assert result.status == 0
    assert json.loads(result.out).get("batchItemFailures", []) == []
    logs = [json.loads(line) for line in result.err.splitlines()]
    assert any(done in each["message"] and each.get("status") == "done" for each in logs)


def test_a_malformed_message_fails_the_command_and_the_others_are_still_handled(
    nodetide, world, tmp_path
):
    world.aws.ec2.interrupt(world.aws.add_group("spot", (0, 1, 2)).instances[0])
    world.settle()
    batch = world.aws.events.sqs_batch(["{", *world.aws.events.take("Interruption")])
    path = tmp_path / "batch.json"
    path.write_text(json.dumps(batch))

    result = nodetide("invoke", "lifecycle", path, "--watch-seconds=0")

    failed = [{"itemIdentifier": batch["Records"][0]["messageId"]}]
    assert (result.status, json.loads(result.out)) == (1, {"batchItemFailures": failed})
    assert "the cloud is reclaiming it" in result.err


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        ("lifecycle", b"", "it is empty"),
        ("lifecycle", b"[]", "event"),
        ("lifecycle", b'{"Records": 1}', "not an SQS batch"),
        ("lifecycle --cloud-provider=oci", b"{}", "this is a scheduled event"),
        ("reconcile --cloud-provider=oci", b'{"eventType": "x"}', "takes an alarm's message"),
    ],
)
def test_an_event_that_the_function_does_not_take_gets_one_line(
    nodetide, tmp_path, line, content, cause
):
    path, (function, *flags) = tmp_path / "e.json", line.split()
    path.write_bytes(content)

    assert cause in nodetide("invoke", function, path, *flags).error().removeprefix(str(path))


@pytest.mark.parametrize(
    ("function", "sample", "given", "meant"),
    [
        ("lifecycle", "oci-preemption", "aws", "oci"),
        ("reconcile", "oci-tick", "aws", "oci"),
        ("lifecycle", "sqs-spot-interruption", "oci", "aws"),
    ],
)
def test_an_event_of_the_other_cloud_names_the_flag(nodetide, function, sample, given, meant):
    path = ROOT / "events" / f"{sample}.json"

    error = nodetide("invoke", function, path, "--demo", f"--cloud-provider={given}").error()

    assert f"use --cloud-provider={meant}" in error
