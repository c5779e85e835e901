import pytest

from nodetide.runtime import memory, results
from nodetide.runtime.checks import cluster_size
from tests.runtime.records import invoke
from tests.support.embedded import BIG, resizes


@pytest.mark.parametrize(("limit", "kind"), [("MOST_NODES", "nodes"), ("MOST_PODS", "pods")])
def test_past_a_limit_there_is_a_warning_and_scaling_continues(world, monkeypatch, limit, kind):
    monkeypatch.setattr(cluster_size, limit, 1)
    world.aws.add_group("full", (2, 2, 2))
    world.deploy("app", 3, cpu=BIG)
    world.invoke()

    assert any(f"more than 1 {kind}" in warning for warning in world.plan.warnings)
    assert resizes(world) == [("g", 1)]


@pytest.mark.parametrize(("used", "warnings"), [(300, 0), (350, 1)])
def test_memory_that_runs_short_is_reported_before_it_stops_anything(
    world, monkeypatch, caplog, used, warnings
):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512")
    monkeypatch.setattr(memory, "used_megabytes", lambda: used)
    world.deploy("app", cpu=BIG)
    world.invoke()

    assert caplog.text.count("memory is running short: the function has 512 MB") == warnings
    assert resizes(world) == [("g", 1)]


def test_a_slow_decision_is_reported_and_none_starts_too_late_to_finish(world, monkeypatch, caplog):
    decide = results.evaluate

    def slowly(*inputs):
        world.clock.sleep(25)
        return decide(*inputs)

    monkeypatch.setattr(results, "evaluate", slowly)
    world.configure("--watch-seconds=55")
    world.deploy("app", cpu=BIG)
    deadline = world.clock.now() + 58
    invoke(world, 58)

    assert resizes(world) == [("g", 1)]
    assert world.clock.now() < deadline
    assert "deciding took 25 s, and the Lease lasts 15 s" in caplog.text
