"""A large fleet is read in batches and in parallel, with the result of reading it one by one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from nodetide.sandbox.aws.moto_account import AwsError, throttling

TEMPLATES = "DescribeLaunchTemplateVersions"
TYPES = ("m5.large", "m5.xlarge", "c5.large", "r5.large")


@pytest.fixture
def aws(aws):
    for number in range(40):
        aws.add_group(f"g{number:02}", TYPES[number % len(TYPES)])
    return aws


def pin_versions(aws):
    for group in aws.groups.values():
        group["LaunchTemplate"]["Version"] = "1"


def test_aliases_and_instance_types_take_one_call_each(aws):
    aws.add_template("g07", "c5.4xlarge")
    aws.add_template("g08", "c5.4xlarge")
    aws.groups["g08"]["LaunchTemplate"]["Version"] = "$Default"

    groups = aws.fleet().groups

    assert [group.machines[0].instance_type for group in groups[7:9]] == ["c5.4xlarge", "m5.large"]
    assert (aws.counts()[TEMPLATES], aws.counts()["DescribeInstanceTypes"]) == (2, 1)


def test_a_listing_is_abandoned_among_many_foreign_templates(aws):
    aws.templates = {f"lt-other{n}": [{}] for n in range(1000)} | aws.templates

    assert not any(group.problem for group in aws.fleet().groups)
    assert sum("MaxResults" in each for each in aws.sent(TEMPLATES)) == 2


def test_a_listing_that_is_refused_costs_only_calls(aws):
    expected = aws.fleet()
    aws.fail(TEMPLATES, AwsError("UnauthorizedOperation", "no"), lambda sent: "MaxResults" in sent)

    assert aws.fleet() == expected


def test_in_parallel_gives_the_same_fleet_and_leaves_no_thread(aws):
    pin_versions(aws)
    del aws.templates["lt-g11"]
    expected, before = aws.fleet(), set(threading.enumerate())
    aws.calls.clear()
    aws.clients.readers, together = 8, threading.Barrier(8, timeout=30)
    usual = aws.answers[TEMPLATES]
    aws.answers[TEMPLATES] = lambda sent: (together.wait(), usual(sent))[1]

    with ThreadPoolExecutor(1) as elsewhere:
        fleet = elsewhere.submit(aws.fleet).result()

    assert fleet == expected
    assert [group.id for group in fleet.groups if group.problem] == ["g11"]
    assert (aws.counts()[TEMPLATES], aws.counts()["DescribeImages"]) == (40, 1)
    assert set(threading.enumerate()) <= before


def test_a_service_that_throttles_is_then_read_one_call_at_a_time(aws, monkeypatch):
    pin_versions(aws)
    monkeypatch.setattr(aws.clock, "sleep", lambda _: None)
    aws.clients.readers, burst = 8, threading.Barrier(8, timeout=30)
    usual, calls, only_one = aws.answers[TEMPLATES], count(), threading.Lock()

    def answer(sent):
        if next(calls) < burst.parties:
            burst.wait()
            raise throttling()
        assert only_one.acquire(blocking=False)
        time.sleep(0.002)
        only_one.release()
        return usual(sent)

    aws.answers[TEMPLATES] = answer

    assert not any(group.problem for group in aws.fleet().groups)
    assert aws.counts()[TEMPLATES] == 48
