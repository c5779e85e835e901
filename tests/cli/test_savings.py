import json

from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG


def test_waiting_pods_are_in_the_settled_bill_and_nothing_is_written(nodetide, world):
    report = json.loads(nodetide("savings", "-o", "json", DISCOVERY_FLAG).out)
    plan = json.loads(nodetide("plan", "-o", "json", DISCOVERY_FLAG).out)

    assert report["usd_per_hour_now"] == 0
    assert report["usd_per_hour_settled"] == plan["cost"]["after"] > 0
    assert world.aws.faults.writes == []
